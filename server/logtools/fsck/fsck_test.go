package fsck

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/varint"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// entry is a sequence event, and where a test leaves it out.
type entry struct {
	seqevent.Event
	notInFile, notInHistory bool
}

func write(log *storage.Log, e entry) {
	g := binlog.GTIDEvent{GTID: binlog.GTID{Number: log.Count() + 1}}
	g.Stamp(1)
	events := [][]byte{binlog.AppendQuery(nil, g.Header, "BEGIN"), e.AppendMarker(nil, g.Header), binlog.AppendQuery(nil, g.Header, "COMMIT")}
	if e.notInFile {
		events[1] = binlog.AppendEvent(nil, g.Header, binlog.TypeIgnorable, binlog.FlagIgnorable, 0)
	}
	at := log.Begin(&g, int64(len(events[0])+len(events[1])+len(events[2])), storage.Origin{Channel: "east"})
	for _, event := range events {
		log.Append(event)
	}
	if !e.notInHistory {
		b := append(varint.AppendBytes(e.AppendFields(nil), "east"), g.GTID.UUID[:]...)
		b = varint.AppendBytes(varint.Append(varint.AppendBytes(b, ""), g.GTID.Number), at.File)
		log.AddHistory(append(varint.Append(varint.Append(b, at.Offset), g.CommitTime), 0))
	}
}

func TestTheHistoryMustAgreeWithTheFilesAndBeInOrder(t *testing.T) {
	shop := seqevent.Unit{DB: "shop"}
	unlock, lock := seqevent.Event{Seq: 2, Action: seqevent.Unlock, Unit: shop}, seqevent.Event{Seq: 3, Action: seqevent.Lock, Unit: shop, After: 2}
	for _, c := range []struct {
		entries []entry
		want    string
	}{
		{[]entry{{Event: unlock}, {Event: lock}}, ""},
		{[]entry{{Event: lock}}, ""}, // its unlock lies before a channel's start
		{[]entry{{Event: lock}, {Event: unlock}}, "lock 3 of shop lies before its unlock"},
		{[]entry{{Event: unlock, notInHistory: true}}, "the history lacks unlock 2"},
		{[]entry{{Event: unlock, notInFile: true}}, "the history has unlock 2"},
	} {
		dir := t.TempDir()
		layout := Layout{Root: dir, Log: storage.Options{Dir: filepath.Join(dir, "binlog"), IndexDir: filepath.Join(dir, "index"), MaxFileSize: 1 << 20}}
		log, err := storage.Open(layout.Log)
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range c.entries {
			write(log, e)
		}
		if log.Commit() != nil || log.Close() != nil {
			t.Fatal("cannot write the log")
		}
		r, err := Check(t.Context(), layout, func(int64, int64) {})
		if err != nil || r.Damaged != (c.want != "") || r.Damaged && (!strings.Contains(r.Findings[0].Problem, c.want) || r.Findings[0].Path != "binlog/global-bin.000001") {
			t.Errorf("want %q, got %+v, %v", c.want, r, err)
		}
	}
}
