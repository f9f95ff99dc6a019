package inspect

import (
	"errors"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/faultfs"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestParseTarget(t *testing.T) {
	position := binlog.Position{File: "binlog.000042", Offset: 1874}
	for text, want := range map[string]Target{
		"01000000-0000-0000-0000-000000000000:23": {GTID: binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: 23}},
		" binlog.000042:1874 ":                    {Position: position},
		"east:binlog.000042:1874":                 {Position: position, Channel: "east"},
		"2026-01-31t14:00:00+01:00":               {Time: time.Date(2026, 1, 31, 13, 0, 0, 0, time.UTC)},
		"2026-01-31 14:00":                        {Time: time.Date(2026, 1, 31, 14, 0, 0, 0, time.Local)},
	} {
		got, err := ParseTarget(text)
		if err != nil || got.GTID != want.GTID || got.Position != want.Position || got.Channel != want.Channel || !got.Time.Equal(want.Time) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "yesterday", "binlog.000042", "2026-13-01"} {
		if got, err := ParseTarget(text); err == nil {
			t.Errorf("%q: got %+v", text, got)
		}
	}
}

// commit appends a transaction of two events.
func commit(t *testing.T, log *storage.Log) storage.Entry {
	g := binlog.GTIDEvent{GTID: binlog.GTID{Number: log.Count() + 1}}
	g.Stamp(1)
	body := binlog.AppendQuery(nil, g.Header, "CREATE DATABASE shop")
	start := log.Begin(&g, int64(len(body)), storage.Origin{Channel: "east"})
	log.Append(body)
	must(t, log.Commit())
	end, _ := log.Tail()
	return storage.Entry{Start: start, Length: end.Offset - start.Offset}
}

func TestEventReaderFollowsAGrowingLogAndChecksBounds(t *testing.T) {
	for _, readAhead := range []bool{false, true} {
		log, err := storage.Open(storage.Options{FS: faultfs.New(), Dir: "binlog", IndexDir: "index", MaxFileSize: 1 << 20})
		must(t, err)
		r := NewEventReader(log, readAhead)
		read := func(entry storage.Entry) (events int, err error) {
			for err = r.Begin(entry); err == nil && r.More(); events++ {
				_, err = r.Next()
			}
			return events, err
		}
		wantWhole := func(entry storage.Entry) {
			t.Helper()
			if events, err := read(entry); events != 2 || err != nil {
				t.Errorf("reading ahead %v, at %s: got %d events, %v", readAhead, entry.Start, events, err)
			}
		}
		first := commit(t, log)
		wantWhole(first)
		second := commit(t, log)
		wantWhole(second)
		if _, err := read(storage.Entry{Start: first.Start, Length: 30}); !errors.Is(err, binlog.ErrMalformed) {
			t.Errorf("reading ahead %v, an event beyond its entry gave %v", readAhead, err)
		}
		wantWhole(first)
		wantWhole(second)
		r.Close()
		must(t, log.Close())
	}
}

func TestEarlyLocks(t *testing.T) {
	early := NewEarlyLocks()
	for _, step := range []struct {
		action           seqevent.Action
		db               string
		seq, after, want uint64
	}{
		{seqevent.Unlock, "shop", 2, 0, 0},
		{seqevent.Lock, "shop", 3, 2, 0},
		{seqevent.Lock, "shop", 5, 4, 0},
		{seqevent.Unlock, "other", 4, 0, 0},
		{seqevent.Unlock, "shop", 4, 0, 5},
		{seqevent.Unlock, "shop", 4, 0, 0},
	} {
		lock, found := early.Add(merge.Merged{Event: seqevent.Event{Seq: step.seq, Action: step.action, Unit: seqevent.Unit{DB: step.db}, After: step.after}})
		if lock.Seq != step.want || found != (step.want != 0) {
			t.Errorf("%+v: got lock %d, %v", step, lock.Seq, found)
		}
	}
}
