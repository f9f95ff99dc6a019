package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
)

// Open opens the log for writing, making it if there is none, and takes it
// back to its last commit. A new log has no file until the first Commit. The
// caller keeps other processes out of the folders.
func Open(opts Options) (*Log, error) {
	l := newLog(opts)
	if err := l.recover(); err != nil {
		l.w.failed = err // so that Close writes nothing
		return nil, errors.Join(err, l.Close())
	}
	l.hideUnconfirmed()
	return l, nil
}

// Reopen takes the log back to the last commit on its disk, as Open does, and
// makes it writable again. Readers go on meanwhile, and see no more than
// before. Nothing that a failed sync covered is trusted: what is kept is either
// of an earlier commit, or is written and synced anew.
func (l *Log) Reopen() error {
	l.purging.Lock()
	defer l.purging.Unlock()
	l.reopened.Add(1)
	defer l.reopened.Add(1)
	_ = errors.Join(l.w.closeFiles(), l.journal.close()) // they hold nothing that is kept unsynced
	fresh := newLog(l.opts)
	l.w.failed = fresh.recover()
	if l.w.failed != nil {
		fresh.w.failed = l.w.failed
		return errors.Join(l.w.failed, fresh.Close())
	}
	l.journal.replace(fresh.journal)
	l.w = fresh.w
	l.mu.Lock()
	defer l.mu.Unlock()
	l.view, l.w.held.closed = fresh.view.asOf(l.view)
	return nil
}

// hideUnconfirmed keeps from readers what a log that has just been opened may yet undo.
func (l *Log) hideUnconfirmed() {
	before, _ := l.journal.state.confirmed().view() // it was checked when it was the latest
	l.view, l.w.held.closed = l.view.asOf(before)
}

// asOf returns v's files as far as an earlier commit had them, and the rest of its closed ones.
func (v view) asOf(earlier view) (_ view, later []File) {
	n := min(max(earlier.head.Number-v.oldest(), 0), len(v.closed))
	earlier.closed, earlier.purged, earlier.quoted = v.closed[:n:n], v.purged, v.quoted
	return earlier, v.closed[n:]
}

// OpenUnwritable opens the log of a disk that takes no writes. Readers see what
// they would after Open, and Reopen may be tried later.
func OpenUnwritable(opts Options) (*Log, error) {
	if err := newLog(opts).journal.makeDurable(); err != nil {
		return nil, err
	}
	l, err := OpenReadOnly(opts)
	if err != nil {
		return nil, err
	}
	l.hideUnconfirmed()
	return l, nil
}

// OpenReadOnly shows the log as of its last commit, and changes nothing.
func OpenReadOnly(opts Options) (*Log, error) {
	l := newLog(opts)
	l.w.failed = errors.New("the global log is open for reading only")
	l.journal.failed = l.w.failed
	extensions, err := l.load()
	// A server may write over the journal's end while it is read. Damage stays.
	for try := 0; errors.Is(err, ErrCorrupt) && try < 10; try++ {
		extensions, err = l.load()
	}
	if err != nil {
		return nil, err
	}
	l.view.quoted = map[string]extension{}
	for _, e := range extensions {
		q, ok := l.view.quoted[e.name]
		if !ok {
			q.offset = e.offset
		}
		q.data = append(q.data, e.data...)
		l.view.quoted[e.name] = q
	}
	l.startWriter()
	return l, nil
}

func newLog(opts Options) *Log {
	if opts.FS == nil {
		opts.FS = disk{vfs.Default}
	}
	return &Log{opts: opts, stepped: make(chan struct{}), journal: &journal{fs: opts.FS, dir: opts.IndexDir, state: state{}}}
}

func (l *Log) load() ([]extension, error) {
	s, extensions, err := readJournal(l.opts.FS, l.indexPath(journalName))
	if err != nil {
		return nil, err
	}
	l.journal.state = s
	l.view, err = s.view()
	l.journal.number = l.view.head.Commit
	return extensions, err
}

func (l *Log) startWriter() {
	w := &l.w
	w.head, w.baseline, w.slots = l.view.head, l.view.baseline, map[originFile]int{}
	w.held = view{head: w.head, executed: l.view.executed, baseline: w.baseline}
	_, w.executed = l.Head()
}

func (l *Log) recover() error {
	extensions, err := l.load()
	if errors.Is(err, fs.ErrNotExist) {
		err = l.create()
	}
	if err != nil {
		return err
	}
	l.startWriter()
	w := &l.w
	w.binlog.buf = make([]byte, 0, writeBufferSize+closingRoom)

	reopen := func(f *appendFile, path string, size int64) {
		w.try(func() error { return l.reopen(f, path, size, extensions) })
	}
	if w.head.Number > 0 {
		reopen(&w.marks, l.indexPath(w.head.file+marksSuffix), w.head.Marks)
		reopen(&w.origins, l.indexPath(w.head.file+originsSuffix), w.head.Origins)
		w.try(l.verifyTail)
		reopen(&w.binlog, l.binlogPath(w.head.Number), w.head.Size)
	}
	reopen(&w.history, l.indexPath(historyName), w.head.History)
	w.try(l.journal.restart, l.removeStrays)
	if w.head.Number == 0 {
		l.startFile(1)
	} else {
		w.mark() // the origins' slots start afresh
	}
	return w.failed
}

// create starts an empty journal. It comes before any binlog file, so files
// without one are not ours to overwrite.
func (l *Log) create() (err error) {
	disk := l.opts.FS
	for _, dir := range []string{l.opts.Dir, l.opts.IndexDir} {
		if err := makeDir(disk, dir); err != nil {
			return err
		}
	}
	names, err := disk.List(l.opts.Dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if fileNumber(name) > 0 {
			return fmt.Errorf("%w: %s holds %s, but %s is missing; restore it, or use an empty folder",
				ErrCorrupt, l.opts.Dir, name, l.indexPath(journalName))
		}
	}
	if l.view, err = l.journal.state.view(); err != nil {
		return err
	}
	return l.journal.restart()
}

// makeDir makes a folder, and its whole path durable: a parent that exists may
// have just been made by the caller, or by a start that then failed.
func makeDir(disk FS, dir string) error {
	if err := disk.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	for dir = disk.PathJoin(dir); disk.PathDir(dir) != dir; {
		dir = disk.PathDir(dir)
		err := statefile.SyncDirs(disk, dir)
		// A folder that we may not read, or whose filesystem takes no sync, has nothing new of ours.
		if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.EROFS) && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return nil
}

// reopen makes the file at path exactly size bytes long and durable, after
// writing again what the journal holds of it.
func (l *Log) reopen(f *appendFile, path string, size int64, extensions []extension) (err error) {
	disk := l.opts.FS
	f.name, f.written = disk.PathBase(path), size
	if f.file, err = disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified); err != nil {
		return err
	}
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	has := info.Size()
	for _, e := range extensions {
		if e.name == f.name && e.offset <= has { // a hole would hide that synced bytes are gone
			if _, err := f.file.WriteAt(e.data, e.offset); err != nil {
				return err
			}
			has = max(has, e.offset+int64(len(e.data)))
		}
	}
	if has < size {
		return fmt.Errorf("%w: %s has %d bytes, but %d were committed; restore it from a copy", ErrCorrupt, path, has, size)
	}
	if has > size {
		if err := errors.Join(f.close(), disk.Truncate(path, size)); err != nil {
			return err
		}
		if f.file, err = disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified); err != nil {
			return err
		}
	}
	return f.file.Sync()
}

// verifyTail checks the events of the last MiB or more, so that nothing is
// appended to a file whose end is damaged. Readers check the rest as they go.
func (l *Log) verifyTail() error {
	h := l.view.head
	from, err := l.lastMark(l.view, h.Number, func(m Landmark) bool { return m.Position.Offset <= h.Size-markInterval })
	if err != nil {
		return err
	}
	r, err := l.OpenFile(h.file)
	if err != nil {
		return err
	}
	defer r.Close()
	tail := span{from.Position.Offset, h.Size}
	if from.origins == 0 { // no transaction lies before it, so take in the file's opening events
		tail.From = 0
	}
	at, err := verifyEvents(binlog.NewScanner(nil, verifyBlock), io.NewSectionReader(r, tail.From, tail.To-tail.From), tail, nil)
	if isDamage(err) || endsEarly(err) {
		return fmt.Errorf("%w at %s:%d: %w; restore the file from a copy", ErrCorrupt, h.file, at, err)
	}
	return err
}

// isStray reports a file that was begun after the last commit, or that a purge or an eviction has left.
func (v view) isStray(name string) bool {
	number := partNumber(name)
	f, closed := v.closedFile(number)
	return number > 0 && (!closed && number != v.head.Number || f.Evicted && !strings.HasSuffix(name, marksSuffix))
}

// partNumber is fileNumber for the name of a binlog file or of one of its indexes.
func partNumber(name string) int {
	return fileNumber(strings.TrimSuffix(strings.TrimSuffix(name, marksSuffix), originsSuffix))
}

func (l *Log) removeStrays() error {
	disk := l.opts.FS
	for _, dir := range []string{l.opts.Dir, l.opts.IndexDir} {
		names, err := disk.List(dir)
		if err != nil {
			return err
		}
		for _, name := range names {
			if l.view.isStray(name) {
				if err := disk.Remove(disk.PathJoin(dir, name)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
