package storage

import (
	"errors"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/varint"
)

// ErrUnconfirmed marks a commit that is on this disk, and that no reader may
// see yet. The log takes no other until it is reopened.
var ErrUnconfirmed = errors.New("the last commit is not confirmed")

// Commit syncs what was appended, syncs one commit record, and then shows both
// to readers.
func (l *Log) Commit() error {
	w := &l.w
	if w.owed != 0 && w.failed == nil {
		panic("storage: Commit inside a transaction")
	}
	if w.unsynced {
		w.try(w.binlog.sync)
		w.unsynced, w.head.Modified = false, l.now()
	}
	w.sealOrigins()
	w.head.Commit++
	w.head.Size, w.head.Marks, w.head.Origins, w.head.History = w.binlog.size(), w.marks.size(), w.origins.size(), w.history.size()
	executed := w.executed.Encode(nil)
	w.record.addJSON(keyHead, &w.head)
	w.record.add(opPut, keyExecuted, executed)
	l.hold(executed, w.confirm != nil)
	if w.failed == nil && w.confirm != nil {
		if err := w.confirm(w.head.Commit); err != nil {
			w.failed = fmt.Errorf("%w: %w", ErrUnconfirmed, err)
			return w.failed
		}
	}
	if w.failed == nil {
		l.publish()
	}
	return l.finishCommit()
}

// hold makes the pending record durable, for publish to show. An undoable one may be taken back.
func (l *Log) hold(executed []byte, undoable bool) {
	w := &l.w
	for _, f := range []*appendFile{&w.marks, &w.origins, &w.history} {
		if len(f.buf) > 0 {
			w.record.add(opExtend, f.name, append(varint.Append(nil, f.written), f.buf...))
			w.try(f.flush)
		}
	}
	w.try(func() error {
		return l.journal.commitNumbered(w.record, w.head.Commit, l.current().head.Commit, undoable)
	})
	w.record = w.record[:0]
	if w.failed != nil {
		return
	}
	w.held = view{closed: append(w.held.closed, w.closed...), head: w.head, executed: executed, baseline: w.baseline}
	w.closed = nil
	if undoable {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.wakeShippers()
	}
}

func (l *Log) finishCommit() error {
	w := &l.w
	if l.journal.full() {
		l.restartJournal()
	}
	if w.failed != nil {
		return fmt.Errorf("cannot write the global log at %s: %w", w.head.position(), w.failed)
	}
	return nil
}

func (l *Log) restartJournal() {
	w := &l.w
	w.try(w.marks.syncWritten, w.origins.syncWritten, w.history.syncWritten, l.journal.restart)
}

// publish shows the latest durable commit to readers.
func (l *Log) publish() {
	held := &l.w.held
	l.mu.Lock()
	defer l.mu.Unlock()
	v := &l.view
	if v.head.position() != held.head.position() {
		close(v.changed)
		v.changed = make(chan struct{})
	}
	v.closed = append(slices.Clip(v.closed), held.closed...)
	v.head, v.executed, v.baseline = held.head, held.executed, held.baseline
	held.closed = nil
	l.wakeShippers()
}

// wakeShippers wakes those who ship the log. The caller holds l.mu.
func (l *Log) wakeShippers() {
	close(l.stepped)
	l.stepped = make(chan struct{})
}
