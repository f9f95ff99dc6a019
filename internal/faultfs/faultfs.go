// Package faultfs is a disk in memory that fails and loses power on request,
// for tests. It serves as a storage.FS and as Pebble's vfs.FS.
//
// Its methods may be called from any goroutine.
package faultfs

import (
	"errors"
	"io"
	"math/rand/v2"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// ErrInjected is what a failing operation returns.
var ErrInjected = errors.New("injected disk fault")

// FS is one disk.
type FS struct {
	vfs.FS
	mem   *vfs.MemFS
	fails atomic.Pointer[func(errorfs.Op) bool]
}

// New returns an empty disk.
func New() *FS { return wrap(vfs.NewCrashableMem()) }

func wrap(mem *vfs.MemFS) *FS {
	fs := &FS{mem: mem}
	fs.FS = errorfs.Wrap(mem, errorfs.InjectorFunc(fs.inject))
	return fs
}

func (fs *FS) inject(op errorfs.Op) error {
	if fails := fs.fails.Load(); fails != nil && (*fails)(op) {
		return ErrInjected
	}
	return nil
}

// FailIf shows every further operation to fails, and fails those that it picks.
// They then have no effect. It replaces any earlier rule.
func (fs *FS) FailIf(fails func(errorfs.Op) bool) { fs.fails.Store(&fails) }

// FailOnce lets n operations pass and fails the next one alone.
func (fs *FS) FailOnce(n int) {
	var seen atomic.Int64
	fs.FailIf(func(errorfs.Op) bool { return seen.Add(1) == int64(n)+1 })
}

// FailFrom lets n operations pass and fails all later ones, so that the disk
// stays as if the process had died at that point.
func (fs *FS) FailFrom(n int) {
	var seen atomic.Int64
	fs.FailIf(func(errorfs.Op) bool { return seen.Add(1) > int64(n) })
}

// Heal ends all failing.
func (fs *FS) Heal() { fs.fails.Store(nil) }

// Crash returns a healthy copy of the disk as a power cut would leave it: all
// that was synced, and about keepPercent of the other 4 KiB blocks and folder
// entries. Pebble visits files in no fixed order, so a seed repeats exactly only
// at 0 and 100.
func (fs *FS) Crash(keepPercent int, seed uint64) *FS {
	return wrap(fs.mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: keepPercent, RNG: rand.New(rand.NewPCG(seed, 0))}))
}

// Truncate shortens a file. Pebble's files cannot shrink, so it is WriteFile of a prefix.
func (fs *FS) Truncate(name string, size int64) error {
	if err := fs.inject(errorfs.Op{Kind: errorfs.OpFileWrite, Path: name, Offset: size}); err != nil {
		return err
	}
	data, err := fs.ReadFile(name)
	if err != nil {
		return err
	}
	return fs.WriteFile(name, data[:size])
}

// ReadFile returns a file's bytes, whatever is set to fail.
func (fs *FS) ReadFile(name string) ([]byte, error) {
	file, err := fs.mem.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// WriteFile replaces a file, whatever is set to fail, and syncs it and its
// folder. Whoever has the old file open keeps that.
func (fs *FS) WriteFile(name string, data []byte) error {
	file, err := fs.mem.Create(name, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	defer file.Close()
	dir, err := fs.mem.OpenDir(fs.PathDir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	_, err = file.WriteAt(data, 0)
	return errors.Join(err, file.Sync(), dir.Sync())
}
