package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
)

// Shared storage tells of no changes, so a tail polls: often after a write,
// and less often while the node is idle.
const (
	shortestPoll = time.Millisecond
	longestPoll  = 50 * time.Millisecond
	listInterval = time.Second
)

// tail yields the events of a folder's files as a dump would.
type tail struct {
	ctx    context.Context
	dir    string
	single bool
	req    request

	name    string
	file    *os.File
	offset  int64 // of the file's next unread byte
	scanner *binlog.Scanner
	// next is the offset of the next event. misplaced is set if the log_pos of the
	// one before was not its end, as in a relay log or a filtered copy.
	next      int64
	misplaced bool
	// announce is an artificial event to yield first.
	announce binlog.Event
	// skipTo is where to go on after the format description.
	skipTo int64
	// final is set if the next file existed before this one was last read, so
	// that its end is really the end.
	final bool
	// idle is set once a poll has found nothing, and polls gives the waits from then on.
	idle   bool
	polls  backoff.ExponentialBackOff
	listed time.Time
}

func (t *tail) path(name string) string { return filepath.Join(t.dir, name) }

func (t *tail) open(at binlog.Position) error {
	t.close()
	file, err := os.Open(t.path(at.File))
	if err != nil {
		return fmt.Errorf("%w; binweave needs to read the node's binlog files", err)
	}
	t.name, t.file, t.offset, t.skipTo = at.File, file, 0, at.Offset
	t.next, t.misplaced, t.final = binlog.FirstEvent, false, t.successor() != ""
	start := binlog.Position{File: at.File}
	switch err := binlog.ReadMagic(t); {
	case errors.Is(err, binlog.ErrEncrypted):
		return haltAt(start, "%s: %w (binlog_encryption), and only its server has the key; read this node over a connection, or decrypt the file with mysqlbinlog --read-from-remote-server --raw", file.Name(), err)
	case errors.Is(err, binlog.ErrNotBinlog):
		return haltAt(start, "%s is %w: it does not begin with a binlog's magic number; name the node's binlog, not an index, an archive or a text dump of it", file.Name(), err)
	case isEnd(err):
		return suspectAt(start, "%s is %w: it is empty; if it is a copy, copy it again", file.Name(), binlog.ErrNotBinlog)
	case err != nil:
		return err
	}
	if info, err := file.Stat(); err == nil && info.Size() < at.Offset {
		return suspectAt(at, "the file has only %d bytes; %s", info.Size(), remedyDiverged)
	}
	if t.scanner == nil {
		t.scanner = binlog.NewScanner(t, 128<<10)
	}
	t.scanner.Reset(t)
	t.announce = binlog.AppendRotate(nil, binlog.Header{}, 0, at)
	return nil
}

func (t *tail) close() {
	if t.file != nil {
		_ = t.file.Close() // it was only read
		t.file = nil
	}
}

// Read feeds the scanner.
func (t *tail) Read(p []byte) (int, error) {
	if t.req.beforeRead != nil {
		if err := t.req.beforeRead(); err != nil {
			return 0, err
		}
	}
	if err := t.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := t.file.ReadAt(p, t.offset)
	t.offset += int64(n)
	if n > 0 {
		t.idle = false
		return n, nil
	}
	return 0, err
}

func (t *tail) Next() (binlog.Event, error) {
	for {
		if e := t.announce; e != nil {
			t.announce = nil
			return e, nil
		}
		e, err := t.scanner.Next()
		if err == nil {
			t.next += int64(len(e))
			t.misplaced = e.LogPos() != uint32(t.next)
			if t.skipTo > binlog.FirstEvent {
				t.offset, t.next, t.skipTo = t.skipTo, t.skipTo, 0
				t.scanner.Reset(t) // e stays valid until the next read
			}
			return e, nil
		}
		if !isEnd(err) {
			return nil, err
		}
		if err := t.atEnd(errors.Is(err, io.ErrUnexpectedEOF)); err != nil {
			return nil, err
		}
	}
}

func (t *tail) Intact(e binlog.Event) bool { return t.scanner.Intact(e) }

// atEnd moves to the next file or waits for this one to grow.
func (t *tail) atEnd(insideEvent bool) error {
	here := binlog.Position{File: t.name, Offset: t.offset}
	if err := t.checkUnchanged(); err != nil {
		return err
	}
	if insideEvent {
		if err := t.checkLength(); err != nil {
			return err
		}
	}
	next := t.successor()
	switch {
	case t.final && insideEvent:
		return suspectAt(here, "the file ends inside an event, though a later file exists; %s", remedyDamaged)
	case t.final && next != "":
		return t.open(binlog.Position{File: next, Offset: binlog.FirstEvent})
	case next != "":
		t.final = true
		return nil
	}
	if err := t.checkGap(here); err != nil {
		return err
	}
	if !t.req.follow {
		if insideEvent {
			return io.ErrUnexpectedEOF
		}
		return io.EOF
	}
	if !t.idle {
		t.idle, t.polls = true, backoff.ExponentialBackOff{InitialInterval: shortestPoll, Multiplier: 1.25, MaxInterval: longestPoll}
	} else if !pause.For(t.ctx, t.polls.NextBackOff()) {
		return t.ctx.Err()
	}
	if !insideEvent {
		t.announce = binlog.AppendHeartbeat(nil, 0, here, true)
	}
	return nil
}

// checkLength tells an event whose length is damaged from one that is still
// being written: its header states its end a second time, modulo 2^32.
func (t *tail) checkLength() error {
	header := make(binlog.Event, binlog.HeaderSize)
	if _, err := t.file.ReadAt(header, t.next); isEnd(err) {
		return nil
	} else if err != nil {
		return err
	}
	if end := header.LogPos(); !t.misplaced && end != 0 && end != uint32(t.next+int64(header.Size())) {
		return fmt.Errorf("%w: its header gives a length of %d bytes, but an end at %d", binlog.ErrMalformed, header.Size(), end)
	}
	return nil
}

// successor names the next file, if the node has begun to write it.
func (t *tail) successor() string {
	base, number, ok := binlog.SplitFileName(t.name)
	if !ok || t.single {
		return ""
	}
	next := binlog.FileName(base, number+1)
	if info, err := os.Stat(t.path(next)); err != nil || info.Size() < binlog.FirstEvent {
		return ""
	}
	return next
}

// checkUnchanged notices a file that was cut, as crash recovery does, or
// replaced. The next session then checks what is left against the cursor.
func (t *tail) checkUnchanged() error {
	open, errOpen := t.file.Stat()
	named, errNamed := os.Stat(t.path(t.name))
	if errors.Is(errNamed, os.ErrNotExist) && t.successor() != "" {
		return nil // purged, and still whole through the open file
	}
	if err := errors.Join(errOpen, errNamed); err != nil {
		return err
	}
	if !os.SameFile(open, named) || named.Size() < t.offset {
		return fmt.Errorf("%s was cut short or replaced while being read", t.file.Name())
	}
	return nil
}

// checkGap notices later files behind a missing one.
func (t *tail) checkGap(here binlog.Position) error {
	base, number, ok := binlog.SplitFileName(t.name)
	if !ok || t.single || time.Since(t.listed) < listInterval {
		return nil
	}
	t.listed = time.Now()
	series, err := listBinlogs(t.dir)
	if names := series[base]; len(names) > 0 && t.successor() == "" {
		last := names[len(names)-1]
		if _, highest, _ := binlog.SplitFileName(last); highest > number+1 {
			return suspectAt(here, "%s is missing or empty, though %s exists; restore it", t.path(binlog.FileName(base, number+1)), last)
		}
	}
	return err
}
