package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/cluster"
)

// heir is a promoted standby that its channel does not read as one yet.
type heir struct {
	cluster.Node
	session *conn.Session
	// behind is set if the log has all that it has, so that its channel may be waiting for it to catch up.
	behind bool
	// resolved lists the XA transactions that are prepared there and have ended in the global log.
	resolved []string
}

// findHeir returns nil if the channel reads its primary, or has none. The caller closes the session.
func findHeir(ctx context.Context, c *cluster.Cluster, node cluster.Node) (_ *heir, err error) {
	if len(node.Standbys) == 0 || c.Log == nil || node.Trouble != "" {
		return nil, nil
	}
	h, read := &heir{Node: node}, node.Channel
	read.Unpromoted = false
	var found bool
	if h.Channel, found = channel.Promoted(ctx, read, c.Head().Filter(func(s binlog.Series) bool { return s.UUID != c.UUID })); !found || h.Source() == node.Source() && !node.Unpromoted {
		return nil, nil
	}
	if h.session, err = conn.Connect(ctx, h.Endpoint()); err != nil {
		return nil, err
	}
	if err = h.examine(ctx, c); err != nil {
		h.session.Close()
		return nil, err
	}
	return h, nil
}

func (h *heir) examine(ctx context.Context, c *cluster.Cluster) error {
	// In this order, every prepare that is listed lies within executed.
	prepared, errXA := preparedXA(h.session)
	executed, err := h.session.Executed()
	if err = cmp.Or(errXA, err); err != nil {
		return err
	}
	// The relay may still hold the end of one.
	brief, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	if err := c.Await(brief, h.Name, "what it has fetched", func() bool { return c.Merger.Status(h.Name).Oldest.IsZero() }); err != nil {
		return err
	}
	open, merged := c.Merger.Status(h.Name).Prepared, c.Head().Clone()
	for xid, p := range open {
		if p.GTID.Number == 0 {
			continue
		}
		merged.Add(p.GTID)
		if !executed.Contains(p.GTID) {
			return fmt.Errorf("standby %s lacks the XA PREPARE of %s, GTID %s, and the global log cannot supply one that has not ended; see docs/failover.md", h.Source(), xid, p.GTID)
		}
	}
	lacks := merged.Minus(executed).Filter(func(s binlog.Series) bool { return h.Supplies(s.UUID) })
	h.behind = merged.ContainsSet(executed)
	if !h.behind || lacks.IsEmpty() {
		return nil
	}
	prepared = slices.DeleteFunc(prepared, func(xid string) bool { _, ok := open[xid]; return ok })
	h.resolved, err = h.endedXA(ctx, c, prepared, lacks, executed)
	return err
}

// rollbacks must run before the standby subscribes: the log brings a committed
// XA as an ordinary transaction, which would wait for the prepared one's locks.
func (h *heir) rollbacks() (statements []string) {
	if len(h.resolved) == 0 {
		return nil
	}
	for _, xid := range h.resolved {
		statements = append(statements, "XA ROLLBACK "+xid)
	}
	return slices.Concat([]string{"SET sql_log_bin = 0"}, statements, []string{"SET sql_log_bin = 1"})
}

func (n *checkup) heir(ctx context.Context, c *cluster.Cluster) {
	h, err := findHeir(ctx, c, n.Node)
	if err != nil {
		n.report(LevelError, "failover", "", "%v", err)
	}
	if h == nil {
		return
	}
	defer h.session.Close()
	n.report(LevelError, "failover", "/* run `binweave setup` */", "standby %s is promoted, and the channel does not read it yet", h.Source())
	if len(h.resolved) > 0 {
		n.report(LevelError, "xa", strings.Join(h.rollbacks(), "; ")+";",
			"standby %s holds prepared XA transactions that the global log has resolved; `binweave setup` rolls them back there", h.Source())
	}
}

// adopt brings a promoted standby up to date from the global log, and returns the node once its channel reads that.
func (n *setup) adopt(ctx context.Context, node cluster.Node) (_ cluster.Node, err error) {
	h, err := findHeir(ctx, n.cluster, node)
	if h == nil {
		return node, err
	}
	n.session = h.session
	defer h.session.Close()
	// One that has more is subscribed only once its channel has accepted it.
	if h.behind {
		// Under semi-sync its applier would wait for the channel, which waits for it to catch up.
		var waits []conn.Row
		if waits, err = h.session.Rows("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('rpl_semi_sync_source_enabled', 'rpl_semi_sync_master_enabled') AND Value = 'ON'"); err != nil {
			return node, err
		}
		for _, row := range waits {
			if err = n.do("SET GLOBAL " + row["Variable_name"] + " = OFF"); err != nil {
				return node, err
			}
			defer func() { err = cmp.Or(err, n.do("SET GLOBAL "+row["Variable_name"]+" = ON")) }()
		}
		link, err := n.cluster.Subscription(h.session)
		if err == nil {
			err = n.do(h.rollbacks()...)
		}
		if err == nil && (link == nil || link.Trouble != "") {
			err = n.subscribe(h.Node, link)
		}
		if err != nil {
			return node, err
		}
	}
	if n.onlyPrint {
		return h.Node, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	for pause.For(ctx, 20*time.Millisecond) {
		if node, err = n.cluster.Find(node.Name); err != nil || node.Trouble != "" || node.Source() == h.Source() && !node.Unpromoted {
			return node, err
		}
	}
	if link, _ := n.cluster.Subscription(h.session); link != nil && link.Trouble != "" { // or else the status tells
		return node, link.Fault(h.session)
	}
	return node, fmt.Errorf("channel %s does not read its promoted standby %s yet; see `binweave status`, and run this again", node.Name, h.Source())
}
