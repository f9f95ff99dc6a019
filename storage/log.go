// Package storage keeps the global log on disk: real binlog files, an index of
// them, and a journal of commit records.
//
//   - Readers see whole transactions only, and only once they are synced.
//   - A position that was published never changes.
//   - The state saved with Put commits together with the transactions before it.
//   - Open drops an unfinished tail; damage before the tail is ErrCorrupt.
//   - After a failed write or sync the log refuses all further writing, until
//     Reopen has taken it back to its last commit. Readers go on meanwhile.
//   - A Copier makes another log the same, byte for byte, with the saved state.
//
// One goroutine appends and commits. Any number may read or purge.
// docs/storage.md draws the formats.
package storage

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// BaseName is what every file of the global log is called, before its number.
const BaseName = "global-bin"

var (
	// ErrCorrupt marks committed bytes that are missing or damaged.
	ErrCorrupt = errors.New("the global log is damaged")
	// ErrNoFile marks a name that is not, or no longer, a file of the log.
	ErrNoFile = errors.New("no such file in the global log")
)

// FS is Pebble's filesystem with the one operation that it lacks.
type FS interface {
	vfs.FS
	Truncate(name string, size int64) error
}

type disk struct{ vfs.FS }

func (disk) Truncate(name string, size int64) error { return os.Truncate(name, size) }

// Options says where a log lies and how it grows.
type Options struct {
	// FS is the real disk if nil.
	FS FS
	// Dir holds the binlog files and nothing else; IndexDir holds the rest.
	Dir, IndexDir string
	// ServerID goes into the events that open and close a file.
	ServerID uint32
	// MaxFileSize bounds a file, unless one larger transaction has it alone.
	MaxFileSize int64
	// Now dates those events. If nil, the latest commit time does, so that
	// equal input gives equal bytes.
	Now func() time.Time
	// Archive, if set, is read for files that have left this disk.
	Archive Archive
}

// File describes one published file.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Modified is when the file was last written.
	Modified time.Time `json:"modified"`
	// Archived is its key in the archive, if it is there, and Evicted is set if it is only there.
	Archived string `json:"archived,omitempty"`
	Evicted  bool   `json:"evicted,omitempty"`
	// Void marks an empty file whose name another log may have used for transactions.
	Void bool `json:"void,omitempty"`
}

// Log is the global log.
type Log struct {
	opts    Options
	journal *journal
	w       writer
	purging sync.Mutex
	// reopened is odd during Reopen, and grows with each.
	reopened atomic.Int64

	mu   sync.RWMutex
	view view
	// stepped closes when a commit awaits confirmation or is published.
	stepped chan struct{}
}

// view is what readers may see.
type view struct {
	closed   []File
	head     head
	executed []byte // encoded
	// baseline is what lies before the channels' starts; purged, what lay in deleted files.
	baseline, purged *binlog.GTIDSet
	changed          chan struct{}
	// quoted holds the ends of the index files as the journal has them. Only a
	// read-only log needs it, since that cannot write them back after a crash.
	quoted map[string]extension
}

func (l *Log) current() view {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.view
}

// Files lists the published files, oldest first. The last is still growing.
func (l *Log) Files() []File { return l.current().files() }

func (v view) oldest() int { return v.head.Number - len(v.closed) }

func (v view) files() []File {
	if v.head.Number == 0 {
		return nil
	}
	return append(slices.Clip(v.closed), File{Name: v.head.file, Size: v.head.Size, Modified: time.Unix(v.head.Modified, 0).UTC()})
}

// Tail returns the published end, and a channel that closes when it moves.
func (l *Log) Tail() (binlog.Position, <-chan struct{}) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.view.head.position(), l.view.changed
}

// Head returns the published end and all GTIDs up to it, purged ones included.
func (l *Log) Head() (binlog.Position, *binlog.GTIDSet) {
	v := l.current()
	set, err := binlog.DecodeGTIDSet(v.executed)
	if err != nil {
		panic(err) // Open checked it, or Commit encoded it
	}
	return v.head.position(), set
}

// Purged returns the GTIDs that count as executed but lie in no file: those of
// purged files, and those from before a channel's start.
func (l *Log) Purged() *binlog.GTIDSet {
	v := l.current()
	set := v.baseline.Clone()
	set.AddSet(v.purged)
	return set
}

// size returns how much of a file is published, and whether that is final.
func (l *Log) size(number int) (size int64, closed, ok bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if f, closed := l.view.closedFile(number); closed {
		return f.Size, true, true
	}
	return l.view.head.Size, false, number > 0 && number == l.view.head.Number
}

func (l *Log) holds(number int) bool {
	_, _, ok := l.size(number)
	return ok
}

func fileNumber(name string) int {
	if _, number, _ := binlog.SplitFileName(name); name == fileName(number) {
		return number
	}
	return 0
}

func fileName(number int) string { return binlog.FileName(BaseName, number) }

func (l *Log) binlogPath(number int) string { return l.opts.FS.PathJoin(l.opts.Dir, fileName(number)) }

func (l *Log) indexPath(name string) string { return l.opts.FS.PathJoin(l.opts.IndexDir, name) }

// Reader reads the published bytes of one file. One goroutine may use it.
type Reader struct {
	log    *Log
	file   Part
	number int
	size   int64
	closed bool
}

// OpenFile opens a file of the log by name.
func (l *Log) OpenFile(name string) (*Reader, error) {
	r := &Reader{log: l, number: fileNumber(name)}
	var ok bool
	if r.size, r.closed, ok = l.size(r.number); !ok {
		return nil, fmt.Errorf("%q: %w", name, ErrNoFile)
	}
	var err error
	if r.file, err = l.openPart(r.number, ""); err != nil {
		if !l.holds(r.number) {
			return nil, fmt.Errorf("%q: %w", name, ErrNoFile)
		} else if errors.Is(err, os.ErrNotExist) {
			return nil, fmt.Errorf("%w: %w; restore the file from a copy, or purge it", ErrCorrupt, err)
		}
		return nil, err
	}
	return r, nil
}

// Size returns the published length, and whether the file will grow no more.
func (r *Reader) Size() (n int64, closed bool) {
	if r.closed {
		return r.size, true
	}
	size, closed, ok := r.log.size(r.number)
	if !ok {
		// The file was closed and purged since the last look, and is whole on disk.
		whole, err := r.file.Size()
		if err != nil {
			return r.size, false
		}
		size, closed = whole, true
	}
	r.size, r.closed = size, closed
	return size, closed
}

// ReadAt implements io.ReaderAt. The file ends where its published bytes do.
func (r *Reader) ReadAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > r.size {
		r.Size()
	}
	want := int(min(int64(len(p)), r.size-offset))
	if want <= 0 {
		return 0, io.EOF
	}
	n, err := r.file.ReadAt(p[:want], offset)
	switch {
	case n < want && (err == nil || errors.Is(err, io.EOF)):
		return n, fmt.Errorf("%w: %s ends at %d, but %d bytes were committed", ErrCorrupt, fileName(r.number), offset+int64(n), r.size)
	case n < want:
		return n, err
	case n < len(p):
		return n, io.EOF
	default:
		return n, nil
	}
}

// Close releases the file.
func (r *Reader) Close() error { return r.file.Close() }
