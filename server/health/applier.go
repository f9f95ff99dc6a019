package health

import (
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/server/cluster"
)

// This file decides what a node's answers mean, and has no I/O or clock.

const (
	// stopGrace lets `binweave setup` restart a subscription, and linkGrace lets a node reconnect after an election.
	stopGrace = time.Second / 2
	linkGrace = 3 * time.Second
	// A node lags once it lacks what the log has had for lagLimit, and until it lacks nothing as old as lagRecovered.
	lagLimit     = 5 * time.Second
	lagRecovered = 2 * time.Second
	// keptHeads covers lagLimit.
	keptHeads = 8
)

// observation is one round of questions to a node.
type observation struct {
	// head is what the node should have applied of the global log, as that was at the time asked.
	asked time.Time
	head  *binlog.GTIDSet
	// err is why the node has not answered. Otherwise the rest is set.
	err      error
	executed *binlog.GTIDSet
	// link is nil if the node has no subscription, and filtered says why it leaves changes out, if it does.
	link     *cluster.Subscription
	filtered error
}

// applier is what is remembered of one node between observations.
type applier struct {
	name string
	// executed is the node's last answer, or nil.
	executed *binlog.GTIDSet
	// unapplied holds the recent observations whose head the node lacks, oldest first.
	unapplied []observation
	// unwell is since when the node has not been seen applying, or zero.
	unwell  time.Time
	alarmed bool
}

// verdict is a subscription's state, and the alarm's cause or nil.
type verdict struct {
	state string
	cause error
	// lacking is the time of an earlier observation whose head the node may still lack, or zero.
	lacking time.Time
}

func (a *applier) judge(o observation) (v verdict) {
	a.unapplied = append(a.unapplied[max(len(a.unapplied)+1-keptHeads, 0):], o)
	if o.err == nil {
		a.executed = o.executed
	}
	a.unapplied = slices.DeleteFunc(a.unapplied, func(past observation) bool { return a.executed != nil && a.executed.ContainsSet(past.head) })
	var waited time.Duration
	if len(a.unapplied) > 0 && a.unapplied[0].asked.Before(o.asked) {
		v.lacking = a.unapplied[0].asked
		waited = o.asked.Sub(v.lacking)
	}

	grace := stopGrace
	switch {
	case o.err != nil:
		v.state, v.cause, grace = status.Unknown, fmt.Errorf("cannot tell whether node %s applies the global log: %w", a.name, o.err), linkGrace
	case o.link == nil:
		v.state, v.cause = status.Missing, fmt.Errorf("node %s no longer subscribes to the global log, so it misses the other nodes' writes; run `binweave setup`", a.name)
	case o.link.Stopped:
		v.state, v.cause = status.Stopped, fmt.Errorf("node %s does not apply the global log: %s", a.name, o.link.Trouble)
	case o.link.Trouble != "":
		v.state, v.cause, grace = status.Connecting, fmt.Errorf("node %s does not get the global log: %s", a.name, o.link.Trouble), linkGrace
	default:
		v.state = status.Streaming
	}
	if v.state == status.Streaming {
		a.unwell, v.cause = time.Time{}, o.filtered
	} else if a.unwell.IsZero() {
		a.unwell = o.asked
	}
	if v.state != status.Streaming && !a.alarmed && o.asked.Sub(a.unwell) < grace {
		v.cause = nil
	}
	if lags := waited >= lagLimit || a.alarmed && waited >= lagRecovered; lags && v.cause == nil && o.err == nil && o.link != nil {
		missing := o.head.Minus(o.executed)
		v.cause = fmt.Errorf("node %s lags behind the global log, and lacks %d of its transactions; %s", a.name, missing.Count(), o.link.LagRemedy(missing))
	}
	if a.executed == nil {
		v.lacking = a.unwell
	}
	a.alarmed = v.cause != nil
	return v
}
