package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	client "go.etcd.io/etcd/client/v3"
)

// etcd keeps every value that a key has ever had until somebody compacts it, which by default
// nobody does, and takes no more writes once it has reached its quota. A compaction is for all
// keys, and other users may be reading earlier revisions. So a worker compacts only an etcd that
// is half full, and only the revisions that it has seen to be older than historyKept.
const (
	historyKept = time.Hour
	// defaultQuota stands for that of a server before 3.6, which does not tell its own.
	defaultQuota = 2 << 30
)

// history is what a worker knows of etcd's revisions.
type history struct {
	// quota is assumed for a server that tells none.
	quota int64
	// revision was the newest at seen. It is zero while etcd has room.
	revision int64
	seen     time.Time
}

func (e *etcd) compact(ctx context.Context, now time.Time) error {
	status, err := ask(ctx, e, requestTimeout/2, func(ctx context.Context, c *client.Client) (*etcdserverpb.StatusResponse, error) {
		return etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
	})
	if err != nil {
		return fmt.Errorf("asking how full it is: %w", err)
	}
	h, quota := &e.history, e.history.quota
	if status.DbSizeQuota > 0 {
		quota = status.DbSizeQuota
	}
	switch {
	case status.DbSizeInUse < quota/2:
		h.revision = 0
		return nil
	case h.revision != 0 && now.Sub(h.seen) < historyKept:
		return nil
	case h.revision != 0:
		_, err := ask(ctx, e, requestTimeout, func(ctx context.Context, c *client.Client) (*client.CompactResponse, error) {
			return c.Compact(ctx, h.revision)
		})
		// Somebody else may have compacted it, or restored an earlier state.
		if err != nil && !errors.Is(err, rpctypes.ErrCompacted) && !errors.Is(err, rpctypes.ErrFutureRev) {
			return fmt.Errorf("it is over half full, and cannot be compacted: %w", err)
		}
	}
	h.revision, h.seen = status.Header.Revision, now
	return nil
}
