// Package faultfs is a disk in memory that fails and loses power on request,
// for tests. It serves as a storage.FS and as Pebble's vfs.FS.
//
//   - A file is a page cache over a medium, and only a sync joins the two.
//   - A folder's changes reach the medium in order, by a sync of that folder alone.
//   - Close never fails.
//
// Its methods may be called from any goroutine.
package faultfs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// ErrInjected is part of what every failing operation returns.
var ErrInjected = errors.New("injected disk fault")

var (
	errIO   = fmt.Errorf("%w: %w", ErrInjected, syscall.EIO)
	errFull = fmt.Errorf("%w: %w", ErrInjected, syscall.ENOSPC)
)

// Fault is how an operation fails. One that does not fit it acts as Refuse.
type Fault int

// The faults.
const (
	None Fault = iota
	// Refuse leaves the operation without effect.
	Refuse
	// Full fails what needs a new file or page, after writing what fits, and passes all else.
	Full
	// ShortWrite writes some first bytes.
	ShortWrite
	// TornWrite writes some of the sectors.
	TornWrite
	// SyncForgets fails a sync as ext4 does: pages that were not written are
	// marked clean. They can still be read, and no later sync covers them.
	SyncForgets
	// SyncDrops also evicts those pages, so that reads find what the medium holds.
	SyncDrops
)

// FS is one disk.
type FS struct {
	rule atomic.Pointer[func(errorfs.Op) Fault]

	mu     sync.Mutex
	root   *inode
	locked map[string]bool
	random *rand.Rand
	opened map[*file]bool
}

// New returns an empty disk.
func New() *FS { return Seeded(0) }

// Seeded returns an empty disk whose faults, in what they leave, follow from seed.
func Seeded(seed uint64) *FS { return newFS(newFolder(), rand.New(rand.NewPCG(seed, 0))) }

func newFS(root *inode, random *rand.Rand) *FS {
	return &FS{root: root, locked: map[string]bool{}, random: random, opened: map[*file]bool{}}
}

// Inject shows every further operation to rule, which says how it fails. It
// replaces any earlier rule.
func (fs *FS) Inject(rule func(errorfs.Op) Fault) { fs.rule.Store(&rule) }

func (fs *FS) fault(kind errorfs.OpKind, path string, offset int64) Fault {
	if rule := fs.rule.Load(); rule != nil {
		return (*rule)(errorfs.Op{Kind: kind, Path: path, Offset: offset})
	}
	return None
}

// do runs an operation that either happens whole or not at all.
func (fs *FS) do(kind errorfs.OpKind, path string, op func() error) error {
	switch fault := fs.fault(kind, path, 0); {
	case fault == Full && kind == errorfs.OpCreate:
		return errFull
	case fault != None && fault != Full:
		return errIO
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return op()
}

// FailIf refuses the operations that fails picks.
func (fs *FS) FailIf(fails func(errorfs.Op) bool) {
	fs.Inject(func(op errorfs.Op) Fault {
		if fails(op) {
			return Refuse
		}
		return None
	})
}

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
func (fs *FS) Heal() { fs.rule.Store(nil) }

// Crash returns a healthy copy of the disk as a power cut would leave it: all
// that was synced, and about keepPercent of the other pages and folder changes.
func (fs *FS) Crash(keepPercent int, seed uint64) *FS { return fs.crash(keepPercent, pageSize, seed) }

// Tear is a Crash that keeps about half of the sectors of each unsynced page.
func (fs *FS) Tear(seed uint64) *FS { return fs.crash(50, sectorSize, seed) }

func (fs *FS) crash(keepPercent, unit int, seed uint64) *FS {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	cut := powerCut{keepPercent, unit, rand.New(rand.NewPCG(seed, 0))}
	return newFS(cut.survivor(fs.root), cut.random)
}

// Unclosed names the files and folders that are open.
func (fs *FS) Unclosed() (names []string) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for f := range fs.opened {
		names = append(names, f.name)
	}
	return names
}

// ReadFile returns a file's bytes, whatever is set to fail.
func (fs *FS) ReadFile(name string) ([]byte, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n, err := fs.find(name)
	if err != nil {
		return nil, err
	}
	return append([]byte{}, n.cache...), nil
}

// WriteFile replaces a file, whatever is set to fail, and syncs it and its
// folder. Whoever has the old file open keeps that.
func (fs *FS) WriteFile(name string, data []byte) error {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	dir, err := fs.find(fs.PathDir(name))
	if err != nil {
		return err
	}
	n := &inode{}
	n.write(data, 0)
	n.sync()
	dir.change(change{add: fs.PathBase(name), inode: n})
	dir.sync()
	return nil
}
