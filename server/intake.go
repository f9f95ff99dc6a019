package server

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/handoff"
)

// intake is a pipeline whose channels come and go, and the work on their nodes.
// It lasts while its server is the active one and its disk works.
type intake struct {
	pipeline
	server   *server
	ctx      context.Context
	channels channelSet
	bySQL    *cluster.Cluster
	mover    *handoff.Mover
	verbs    control.Mux
	// leads fails if another server may have been elected.
	leads func() error
	// users counts the requests that are at work on it.
	users sync.WaitGroup
}

// runIntake merges into the log until ctx ends or something fails.
func (s *server) runIntake(ctx context.Context, leads func() error) (err error) {
	if err := s.preserveDamagedRelay(); err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	in := &intake{
		pipeline: pipeline{cfg: s.cfg, logger: s.logger, alarms: s.alarms, log: s.log, uuid: s.logUUID()},
		server:   s, ctx: ctx, verbs: control.Mux{}, leads: leads,
	}
	if err := in.open(); err != nil {
		return err
	}
	defer func() {
		if errClose := in.relay.Close(); err == nil {
			err = errClose
		}
	}()
	if err := in.adoptKeptRelay(); err != nil {
		return err
	}
	inputs, err := in.channels.open(ctx, &in.pipeline, in.share)
	if err != nil {
		return err
	}
	if err := in.openCluster(ctx); err != nil {
		return err
	}
	in.handle(in.verbs)
	in.handleCluster(in.verbs)

	g.Go(func() error { return in.merger.Run(ctx, inputs) })
	g.Go(func() error { return in.relay.Run(ctx) })
	in.channels.startAll()
	g.Go(func() error { in.mover.Run(); return nil })
	s.setIntake(in)
	s.start()
	<-ctx.Done()
	s.setIntake(nil)
	err = g.Wait()
	in.users.Wait()
	in.channels.wait()
	return err
}

func (s *server) setIntake(in *intake) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intake = in
}

// running returns the intake, to look at, or nil.
func (s *server) running() *intake {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.intake
}

// errNotActive marks a request that only the active server can carry out.
var errNotActive = errors.New("this server is not the active one")

// withIntake runs a request under a context that also ends with the intake.
func (s *server) withIntake(ctx context.Context, request func(context.Context, *intake) error) error {
	s.mu.Lock()
	in, following := s.intake, s.following
	if in != nil {
		in.users.Add(1)
		defer in.users.Done()
	}
	s.mu.Unlock()
	switch {
	case in == nil && following != "":
		return fmt.Errorf("%w: it is a mirror of %s; run this there, or `binweave promote` here", errNotActive, following)
	case in == nil:
		return errors.New(whyIdle(s.alarms).Message + "; see `binweave status`")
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

// share has mirrors fetch the papers anew, and waits for those that may be elected.
func (in *intake) share() error {
	s := in.server
	s.papers.expire()
	if s.member == nil && len(s.source.Mirrors()) == 0 {
		return nil
	}
	return in.merger.Commit(in.ctx)
}
