package preflight

import (
	"context"
	"errors"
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

// promotedStandby is a standby that has been promoted, and that its channel does not read as its node yet.
type promotedStandby struct {
	cluster.Node
	session *conn.Session
	// behind is set if the log has all that the standby has, so that the channel may be waiting for the standby to catch up.
	behind bool
	// resolved lists the XA transactions that are prepared there and have ended in the global log.
	resolved []string
}

// findPromoted returns nil if the channel reads its primary, or has none. The caller closes the session.
func findPromoted(ctx context.Context, c *cluster.Cluster, node cluster.Node) (_ *promotedStandby, err error) {
	if len(node.Standbys) == 0 || c.Log == nil || node.Trouble != "" {
		return nil, nil
	}
	sb, read := &promotedStandby{Node: node}, node.Channel
	read.Unpromoted = false
	var found bool
	if sb.Channel, found = channel.Promoted(ctx, read, c.Head().Filter(func(s binlog.Series) bool { return s.UUID != c.UUID })); !found || sb.Source() == node.Source() && !node.Unpromoted {
		return nil, nil
	}
	if sb.session, err = conn.Connect(ctx, sb.Endpoint()); err != nil {
		return nil, err
	}
	if err = sb.examine(ctx, c); err != nil {
		sb.session.Close()
		return nil, err
	}
	return sb, nil
}

func (sb *promotedStandby) examine(ctx context.Context, c *cluster.Cluster) error {
	// In this order, every prepare that is listed lies within executed.
	prepared, err := preparedXA(sb.session)
	if err != nil {
		return err
	}
	executed, err := sb.session.Executed()
	if err != nil {
		return err
	}
	// The relay may still hold the end of a prepared transaction.
	brief, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	if err := c.Await(brief, sb.Name, "what it has fetched", func() bool { return c.Merger.Status(sb.Name).Oldest.IsZero() }); err != nil {
		return err
	}
	open, merged := c.Merger.Status(sb.Name).Prepared, c.Head().Clone()
	for xid, p := range open {
		if p.GTID.Number == 0 {
			continue
		}
		merged.Add(p.GTID)
		if !executed.Contains(p.GTID) {
			return fmt.Errorf("standby %s lacks the XA PREPARE of %s, GTID %s, and the global log cannot supply one that has not ended; see docs/failover.md", sb.Source(), xid, p.GTID)
		}
	}
	lacks := merged.Minus(executed).Filter(func(s binlog.Series) bool { return sb.Supplies(s.UUID) })
	sb.behind = merged.ContainsSet(executed)
	if !sb.behind || lacks.IsEmpty() {
		return nil
	}
	prepared = slices.DeleteFunc(prepared, func(xid string) bool { _, ok := open[xid]; return ok })
	sb.resolved, err = sb.endedXA(ctx, c, prepared, lacks, executed)
	return err
}

// rollbacks must run before the standby subscribes: the log brings a committed
// XA as an ordinary transaction, which would wait for the prepared one's locks.
func (sb *promotedStandby) rollbacks() (statements []string) {
	if len(sb.resolved) == 0 {
		return nil
	}
	for _, xid := range sb.resolved {
		statements = append(statements, "XA ROLLBACK "+xid)
	}
	return slices.Concat([]string{"SET sql_log_bin = 0"}, statements, []string{"SET sql_log_bin = 1"})
}

func (n *nodeCheck) failover(ctx context.Context, c *cluster.Cluster) {
	sb, err := findPromoted(ctx, c, n.Node)
	if err != nil {
		n.report(LevelError, "failover", "", "%v", err)
	}
	if sb == nil {
		return
	}
	defer sb.session.Close()
	n.report(LevelError, "failover", "/* run `binweave setup` */", "standby %s is promoted, and the channel does not read it yet", sb.Source())
	if len(sb.resolved) > 0 {
		n.report(LevelError, "xa", strings.Join(sb.rollbacks(), "; ")+";",
			"standby %s holds prepared XA transactions that the global log has resolved; `binweave setup` rolls them back there", sb.Source())
	}
}

// adoptPromoted brings a promoted standby up to date from the global log, and returns the node once its channel reads that.
func (n *setup) adoptPromoted(ctx context.Context, node cluster.Node) (_ cluster.Node, err error) {
	sb, err := findPromoted(ctx, n.cluster, node)
	if sb == nil {
		return node, err
	}
	n.session = sb.session
	defer sb.session.Close()
	// A standby that has more than the log is subscribed only once its channel has accepted it.
	if sb.behind {
		// Under semi-sync its applier would wait for the channel, which waits for it to catch up.
		var waits []conn.Row
		if waits, err = sb.session.Rows("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('rpl_semi_sync_source_enabled', 'rpl_semi_sync_master_enabled') AND Value = 'ON'"); err != nil {
			return node, err
		}
		for _, row := range waits {
			if err = n.do("SET GLOBAL " + row["Variable_name"] + " = OFF"); err != nil {
				return node, err
			}
			defer func() { err = errors.Join(err, n.do("SET GLOBAL "+row["Variable_name"]+" = ON")) }()
		}
		link, err := n.cluster.Subscription(sb.session)
		if err == nil {
			err = n.do(sb.rollbacks()...)
		}
		if err == nil && (link == nil || link.Trouble != "") {
			err = n.subscribe(sb.Node, link)
		}
		if err != nil {
			return node, err
		}
	}
	if n.onlyPrint {
		return sb.Node, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	for pause.For(ctx, 20*time.Millisecond) {
		if node, err = n.cluster.Find(node.Name); err != nil || node.Trouble != "" || node.Source() == sb.Source() && !node.Unpromoted {
			return node, err
		}
	}
	if link, _ := n.cluster.Subscription(sb.session); link != nil && link.Trouble != "" { // or else the status tells
		return node, link.Fault(sb.session)
	}
	return node, fmt.Errorf("channel %s does not read its promoted standby %s yet; see `binweave status`, and run this again", node.Name, sb.Source())
}
