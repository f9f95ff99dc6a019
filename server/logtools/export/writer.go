package export

import (
	"encoding/json"
	"sort"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// baseName differs from the global log's, since the positions do.
const baseName = "export-bin"

const rowSize = 256 << 10

// writer makes the files: one for each file of the log from which it takes anything.
type writer struct {
	emit func([]byte) error
	// previous is what a server has once it has replayed all so far.
	previous *binlog.GTIDSet
	files    []string

	source string
	header binlog.Header
	size   int64
	clock  clock
	// row holds the bytes not yet sent, after its kind.
	row, scratch []byte
}

func (w *writer) write(b []byte) error {
	w.size += int64(len(b))
	for len(b) > 0 {
		n := min(len(b), rowSize-len(w.row))
		w.row, b = append(w.row, b[:n]...), b[n:]
		if len(w.row) == rowSize {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) flush() error {
	row := w.row
	w.row = w.row[:1]
	return w.emit(row)
}

func (w *writer) send(kind byte, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.emit(append([]byte{kind}, text...))
}

func (w *writer) nextFile() error {
	name := binlog.FileName(baseName, len(w.files)+1)
	if len(w.files) > 0 {
		if err := w.endFile(binlog.AppendRotate(nil, w.header, w.size, binlog.Position{File: name, Offset: binlog.FirstEvent})); err != nil {
			return err
		}
	}
	w.files, w.size, w.clock, w.row = append(w.files, name), 0, clock{}, append(w.row[:0], rowBytes)
	if err := w.emit(append([]byte{rowFile}, name...)); err != nil {
		return err
	}
	b := binlog.AppendFormat([]byte(binlog.Magic), w.header, binlog.FirstEvent)
	return w.write(binlog.AppendPreviousGTIDs(b, w.header, int64(len(b)), w.previous))
}

func (w *writer) endFile(last []byte) error {
	if err := w.write(last); err != nil {
		return err
	}
	return w.flush()
}

func (w *writer) copy(in *reader, t *transaction) error {
	g := t.opening
	w.header = g.Header
	if t.entry.Start.File != w.source {
		w.source = t.entry.Start.File
		if err := w.nextFile(); err != nil {
			return err
		}
	}
	g.LastCommitted = w.clock.resolve(g.LastCommitted)
	g.Sequence = w.clock.take(g.Sequence)
	w.previous.Add(g.GTID)
	w.scratch = g.Append(w.scratch[:0], w.size, t.entry.Length-int64(len(binlog.FirstOf(t.bytes))))
	if err := w.write(w.scratch); err != nil {
		return err
	}
	return in.eachAfterOpening(t, func(e binlog.Event) error {
		e.Place(w.size + int64(len(e)))
		return w.write(e)
	})
}

// finish ends the last file as a server that stops does. There is always one.
func (w *writer) finish() error {
	if len(w.files) == 0 {
		if err := w.nextFile(); err != nil {
			return err
		}
	}
	return w.endFile(binlog.AppendEvent(nil, w.header, binlog.TypeStop, 0, w.size))
}

// clock numbers the transactions taken from one file without gaps.
type clock struct {
	runs  []run
	count int64
}

// run is the sequence numbers first to last, all taken, after before others.
type run struct{ first, last, before int64 }

func (c *clock) take(sequence int64) int64 {
	if n := len(c.runs) - 1; n >= 0 && c.runs[n].last == sequence-1 {
		c.runs[n].last++
	} else {
		c.runs = append(c.runs, run{sequence, sequence, c.count})
	}
	c.count++
	return c.count
}

// resolve returns the new number of the latest transaction taken at or below an old one.
func (c *clock) resolve(sequence int64) int64 {
	i := sort.Search(len(c.runs), func(i int) bool { return c.runs[i].first > sequence })
	if i == 0 {
		return 0
	}
	r := c.runs[i-1]
	return r.before + min(sequence, r.last) - r.first + 1
}
