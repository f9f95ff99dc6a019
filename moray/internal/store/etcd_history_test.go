package store

import (
	"errors"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	client "go.etcd.io/etcd/client/v3"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestEtcdIsCompactedOnlyWhenHalfFullAndOnlyItsOldHistory(t *testing.T) {
	const quota = 4 << 20
	server := servicetest.Etcd(t, "--quota-backend-bytes=4194304", "--backend-batch-interval=1ms")
	e := newEtcd(config.Etcd{Endpoints: []string{server.Addr()}, Prefix: "/moray"})
	defer e.Close()
	e.history.quota = quota
	// other stands for another user of the same etcd. It returns the revision of its write.
	other := func() int64 {
		done, err := e.do(t.Context(), client.OpPut("/other", "v"))
		must(t, err)
		return done.Put().Header.Revision
	}
	readable := func(revision int64) bool {
		_, err := e.do(t.Context(), client.OpGet("/other", client.WithRev(revision)))
		if !errors.Is(err, rpctypes.ErrCompacted) {
			must(t, err)
		}
		return err == nil
	}
	now, first := time.Now(), other()
	// Each hour adds a tenth of the quota, which would be full after ten.
	for hour := range 30 {
		recent := other()
		for range 4 {
			must(t, e.Put(t.Context(), "checkpoint", []byte(strings.Repeat("x", quota/40))))
			now = now.Add(historyKept / 4)
			must(t, e.compact(t.Context(), now))
		}
		if !readable(recent) || hour < 4 && !readable(first) {
			t.Fatalf("in hour %d, history is gone that another user may need", hour)
		}
	}
	if readable(first) {
		t.Error("nothing was compacted")
	}
}
