package storage

import (
	"errors"
	"fmt"
	"io/fs"
)

// Purge deletes the files before the named one. A reader that has one of them
// open reads it to its end.
func (l *Log) Purge(before string) error {
	l.purging.Lock()
	defer l.purging.Unlock()
	v, number := l.current(), fileNumber(before)
	oldest := v.oldest()
	if number == 0 || number < oldest || number > v.head.Number {
		return fmt.Errorf("%q: %w", before, ErrNoFile)
	}
	gone := v.closed[:number-oldest]
	if len(gone) == 0 {
		return nil
	}
	first, err := l.firstMark(v, number)
	if err != nil {
		return err
	}
	var r record
	r.add(opPut, keyPurged, first.Executed.Encode(nil))
	for _, f := range gone {
		r.add(opDelete, keyFile+f.Name, nil)
	}
	if err := l.commitFiles(r); err != nil {
		return err
	}
	l.mu.Lock()
	l.view.closed, l.view.purged = l.view.closed[len(gone):], first.Executed
	l.mu.Unlock()

	for _, f := range gone {
		err = errors.Join(err, l.removeParts(f.Name, Parts()...))
	}
	return err
}

// commitFiles commits a change to closed files. If the last commit is published,
// its undo goes too: a restart would else show the log as it was before that
// commit, when its newest file may have been one that is now deleted.
func (l *Log) commitFiles(r record) error {
	published, j := l.current().head.Commit, l.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.number == published && j.state[keyUndo] != nil {
		r.add(opDelete, keyUndo, nil)
	}
	return j.commitLocked(r)
}

// removeParts deletes what the journal has given up. Open removes whatever a crash leaves of that.
func (l *Log) removeParts(name string, suffixes ...string) (err error) {
	for _, suffix := range suffixes {
		if failed := l.opts.FS.Remove(l.partPath(fileNumber(name), suffix)); !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
