package binlogwriter

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
)

func TestFileIsWellFormedAndGoesOnFromTheLastGTID(t *testing.T) {
	dir := t.TempDir()
	n, err := Begin(dir, 2, 7, binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: 10})
	if err != nil {
		t.Fatal(err)
	}
	n.Define("CREATE DATABASE shop")
	n.Announce(seqevent.Event{Seq: 1, Action: seqevent.Lock, Unit: seqevent.Unit{DB: "shop"}})
	n.Insert(seqevent.Unit{DB: "shop", Table: "t"}, "value")
	if err := n.Close(); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(dir, "binlog.000002"))
	if err != nil {
		t.Fatal(err)
	}
	var numbers []int64
	for at := len(binlog.Magic); at < len(data); {
		e := binlog.FirstOf(data[at:])
		if e == nil || !e.Intact() || int(e.LogPos()) != at+len(e) {
			t.Fatalf("a bad event at %d", at)
		}
		var g binlog.GTIDEvent
		if e.Type() == binlog.TypeGTID && g.Parse(e) == nil {
			numbers = append(numbers, g.GTID.Number)
		}
		at += len(e)
	}
	if !slices.Equal(numbers, []int64{11, 12, 13}) {
		t.Errorf("the transactions are %v", numbers)
	}
}
