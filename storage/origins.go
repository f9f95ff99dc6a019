package storage

import (
	"iter"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/varint"
)

// Each file has a list of where its transactions came from, in varints:
//
//	slot | source offset | source length | length in the global log
//
// Slot 0 instead starts a declaration: a channel, a source file name and their slot.
// Slots count from 1 again after every mark, so reading can start at any.
const originsSuffix = ".origins"

// Origin is where a transaction lay in its node's binlog.
type Origin struct {
	Channel string
	Start   binlog.Position
	Length  int64
}

type originFile struct{ channel, file string }

func (w *writer) noteOrigin(from Origin, length int64) {
	b, key := w.origins.buf, originFile{from.Channel, from.Start.File}
	slot := w.slots[key]
	if slot == 0 {
		slot = len(w.slots) + 1
		w.slots[key] = slot
		b = varint.AppendBytes(varint.AppendBytes(varint.Append(b, 0), key.channel), key.file)
		b = varint.Append(b, slot)
	}
	b = varint.Append(varint.Append(b, slot), from.Start.Offset)
	w.origins.buf = varint.Append(varint.Append(b, from.Length), length)
}

// Entry places one transaction in the global log and in its source.
type Entry struct {
	Start  binlog.Position
	Length int64
	Origin Origin
}

// entries lists the published transactions from a mark on.
func (l *Log) entries(v view, from mark) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for m := from; ; {
			b, err := l.readIndex(v, m.number, originsSuffix, m.origins, wholeIndex)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			if !yieldEntries(b, m, yield) || m.number == v.head.Number {
				return
			}
			if m, err = l.firstMark(v, m.number+1); err != nil {
				yield(Entry{}, err)
				return
			}
		}
	}
}

func yieldEntries(b []byte, from mark, yield func(Entry, error) bool) bool {
	slots := map[uint64]originFile{}
	at := from.position()
	for in := (varint.Reader{Rest: b}); len(in.Rest) > 0; {
		slot := in.Uint()
		if slot == 0 {
			file := originFile{string(in.Bytes()), string(in.Bytes())}
			slots[in.Uint()] = file
			continue
		}
		file, declared := slots[slot]
		origin := Origin{file.channel, binlog.Position{File: file.file, Offset: in.Int()}, in.Int()}
		e := Entry{Start: at, Length: in.Int(), Origin: origin}
		if in.Short || !declared {
			yield(Entry{}, badIndex(from.number, originsSuffix))
			return false
		}
		if !yield(e, nil) {
			return false
		}
		at.Offset += e.Length
	}
	return true
}

// Seek says where a listing is to start. It may start up to a MiB earlier.
type Seek func(mark) bool

// FromStart starts at the oldest transaction.
func FromStart() Seek { return func(mark) bool { return false } }

// NearGTID starts before the transaction g.
func NearGTID(g binlog.GTID) Seek { return func(m mark) bool { return !m.executed.Contains(g) } }

// NearPosition starts before the transaction that holds p.
func NearPosition(p binlog.Position) Seek {
	return func(m mark) bool { return m.position().Compare(p) <= 0 }
}

// NearTime starts before the first transaction that committed at or after the
// given microsecond.
func NearTime(micros int64) Seek { return func(m mark) bool { return m.latest < micros } }

// Entries lists the transactions published so far, reading only the index.
func (l *Log) Entries(from Seek) iter.Seq2[Entry, error] {
	v := l.current()
	m, err := l.seek(v, from)
	if err != nil {
		return func(yield func(Entry, error) bool) { yield(Entry{}, err) }
	}
	return l.entries(v, m)
}
