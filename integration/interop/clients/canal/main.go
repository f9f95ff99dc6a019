//go:build interop

// Canal prints the row changes that go-mysql's canal reads; see the interop package.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/canal"
	"github.com/go-mysql-org/go-mysql/mysql"
)

func main() {
	if len(os.Args) != 8 {
		log.Fatal("usage: canal HOST PORT USER PASSWORD SERVER_ID (gtid SET | position FILE:OFFSET | dump MYSQLDUMP)")
	}
	log.Fatal(run(os.Args[1:]))
}

func run(args []string) error {
	serverID, err := strconv.ParseUint(args[4], 10, 32)
	if err != nil {
		return err
	}
	cfg := canal.NewDefaultConfig()
	cfg.Addr, cfg.User, cfg.Password, cfg.ServerID = net.JoinHostPort(args[0], args[1]), args[2], args[3], uint32(serverID)
	cfg.Charset, cfg.UseDecimal = "utf8mb4", true
	cfg.DisableRetrySync = true // by GTID, its own retry delivers the last transaction twice
	cfg.Dump.ExecutionPath = ""

	var from checkpoint
	switch by, start := args[5], args[6]; by {
	case "gtid":
		from.gtids, err = mysql.ParseMysqlGTIDSet(start)
	case "position":
		file, offset, _ := strings.Cut(start, ":")
		from.position.Name = file
		_, err = fmt.Sscan(offset, &from.position.Pos)
	case "dump":
		cfg.Dump.ExecutionPath, cfg.Dump.DiscardErr = start, false
	}
	if err != nil {
		return err
	}
	for {
		err := follow(cfg, &from)
		if _, refused := errors.AsType[*net.OpError](err); !refused && !errors.Is(err, mysql.ErrBadConn) {
			return err
		}
		log.Print("reconnecting after ", err)
		time.Sleep(200 * time.Millisecond)
	}
}

// checkpoint is where to resume: after a GTID set if there is one, or else at a position.
type checkpoint struct {
	gtids    mysql.GTIDSet
	position mysql.Position
}

// follow reads until an error, and moves the checkpoint to where it got.
func follow(cfg *canal.Config, from *checkpoint) error {
	c, err := canal.NewCanal(cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	c.SetEventHandler(&printer{})
	if from.gtids != nil {
		err = c.StartFromGTID(from.gtids)
	} else {
		err = c.RunFrom(from.position)
	}
	*from = checkpoint{c.SyncedGTIDSet(), c.SyncedPosition()}
	return err
}

type printer struct{ canal.DummyEventHandler }

func (*printer) OnRow(e *canal.RowsEvent) error {
	rows := e.Rows
	next := func() map[string]any {
		row := map[string]any{}
		for i, value := range rows[0] {
			row[e.Table.Columns[i].Name] = value
		}
		rows = rows[1:]
		return row
	}
	for len(rows) > 0 {
		change := map[string]any{"op": e.Action, "table": e.Table.String()}
		if e.Action != canal.InsertAction {
			change["before"] = next()
		}
		if e.Action != canal.DeleteAction {
			change["after"] = next()
		}
		if err := json.NewEncoder(os.Stdout).Encode(change); err != nil {
			return err
		}
	}
	return nil
}
