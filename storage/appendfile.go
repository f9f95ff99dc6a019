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
}

func (f *appendFile) size() int64 { return f.written + int64(len(f.buf)) }

func (f *appendFile) flush() error {
	err := f.writeThrough(f.buf)
	f.buf = f.buf[:0]
	return err
}

// writeThrough writes past the buffer, which must be empty or be b.
func (f *appendFile) writeThrough(b []byte) error {
	if len(b) == 0 {
		return nil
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

// startWriteback has the disk work while a large batch is still being merged,
// which leaves less for its sync. It makes nothing durable.
func (f *appendFile) startWriteback() error {
	const step = 1 << 20
	if f.written-f.started < step {
		return nil
	}
	f.started = f.written
	_, err := f.file.SyncTo(f.written)
	return err
}

func (f *appendFile) close() error {
	if f.file == nil {
		return nil
	}
	file := f.file
	f.file = nil
	return file.Close()
}
