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
	r.add(opPut, keyPurged, first.executed.Encode(nil))
	for _, f := range gone {
		r.add(opDelete, keyFile+f.Name, nil)
	}
	if err := l.journal.commit(r); err != nil {
		return err
	}
	l.mu.Lock()
	l.view.closed, l.view.purged = l.view.closed[len(gone):], first.executed
	l.mu.Unlock()

	for _, f := range gone {
		err = errors.Join(err, l.removeParts(f.Name, Parts()...))
	}
	return err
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
