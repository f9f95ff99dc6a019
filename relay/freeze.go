package relay

import (
	"context"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// freezingFS keeps write errors from Pebble, which would retry some for ever
// and end the process at others. The first breaks the relay. From then on the
// disk is left as a crash would leave it, and Pebble is told that all is well
// until it is closed.
type freezingFS struct {
	vfs.FS
	broken context.Context
	fail   func(error)
	// unclosed holds each *freezingFile until it is closed.
	unclosed sync.Map
}

func (f *freezingFS) track(file vfs.File) vfs.File {
	tracked := &freezingFile{file, f}
	f.unclosed.Store(tracked, nil)
	return tracked
}

// closeAll closes what Pebble, once it has ended, has left open after errors.
func (f *freezingFS) closeAll() {
	for file := range f.unclosed.Range {
		_ = file.(*freezingFile).Close() // it never fails
	}
}

func (f *freezingFS) change(op func() error) error {
	if f.broken.Err() == nil {
		if err := op(); err != nil {
			f.fail(err)
		}
	}
	return nil
}

func (f *freezingFS) writable(open func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	_ = f.change(func() (err error) { file, err = open(); return err })
	if f.broken.Err() == nil {
		return f.track(file), nil
	}
	if file != nil {
		_ = file.Close() // it is empty
	}
	return &freezingFile{vfs.NewMemFile(nil), f}, nil
}

func (f *freezingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.writable(func() (vfs.File, error) { return f.FS.Create(name, category) })
}

func (f *freezingFS) OpenDir(name string) (vfs.File, error) {
	return f.writable(func() (vfs.File, error) { return f.FS.OpenDir(name) })
}

// Open does not let a file that was never written pass for a lost one.
func (f *freezingFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	if f.broken.Err() != nil {
		return nil, context.Cause(f.broken)
	}
	file, err := f.FS.Open(name, opts...)
	if err != nil {
		return nil, err
	}
	return f.track(file), nil
}

func (f *freezingFS) Rename(from, to string) error {
	return f.change(func() error { return f.FS.Rename(from, to) })
}

func (f *freezingFS) Remove(name string) error {
	if f.broken.Err() != nil {
		return nil
	}
	return f.FS.Remove(name)
}

type freezingFile struct {
	vfs.File
	fs *freezingFS
}

func (f *freezingFile) Write(p []byte) (int, error) {
	return len(p), f.fs.change(func() error { _, err := f.File.Write(p); return err })
}

func (f *freezingFile) Sync() error     { return f.fs.change(f.File.Sync) }
func (f *freezingFile) SyncData() error { return f.fs.change(f.File.SyncData) }

func (f *freezingFile) SyncTo(length int64) (full bool, _ error) {
	err := f.fs.change(func() (err error) { full, err = f.File.SyncTo(length); return err })
	return full, err
}

func (f *freezingFile) Close() error {
	f.fs.unclosed.Delete(f)
	if err := f.File.Close(); err != nil {
		f.fs.fail(err)
	}
	return nil
}
