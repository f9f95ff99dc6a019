package channel

import (
	"context"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
)

// former returns how far a channel since removed or renamed had come on a new
// channel's node, or nil. It halts if a present channel reads that node.
func (c *Channel) former(ctx context.Context, n *node) (found *record.Cursor, err error) {
	cursors, err := c.opts.Cursors()
	if err != nil {
		return nil, err
	}
	for _, other := range cursors {
		if same, err := c.isNodeOf(ctx, n, other); err != nil {
			return nil, err
		} else if !same {
			continue
		}
		if home := c.opts.Cluster.Home(other.Origin.Assigning); home != "" && home != c.name {
			return nil, readTwice(home)
		}
		if found == nil || other.Position.Compare(found.Position) > 0 {
			found = other
		}
	}
	return found, nil
}

func readTwice(other string) error {
	return halt("channel %s reads the same transactions, which would be merged twice; give each node's binlog to one channel, "+
		"or if these are two nodes, put each one's auto.cnf beside its files", other)
}

// isNodeOf reports whether a cursor was made on this node. Where a UUID is
// unknown the binlog must show it, since nodes may share a server id.
func (c *Channel) isNodeOf(ctx context.Context, n *node, other *record.Cursor) (bool, error) {
	if none := (binlog.UUID{}); n.UUID != none && other.Node.UUID != none {
		return n.UUID == other.Node.UUID, nil
	}
	if other.LastTaken.Start.File == "" || n.ServerID != other.Node.ServerID {
		return false, nil
	}
	if held, err := c.holds(ctx, other.LastTaken); held || err != nil {
		return held, err
	}
	return c.holds(ctx, other.FirstTaken)
}

// continueFormer goes on where a former channel ended, and so with all its checks.
func (c *Channel) continueFormer(ctx context.Context, former *record.Cursor) error {
	// The merger discards the former channel's queue.
	end, err := c.opts.QueueEnd(former)
	if err != nil {
		return err
	}
	if end != former {
		if err := c.checkRefetch(ctx, former, end); err != nil {
			return suspectAt(binlog.Position{}, "%s; give the channel its former name again until those are merged", err.Error())
		}
	}
	for xid, p := range former.Prepared {
		p.Spool = relay.Spool{} // it went with that channel's queue
		former.Prepared[xid] = p
	}
	out := batch{queue: c.opts.Queue, cursor: c.cursor}
	out.add(&record.Record{Kind: record.Resume, Detail: &record.Detail{Former: former}})
	c.opts.Cluster.noteStart(c.name, nil)
	c.opts.Cluster.Join(c.name, c.cursor)
	c.log.Info("goes on where a former channel ended", zap.Stringer("at", former.Position))
	return out.flush()
}
