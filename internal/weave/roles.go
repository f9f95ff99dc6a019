package weave

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/cluster"
	"github.com/binweave/binweave/internal/election"
	"github.com/binweave/binweave/storage"
)

// roles is the state of the one goroutine at a time that writes the log.
type roles struct {
	// started closes once clients would find the server as it is going to be.
	started chan struct{}
	start   func()
	orders  chan order

	// fault is why the log cannot be written, and used is set if it must be reopened before it is.
	fault error
	used  bool
	// won is a term that has yet to begin, and yielded when this server last gave one up.
	won     *election.Term
	yielded time.Time
	// sourceFile is the number of the newest file that a source was known to have.
	sourceFile int
}

func newRoles() roles {
	started := make(chan struct{})
	return roles{started: started, start: sync.OnceFunc(func() { close(started) }), orders: make(chan order)}
}

// order is work to do between two roles.
type order struct {
	// cause is why the role ends.
	cause error
	run   func(context.Context) error
	done  chan error
}

// between stops the writing of the log, runs work, and has the server take up its role again.
func (s *server) between(ctx context.Context, cause error, work func(context.Context) error) error {
	o := order{cause, work, make(chan error, 1)}
	select {
	case s.orders <- o:
		return <-o.done
	case <-ctx.Done():
		return ctx.Err()
	}
}

// runRoles has the log written until ctx ends.
func (s *server) runRoles(ctx context.Context) error {
	for {
		role, stop := context.WithCancelCause(ctx)
		ended := make(chan error, 1)
		go func() { ended <- s.play(role) }()
		select {
		case err := <-ended:
			stop(nil)
			return err
		case o := <-s.orders:
			stop(o.cause)
			if err := <-ended; err != nil {
				s.fault = err
			}
			o.done <- o.run(ctx)
		}
	}
}

// play takes one role after another. A fault only makes it wait and try again,
// since readers can go on, unless the server has yet to start.
func (s *server) play(ctx context.Context) error {
	for s.mend(ctx) {
		calm := time.AfterFunc(calmAfter, func() { s.alarms.Set(alarmDisk, "", nil) })
		var err error
		if s.member != nil {
			s.start()
			err = s.takePart(ctx)
		} else if source := s.currentSeat().Follows; source != "" {
			err = s.follow(ctx, source)
		} else {
			err = s.lead(ctx, func() error { return nil }, nil)
		}
		calm.Stop()
		if errors.Is(err, storage.ErrUnconfirmed) {
			err = nil // the term has ended, for a reason of its own
		}
		select {
		case <-s.started:
		default:
			if err != nil && !isDiskFault(err) {
				return err
			}
		}
		if ctx.Err() != nil {
			return err
		}
		s.fault = err
	}
	return nil
}

// beginTerm makes this server the log's writer, and gives a new log its UUID and first file.
func (s *server) beginTerm(confirm func(int64) error, abandon bool) error {
	s.used = true
	if err := ensureUUID(s.log); err != nil {
		return err
	}
	if s.log.Lead(s.name(), confirm); abandon {
		s.log.Abandon(s.sourceFile)
	}
	return s.log.Commit()
}

func (s *server) lead(ctx context.Context, leads func() error, confirm func(int64) error) error {
	if err := s.beginTerm(confirm, false); err != nil {
		return err
	}
	return s.runIntake(ctx, leads)
}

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
		var err error
		if s.won, err = s.member.Campaign(ctx, *stand, s.log.Commits()); err != nil {
			s.logger.Debug("not elected", zap.Error(err))
			cluster.Sleep(ctx, 50*time.Millisecond)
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
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	})
	if source != "" {
		return s.follow(ctx, source)
	}
	<-ctx.Done()
	return nil
}

// plan returns the state in which to stand for election, or else the server to copy, if any.
func (s *server) plan() (source string, stand *election.State) {
	state, _ := s.member.State()
	var leaderless error
	defer func() { s.alarms.Set("no_leader", "", leaderless) }()
	switch last := s.log.Leader(); {
	case state == nil:
		return "", nil
	case state.Leader == "" && (last == s.name() || last == "" && s.cfg.Mirror == nil):
		return "", state
	case state.Leader == "" && s.cfg.Mirror != nil:
		return s.cfg.Mirror.Source(), nil
	case s.member.MayWin(*state, s.log.Commits()) && time.Since(s.yielded) > yieldTime:
		return "", state
	case state.Leader == "" || !state.Held && !state.Lists(s.name()):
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
	s.alarms.Set("no_leader", "", nil)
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
