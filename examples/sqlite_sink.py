"""A Moray plugin that keeps each row as JSON in an SQLite file, exactly once.

Usage: python3 sqlite_sink.py FILE. The protocol is in docs/moray-plugins.md.
"""

import json
import sqlite3
import sys
from typing import Any

Message = dict[str, Any]

SCHEMA = """
CREATE TABLE IF NOT EXISTS progress (flow TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS rows (name TEXT, key TEXT, row TEXT NOT NULL, PRIMARY KEY (name, key));
"""


def quoted(name: str) -> str:
    """Backquotes keep the tables `a.b`.c and a.`b.c` apart."""
    return "`" + name.replace("`", "``") + "`" if "." in name or "`" in name else name


class Sink:
    """The rows of a batch and the flow's state share one SQLite transaction."""

    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path, timeout=30)
        self.db.executescript(SCHEMA)
        self.flow = ""
        self.refusal: Message | None = None

    def state(self) -> str | None:
        row = self.db.execute("SELECT state FROM progress WHERE flow = ?", [self.flow]).fetchone()
        return row[0] if row else None

    def open(self, request: Message) -> Message:
        if request["protocol"] != 1:
            return {"error": "this plugin speaks protocol 1"}
        self.flow = request["flow"]
        return {"state": self.state()}

    def write(self, request: Message) -> None:
        for change in request["changes"]:
            name = quoted(change["db"]) + "." + quoted(change["table"])
            try:
                self.apply(name, change)
            except (ValueError, sqlite3.IntegrityError) as error:
                # A write has no answer, so the first refusal waits for done.
                where = {"transaction": request["transaction"], "table": name}
                self.refusal = self.refusal or {"error": str(error), **where}

    def apply(self, name: str, change: Message) -> None:
        def key(row: Message) -> str:
            if not change["key"]:
                raise ValueError("the table has no key")
            return json.dumps([row[column] for column in change["key"]])

        before, after = change["before"], change["after"]
        if change["op"] == "truncate":
            self.db.execute("DELETE FROM rows WHERE name = ?", [name])
        if before:
            self.db.execute("DELETE FROM rows WHERE name = ? AND key = ?", [name, key(before)])
        if after:
            self.db.execute("REPLACE INTO rows VALUES (?, ?, ?)", [name, key(after), json.dumps(after)])

    def done(self, request: Message) -> Message:
        if not self.db.in_transaction:
            self.db.execute("BEGIN IMMEDIATE")
        if self.refusal or self.state() != request["old"]:
            self.db.rollback()
            return self.refusal or {"state": self.state()}
        self.db.execute("REPLACE INTO progress VALUES (?, ?)", [self.flow, request["new"]])
        self.db.commit()
        return {"state": request["new"]}


def main() -> None:
    sink = Sink(sys.argv[1])
    for line in sys.stdin.buffer:
        request = json.loads(line)
        match request["duty"]:
            case "open":
                print(json.dumps(sink.open(request)), flush=True)
            case "write":
                sink.write(request)
            case "done":
                print(json.dumps(sink.done(request)), flush=True)
            case "close":
                break
    sink.db.close()  # what was not done is rolled back


if __name__ == "__main__":
    main()
