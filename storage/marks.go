package storage

import (
	"errors"
	"slices"
	"sort"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/varint"
)

// Each file has a sparse index: a frame for its first transaction, and then
// one for about every markInterval bytes.
const (
	marksSuffix  = ".marks"
	markInterval = 1 << 20
)

// Landmark is a mark of that index: a transaction boundary, and a summary of all the log before it, purged or not.
type Landmark struct {
	Position binlog.Position
	Executed *binlog.GTIDSet
	// Latest is the highest commit time, in microseconds.
	Latest int64

	number  int   // of the file; not stored
	origins int64 // the offset of the next transaction's entry in the origins file
}

func (w *writer) mark() {
	w.lastMark = w.binlog.size()
	w.sealOrigins()
	clear(w.slots)
	start := len(w.marks.buf)
	b := varint.Append(openFrame(w.marks.buf), w.lastMark)
	b = w.executed.Encode(varint.Append(varint.Append(b, w.origins.size()), w.head.Latest))
	sealFrame(b[start:], unsalted)
	w.marks.buf = b
}

func parseMark(x index, payload []byte) (m Landmark, err error) {
	in := varint.Reader{Rest: payload}
	m = Landmark{number: x.number, Position: binlog.Position{File: fileName(x.number), Offset: in.Int()}, origins: in.Int(), Latest: in.Int()}
	if m.Executed, err = binlog.DecodeGTIDSet(in.Rest); err != nil {
		return m, x.damaged()
	}
	return m, nil
}

func (l *Log) firstMark(v view, number int) (Landmark, error) {
	x := v.index(number, marksSuffix)
	for payload, err := range l.frames(x, 0) {
		if err != nil {
			return Landmark{}, err
		}
		return parseMark(x, payload)
	}
	return Landmark{}, x.damaged()
}

// firstIntactMark is firstMark of the first file from a number on that has an intact one, so
// that one file's damage spoils no search for another. The oldest file has no stand-in,
// since nothing earlier could make up for it.
func (l *Log) firstIntactMark(v view, number int) (Landmark, error) {
	m, err := l.firstMark(v, number)
	for next := number + 1; errors.Is(err, ErrCorrupt) && number > v.oldest() && next <= v.head.Number; next++ {
		m, err = l.firstMark(v, next)
	}
	return m, err
}

// lastMark returns the last mark of a file that is before a target, or else its first.
func (l *Log) lastMark(v view, number int, before func(Landmark) bool) (Landmark, error) {
	x := v.index(number, marksSuffix)
	var payloads [][]byte
	for payload, err := range l.frames(x, 0) {
		if err != nil {
			return Landmark{}, err
		}
		payloads = append(payloads, slices.Clone(payload))
	}
	if len(payloads) == 0 {
		return Landmark{}, x.damaged()
	}
	return search(len(payloads), func(i int) (Landmark, error) { return parseMark(x, payloads[i]) }, before)
}

// seek returns the last mark of the log that is before a target, or else its
// first, and the view that it looked at.
func (l *Log) seek(before func(Landmark) bool) (view, Landmark, error) {
	for {
		v := l.current()
		if v.head.Number == 0 {
			return v, Landmark{}, ErrNoFile
		}
		m, err := search(len(v.closed)+1, func(i int) (Landmark, error) { return l.firstIntactMark(v, v.oldest()+i) }, before)
		if err == nil {
			m, err = l.lastMark(v, m.number, before)
		}
		if !errors.Is(err, ErrNoFile) { // or else a purge overtook the search
			return v, m, err
		}
	}
}

func search(n int, load func(int) (Landmark, error), before func(Landmark) bool) (Landmark, error) {
	var failed error
	i := sort.Search(n, func(i int) bool {
		m, err := load(i)
		if err != nil {
			failed = err
		}
		return err != nil || !before(m)
	})
	if failed != nil {
		return Landmark{}, failed
	}
	return load(max(i-1, 0))
}

// Landmark returns the place at which Entries would start.
func (l *Log) Landmark(from Seek) (Landmark, error) {
	_, m, err := l.seek(from)
	return m, err
}

// NearLacking starts before the first transaction that have lacks.
// What was purged does not count: compare have with Purged afterwards.
func NearLacking(have *binlog.GTIDSet) Seek {
	return func(m Landmark) bool { return have.ContainsSet(m.Executed) }
}
