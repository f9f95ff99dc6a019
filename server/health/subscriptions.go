package health

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/logtools/inspect"
)

const (
	// answerTimeout bounds a round of questions, with the login that it may need.
	answerTimeout = 3 * time.Second
	// filterInterval lies between two checks of the settings under which a node leaves changes out.
	filterInterval = 5 * time.Second
)

// Subscriptions asks each member of the cluster whether it applies the global log.
type Subscriptions struct {
	Cluster *cluster.Cluster
	Alarms  *alarm.Board

	// watched holds each member's finding, by channel, while a goroutine watches it.
	watched sync.Map
}

type finding struct {
	state string
	// oldest is when the oldest transaction that the node lacks was committed, or zero.
	oldest time.Time
}

// Of returns nil for a channel that is not watched.
func (s *Subscriptions) Of(channel string) *status.Subscription {
	value, _ := s.watched.Load(channel)
	found, isWatched := value.(finding)
	if !isWatched {
		return nil
	}
	out := &status.Subscription{State: found.state}
	if !found.oldest.IsZero() {
		out.LagSeconds = status.Seconds(time.Since(found.oldest))
	}
	return out
}

// Run returns when ctx ends, and has then cleared its alarms.
func (s *Subscriptions) Run(ctx context.Context) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	for more := true; more; more = pause.For(ctx, interval) {
		for _, node := range s.Cluster.Nodes() {
			if !s.shouldWatch(node) {
				continue
			}
			if _, busy := s.watched.LoadOrStore(node.Name, finding{state: status.Unknown}); !busy {
				watchers.Go(func() { s.watch(ctx, node.Name) })
			}
		}
	}
}

// shouldWatch leaves out a standby that is not promoted, which gets the log from its primary.
func (s *Subscriptions) shouldWatch(node cluster.Node) bool {
	return node.Host != "" && !node.Unpromoted && s.Cluster.Merger.IsMember(node.Name)
}

func (s *Subscriptions) watch(ctx context.Context, name string) {
	defer s.watched.Delete(name)
	defer s.Alarms.Set(alarm.Subscription, name, nil)
	p, a := probe{cluster: s.Cluster}, applier{name: name}
	defer p.close()
	for more := true; more; more = pause.For(ctx, interval) {
		node, err := s.Cluster.Find(name)
		if err != nil || !s.shouldWatch(node) {
			return
		}
		o := p.observe(ctx, node)
		if ctx.Err() != nil {
			return
		}
		v := a.judge(o)
		s.Alarms.Set(alarm.Subscription, name, v.cause)
		s.watched.Store(name, finding{v.state, p.oldestLacking(a.executed, v.lacking)})
	}
}

// probe asks one node, over a session that it keeps.
type probe struct {
	cluster *cluster.Cluster
	session *conn.Session
	// source is the session's address, and end ends the session or its login.
	source string
	end    context.CancelFunc

	// filtered is the answer of the time filtersAskedAt.
	filtered       error
	filtersAskedAt time.Time
	// firstLacking spares the log another search while the node is stuck.
	firstLacking binlog.GTIDEvent
}

func (p *probe) close() {
	if p.session != nil {
		p.session.Close()
	}
	if p.end != nil {
		p.end()
	}
	p.session, p.end = nil, nil
}

func (p *probe) observe(ctx context.Context, node cluster.Node) observation {
	// A node never gets the GTIDs that its channel has assigned, since they carry its server id.
	o := observation{asked: time.Now(), head: p.cluster.Head().Filter(func(s binlog.Series) bool { return s.UUID != node.Assigned })}
	if p.session == nil || p.source != node.Source() {
		p.close()
		ctx, p.end = context.WithCancel(ctx)
	}
	watchdog := time.AfterFunc(answerTimeout, p.end)
	o.err = p.ask(ctx, node, &o)
	if !watchdog.Stop() {
		o.err = fmt.Errorf("%s has not answered for %s; check that it is up", node.Source(), answerTimeout)
	}
	if o.err != nil {
		p.close() // a GRANT, for one, counts only in a new session
	}
	return o
}

func (p *probe) ask(ctx context.Context, node cluster.Node, o *observation) (err error) {
	if p.session == nil {
		if p.session, err = conn.Connect(ctx, node.Endpoint()); err != nil {
			return err
		}
		p.source, p.filtersAskedAt = node.Source(), time.Time{}
	}
	if o.link, err = p.cluster.Subscription(p.session); err != nil {
		if !p.session.Broken {
			if lacking := p.session.Require("REPLICATION CLIENT"); lacking != nil {
				return lacking
			}
		}
		return err
	}
	if o.executed, err = p.session.Executed(); err != nil {
		return err
	}
	if o.link != nil && (p.filtered != nil || o.asked.Sub(p.filtersAskedAt) >= filterInterval) {
		p.filtered, p.filtersAskedAt = cluster.MustApplyAll(p.session, o.link), o.asked
		if p.session.Broken {
			err, p.filtered = p.filtered, nil
		}
	}
	o.filtered = p.filtered
	return err
}

// oldestLacking takes a time at which the log was seen to have what the node lacks. It returns the commit
// time of the first such transaction, which a restart of this server does not change.
func (p *probe) oldestLacking(executed *binlog.GTIDSet, seen time.Time) time.Time {
	if seen.IsZero() || executed == nil {
		return seen
	}
	if p.firstLacking.GTID.Number == 0 || executed.Contains(p.firstLacking.GTID) {
		var err error
		if p.firstLacking, err = inspect.FirstLacking(p.cluster.Log, executed); err != nil {
			return seen // it lacks only what is purged, which its replication reports
		}
	}
	if committed := time.UnixMicro(p.firstLacking.CommitTime); committed.Before(seen) {
		return committed
	}
	return seen
}
