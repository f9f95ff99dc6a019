package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/binweave/binweave/internal/testkit/faultfs"
)

// live opens a relay and its queue, which must hold a prefix of stream, and closes it after work.
func live(t *testing.T, disk *faultfs.FS, stream []byte, work func(*Relay, *Queue) error) (err error) {
	r, err := Open(Options{FS: disk, Dir: "relay", Quota: 1 << 30})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	q, err := r.Queue("east", 0, nil, func(in io.Reader) (int64, []Spool, error) {
		survived, err := io.ReadAll(in)
		if !bytes.HasPrefix(stream, survived) {
			t.Error("the queue has changed")
		}
		return int64(len(survived)), nil, err
	})
	if err != nil {
		return err
	}
	return work(r, q)
}

// synctest fails the test if a call hangs or a goroutine is left.
func TestAFaultAtAnyOperationCostsOnlyTheEnd(t *testing.T) {
	stream := make([]byte, 10000)
	_, _ = newNoise().Read(stream)
	grow := func(r *Relay, q *Queue) error {
		return errors.Join(q.Append(stream[q.Written():][:5000]), q.persistAll(), r.compact(context.Background(), q.keys))
	}
	step := int64(1)
	if testing.Short() {
		step = 29
	}
	for _, fault := range []faultfs.Fault{faultfs.Refuse, faultfs.SyncForgets, faultfs.SyncDrops} {
		for n, struck := int64(1), true; struck && !t.Failed(); n += step {
			synctest.Test(t, func(t *testing.T) {
				disk, where := faultfs.Seeded(uint64(n)), fmt.Sprintf("fault %d at operation %d", fault, n)
				var seen atomic.Int64
				disk.Inject(func(op errorfs.Op) faultfs.Fault {
					if (fault == faultfs.Refuse || op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) && seen.Add(1) == n {
						return fault
					}
					return faultfs.None
				})
				err := live(t, disk, stream, grow)
				if err == nil {
					err = live(t, disk, stream, grow)
				}
				if err != nil && !errors.Is(err, faultfs.ErrInjected) {
					t.Fatalf("%s: %v", where, err)
				}
				if names := disk.Unclosed(); len(names) > 0 {
					t.Errorf("%s: left open: %v", where, names)
				}
				struck = seen.Load() >= n
				disk.Heal()

				// Open deletes files by what it reads, so that must outlast a power cut.
				r := open(t, disk, 1<<30)
				synctest.Wait()
				cuts := []*faultfs.FS{disk.Crash(0, 0), disk.Crash(100, 0)}
				_, found := reopen(t, r, "east")
				check(t, r.Close())
				for _, cut := range cuts {
					if err := live(t, cut, stream, func(_ *Relay, q *Queue) error {
						if q.Written() != int64(len(found)) {
							return fmt.Errorf("%d bytes have become %d", len(found), q.Written())
						}
						return nil
					}); err != nil {
						t.Fatalf("%s, a start and a power cut: %v", where, err)
					}
				}
			})
		}
	}
}

func TestUnreadableTablesMakeNothingSpinOrPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faultfs.New()
		r := open(t, disk, 1<<30)
		q, _ := reopen(t, r, "east")
		disk.FailIf(func(op errorfs.Op) bool { return op.Kind == errorfs.OpOpen })
		for r.broken.Err() == nil && q.Written() < 100 {
			_ = errors.Join(q.Append([]byte{1}), q.persistAll(), r.flush()) // Run reports it
			synctest.Wait()                                                 // for ever, if Pebble kept retrying
		}
		if r.broken.Err() == nil {
			t.Fatal("no compaction was tried")
		}
		if err := r.Run(t.Context()); !errors.Is(err, faultfs.ErrInjected) {
			t.Errorf("Run: %v", err)
		}
		if err := r.Close(); !errors.Is(err, faultfs.ErrInjected) {
			t.Errorf("Close: %v", err)
		}

		// That compaction is still due, and must not outlive an Open that fails at its last step.
		var renamed atomic.Bool
		disk.FailIf(func(op errorfs.Op) bool {
			renamed.CompareAndSwap(false, op.Kind == errorfs.OpRename)
			return op.Kind == errorfs.OpList && renamed.Load()
		})
		if _, err := Open(Options{FS: disk, Dir: "relay"}); !errors.Is(err, faultfs.ErrInjected) {
			t.Errorf("Open: %v", err)
		}
		synctest.Wait()
	})
}
