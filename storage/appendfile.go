package storage

import (
	"github.com/cockroachdb/pebble/v2/vfs"
)

// appendFile is a file that grows through a buffer.
type appendFile struct {
	file    vfs.File
	name    string
	written int64 // what the file holds; buf follows
	buf     []byte
	started int64 // what the disk has been asked to write
	// behind, if set, tells when spare is written.
	behind chan error
	spare  []byte
}

func (f *appendFile) size() int64 { return f.written + int64(len(f.buf)) }

func (f *appendFile) flush() error {
	err := f.writeThrough(f.buf)
	f.buf = f.buf[:0]
	return err
}

// writeThrough writes past the buffer, which must be empty or be b.
func (f *appendFile) writeThrough(b []byte) error {
	if err := f.catchUp(); err != nil || len(b) == 0 {
		return err
	}
	_, err := f.file.WriteAt(b, f.written)
	f.written += int64(len(b))
	return err
}

func (f *appendFile) sync() error {
	if err := f.flush(); err != nil {
		return err
	}
	return f.syncWritten()
}

func (f *appendFile) syncWritten() error {
	f.started = f.written
	return f.file.SyncData()
}

// flushBehind has another goroutine write the buffer, and start the disk on it
// while a large batch is still being merged. It makes nothing durable.
func (f *appendFile) flushBehind() error {
	const step = 1 << 20
	if err := f.catchUp(); err != nil {
		return err
	}
	file, b, at, done := f.file, f.buf, f.written, make(chan error, 1)
	f.buf, f.spare, f.written, f.behind = f.spare[:0], b, f.size(), done
	starts := f.written-f.started >= step
	if starts {
		f.started = f.written
	}
	go func() {
		_, err := file.WriteAt(b, at)
		if err == nil && starts {
			_, err = file.SyncTo(at + int64(len(b)))
		}
		done <- err
	}()
	return nil
}

func (f *appendFile) catchUp() (err error) {
	if f.behind != nil {
		err, f.behind = <-f.behind, nil
	}
	return err
}

func (f *appendFile) close() error {
	if f.file == nil {
		return nil
	}
	_ = f.catchUp() // nothing that it wrote is committed
	file := f.file
	f.file = nil
	return file.Close()
}
