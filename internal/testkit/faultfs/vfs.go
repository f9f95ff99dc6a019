package faultfs

import (
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func steps(name string) []string {
	return strings.FieldsFunc(path.Clean("/"+name), func(r rune) bool { return r == '/' })
}

func (fs *FS) find(name string) (*inode, error) {
	n := fs.root
	for _, step := range steps(name) {
		if n = n.entries[step]; n == nil {
			return nil, &os.PathError{Op: "open", Path: name, Err: syscall.ENOENT}
		}
	}
	return n, nil
}

// changeAt makes a change to the folder that holds name.
func (fs *FS) changeAt(name string, c change) error {
	dir, err := fs.find(path.Dir(path.Clean(name)))
	if err == nil {
		dir.change(c)
	}
	return err
}

func (fs *FS) create(name string) (*inode, error) {
	n := &inode{}
	return n, fs.changeAt(name, change{add: path.Base(name), inode: n})
}

func (fs *FS) findOrCreate(name string) (*inode, error) {
	if n, err := fs.find(name); err == nil {
		return n, nil
	}
	return fs.create(name)
}

func (fs *FS) open(kind errorfs.OpKind, name string, writable bool, get func(string) (*inode, error)) (vfs.File, error) {
	f := &file{fs: fs, name: name, writable: writable}
	err := fs.do(kind, name, func() (err error) {
		if f.inode, err = get(name); err == nil {
			fs.opened[f] = true
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Create implements vfs.FS.
func (fs *FS) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	return fs.open(errorfs.OpCreate, name, true, fs.create)
}

// Open implements vfs.FS.
func (fs *FS) Open(name string, _ ...vfs.OpenOption) (vfs.File, error) {
	return fs.open(errorfs.OpOpen, name, false, fs.find)
}

// OpenReadWrite implements vfs.FS.
func (fs *FS) OpenReadWrite(name string, _ vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	return fs.open(errorfs.OpOpen, name, true, fs.findOrCreate)
}

// OpenDir implements vfs.FS.
func (fs *FS) OpenDir(name string) (vfs.File, error) {
	return fs.open(errorfs.OpOpenDir, name, false, fs.find)
}

// ReuseForWrite implements vfs.FS.
func (fs *FS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := fs.Rename(from, to); err != nil {
		return nil, err
	}
	return fs.OpenReadWrite(to, category)
}

// at runs an operation on something that must exist.
func (fs *FS) at(kind errorfs.OpKind, name string, op func(*inode) error) error {
	return fs.do(kind, name, func() error {
		n, err := fs.find(name)
		if err != nil {
			return err
		}
		return op(n)
	})
}

// Truncate changes a file's length in place, and does not sync it.
func (fs *FS) Truncate(name string, size int64) error {
	return fs.at(errorfs.OpFileWrite, name, func(n *inode) error { n.truncate(int(size)); return nil })
}

// Link is not supported, as on some real filesystems.
func (fs *FS) Link(_, _ string) error { return errors.ErrUnsupported }

// Remove implements vfs.FS.
func (fs *FS) Remove(name string) error {
	return fs.at(errorfs.OpRemove, name, func(n *inode) error {
		if len(n.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		return fs.changeAt(name, change{remove: path.Base(name)})
	})
}

// RemoveAll implements vfs.FS.
func (fs *FS) RemoveAll(name string) error {
	err := fs.at(errorfs.OpRemoveAll, name, func(*inode) error { return fs.changeAt(name, change{remove: path.Base(name)}) })
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// Rename implements vfs.FS, within one folder.
func (fs *FS) Rename(from, to string) error {
	return fs.at(errorfs.OpRename, from, func(n *inode) error {
		if path.Dir(from) != path.Dir(to) {
			return syscall.EXDEV
		}
		return fs.changeAt(from, change{path.Base(from), path.Base(to), n})
	})
}

// MkdirAll implements vfs.FS.
func (fs *FS) MkdirAll(dir string, _ os.FileMode) error {
	return fs.do(errorfs.OpMkdirAll, dir, func() error {
		n := fs.root
		for _, step := range steps(dir) {
			if n.entries[step] == nil {
				n.change(change{add: step, inode: newFolder()})
			}
			n = n.entries[step]
		}
		return nil
	})
}

type unlock func()

func (u unlock) Close() error { u(); return nil }

// Lock implements vfs.FS.
func (fs *FS) Lock(name string) (io.Closer, error) {
	err := fs.do(errorfs.OpLock, name, func() error {
		if fs.locked[name] {
			return syscall.EAGAIN
		}
		_, err := fs.findOrCreate(name)
		fs.locked[name] = err == nil
		return err
	})
	if err != nil {
		return nil, err
	}
	return unlock(func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		delete(fs.locked, name)
	}), nil
}

// List implements vfs.FS.
func (fs *FS) List(dir string) (names []string, err error) {
	err = fs.at(errorfs.OpList, dir, func(n *inode) error { names = slices.Sorted(maps.Keys(n.entries)); return nil })
	return names, err
}

// Stat implements vfs.FS.
func (fs *FS) Stat(name string) (info vfs.FileInfo, err error) {
	err = fs.at(errorfs.OpStat, name, func(n *inode) error { info = n.info(name); return nil })
	return info, err
}

// GetDiskUsage implements vfs.FS.
func (fs *FS) GetDiskUsage(string) (vfs.DiskUsage, error) { return vfs.DiskUsage{}, vfs.ErrUnsupported }

// PathBase implements vfs.FS.
func (*FS) PathBase(name string) string { return path.Base(name) }

// PathJoin implements vfs.FS.
func (*FS) PathJoin(parts ...string) string { return path.Join(parts...) }

// PathDir implements vfs.FS.
func (*FS) PathDir(name string) string { return path.Dir(name) }

// Unwrap implements vfs.FS.
func (*FS) Unwrap() vfs.FS { return nil }
