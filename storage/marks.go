package storage

import (
	"fmt"
	"io"
	"sort"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/varint"
)

// Each file has a sparse index: a frame for its first transaction, and then
// one for about every markInterval bytes.
const (
	marksSuffix  = ".marks"
	markInterval = 1 << 20
)

// mark is a transaction boundary, and a summary of all the log before it.
type mark struct {
	number   int // of the file; not stored
	offset   int64
	origins  int64 // the offset of the next transaction's entry in the origins file
	latest   int64 // the highest commit time
	executed *binlog.GTIDSet
}

func (m mark) position() binlog.Position {
	return binlog.Position{File: fileName(m.number), Offset: m.offset}
}

func (w *writer) mark() {
	w.lastMark = w.binlog.size()
	clear(w.slots)
	start := len(w.marks.buf)
	b := varint.Append(openFrame(w.marks.buf), w.lastMark)
	b = w.executed.Encode(varint.Append(varint.Append(b, w.origins.size()), w.head.Latest))
	sealFrame(b[start:])
	w.marks.buf = b
}

func parseMark(number int, payload []byte) (m mark, err error) {
	in := varint.Reader{Rest: payload}
	m = mark{number: number, offset: in.Int(), origins: in.Int(), latest: in.Int()}
	if m.executed, err = binlog.DecodeGTIDSet(in.Rest); err != nil {
		return m, badIndex(number, marksSuffix)
	}
	return m, nil
}

func badIndex(number int, suffix string) error {
	return fmt.Errorf("%w: its index %s is unreadable; restore it from a copy", ErrCorrupt, fileName(number)+suffix)
}

// readIndex returns up to limit bytes of a file's index from offset, keeping to
// what is published.
func (l *Log) readIndex(v view, number int, suffix string, offset, limit int64) ([]byte, error) {
	file, err := l.opts.FS.Open(l.indexPath(fileName(number) + suffix))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size := v.head.Marks
	if suffix == originsSuffix {
		size = v.head.Origins
	}
	if number != v.head.Number {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		size = info.Size()
	}
	b := make([]byte, max(min(limit, size-offset), 0))
	_, err = io.ReadFull(io.NewSectionReader(file, offset, int64(len(b))), b)
	return b, err
}

const wholeIndex = 1 << 40

func (l *Log) firstMark(v view, number int) (mark, error) {
	b, err := l.readIndex(v, number, marksSuffix, 0, frameHeaderSize)
	if size, ok := frameSize(b); ok {
		b, err = l.readIndex(v, number, marksSuffix, 0, int64(size))
	}
	if err != nil {
		return mark{}, err
	}
	payload, _, _ := cutFrame(b)
	return parseMark(number, payload)
}

// lastMark returns the last mark of a file that is before a target, or else its first.
func (l *Log) lastMark(v view, number int, before func(mark) bool) (mark, error) {
	rest, err := l.readIndex(v, number, marksSuffix, 0, wholeIndex)
	if err != nil {
		return mark{}, err
	}
	var payloads [][]byte
	for len(payloads) == 0 || len(rest) > 0 {
		payload, next, ok := cutFrame(rest)
		if !ok {
			return mark{}, badIndex(number, marksSuffix)
		}
		payloads, rest = append(payloads, payload), next
	}
	return search(len(payloads), func(i int) (mark, error) { return parseMark(number, payloads[i]) }, before)
}

// seek returns the last mark of the log that is before a target, or else its first.
func (l *Log) seek(v view, before func(mark) bool) (mark, error) {
	if v.head.Number == 0 {
		return mark{}, ErrNoFile
	}
	oldest := v.head.Number - len(v.closed)
	first, err := search(len(v.closed)+1, func(i int) (mark, error) { return l.firstMark(v, oldest+i) }, before)
	if err != nil {
		return mark{}, err
	}
	return l.lastMark(v, first.number, before)
}

func search(n int, load func(int) (mark, error), before func(mark) bool) (mark, error) {
	var failed error
	i := sort.Search(n, func(i int) bool {
		m, err := load(i)
		if err != nil {
			failed = err
		}
		return err != nil || !before(m)
	})
	if failed != nil {
		return mark{}, failed
	}
	return load(max(i-1, 0))
}

// SeekGTID returns a transaction boundary before which the log holds nothing
// that have lacks. It lies within about a MiB of the first transaction lacking.
func (l *Log) SeekGTID(have *binlog.GTIDSet) (binlog.Position, error) {
	m, err := l.seek(l.current(), func(m mark) bool { return have.ContainsSet(m.executed) })
	return m.position(), err
}
