package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/ha/election"
)

// Promote takes whether to go ahead at the risk of losing the end of the log.
var Promote = control.Verb[bool, Promotion]{Name: "promote", Admin: true}

// yield asks the active server to stop writing, and answers with its last commit.
var yield = control.Verb[successor, int64]{Name: "yield", Admin: true}

type successor struct {
	Address   string `json:"address"`
	Electable bool   `json:"electable"`
}

// Promotion is how a server became the active one.
type Promotion struct {
	// From is empty if it was the active one already, or knew of no other.
	From string `json:"from"`
	// Complete is set if it has all that the former one had served.
	Complete bool         `json:"complete"`
	Global   GlobalStatus `json:"global"`
}

// sourcePatience is how long promote waits for a source that does not answer.
const sourcePatience = 5 * time.Second

func (s *server) promote(ctx context.Context, force bool) (Promotion, error) {
	p := Promotion{From: s.followed(), Complete: true}
	if s.running() == nil {
		if s.log.Commits() == 0 {
			return p, errors.New("this server has copied nothing yet, so it has no log and no channels to go on with")
		}
		err := s.between(ctx, nil, func(ctx context.Context) (err error) {
			if err := s.reopen(); err != nil {
				return err
			}
			if s.member != nil {
				return s.promoteElected(ctx, &p, force)
			}
			return s.promoteAlone(ctx, &p, force)
		})
		if err != nil {
			return p, err
		}
	}
	for began := time.Now(); s.running() == nil; {
		if !pause.For(ctx, 10*time.Millisecond) || time.Since(began) > 2*sourcePatience {
			return p, errors.New("this server is promoted, and does not merge yet: " + whyIdle(s.alarms).Message)
		}
	}
	p.Global = s.globalStatus()
	return p, nil
}

func (s *server) promoteAlone(ctx context.Context, p *Promotion, force bool) error {
	was := s.currentSeat()
	if p.From, p.Complete = was.Follows, !was.Copy; p.From != "" {
		last, err := s.askToYield(ctx, p.From)
		if err == nil {
			err = s.copyUpTo(ctx, p.From, last)
		}
		if p.Complete = err == nil; !p.Complete && !force && !errors.Is(err, control.ErrNoServer) {
			return fmt.Errorf("cannot take over from %s: %w; mend that, or stop that server and promote again, or use --force", p.From, err)
		}
	}
	return s.reseat(func(to *seat) { to.Follows, to.Copy, to.Usurps = "", false, to.Usurps || !p.Complete })
}

func (s *server) promoteElected(ctx context.Context, p *Promotion, force bool) error {
	state, err := s.member.Read(ctx)
	if err != nil {
		return err
	}
	p.From = state.Address
	if state.Held && state.Leader != s.name() {
		if state, err = s.succeed(ctx, state); err != nil {
			return fmt.Errorf("cannot take over from %s, which holds the lease: %w; if that server is stopped, a mirror is elected by itself", p.From, err)
		}
	} else if p.Complete = s.member.MayWin(state, s.log.Commits()); !p.Complete && !force {
		return errors.New("this mirror was not in sync, and may lack what was served; start the last active server or a mirror that was, or accept the loss with --force")
	}
	if err := s.reseat(func(to *seat) { to.Usurps = to.Usurps || !p.Complete }); err != nil {
		return err
	}
	s.won, err = s.member.Campaign(ctx, state, s.log.Commits())
	return err
}

// succeed has the leader resign, copies the rest of its log, and returns the state that it left.
func (s *server) succeed(ctx context.Context, leading election.State) (election.State, error) {
	last, err := s.askToYield(ctx, leading.Address)
	if err != nil {
		return leading, err
	}
	left, err := s.member.Read(ctx)
	if err == nil && (left.Held || left.Term != leading.Term) {
		err = errors.New("its lease has not ended, or another server was elected first")
	}
	if err != nil {
		return left, err
	}
	return left, s.copyUpTo(ctx, leading.Address, last)
}

// askToYield first copies what there is, so that the pause is short.
func (s *server) askToYield(ctx context.Context, address string) (last int64, err error) {
	if err := s.copyUpTo(ctx, address, 0); err != nil {
		return 0, err
	}
	login, err := s.cfg.PeerLogin(address)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 6*sourcePatience)
	defer cancel()
	source, err := control.Connect(ctx, login)
	if err != nil {
		return 0, err
	}
	defer source.Close()
	return yield.One(ctx, source, successor{s.cfg.PeerAddress(), s.member != nil})
}

// copyUpTo takes at least one shipment.
func (s *server) copyUpTo(ctx context.Context, address string, commit int64) error {
	login, err := s.cfg.PeerLogin(address)
	if err == nil {
		err = s.reopen()
	}
	if err != nil {
		return err
	}
	f, _, err := s.newFollower()
	if err != nil {
		return err
	}
	return f.Follow(ctx, login, func() bool { return s.log.Commits() < commit })
}

// yieldTo stops this server's writing for good, in favour of a mirror.
func (s *server) yieldTo(ctx context.Context, next successor) (last int64, err error) {
	host, _, _ := net.SplitHostPort(next.Address)
	_, errLogin := s.cfg.PeerLogin(next.Address)
	switch {
	case next.Electable != (s.member != nil):
		return 0, errors.New("only one of the two servers has etcd in its configuration")
	case net.ParseIP(host).IsUnspecified() || next.Address == s.cfg.PeerAddress():
		return 0, fmt.Errorf("that server could not reach this one at %s, to become its mirror; set advertise", next.Address)
	case errLogin != nil:
		return 0, errLogin
	}
	err = s.between(ctx, errYielding, func(context.Context) error {
		if seat := s.currentSeat(); s.member == nil && seat.Follows != next.Address && (seat.Follows != "" || seat.Copy) {
			return fmt.Errorf("that server is itself a mirror (of %q); point this one at the active server first", seat.Follows)
		}
		s.logger.Info("makes way for a mirror", zap.String("mirror", next.Address))
		if err := s.reopen(); err != nil {
			return err
		}
		last, s.yielded = s.log.Commits(), time.Now()
		if s.member != nil {
			return nil
		}
		return s.reseat(func(to *seat) { to.Follows = next.Address })
	})
	return last, err
}
