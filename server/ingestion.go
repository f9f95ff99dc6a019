package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/handoff"
	"github.com/binweave/binweave/server/health"
)

// ingestion is a pipeline, and the work on its nodes. It lasts while its server is the active one and its disk works.
type ingestion struct {
	*Pipeline
	nodes    *cluster.Cluster
	mover    *handoff.Mover
	commands control.Mux
	// subscriptions watches the members' appliers.
	subscriptions health.Subscriptions
	authority
	// requests counts those that are at work on the ingestion.
	requests sync.WaitGroup
}

// authority tells whether a server is still the active one.
type authority struct {
	// leads fails if another server may have been elected.
	leads func() error
	// confirm comes before a session changes a node, and also fails if that node has seen a successor.
	confirm func(*conn.Session) error
}

// runIngestion merges into the log until ctx ends or something fails. It calls ready once it takes requests.
func runIngestion(ctx context.Context, c *core, may authority, ready func()) (err error) {
	if err := (relayFolder{c.env}).preserveIfDamaged(); err != nil {
		return err
	}
	p, err := OpenPipeline(ctx, c.cfg, c.log, c.alarms, c.logger)
	if err != nil {
		return err
	}
	defer func() {
		if errClose := p.Close(); err == nil {
			err = errClose
		}
	}()
	// A commit has the mirrors fetch the metadata anew, and waits for those that may be elected.
	p.share = func() error {
		c.metadata.encoded.expire()
		if c.cfg.Etcd == nil && len(c.source.Mirrors()) == 0 {
			return nil
		}
		return p.Merger.Commit(p.ctx)
	}
	in := &ingestion{Pipeline: p, commands: control.Mux{}, authority: may}
	if err := in.openCluster(p.ctx); err != nil {
		return err
	}
	in.subscriptions.Cluster, in.subscriptions.Alarms = in.nodes, c.alarms
	in.handle(in.commands)
	in.handleCluster(in.commands)

	p.Start()
	p.tasks.Go(func() error { in.mover.Run(); return nil })
	p.tasks.Go(func() error { in.watchMembers(c); return nil })
	p.tasks.Go(func() error { in.subscriptions.Run(p.ctx); return nil })
	c.activity.set(in, "")
	ready()
	<-p.ctx.Done()
	c.activity.set(nil, "")
	err = p.Wait()
	in.requests.Wait()
	return err
}

// activity shows other goroutines what the role's task does. At most one of its fields is set.
type activity struct {
	mu        sync.Mutex
	ingestion *ingestion
	// following is the server that this one copies.
	following string
}

func (a *activity) set(in *ingestion, following string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ingestion, a.following = in, following
}

// get returns an ingestion that may be read, but may end at any time. A change needs withIngestion.
func (a *activity) get() (_ *ingestion, following string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ingestion, a.following
}

// errNotActive marks a request that only the active server can carry out.
var errNotActive = errors.New("this server is not the active one")

// withIngestion runs a request under a context that also ends with the ingestion, which waits for it.
func (c *core) withIngestion(ctx context.Context, request func(context.Context, *ingestion) error) error {
	c.activity.mu.Lock()
	in, following := c.activity.ingestion, c.activity.following
	if in != nil {
		in.requests.Add(1)
		defer in.requests.Done()
	}
	c.activity.mu.Unlock()
	switch {
	case following != "":
		return fmt.Errorf("%w: it is a mirror of %s; run this there, or `binweave promote` here", errNotActive, following)
	case in == nil:
		return errors.New(whyIdle(c.alarms).Message + "; see `binweave status`")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.ctx, cancel)()
	err := request(ctx, in)
	if err != nil && in.ctx.Err() != nil {
		return fmt.Errorf("%w; the server stopped merging meanwhile: see `binweave status`", err)
	}
	return err
}

// whyIdle returns the alarm that says why a server neither merges nor copies, or else a stand-in for one.
func whyIdle(alarms *alarm.Board) alarm.Alarm {
	if cause, raised := alarms.First(alarm.Disk, alarm.Publishing, alarm.TwoActive, alarm.NoLeader, alarm.Etcd); raised {
		return cause
	}
	return alarm.Alarm{Message: "the server is changing its role, or waiting for an election; try again in a moment", Since: time.Now()}
}
