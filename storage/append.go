package storage

import (
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
)

const (
	writeBufferSize = 512 << 10
	// closingRoom is enough for a GTID event and for the rotation that ends a file.
	closingRoom = 256
)

// writer is the state of the appending goroutine.
type writer struct {
	head     head
	executed *binlog.GTIDSet
	baseline *binlog.GTIDSet // never changed in place: readers share it
	closed   []File          // since the last commit
	// held is the latest durable commit, with the files that it has closed beyond those published.
	held    view
	confirm func(commit int64) error

	binlog, marks, origins, history appendFile
	lastMark                        int64
	slots                           map[originFile]int
	originsFrame                    int // where the open frame's payload starts in origins.buf, or 0

	record   record
	owed     int64 // bytes that the open transaction has yet to append
	unsynced bool
	failed   error
}

// Count returns how many transactions were ever appended. The next one has
// the number after it.
func (l *Log) Count() int64 { return l.w.head.Count }

// Appended returns all GTIDs appended, committed or not. The set is the log's
// own and grows with it: only the appending goroutine may look, and none may change it.
func (l *Log) Appended() *binlog.GTIDSet { return l.w.executed }

// Begin opens a transaction whose events after g take bodySize bytes, and
// returns where it starts. g.LastCommitted is a number as Count gives them;
// Begin turns the clock into that of the file.
//
// Begin, Append, Rotate and AddBaseline report no error: the next Commit does.
func (l *Log) Begin(g *binlog.GTIDEvent, bodySize int64, from Origin) binlog.Position {
	w := &l.w
	if w.owed != 0 && w.failed == nil {
		panic("storage: Begin inside a transaction")
	}
	if w.head.Count > w.head.Base && w.binlog.size()+bodySize+closingRoom > l.opts.MaxFileSize {
		l.Rotate()
	}
	at := w.binlog.size()
	if at-w.lastMark >= markInterval {
		w.mark()
	}
	w.head.Count++
	w.head.Latest = max(w.head.Latest, g.CommitTime)
	w.executed.Add(g.GTID)
	g.Sequence, g.LastCommitted = w.head.Count-w.head.Base, max(g.LastCommitted-w.head.Base, 0)
	w.binlog.buf = g.Append(w.binlog.buf, at, bodySize)
	w.noteOrigin(from, w.binlog.size()-at+bodySize)
	w.owed, w.unsynced = bodySize, true
	return binlog.Position{File: w.head.file, Offset: at}
}

// Append adds the next event of the open transaction. It is sealed, and is given its place.
func (l *Log) Append(e binlog.Event) {
	w := &l.w
	w.owed -= int64(len(e))
	e.Place(w.binlog.size() + int64(len(e)))
	w.write(e)
}

func (w *writer) write(e binlog.Event) {
	if len(w.binlog.buf)+len(e) <= writeBufferSize {
		w.binlog.buf = append(w.binlog.buf, e...)
		return
	}
	w.try(w.binlog.flushBehind)
	w.binlog.buf = w.binlog.buf[:0]
	if len(e) < writeBufferSize/4 {
		w.binlog.buf = append(w.binlog.buf, e...)
	} else {
		w.try(func() error { return w.binlog.writeThrough(e) })
	}
}

// try runs the steps until one fails, now or ever before. A failed sync must
// not be retried: the kernel may have dropped the pages and would report success.
func (w *writer) try(steps ...func() error) {
	for _, step := range steps {
		if w.failed == nil {
			w.failed = step()
		}
	}
}

// AddBaseline records transactions that lie before a channel's start. They
// enter PREVIOUS_GTIDS, which takes a new file.
func (l *Log) AddBaseline(set *binlog.GTIDSet) {
	w := &l.w
	if set = set.Minus(w.executed); set.IsEmpty() {
		return
	}
	w.executed.AddSet(set)
	set.AddSet(w.baseline)
	w.baseline = set
	w.record.add(opPut, keyBaseline, set.Encode(nil))
	if w.head.Count == w.head.Base && w.head.Number > w.held.head.Number {
		l.startFile(w.head.Number) // nobody has seen this empty file
	} else {
		l.Rotate()
	}
}

// Rotate closes the current file and starts the next.
func (l *Log) Rotate() { l.rotate(false) }

func (l *Log) rotate(void bool) {
	w := &l.w
	next := binlog.Position{File: fileName(w.head.Number + 1), Offset: binlog.FirstEvent}
	w.binlog.buf = binlog.AppendRotate(w.binlog.buf, l.header(), w.binlog.size(), next)
	w.sealOrigins()
	w.noteClosed(File{Name: w.head.file, Size: w.binlog.size(), Modified: time.Unix(l.now(), 0).UTC(), Void: void})
	l.startFile(w.head.Number + 1)
}

// noteClosed syncs the current file, which the next commit then lists as closed.
func (w *writer) noteClosed(f File) {
	w.try(w.binlog.sync, w.marks.sync, w.origins.sync)
	w.closed = append(w.closed, f)
	w.record.addJSON(keyFile+f.Name, f)
}

func (l *Log) createFiles(number int) {
	w, fs := &l.w, l.opts.FS
	w.head.Number, w.head.file = number, fileName(number)
	create := func(f *appendFile, path string) {
		w.try(f.close, func() (err error) {
			f.file, err = fs.Create(path, vfs.WriteCategoryUnspecified)
			return err
		})
		f.name, f.written, f.started, f.buf = fs.PathBase(path), 0, 0, f.buf[:0]
	}
	create(&w.binlog, l.binlogPath(number))
	create(&w.marks, l.indexPath(w.head.file+marksSuffix))
	create(&w.origins, l.indexPath(w.head.file+originsSuffix))
	w.try(func() error { return statefile.SyncDirs(fs, l.opts.Dir) }, func() error { return statefile.SyncDirs(fs, l.opts.IndexDir) })
}

func (l *Log) startFile(number int) {
	w := &l.w
	l.createFiles(number)
	w.head.Base = w.head.Count
	w.binlog.buf = binlog.AppendFormat(append(w.binlog.buf, binlog.Magic...), l.header(), binlog.FirstEvent)
	w.binlog.buf = binlog.AppendPreviousGTIDs(w.binlog.buf, l.header(), w.binlog.size(), w.executed)
	w.unsynced = true
	w.mark()
}

func (l *Log) now() int64 {
	if l.opts.Now == nil {
		return l.w.head.Latest / 1e6
	}
	return l.opts.Now().Unix()
}

func (l *Log) header() binlog.Header {
	return binlog.Header{Timestamp: uint32(l.now()), ServerID: l.opts.ServerID}
}

// Close releases the log's files. What was not committed is dropped at the next Open.
func (l *Log) Close() error {
	w := &l.w
	var err error
	if w.failed == nil {
		// A journal that is only a snapshot cannot be cut short unnoticed.
		l.restartJournal()
		err = w.failed
	}
	w.failed = errClosed
	return errors.Join(err, w.closeFiles(), l.journal.close())
}

func (w *writer) closeFiles() error {
	return errors.Join(w.binlog.close(), w.marks.close(), w.origins.close(), w.history.close())
}
