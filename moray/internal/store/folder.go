package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/statefile"
)

// folder has a file PART/PART.value for each key, and NAME.lock and NAME.value in holds.d for each name.
type folder string

const valueSuffix = ".value"

// escape spells a part of a key so that neither a file system that ignores
// letter case nor ZooKeeper can mistake it. The result has no dot.
func escape(part string) string {
	var b []byte
	for _, c := range []byte(part) {
		switch {
		case 'a' <= c && c <= 'z', '0' <= c && c <= '9', strings.IndexByte("_-+:", c) >= 0:
			b = append(b, c)
		case 'A' <= c && c <= 'Z':
			b = append(b, '^', c-'A'+'a')
		case c == '.':
			b = append(b, ',')
		default:
			b = fmt.Appendf(b, "%%%02x", c)
		}
	}
	return string(b)
}

func unescape(name string) (string, error) {
	parts := strings.Split(strings.ReplaceAll(name, ",", "."), "^")
	for i, part := range parts {
		if i > 0 && part != "" {
			parts[i] = strings.ToUpper(part[:1]) + part[1:]
		}
	}
	return url.PathUnescape(strings.Join(parts, ""))
}

func escapeKey(key string) string {
	parts := strings.Split(key, "/")
	for i, part := range parts {
		parts[i] = escape(part)
	}
	return strings.Join(parts, "/")
}

func (f folder) path(key string) string { return filepath.Join(string(f), escapeKey(key)) }

func (f folder) Get(_ context.Context, key string) ([]byte, error) {
	value, err := os.ReadFile(f.path(key) + valueSuffix)
	return value, unlessMissing(err)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (f folder) List(_ context.Context, key string) (map[string][]byte, error) {
	return readValues(f.path(key))
}

func readValues(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	all := map[string][]byte{}
	for _, entry := range entries {
		name, isValue := strings.CutSuffix(entry.Name(), valueSuffix)
		if key, err := unescape(name); isValue && err == nil {
			if value, err := os.ReadFile(filepath.Join(dir, entry.Name())); err == nil {
				all[key] = value
			} else if unlessMissing(err) != nil {
				return nil, err
			}
		}
	}
	return all, unlessMissing(err)
}

func (f folder) Put(_ context.Context, key string, value []byte) error {
	return replace(f.path(key)+valueSuffix, value, true)
}

// replace may run in several processes at once.
func replace(path string, content []byte, durably bool) error {
	dir := filepath.Dir(path)
	if err := makeDir(dir); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "*.new")
	if err != nil {
		return err
	}
	inheritOwner(dir, file.Chown)
	if _, err = file.Write(content); err == nil && durably {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	} else if durably {
		err = statefile.SyncDirs(vfs.Default, dir)
	}
	return err
}

// makeDir is a durable os.MkdirAll.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	} else if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	inheritOwner(filepath.Dir(dir), func(user, group int) error { return os.Lchown(dir, user, group) })
	return statefile.SyncDirs(vfs.Default, filepath.Dir(dir))
}

// inheritOwner gives what root makes to the owner of its folder, or else the worker could not read a command given under sudo.
func inheritOwner(dir string, chown func(user, group int) error) {
	if info, err := os.Stat(dir); err == nil && os.Geteuid() == 0 {
		if owner, ok := info.Sys().(*syscall.Stat_t); ok {
			_ = chown(int(owner.Uid), int(owner.Gid)) // a file system may have no owners
		}
	}
}

func (f folder) Delete(_ context.Context, key string) error {
	if err := os.Remove(f.path(key) + valueSuffix); err != nil {
		return unlessMissing(err)
	}
	return statefile.SyncDirs(vfs.Default, filepath.Dir(f.path(key)))
}

func (folder) Close() {}

func (f folder) holdPath(name string) string {
	return filepath.Join(string(f), "holds.d", escape(name))
}

func (f folder) holders(context.Context) (map[string][]byte, error) {
	all, err := readValues(f.holdPath(""))
	for name := range all {
		file, err := lock(f.holdPath(name), os.O_RDONLY, syscall.LOCK_SH)
		if unlessMissing(err) != nil {
			return nil, err
		} else if file != nil || err != nil {
			_ = file.Close()
			delete(all, name)
		}
	}
	return all, err
}

// lock returns nil if another has the lock.
func lock(path string, flags, how int) (*os.File, error) {
	file, err := os.OpenFile(path+".lock", flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); err == nil {
		return file, nil
	} else if errors.Is(err, syscall.EWOULDBLOCK) {
		err = nil
	}
	return nil, errors.Join(err, file.Close())
}

func (f folder) join(context.Context, time.Duration) (lease, time.Duration, error) {
	return &folderLease{f, map[string]*os.File{}}, 0, makeDir(f.holdPath(""))
}

type folderLease struct {
	folder folder
	locks  map[string]*os.File
}

func (*folderLease) renew(context.Context) error { return nil }

func (l *folderLease) hold(_ context.Context, name string, note []byte) (bool, error) {
	path := l.folder.holdPath(name)
	if l.locks[name] == nil {
		file, err := lock(path, os.O_RDWR|os.O_CREATE, syscall.LOCK_EX)
		if file == nil {
			return false, err
		}
		l.locks[name] = file
	}
	return true, replace(path+valueSuffix, note, false)
}

func (l *folderLease) release(_ context.Context, name string) error {
	file := l.locks[name]
	if file == nil {
		return nil
	}
	delete(l.locks, name)
	return errors.Join(unlessMissing(os.Remove(l.folder.holdPath(name)+valueSuffix)), file.Close())
}

func (l *folderLease) Close() {
	for name := range l.locks {
		_ = l.release(context.Background(), name) // a note without its lock counts for nothing
	}
}
