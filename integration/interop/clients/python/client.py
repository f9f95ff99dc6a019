"""Prints the row changes that python-mysql-replication reads; see the package's doc.go."""

import json
import sys
import time
from dataclasses import dataclass

import pymysql
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.event import GtidEvent, XidEvent
from pymysqlreplication.gtid import Gtid, GtidSet
from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

Row = dict[str, object]

CONNECTION_ERRORS = (2003, 2006, 2013)


@dataclass
class Checkpoint:
    """Where to resume: after a GTID set if there is one, or else at a position."""

    gtids: str | None = None
    file: str | None = None
    offset: int | None = None


def report(op: str, table: str, before: Row | None, after: Row | None) -> None:
    change = {"op": op, "table": table, "before": before, "after": after}
    print(json.dumps(change, default=str), flush=True)


def follow(stream: BinLogStreamReader, checkpoint: Checkpoint) -> None:
    gtid = ""
    for event in stream:
        if isinstance(event, GtidEvent):
            gtid = event.gtid
        elif isinstance(event, XidEvent):
            if checkpoint.gtids:
                checkpoint.gtids = str(GtidSet(checkpoint.gtids) + Gtid(gtid))
                # Left alone, the library would reconnect with the set that it started from.
                stream.auto_position = checkpoint.gtids
            else:
                checkpoint.file, checkpoint.offset = stream.log_file, stream.log_pos
        else:
            table = f"{event.schema}.{event.table}"
            for row in event.rows:
                if isinstance(event, WriteRowsEvent):
                    report("insert", table, None, row["values"])
                elif isinstance(event, UpdateRowsEvent):
                    report("update", table, row["before_values"], row["after_values"])
                else:
                    report("delete", table, row["values"], None)


def main() -> None:
    host, port, user, password, server_id, by, start = sys.argv[1:]
    if by == "gtid":
        checkpoint = Checkpoint(gtids=start)
    else:
        file, offset = start.split(":")
        checkpoint = Checkpoint(file=file, offset=int(offset))
    while True:
        stream = BinLogStreamReader(
            {"host": host, "port": int(port), "user": user, "password": password, "charset": "utf8mb4"},
            server_id=int(server_id),
            blocking=True,
            resume_stream=True,
            auto_position=checkpoint.gtids,
            log_file=checkpoint.file,
            log_pos=checkpoint.offset,
            only_events=[GtidEvent, XidEvent, WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent],
            verify_checksum=True,
        )
        try:
            follow(stream, checkpoint)
        except pymysql.OperationalError as error:
            if error.args[0] not in CONNECTION_ERRORS:
                raise
            print(f"reconnecting after {error}", file=sys.stderr)
        time.sleep(0.2)


if __name__ == "__main__":
    main()
