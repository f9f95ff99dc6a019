package storage

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// quoteLimit is the most of an index file that a copy's commit record quotes. More is synced.
const quoteLimit = 256 << 10

// Copier makes a log the copy of another, byte for byte. It is the log's only writer.
type Copier struct {
	log    *Log
	in     *bufio.Reader
	events *binlog.Scanner
	frame  []byte
	// staged is the source's term while there are bytes that no commit covers.
	staged string
	// kept is set while those bytes are of files that are final, and so outlast a shipment that breaks off.
	// unquoted is set once index bytes were written that the commit record will not quote.
	kept, unquoted bool
	// Ahead, if set, is told the number of the source's newest file before that is copied.
	Ahead func(sourceFile int) error
}

// NewCopier takes over a log that has just been opened or reopened.
func NewCopier(l *Log) *Copier {
	c := &Copier{log: l, in: bufio.NewReaderSize(nil, 4<<10), events: binlog.NewScanner(nil, verifyBlock)}
	c.reset()
	return c
}

// reset drops what opening has prepared for a writer of new transactions.
func (c *Copier) reset() {
	w := &c.log.w
	w.head, w.binlog.buf, w.marks.buf = w.held.head, w.binlog.buf[:0], w.marks.buf[:0]
	c.staged, c.kept, c.unquoted = "", false, false
}

func (c *Copier) reopen() error {
	err := c.log.Reopen()
	c.reset()
	return err
}

// Want says what to ask of the source.
func (c *Copier) Want() Want {
	l, w := c.log, &c.log.w
	want := Want{
		Version: formatVersion, Commit: w.held.head.Commit, Published: l.current().head.Commit, Staged: c.staged, Archive: l.opts.Archive != nil,
		File: w.head.Number, Binlog: w.binlog.size(), Marks: w.marks.size(), Origins: w.origins.size(), History: w.history.size(),
	}
	if terms := l.terms(); len(terms) > 0 {
		want.Term = terms[len(terms)-1].ID
	}
	return want
}

// Failed returns the error of this log's own disk, after which it must be reopened.
func (c *Copier) Failed() error { return c.log.w.failed }

// Receive takes the source's answer to Want. Every event and index entry is verified.
func (c *Copier) Receive(shipment io.Reader) error {
	c.in.Reset(shipment)
	defer c.events.Reset(nil)
	err := c.receive()
	if err != nil && c.staged != "" && !c.kept && c.Failed() == nil {
		err = errors.Join(err, c.reopen())
	}
	return err
}

func (c *Copier) receive() (err error) {
	l, w := c.log, &c.log.w
	var m manifest
	if c.frame, err = readFrame(c.in, c.frame); err == nil {
		err = json.Unmarshal(c.frame[frameHeaderSize:], &m)
	}
	if err != nil {
		return err
	}
	if m.Commit == 0 {
		if err := c.readEnd(); err != nil {
			return err
		}
	}
	switch {
	case m.Diverged:
		if undone, err := l.undo(m.Terms, m.Last); err != nil {
			return err
		} else if !undone {
			return fmt.Errorf("%w: this one may have served transactions, up to %s, that are not, or not in that place, in the source's", ErrDiverged, w.held.head.position())
		}
		return c.reopen()
	case m.Restart:
		return c.reopen()
	}
	if c.Ahead != nil && m.Final > w.head.Number {
		w.try(func() error { return c.Ahead(m.Final) })
	}
	if m.Published >= w.held.head.Commit && w.held.head.Commit > l.current().head.Commit {
		l.publish()
	}
	if m.Commit == 0 {
		return nil
	}

	c.staged = m.Term
	if m.Purged != nil {
		w.record.add(opPut, keyPurged, m.Purged)
	}
	for _, p := range m.Pieces {
		c.kept = p.Number < m.Final
		if err := c.stage(p); err != nil {
			return err
		}
	}
	c.kept = false
	if err := c.stageIndex(&w.history, m.History); err != nil {
		return err
	}
	if err := c.readEnd(); err != nil {
		return err
	}
	return c.commit(&m)
}

func (c *Copier) readEnd() error {
	end, err := c.in.ReadByte()
	if err == nil && end != shipmentEnd {
		return errors.New("the shipment is longer than its manifest says")
	}
	return err
}

func (c *Copier) stage(p piece) error {
	l, w := c.log, &c.log.w
	if p.Number != w.head.Number {
		l.createFiles(p.Number)
	}
	if err := c.stageEvents(p.Binlog); err != nil {
		return err
	}
	if err := c.stageIndex(&w.marks, p.Marks); err != nil {
		return err
	}
	if err := c.stageIndex(&w.origins, p.Origins); err != nil {
		return err
	}
	if p.Closed != nil {
		// The next file is begun at once, so that Want never names one that is noted as closed.
		w.noteClosed(*p.Closed)
		l.createFiles(p.Number + 1)
	}
	return w.failed
}

func (c *Copier) stageEvents(s span) error {
	w := &c.log.w
	at, err := verifyEvents(c.events, io.LimitReader(c.in, s.To-s.From), span{w.binlog.size(), s.To}, func(b []byte) error {
		w.write(b)
		w.unsynced = true
		return w.failed
	})
	switch {
	case err == nil, w.failed != nil:
		return w.failed
	case isDamage(err):
		return fmt.Errorf("the source's log is damaged at %s:%d: %w; restore the file there", w.head.file, at, err)
	default:
		return fmt.Errorf("at %s:%d: %w", w.head.file, at, err)
	}
}

func (c *Copier) stageIndex(f *appendFile, s span) (err error) {
	w := &c.log.w
	for s.From < s.To && w.failed == nil {
		if c.frame, err = readFrame(c.in, c.frame); errors.Is(err, errBadFrame) {
			return fmt.Errorf("the source's index is damaged at %s:%d; restore the file there", f.name, s.From)
		} else if err != nil {
			return err
		}
		f.buf, s.From = append(f.buf, c.frame...), s.From+int64(len(c.frame))
		if len(f.buf) > quoteLimit {
			w.try(f.flush)
			c.unquoted = true
		}
	}
	return w.failed
}

func (c *Copier) commit(m *manifest) error {
	l, w := c.log, &c.log.w
	changed := state{}
	if !changed.apply(m.Changes, nil) {
		return errors.New("the shipment's commit record is unreadable")
	}
	next, err := changed.view()
	if h := next.head; err != nil || h.Commit != m.Commit || h.Number != w.head.Number || h.Size != w.binlog.size() ||
		h.Marks != w.marks.size() || h.Origins != w.origins.size() || h.History != w.history.size() {
		return errors.Join(errors.New("the shipment does not end where its commit record does"), err)
	}
	if m.Whole {
		l.journal.mu.Lock()
		for key := range l.journal.state {
			if _, kept := changed[key]; !kept && shared(key) {
				w.record.add(opDelete, key, nil)
			}
		}
		l.journal.mu.Unlock()
	}
	eachChange(m.Changes, w.record.add)
	w.head = next.head
	if changed[keyBaseline] != nil {
		w.baseline = next.baseline
	}
	if w.unsynced {
		w.try(w.binlog.sync)
	}
	if c.unquoted {
		w.try(w.marks.flush, w.origins.flush, w.history.flush)
		l.restartJournal()
	}
	isNew := w.held.head.Number == 0
	l.hold(next.executed, m.Published < m.Commit)
	w.unsynced, c.staged, c.unquoted = false, "", false
	if isNew && w.failed == nil {
		// This takes in what the source had purged, and removes the files that stand for archived ones.
		if err := c.reopen(); err != nil {
			return err
		}
	}
	if m.Published >= m.Commit && w.failed == nil {
		l.publish()
	}
	return l.finishCommit()
}
