package channel

import (
	"context"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/pause"
)

// A channel learns how recent its view of the node is from each transaction's commit time, and from
// the heartbeat of an idle node. A node that applies other channels' transactions is never idle: its
// heartbeats only say that it has left some out of the dump, however far behind that dump is. Such a
// node is asked for its GTID set instead.

// confirmInterval lies between two such questions.
const confirmInterval = 500 * time.Millisecond

// Progress is how recent a channel's view of its node is. It is safe to overstate a lag by it, but not to understate one.
type Progress struct {
	// ReadUpTo is a time before which the node has committed nothing that is unread, and Delay how long after it that was learned.
	ReadUpTo time.Time
	Delay    time.Duration
	// MergedUpTo is such a time at which the relay was empty too, or zero.
	MergedUpTo time.Time
}

// noteTransaction takes the commit time of the one that is being read.
func (p *Progress) noteTransaction(committed, now time.Time) {
	p.Delay = max(now.Sub(committed), 0) // the node's clock may be ahead
	p.ReadUpTo = now.Add(-p.Delay)
}

// noteNothingUnread needs the lock.
func (c *Channel) noteNothingUnread(at time.Time) {
	c.status.ReadUpTo, c.status.Delay = at, 0
	if c.opts.Queue.Size() == 0 {
		c.status.MergedUpTo = at
	}
}

// confirm takes the GTID set that the node had at the time asked, or later.
func (c *Channel) confirm(asked time.Time, executed *binlog.GTIDSet) {
	elsewhere := c.opts.Cluster.elsewhere(c.name)
	unread := executed.Filter(func(s binlog.Series) bool { return !elsewhere(s) }).Minus(c.opts.Merged())
	c.update(func(s *Status) {
		if c.given != nil && c.taken.ContainsSet(unread.Minus(c.given)) && asked.After(s.ReadUpTo) {
			c.noteNothingUnread(asked)
		}
	})
}

// confirmWhileSkipping returns when ctx ends. While the node does not answer, the lag grows.
func (c *Channel) confirmWhileSkipping(ctx context.Context) {
	var session *conn.Session
	defer func() {
		if session != nil {
			session.Close()
		}
	}()
	for pause.For(ctx, min(c.opts.Config.Heartbeat, confirmInterval)) {
		s, asked := c.Status(), time.Now()
		if !s.Connected || !s.ByGTID || !s.skipping {
			continue
		}
		if session != nil && (session.Broken || session.UUID != s.Node.UUID) {
			session.Close()
			session = nil
		}
		if session == nil {
			cfg := c.Config()
			cfg.Unpromoted = false
			var err error
			if session, err = conn.Connect(ctx, cfg.Endpoint()); err != nil {
				continue
			}
			session.Timeout = probeTimeout
		}
		if executed, err := session.Executed(); err == nil && session.UUID == s.Node.UUID {
			c.confirm(asked, executed)
		}
	}
}
