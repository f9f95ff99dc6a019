package channel

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/record"
)

// CheckRefetch fails unless the node still has what a stopped channel has queued, so that
// the queue can be discarded without loss. front is the channel's cursor in the global log.
func (c *Channel) CheckRefetch(ctx context.Context, front *record.Cursor) error {
	return c.checkRefetch(ctx, front, c.cursor)
}

// checkRefetch fails unless the node can supply the transactions between two cursors.
func (c *Channel) checkRefetch(ctx context.Context, front, end *record.Cursor) error {
	queued := end.Taken.Minus(front.Taken)
	for _, p := range end.Prepared {
		if p.Spool.ID != 0 {
			queued.Add(p.GTID)
		}
	}
	queued = queued.Minus(c.opts.Merged())
	anonymous := end.Assigned - front.Assigned
	if queued.IsEmpty() && anonymous == 0 {
		return nil
	}
	if err := c.checkNodeHas(ctx, queued, anonymous > 0, front, end); err != nil {
		return fmt.Errorf("the relay may hold the only copy of %d transactions of channel %s that are not merged: %w", queued.Count()+anonymous, end.Channel, err)
	}
	return nil
}

func (c *Channel) checkNodeHas(ctx context.Context, queued *binlog.GTIDSet, anonymous bool, front, end *record.Cursor) error {
	ctx, cancel := context.WithTimeout(ctx, conn.LoginTimeout)
	defer cancel()
	l, n, err := c.source.connect(ctx)
	if err != nil {
		return err
	}
	defer l.Close()
	if n.executed != nil && !anonymous {
		if missing := queued.Minus(n.executed.Minus(n.purged)); !missing.IsEmpty() {
			return fmt.Errorf("the node's binlog lacks %.200s", missing)
		}
	} else {
		first := binlog.Position{File: front.Position.File, Offset: binlog.FirstEvent}
		if err := new(txnFinder).find(ctx, l, request{from: first}); err != nil && !isEnd(err) {
			return fmt.Errorf("the node cannot supply %s", first.File)
		}
	}
	if end.LastTaken.Host != n.UUID {
		return nil // positions and hashes are another host's
	}
	held, err := c.holds(ctx, end.LastTaken)
	if err == nil && !held {
		return fmt.Errorf("the node's binlog no longer has the transaction that was at %s", end.LastTaken.Start)
	}
	return err
}
