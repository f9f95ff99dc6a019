package mirror

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/testkit/faultfs"
	"github.com/binweave/binweave/storage"
)

// inSyncList stands for etcd. While it is down, a write takes effect and reports an error.
type inSyncList struct {
	mu     sync.Mutex
	listed []string
	down   bool
}

func (r *inSyncList) List(_ context.Context, mirrors []string, _ int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		r.listed = append(r.listed, mirrors...)
		return errors.New("down")
	}
	r.listed = mirrors
	return nil
}

type term struct {
	*testing.T
	*Quorum
	inSyncList
}

func inTerm(t *testing.T, minMirrors int, play func(*term)) {
	synctest.Test(t, func(t *testing.T) {
		log, err := storage.Open(storage.Options{FS: faultfs.New(), Dir: "binlog", IndexDir: "index"})
		if err != nil {
			t.Fatal(err)
		}
		x := &term{T: t}
		x.Quorum = NewSource(log, nil, alarm.NewBoard(zap.NewNop())).Lead(&x.inSyncList, minMirrors)
		go x.Quorum.Run(t.Context())
		play(x)
	})
}

func (x *term) synced(name string, commit, shipped int64) {
	f := &follower{request: request{Name: name, Address: name, Want: storage.Want{Commit: commit}}, shipped: shipped, shippedAt: time.Now()}
	x.source.update(func() { x.acknowledge(f) })
	synctest.Wait()
}

func (x *term) commit(n int64) (confirmed func() bool) {
	done := make(chan error, 1)
	go func() { done <- x.Confirm(x.Context(), n) }()
	return func() bool { synctest.Wait(); return len(done) > 0 }
}

func (x *term) want(ok bool, what string, listed ...string) {
	x.Helper()
	x.mu.Lock()
	defer x.mu.Unlock()
	if got := slices.Compact(slices.Sorted(slices.Values(x.listed))); !ok || !slices.Equal(got, listed) {
		x.Fatalf("%s: %v, with %v listed", what, ok, got)
	}
}

func (x *term) setDown(down bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.down = down
}

func TestCommitWaitsForEveryListedMirror(t *testing.T) {
	inTerm(t, 0, func(x *term) {
		x.want(x.commit(1)(), "alone, a commit is served at once")
		x.synced("a", 1, 1)
		x.synced("b", 1, 1)
		confirmed := x.commit(2)
		x.synced("a", 2, 2)
		x.want(!confirmed(), "it waits for b", "a", "b")
		time.Sleep(ackTimeout + time.Millisecond)
		x.want(confirmed(), "it goes on once b is unlisted", "a")
	})
}

func TestMirrorThatMayBeListedIsWaitedFor(t *testing.T) {
	inTerm(t, 0, func(x *term) {
		x.setDown(true)
		x.synced("a", 0, 0)
		confirmed := x.commit(1)
		time.Sleep(time.Minute)
		x.want(!confirmed(), "it waits while etcd cannot be told", "a")
		x.want(slices.ContainsFunc(x.source.alarms.List(), func(a alarm.Alarm) bool { return a.Name == "publishing" }), "and says so", "a")
		x.setDown(false)
		time.Sleep(time.Second)
		x.want(confirmed(), "it goes on afterwards")
	})
}

func TestMirrorIsListedOnlyWithAllThatWasServed(t *testing.T) {
	inTerm(t, 0, func(x *term) {
		x.want(x.commit(9)(), "alone")
		x.synced("far", 3, 8)
		x.synced("near", 8, 8)
		confirmed := x.commit(10)
		x.want(!confirmed(), "one that is a moment behind is waited for, and not listed")
		x.synced("near", 10, 10)
		x.want(confirmed(), "one that is far behind is not", "near")
	})
}

func TestLeastNumberOfMirrors(t *testing.T) {
	inTerm(t, 1, func(x *term) {
		confirmed := x.commit(1)
		time.Sleep(time.Minute)
		x.want(!confirmed(), "alone, nothing is served")
		x.synced("a", 1, 1)
		x.want(confirmed(), "with a mirror it is", "a")
	})
}
