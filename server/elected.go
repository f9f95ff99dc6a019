package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/ha/election"
)

// yieldTime is how long a server that has made way for another stays out of elections.
const yieldTime = 10 * time.Second

// takePart plays the role that etcd's state calls for, until that changes.
func (s *server) takePart(ctx context.Context) error {
	if term := s.won; term != nil {
		s.won = nil
		return s.serveTerm(ctx, term)
	}
	source, stand := s.plan()
	if stand != nil {
		// A winner that cannot write would have put the others out of sync.
		err := s.reserve(2 * reserveSize)
		if err != nil && len(stand.InSync) > 1 {
			return err
		}
		if s.won, err = s.member.Campaign(ctx, *stand, s.log.Commits()); err != nil {
			s.logger.Debug("not elected", zap.Error(err))
			pause.For(ctx, 50*time.Millisecond)
		}
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() {
		defer stop()
		for ctx.Err() == nil {
			_, changed := s.member.State()
			if next, stand := s.plan(); next != source || stand != nil {
				return
			}
			select {
			case <-changed:
			case <-time.After(250 * time.Millisecond):
			case <-ctx.Done():
			}
		}
	})
	if source != "" {
		if state, _ := s.member.State(); state.Leader != "" {
			if err := s.reseat(func(to *seat) { to.Elects = true }); err != nil {
				return err
			}
		}
		return s.follow(ctx, source)
	}
	<-ctx.Done()
	return nil
}

// plan returns the state in which to stand for election, or else the server to copy, if any.
func (s *server) plan() (source string, stand *election.State) {
	state, _ := s.member.State()
	var leaderless error
	defer func() { s.alarms.Set(alarm.NoLeader, "", leaderless) }()
	switch seat := s.currentSeat(); {
	case state == nil:
		return "", nil
	case state.Leader == "" && !seat.Elects && !seat.Copy && seat.Follows == "":
		// etcd may have lost the keys of a leader that is about to write them again.
		if time.Since(state.Since) < s.cfg.Etcd.Lease {
			return "", nil
		}
		return "", state
	case state.Leader == "" && !seat.Elects && seat.Follows != "":
		return seat.Follows, nil
	case state.Leader == "":
		leaderless = errors.New("etcd has lost its keys, and no active server has written them again; run `binweave promote --force` on the server whose log is the longest")
	case s.member.MayWin(*state, s.log.Commits()) && time.Since(s.yielded) > yieldTime:
		return "", state
	case !state.Held && !state.Lists(s.name()):
		leaderless = errors.New("no server is active, and this one may lack what was served; start the last active one or a mirror that was in sync, or else run `binweave promote --force`")
	}
	if state.Address == s.cfg.PeerAddress() {
		return "", nil
	}
	return state.Address, nil
}

var errYielding = errors.New("a mirror is being promoted")

// serveTerm leads until another server is elected, ctx ends or something fails.
func (s *server) serveTerm(role context.Context, term *election.Term) error {
	defer term.Resign()
	s.logger.Info("elected the active server")
	s.alarms.Set(alarm.NoLeader, "", nil)
	quorum := s.source.Lead(term, s.cfg.Etcd.MinMirrors)
	g, ctx := errgroup.WithContext(role)
	g.Go(func() error { return term.Keep(ctx) })
	g.Go(func() error { quorum.Run(ctx); return nil })
	g.Go(func() error {
		return s.lead(ctx, term.Leads, func(commit int64) error { return quorum.Confirm(ctx, commit) })
	})
	err := g.Wait()
	if errors.Is(err, election.ErrDeposed) {
		s.logger.Warn("no longer the active server", zap.Error(err))
		return nil
	}
	if errors.Is(context.Cause(role), errYielding) {
		// No other mirror is to get in first. If this fails one may, and promote says so.
		_ = term.List(context.WithoutCancel(role), nil, s.log.Commits())
	}
	return err
}
