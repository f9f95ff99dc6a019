package faultfs

import (
	"io"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// file is an open file or folder.
type file struct {
	fs       *FS
	inode    *inode
	name     string
	writable bool
	offset   int64
}

func (f *file) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	delete(f.fs.opened, f)
	return nil
}

func (f *file) Read(p []byte) (int, error) {
	n, err := f.read(errorfs.OpFileRead, p, f.offset)
	f.offset += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (f *file) ReadAt(p []byte, at int64) (int, error) { return f.read(errorfs.OpFileReadAt, p, at) }

func (f *file) read(kind errorfs.OpKind, p []byte, at int64) (n int, err error) {
	err = f.fs.do(kind, f.name, func() error {
		if !f.fs.opened[f] {
			return os.ErrClosed
		}
		if n = copy(p, part(f.inode.cache, int(at), len(p))); n < len(p) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.write(errorfs.OpFileWrite, p, int(f.offset))
	f.offset += int64(n)
	return n, err
}

func (f *file) WriteAt(p []byte, at int64) (int, error) {
	return f.write(errorfs.OpFileWriteAt, p, int(at))
}

func (f *file) write(kind errorfs.OpKind, p []byte, at int) (n int, err error) {
	fault := f.fs.fault(kind, f.name, int64(at))
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	room := (len(f.inode.cache)+pageSize-1)/pageSize*pageSize - at
	switch {
	case !f.fs.opened[f] || !f.writable:
		return 0, syscall.EBADF
	case fault == None || fault == Full && len(p) <= room:
		n = len(p)
	case fault == Full:
		n, err = max(room, 0), errFull
	case fault == ShortWrite:
		n, err = f.fs.random.IntN(max(len(p), 1)), errIO
	case fault == TornWrite:
		for len(p) > 0 {
			sector := p[:min(len(p), sectorSize-at%sectorSize)]
			if f.fs.random.IntN(2) == 0 {
				f.inode.write(sector, at)
			}
			p, at = p[len(sector):], at+len(sector)
		}
		return 0, errIO
	default:
		return 0, errIO
	}
	f.inode.write(p[:n], at)
	return n, err
}

func (f *file) Sync() error     { return f.sync(errorfs.OpFileSync) }
func (f *file) SyncData() error { return f.sync(errorfs.OpFileSyncData) }

// SyncTo makes nothing durable, as sync_file_range does not.
func (f *file) SyncTo(int64) (full bool, err error) { return false, f.sync(errorfs.OpFileSyncTo) }

func (f *file) sync(kind errorfs.OpKind) error {
	fault := f.fs.fault(kind, f.name, 0)
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	switch {
	case !f.fs.opened[f]:
		return os.ErrClosed
	case fault == SyncForgets || fault == SyncDrops:
		f.inode.failSync(fault == SyncDrops, f.fs.random)
		return errIO
	case fault != None && fault != Full:
		return errIO
	case kind != errorfs.OpFileSyncTo:
		f.inode.sync()
	}
	return nil
}

func (f *file) Stat() (info vfs.FileInfo, err error) {
	err = f.fs.do(errorfs.OpFileStat, f.name, func() error { info = f.inode.info(f.name); return nil })
	return info, err
}

func (f *file) Preallocate(_, _ int64) error {
	return f.fs.do(errorfs.OpFilePreallocate, f.name, func() error { return nil })
}

func (*file) Prefetch(_, _ int64) error { return nil }
func (*file) Fd() uintptr               { return vfs.InvalidFd }

type fileInfo struct {
	name  string
	size  int
	isDir bool
}

func (n *inode) info(name string) fileInfo {
	return fileInfo{path.Base(name), len(n.cache), n.entries != nil}
}

func (i fileInfo) Name() string         { return i.name }
func (i fileInfo) Size() int64          { return int64(i.size) }
func (i fileInfo) IsDir() bool          { return i.isDir }
func (fileInfo) ModTime() time.Time     { return time.Time{} }
func (fileInfo) Sys() any               { return nil }
func (fileInfo) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }

func (i fileInfo) Mode() os.FileMode {
	if i.isDir {
		return os.ModeDir | 0o750
	}
	return 0o640
}
