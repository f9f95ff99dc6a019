package channel

import (
	"context"

	"github.com/google/uuid"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// AppliedBefore reports whether the node had applied another node's transaction when it wrote one of its own.
// The channel's dump leaves copies out, so this asks the node for just those two. It is safe to call beside Run.
func (c *Channel) AppliedBefore(ctx context.Context, other, own binlog.GTID) (bool, error) {
	cfg := c.Config()
	if cfg.Host == "" {
		return false, nil // files bring every copy, so the merger would know
	}
	cfg.Unpromoted = false // nothing is written
	second := &dumper{cfg: cfg, opts: &Options{ServerUUID: uuid.New()}}
	l, n, err := second.connect(ctx)
	if err != nil {
		return false, err
	}
	defer l.Close()
	switch {
	case !n.gtids || !n.executed.Contains(own):
		return true, nil // without GTIDs nothing tells, and `binweave check` reports that
	case !n.executed.Contains(other):
		return false, nil
	case !n.logsUpdates || n.purged.Contains(own):
		return false, nil // the binlog cannot show the order, so the worse answer counts
	case n.purged.Contains(other):
		return true, nil
	}
	both := setOf(other)
	both.Add(own)
	var first txnFinder
	err = first.find(ctx, l, n.only(both))
	return first.found.GTID == other, err
}
