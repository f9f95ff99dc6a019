package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/server/ha/election"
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
		calm := time.AfterFunc(calmAfter, func() { s.alarms.Set(alarm.Disk, "", nil) })
		var err error
		if s.member != nil {
			s.start()
			err = s.takePart(ctx)
		} else if seat := s.currentSeat(); seat.Follows != "" {
			err = s.follow(ctx, seat.Follows)
		} else if seat.Copy && s.log.Commits() > 0 {
			s.awaitPromotion(ctx)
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

func (s *server) awaitPromotion(ctx context.Context) {
	s.alarms.Set(alarm.NoLeader, "", errors.New("this server's log is a copy, and its configuration names no source; give it mirror or etcd, or run `binweave promote`"))
	defer s.alarms.Set(alarm.NoLeader, "", nil)
	s.start()
	<-ctx.Done()
}

// lead begins a term, which gives a new log its UUID and first file, and runs the intake.
func (s *server) lead(ctx context.Context, leads func() error, confirm func(int64) error) error {
	s.used = true
	if err := ensureUUID(s.log); err != nil {
		return err
	}
	if seat := s.currentSeat(); seat.Usurps {
		end, _ := s.log.Tail()
		s.logger.Warn("this log may lack the end of what was served; the channels fetch that again, perhaps in another order", zap.Stringer("position", end))
		s.log.Usurp(s.name(), confirm, seat.SourceFile)
	} else {
		s.log.Lead(s.name(), confirm)
	}
	if err := s.log.Commit(); err != nil {
		return err
	}
	if err := s.reseat(func(to *seat) { to.Copy, to.SourceFile, to.Usurps, to.Elects = false, 0, false, s.member != nil }); err != nil {
		return err
	}
	return s.runIntake(ctx, leads)
}
