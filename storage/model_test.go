package storage

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"reflect"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal[T any](t tester, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func collect[T any](seq iter.Seq2[T, error]) (all []T, err error) {
	for v, err := range seq {
		if err != nil {
			return all, err
		}
		all = append(all, v)
	}
	return all, nil
}

func options(disk FS, maxFileSize int64) Options {
	return Options{FS: disk, Dir: "data/binlog", IndexDir: "data/index", ServerID: 9000, MaxFileSize: maxFileSize}
}

func mustOpen(t tester, opts Options) *Log {
	t.Helper()
	l, err := Open(opts)
	check(t, err)
	return l
}

// txn is a transaction as a test wrote it, or as a scan of the files found it.
type txn struct {
	GTID  binlog.GTID
	Time  int64
	Start binlog.Position
	Size  int // of its filler
}

var testSeries = []binlog.Series{{UUID: binlog.UUID{1}}, {UUID: binlog.UUID{2}}, {UUID: binlog.UUID{2}, Tag: "ops"}}

func (x txn) origin() Origin {
	n := x.Time % 7
	return Origin{fmt.Sprint("rw", n%3), binlog.Position{File: binlog.FileName("binlog", int(n)), Offset: 1<<32 + x.Time}, int64(x.Size)}
}

// write appends the next transaction, whose content follows from its number and size.
func write(l *Log, size int) txn {
	n := l.Count()
	x := txn{GTID: binlog.GTID{Series: testSeries[n%3], Number: n/3 + 1}, Time: 1.7e15 + n*1000 - n%4*1500, Size: size}
	g := binlog.GTIDEvent{GTID: x.GTID, LastCommitted: n}
	g.Stamp(x.Time)
	filler := binlog.AppendEvent(nil, g.Header, binlog.TypeRowsQuery, 0, 0, bytes.Repeat([]byte{byte(x.GTID.Number)}, size))
	xid := binlog.AppendXID(nil, g.Header, 1)
	x.Start = l.Begin(&g, int64(len(filler)+len(xid)), x.origin())
	l.Append(filler)
	l.Append(xid)
	return x
}

func readFile(l *Log, name string) ([]byte, error) {
	r, err := l.OpenFile(name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	size, _ := r.Size()
	b := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(r, 0, size), b)
	return b, err
}

// scan reads every published byte, and checks all that a replica would and that
// the index agrees.
func scan(t tester, l *Log) (txns []txn) {
	t.Helper()
	var entries []Entry
	seen, files := &binlog.GTIDSet{}, l.Files()
	for i, f := range files {
		b, err := readFile(l, f.Name)
		check(t, err)
		equal(t, "size of "+f.Name, int64(len(b)), f.Size)
		check(t, binlog.ReadMagic(bytes.NewReader(b)))
		at := int64(binlog.FirstEvent)
		next := func(want ...binlog.Type) binlog.Event {
			e := binlog.FirstOf(b[at:])
			if !e.Intact() || int64(e.LogPos()) != at+int64(len(e)) || !slices.Contains(want, e.Type()) {
				t.Fatalf("%s:%d: want a sound event of %v, got %.60x", f.Name, at, want, b[at:])
			}
			at += int64(len(e))
			return e
		}
		next(binlog.TypeFormatDescription)
		previous, err := binlog.DecodeGTIDSet(next(binlog.TypePreviousGTIDs).Body())
		check(t, err)
		if !previous.ContainsSet(seen) || !l.Purged().ContainsSet(previous.Minus(seen)) {
			t.Fatalf("%s: PREVIOUS_GTIDS is %s after %s, with %s purged", f.Name, previous, seen, l.Purged())
		}
		seen = previous
		count := int64(0)
		for at < f.Size && binlog.Event(b[at:]).Type() != binlog.TypeRotate {
			start := binlog.Position{File: f.Name, Offset: at}
			var g binlog.GTIDEvent
			check(t, g.Parse(next(binlog.TypeGTID, binlog.TypeTaggedGTID)))
			filler := next(binlog.TypeRowsQuery).Body()
			next(binlog.TypeXID)
			count++
			equal(t, "length and clock", []int64{g.Length, g.Sequence, g.LastCommitted}, []int64{at - start.Offset, count, count - 1})
			if seen.Contains(g.GTID) || bytes.Count(filler, []byte{byte(g.GTID.Number)}) != len(filler) {
				t.Fatalf("%s at %s is repeated or changed", g.GTID, start)
			}
			seen.Add(g.GTID)
			x := txn{g.GTID, g.CommitTime, start, len(filler)}
			txns, entries = append(txns, x), append(entries, Entry{start, g.Length, x.origin()})
		}
		if i < len(files)-1 {
			to, err := binlog.ParseRotate(next(binlog.TypeRotate))
			check(t, err)
			equal(t, "rotation", to, binlog.Position{File: files[i+1].Name, Offset: binlog.FirstEvent})
		}
		equal(t, "end of "+f.Name, at, f.Size)
		if count > 1 && f.Size > l.opts.MaxFileSize {
			t.Fatalf("%s has %d transactions in %d bytes", f.Name, count, f.Size)
		}
	}
	_, executed := l.Head()
	equal(t, "executed", executed.String(), seen.String())
	inFiles := &binlog.GTIDSet{}
	for _, x := range txns {
		inFiles.Add(x.GTID)
	}
	equal(t, "purged", l.Purged().String(), executed.Minus(inFiles).String())
	listed, err := collect(l.Entries(FromStart()))
	check(t, err)
	equal(t, "entries", listed, entries)
	return txns
}

// numbered is an entry for the history, which historyOf reads back.
func numbered(n int) []byte { return le.AppendUint32(nil, uint32(n)) }

func historyOf(l *Log) (numbers []int, _ error) {
	for entry, err := range l.History() {
		if err != nil {
			return numbers, err
		}
		numbers = append(numbers, int(le.Uint32(entry)))
	}
	return numbers, nil
}
