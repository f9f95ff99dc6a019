package server

import (
	"testing"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/server/ha/role"
	"github.com/binweave/binweave/storage"
)

func TestAMirrorsLagOutlastsARestart(t *testing.T) {
	log, _, err := OpenLog(config.Default(t.TempDir()), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if err := log.BeginTerm("a", role.Saved{}, nil); err != nil {
		t.Fatal(err)
	}
	before, _ := log.Tail()
	g := binlog.GTIDEvent{GTID: binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: 1}}
	g.Stamp(time.Now().Add(-time.Hour).UnixMicro())
	body := binlog.AppendQuery(nil, binlog.Header{}, "CREATE DATABASE shop")
	log.Begin(&g, int64(len(body)), storage.Origin{Channel: "east"})
	log.Append(body)
	if err := log.Commit(); err != nil {
		t.Fatal(err)
	}

	w := &web{commander: commander{reporter: reporter{&core{env: env{log: log}}}}}
	end, _ := log.Tail()
	w.ends.add(end)
	if behind, empty, caughtUp := w.mirrorLag(before), w.mirrorLag(binlog.Position{}), w.mirrorLag(end); min(behind, empty) < time.Hour || caughtUp != 0 {
		t.Errorf("got %s, %s and %s; want an hour for the first two, and 0", behind, empty, caughtUp)
	}
}
