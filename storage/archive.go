package storage

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// Archive holds closed files elsewhere. Each is stored as its Parts.
type Archive interface {
	// Open opens one part of the file that was archived under a key. Its error
	// wraps fs.ErrNotExist only if the archive is known to lack it.
	Open(key, suffix string) (Part, error)
}

// Part is a binlog file or one of its index files, open for reading.
type Part interface {
	io.ReaderAt
	io.Closer
	Size() (int64, error)
}

// Parts lists what is added to a file's name to give the names of its parts.
func Parts() []string { return []string{"", marksSuffix, originsSuffix} }

type localPart struct{ vfs.File }

func (p localPart) Size() (int64, error) {
	info, err := p.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// partPath takes the number 0 and a whole name for the history.
func (l *Log) partPath(number int, suffix string) string {
	switch {
	case number == 0:
		return l.indexPath(suffix)
	case suffix == "":
		return l.binlogPath(number)
	}
	return l.indexPath(fileName(number) + suffix)
}

// OpenPart opens a part of a closed file.
func (l *Log) OpenPart(name, suffix string) (Part, error) {
	if _, closed := l.current().closedFile(fileNumber(name)); !closed {
		return nil, fmt.Errorf("%q: %w", name, ErrNoFile)
	}
	return l.openPart(fileNumber(name), suffix)
}

// ReadPart writes a part of a closed file to out, and verifies every checksum in
// it. What out has taken is intact only if it returns nil.
func (l *Log) ReadPart(name, suffix string, out io.Writer) error {
	v, number := l.current(), fileNumber(name)
	f, closed := v.closedFile(number)
	if !closed {
		return fmt.Errorf("%q: %w", name, ErrNoFile)
	}
	part, err := l.openPart(number, suffix)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	} else if err != nil {
		return err
	}
	defer part.Close()
	size, err := part.Size()
	if err != nil {
		return err
	}
	var intact int64
	if in := io.TeeReader(io.NewSectionReader(part, 0, size), out); suffix != "" {
		intact, err = verifyFrames(in, size)
	} else {
		intact, err = verifyEvents(binlog.NewScanner(nil, verifyBlock), in, span{To: max(size, binlog.FirstEvent)}, nil)
	}
	switch {
	case isDamage(err), endsEarly(err):
		return fmt.Errorf("%w at %s%s:%d: %s", ErrCorrupt, name, suffix, intact, err.Error())
	case err == nil && suffix == "" && size != f.Size:
		return fmt.Errorf("%w: %s ends at %d, but %d bytes were committed", ErrCorrupt, name, size, f.Size)
	case err != nil, suffix == "":
		return err
	}
	// Checksums do not show that whole frames are missing.
	first, err := l.firstMark(v, number)
	if err == nil && suffix == originsSuffix {
		_, err = l.visitEntries(v, first, func(Entry) bool { return true })
	}
	return err
}

// verifyFrames is verifyEvents for an index file.
func verifyFrames(in io.Reader, size int64) (at int64, err error) {
	frames := bufio.NewReader(in)
	for frame := []byte(nil); at < size; at += int64(len(frame)) {
		if frame, err = readFrame(frames, frame); err != nil {
			break
		}
	}
	return at, err
}

// openPart turns to the archive for what this disk lacks.
func (l *Log) openPart(number int, suffix string) (Part, error) {
	file, err := l.opts.FS.Open(l.partPath(number, suffix))
	if err == nil {
		return localPart{file}, nil
	}
	switch f, _ := l.current().closedFile(number); {
	case !errors.Is(err, fs.ErrNotExist) || f.Archived == "":
		return nil, err
	case l.opts.Archive == nil:
		return nil, fmt.Errorf("%s lies only in the archive, as %s; fetch that object, or ask a running server that has archive in its configuration", f.Name, f.Archived)
	default:
		return l.opts.Archive.Open(f.Archived, suffix)
	}
}

func (v view) closedFile(number int) (File, bool) {
	if i := number - v.oldest(); i >= 0 && i < len(v.closed) {
		return v.closed[i], true
	}
	return File{}, false
}

// SetArchived records that all parts of a closed file are in the archive under a key.
// An empty key takes that back.
func (l *Log) SetArchived(name, key string) error {
	return l.updateFile(name, func(f *File) error {
		f.Archived = key
		if f.Evicted {
			return fmt.Errorf("%s lies only in the archive", name)
		}
		return nil
	})
}

// Evict deletes an archived file from this disk, but for its marks. It stays a file of the log.
func (l *Log) Evict(name string) error {
	err := l.updateFile(name, func(f *File) error {
		f.Evicted = true
		if f.Archived == "" {
			return fmt.Errorf("%s is not archived", name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return l.removeParts(name, "", originsSuffix)
}

func (l *Log) updateFile(name string, change func(*File) error) error {
	l.purging.Lock()
	defer l.purging.Unlock()
	f, ok := l.current().closedFile(fileNumber(name))
	if !ok {
		return fmt.Errorf("%q: %w", name, ErrNoFile)
	}
	if err := change(&f); err != nil {
		return err
	}
	var r record
	r.addJSON(keyFile+name, f)
	if err := l.commitFiles(r); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.view.closed = slices.Clone(l.view.closed)
	l.view.closed[fileNumber(name)-l.view.oldest()] = f
	return nil
}
