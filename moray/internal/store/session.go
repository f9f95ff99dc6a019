package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/binweave/binweave/internal/pause"
)

// lease is a backend's side of a Session. Each call may be repeated.
type lease interface {
	renew(ctx context.Context) error
	hold(ctx context.Context, name string, note []byte) (bool, error)
	release(ctx context.Context, name string) error
	Close()
}

var errLeaseExpired = errors.New("the store has ended this worker's lease")

// Session is one process's presence in a store. It serves one goroutine.
type Session struct {
	lease lease
	ctx   context.Context
	end   context.CancelCauseFunc
	kept  chan struct{}
}

// Join starts a session, which outlasts ctx.
func (s *Store) Join(ctx context.Context) (*Session, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	asked := time.Now()
	l, length, err := s.backend.join(ctx, s.lease)
	if err != nil {
		return nil, err
	}
	session := &Session{lease: l, kept: make(chan struct{})}
	session.ctx, session.end = context.WithCancelCause(context.WithoutCancel(ctx))
	go session.keepAlive(asked, length)
	return session, nil
}

// keepAlive goes by this process's clock, counted from before each request, so a
// holder that is cut off gives up before the store lets another in.
func (s *Session) keepAlive(asked time.Time, length time.Duration) {
	defer close(s.kept)
	if length == 0 {
		return
	}
	trusted := length * 9 / 10
	alarm := time.AfterFunc(time.Until(asked.Add(trusted)), func() {
		s.end(fmt.Errorf("the store has not confirmed this worker's lease for %v", trusted))
	})
	defer alarm.Stop()
	for {
		asked = time.Now()
		if err := s.lease.renew(s.ctx); err == nil {
			alarm.Reset(time.Until(asked.Add(trusted)))
		} else if errors.Is(err, errLeaseExpired) {
			s.end(err)
		}
		if !pause.For(s.ctx, min(length/8, time.Second)) {
			return
		}
	}
}

// Context ends, with the cause, as soon as the session's names may be lost.
func (s *Session) Context() context.Context { return s.ctx }

// Hold takes a name, unless another session has it, and publishes a note with it.
// For a name that it has already, it replaces the note. After an error the name may be held.
func (s *Session) Hold(name string, note []byte) (bool, error) {
	if len(note) > MaxValue {
		return false, fmt.Errorf("the status of %s: %w", name, ErrTooLarge)
	}
	return call(s.ctx, name, func(ctx context.Context, name string) (bool, error) { return s.lease.hold(ctx, name, note) })
}

// Release gives a name up, if the session has it.
func (s *Session) Release(name string) error {
	_, err := call(s.ctx, name, func(ctx context.Context, name string) (any, error) { return nil, s.lease.release(ctx, name) })
	return err
}

// Close gives every name up.
func (s *Session) Close() {
	s.end(nil)
	<-s.kept
	s.lease.Close()
}
