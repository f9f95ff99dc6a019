package export

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/faultfs"
	"github.com/binweave/binweave/internal/varint"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// The properties are seeded; -rapid.seed=0 draws new cases.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

type tester interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

const epoch = 1_700_000_000e6

// txn is a transaction of a test's log. With no rows, sql or event it is empty.
type txn struct {
	channel, forcedFrom string
	// uuid is the channel's first letter, unless it is set.
	uuid byte
	// time is in microseconds after the epoch.
	time     int64
	rows     string // a database, whose table t is written
	size     int    // of each of two rows events
	sql      string
	event    *seqevent.Event
	commitXA bool
	mysql57  bool
	// slack is how many transactions before it may run beside it.
	slack int64

	gtid  binlog.GTID
	start binlog.Position
	// number and lastCommitted count through the whole log.
	number, lastCommitted int64
}

type testLog struct {
	*storage.Log
	disk    *faultfs.FS
	numbers map[byte]int64
}

func newLog(t tester, maxFileSize int64) *testLog {
	disk := faultfs.New()
	log, err := storage.Open(storage.Options{FS: disk, Dir: "binlog", IndexDir: "index", ServerID: 9000, MaxFileSize: maxFileSize})
	must(t, err)
	return &testLog{log, disk, map[byte]int64{}}
}

func (x *txn) body(h binlog.Header) (b []byte) {
	if x.sql != "" {
		return binlog.AppendQuery(b, h, x.sql)
	}
	b = binlog.AppendQuery(b, h, "BEGIN")
	if x.event != nil {
		b = x.event.AppendMarker(b, h)
	}
	if x.rows == "" {
		return binlog.AppendQuery(b, h, "COMMIT")
	}
	const tableID = "\x07\x00\x00\x00\x00\x00\x01\x00"
	b = binlog.AppendEvent(b, h, binlog.TypeTableMap, 0, 0, fmt.Appendf(nil, "%s%c%s\x00\x01t\x00\x01\x03\x00\x00", tableID, len(x.rows), x.rows))
	for range 2 {
		b = binlog.AppendEvent(b, h, binlog.TypeWriteRows, 0, 0, []byte(tableID+"\x02\x00\x01\xff"), bytes.Repeat([]byte{byte(x.gtid.Number)}, x.size))
	}
	if x.commitXA {
		return binlog.AppendXID(b, h, uint64(x.gtid.Number))
	}
	return binlog.AppendXID(b, h, 1<<40)
}

func (l *testLog) add(t tester, all ...*txn) {
	for _, x := range all {
		if x.uuid == 0 {
			x.uuid = (x.channel + "!")[0]
		}
		l.numbers[x.uuid]++
		x.gtid = binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{x.uuid}}, Number: l.numbers[x.uuid]}
		if x.uuid == 'c' {
			x.gtid.Tag = "tagged" // whose event changes its length with its clock
		}
		x.number, x.lastCommitted = l.Count()+1, max(l.Count()-x.slack, 0)
		g := binlog.GTIDEvent{GTID: x.gtid, LastCommitted: x.lastCommitted}
		g.Timestamp, g.CommitTime = uint32((epoch+x.time)/1e6), epoch+x.time
		if !x.mysql57 {
			g.Stamp(epoch + x.time)
		}
		body := x.body(g.Header)
		x.start = l.Begin(&g, int64(len(body)), storage.Origin{Channel: x.channel})
		for ; len(body) > 0; body = body[len(binlog.FirstOf(body)):] {
			l.Append(binlog.FirstOf(body))
		}
		if x.event != nil {
			b := append(varint.AppendBytes(x.event.AppendFields(nil), x.forcedFrom+x.channel), x.gtid.UUID[:]...)
			b = varint.AppendBytes(varint.Append(varint.AppendBytes(b, x.gtid.Tag), x.gtid.Number), x.start.File)
			l.AddHistory(append(varint.Append(varint.Append(b, x.start.Offset), g.CommitTime), byte(min(len(x.forcedFrom), 1))))
		}
	}
	must(t, l.Commit())
}

func (l *testLog) commands(channels ...Channel) control.Mux {
	m := control.Mux{}
	Handle(m, Source{Log: l.Log, Channels: func(context.Context, time.Time) []Channel { return channels }})
	return m
}

// export returns the files' bytes, and the report.
func (l *testLog) export(t tester, req Request, channels ...Channel) (files [][]byte, report Report, _ error) {
	args, err := json.Marshal(req)
	must(t, err)
	err = l.commands(channels...).Call(context.Background(), command, args, func(row []byte) error {
		switch row[0] {
		case rowFile:
			files = append(files, nil)
		case rowBytes:
			files[len(files)-1] = append(files[len(files)-1], row[1:]...)
		case rowReport:
			return json.Unmarshal(row[1:], &report)
		}
		return nil
	})
	return files, report, err
}

func setOf(all ...*txn) *binlog.GTIDSet {
	set := &binlog.GTIDSet{}
	for _, x := range all {
		set.Add(x.gtid)
	}
	return set
}

// wantFiles checks every byte that a reader depends on: the files hold these
// transactions in this order, for a server that has had those of the start.
func wantFiles(t tester, files [][]byte, start *binlog.GTIDSet, want []*txn) {
	t.Helper()
	previous := start.Clone()
	for i, b := range files {
		must(t, binlog.ReadMagic(bytes.NewReader(b)))
		at := binlog.FirstEvent
		next := func() binlog.Event {
			e := binlog.FirstOf(b[at:])
			at += len(e)
			if e == nil || !e.Intact() || int(e.LogPos()) != at {
				t.Fatalf("file %d has a bad event before %d", i, at)
			}
			return e
		}
		_, err := binlog.ParseFormat(next())
		must(t, err)
		if got, _ := binlog.DecodeGTIDSet(next().Body()); got.String() != previous.String() {
			t.Fatalf("file %d: PREVIOUS_GTIDS is %s, want %s", i, got, previous)
		}
		var inFile []*txn
		e := next()
		for ; e.Type().OpensTransaction(); e = next() {
			var g binlog.GTIDEvent
			must(t, g.Parse(e))
			if len(want) == 0 || g.GTID != want[0].gtid {
				t.Fatalf("got %s, while %s is to come", g.GTID, setOf(want...))
			}
			x, begin, waitsFor := want[0], at-len(e), int64(0)
			for body := x.body(g.Header); len(body) > 0; body = body[len(binlog.FirstOf(body)):] {
				if !bytes.Equal(next().Body(), binlog.FirstOf(body).Body()) {
					t.Fatalf("%s was changed", g.GTID)
				}
			}
			for _, earlier := range inFile {
				if earlier.number <= x.lastCommitted {
					waitsFor++
				}
			}
			inFile, want = append(inFile, x), want[1:]
			if g.Sequence != int64(len(inFile)) || g.LastCommitted != waitsFor || !x.mysql57 && g.Length != int64(at-begin) {
				t.Fatalf("%s: clock %d, %d and length %d; want %d, %d and %d", g.GTID, g.LastCommitted, g.Sequence, g.Length, waitsFor, len(inFile), at-begin)
			}
			previous.Add(g.GTID)
		}
		if to, _ := binlog.ParseRotate(e); at != len(b) || i+1 < len(files) && to.File != binlog.FileName(baseName, i+2) || i+1 == len(files) && e.Type() != binlog.TypeStop {
			t.Fatalf("file %d ends in %s at %d of %d", i, e.Type(), at, len(b))
		}
	}
	if len(want) > 0 || len(files) == 0 {
		t.Fatalf("%d files lack %s", len(files), setOf(want...))
	}
}
