package storage

import (
	"errors"
	"iter"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/varint"
)

// Each file has a list of where its transactions came from. It is in frames,
// which end at every mark and commit, and hold varints:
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
	if w.originsFrame == 0 {
		w.origins.buf = openFrame(w.origins.buf)
		w.originsFrame = len(w.origins.buf)
	}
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

func (w *writer) sealOrigins() {
	if w.originsFrame > 0 {
		sealFrame(w.origins.buf[w.originsFrame-frameHeaderSize:], unsalted)
		w.originsFrame = 0
	}
}

// Entry places one transaction in the global log and in its source.
type Entry struct {
	Start  binlog.Position
	Length int64
	Origin Origin
}

// visitEntries passes on the published transactions from a mark to the end of
// its file, and reports whether visit wants more.
func (l *Log) visitEntries(v view, from Landmark, visit func(Entry) bool) (bool, error) {
	x, at := v.index(from.number, originsSuffix), from.Position
	slots := map[uint64]originFile{}
	for payload, err := range l.frames(x, from.origins) {
		if err != nil {
			return false, err
		}
		for in := (varint.Reader{Rest: payload}); len(in.Rest) > 0; {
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
				return false, x.damaged()
			}
			if !visit(e) {
				return false, nil
			}
			at.Offset += e.Length
		}
	}
	if from.number == v.head.Number {
		return false, nil
	}
	// Nothing records the length of a closed file's index, but it must reach the rotation.
	rotation := binlog.AppendRotate(nil, binlog.Header{}, 0, binlog.Position{File: fileName(from.number + 1)})
	if at.Offset+int64(len(rotation)) != v.closed[from.number-v.oldest()].Size {
		return false, x.damaged()
	}
	return true, nil
}

// Seek says where a listing is to start. It may start up to a MiB earlier.
type Seek func(Landmark) bool

// FromStart starts at the oldest transaction.
func FromStart() Seek { return func(Landmark) bool { return false } }

// NearGTID starts before the transaction g.
func NearGTID(g binlog.GTID) Seek { return func(m Landmark) bool { return !m.Executed.Contains(g) } }

// NearPosition starts before the transaction that holds p.
func NearPosition(p binlog.Position) Seek {
	return func(m Landmark) bool { return m.Position.Compare(p) <= 0 }
}

// NearTime starts before the first transaction that committed at or after the
// given microsecond.
func NearTime(micros int64) Seek { return func(m Landmark) bool { return m.Latest < micros } }

// Entries lists the transactions published so far, reading only the index. It
// ends with ErrNoFile if a purge overtakes it.
func (l *Log) Entries(from Seek) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		v, m, err := l.seek(from)
		if errors.Is(err, ErrNoFile) {
			return // nothing is committed yet
		}
		for more := err == nil; more && err == nil; {
			if more, err = l.visitEntries(v, m, func(e Entry) bool { return yield(e, nil) }); more {
				m, err = l.firstMark(v, m.number+1)
			}
		}
		if err != nil {
			yield(Entry{}, err)
		}
	}
}
