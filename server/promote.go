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
	"github.com/binweave/binweave/server/ha/role"
)

// A promotion moves the writing of the log from the active server, A, to a mirror, M:
//
//  1. M copies what A has so far, so that the pause will be short.
//  2. M asks A to yield. A stops merging, and answers with the number of its last commit.
//     Without etcd, A notes in server.json that it is M's mirror from now on. With etcd, A
//     takes all mirrors off the in-sync list, so that none is elected by itself, ends its
//     lease, and stays out of elections for a while.
//  3. M copies up to that commit, and so has all that was ever served.
//  4. M notes in server.json that it follows nobody or, with etcd, wins the election.
//     Its next role is Active.
//
// A never writes after step 2, and M never before step 4. If A is lost, M goes straight to step 4.
// Unless etcd lists M as in sync, its log may then lack an end that clients have seen.
// Without etcd, A counts as lost only if neither it nor the nodes show that it runs. If it
// comes back, the nodes tell it to step down: see package witness.

// Promote takes whether to go ahead at the risk of losing the end of the log.
var Promote = control.Command[bool, Promotion]{Name: "promote", Admin: true}

// yieldCommand asks the active server to stop writing, and answers with its last commit.
var yieldCommand = control.Command[successor, int64]{Name: "yield", Admin: true}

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

const (
	// yieldTimeout is how long the active server may take to stop merging.
	yieldTimeout = 30 * time.Second
	// ingestionTimeout is how long promote waits for this server to start merging.
	ingestionTimeout = 10 * time.Second
)

func (r *roleRunner) promote(ctx context.Context, force bool) (Promotion, error) {
	in, following := r.activity.get()
	p := Promotion{From: following, Complete: true}
	if in == nil {
		if r.log.Commits() == 0 {
			return p, errors.New("this server has copied nothing yet, so it has no log and no channels to go on with")
		}
		err := r.request(ctx, role.PromoteRequested, func(ctx context.Context) error {
			if err := r.log.reopenIfDirty(); err != nil {
				return err
			}
			if r.member != nil {
				return r.promoteWithEtcd(ctx, &p, force)
			}
			return r.promoteWithoutEtcd(ctx, &p, force)
		})
		if err != nil {
			return p, err
		}
	}
	for began := time.Now(); in == nil; in, _ = r.activity.get() {
		if !pause.For(ctx, 10*time.Millisecond) || time.Since(began) > ingestionTimeout {
			return p, errors.New("this server is promoted, and does not merge yet: " + whyIdle(r.alarms).Message)
		}
	}
	if r.member == nil { // the former server may come back as soon as this returns
		w, nodes, err := r.loggedClaim()
		if err != nil {
			return p, err
		}
		w.Announce(ctx, nodes)
	}
	p.Global = r.log.status()
	return p, nil
}

func (r *roleRunner) promoteWithoutEtcd(ctx context.Context, p *Promotion, force bool) error {
	was := r.saved.Load()
	p.From, p.Complete = was.Follows, !was.Copy && was.Superseded == ""
	if p.From != "" {
		last, err := r.askToYield(ctx, p.From)
		if err == nil {
			err = r.copyUpTo(ctx, p.From, last)
		}
		p.Complete = err == nil
		if err != nil && !force && !errors.Is(err, control.ErrNoServer) {
			return fmt.Errorf("cannot take over from %s: %w; fix that, or stop that server and promote again, or use --force", p.From, err)
		}
	}
	if !p.Complete && !force {
		if err := r.refuseIfAnotherIsActive(ctx, was.Head); err != nil {
			return err
		}
	}
	return r.save(func(saved *role.Saved) { saved.Promote(p.Complete, false) })
}

// refuseIfAnotherIsActive asks the head of this mirror's chain, if it has one, and then the nodes.
func (r *roleRunner) refuseIfAnotherIsActive(ctx context.Context, head string) error {
	const remedy = "stop that server first, or make this one its mirror and promote again; --force takes over all the same, and what it has served since the last copy gets other positions"
	if head != "" {
		if status, err := askPeer(ctx, r.core, head, GetStatus); err == nil && status.Role == RoleActive {
			return fmt.Errorf("%s, the head of this chain of mirrors, is active; %s", head, remedy)
		}
	}
	w, nodes, err := r.loggedClaim()
	if err != nil {
		return err
	}
	if err := w.Survey(ctx, nodes).Occupied(); err != nil {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	return ctx.Err()
}

func (r *roleRunner) promoteWithEtcd(ctx context.Context, p *Promotion, force bool) error {
	state, err := r.member.Read(ctx)
	if err != nil {
		return err
	}
	p.From = state.Address
	leaderAlive := state.Held && state.Leader != r.self.Name
	p.Complete = leaderAlive || state.MayWin(r.self.Name, r.log.Commits()) && r.peerAhead(ctx, state) == ""
	if leaderAlive {
		if state, err = r.takeOver(ctx, state); err != nil {
			return fmt.Errorf("cannot take over from %s, which holds the lease: %w; if that server is stopped, a mirror is elected by itself", p.From, err)
		}
	} else if !p.Complete && !force {
		return errors.New("this mirror was not in sync, and may lack what was served; start the last active server or a mirror that was, or accept the loss with --force")
	}
	if err := r.save(func(saved *role.Saved) { saved.Promote(p.Complete, true) }); err != nil {
		return err
	}
	r.term, err = r.member.Campaign(ctx, state, r.log.Commits())
	return err
}

// takeOver has the leader resign, copies the rest of its log, and returns the state that it left.
func (r *roleRunner) takeOver(ctx context.Context, leading election.State) (election.State, error) {
	last, err := r.askToYield(ctx, leading.Address)
	if err != nil {
		return leading, err
	}
	left, err := r.member.Read(ctx)
	if err == nil && (left.Held || left.Term != leading.Term) {
		err = errors.New("its lease has not ended, or another server was elected first")
	}
	if err != nil {
		return left, err
	}
	return left, r.copyUpTo(ctx, leading.Address, last)
}

// askToYield first copies what there is, so that the pause is short.
func (r *roleRunner) askToYield(ctx context.Context, address string) (last int64, err error) {
	if err := r.copyUpTo(ctx, address, 0); err != nil {
		return 0, err
	}
	login, err := r.cfg.PeerLogin(address)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, yieldTimeout)
	defer cancel()
	source, err := control.Connect(ctx, login)
	if err != nil {
		return 0, err
	}
	defer source.Close()
	return yieldCommand.One(ctx, source, successor{r.self.Address, r.member != nil})
}

// copyUpTo takes at least one shipment.
func (r *roleRunner) copyUpTo(ctx context.Context, address string, commit int64) error {
	follower, _, err := r.newFollower(address)
	if err != nil {
		return err
	}
	return follower.Follow(ctx, func() bool { return r.log.Commits() < commit })
}

// yield stops this server's writing for good, in favour of a mirror.
func (r *roleRunner) yield(ctx context.Context, next successor) (last int64, err error) {
	host, _, _ := net.SplitHostPort(next.Address)
	_, errLogin := r.cfg.PeerLogin(next.Address)
	switch {
	case next.Electable != (r.member != nil):
		return 0, errors.New("only one of the two servers has etcd in its configuration")
	case net.ParseIP(host).IsUnspecified() || next.Address == r.self.Address:
		return 0, fmt.Errorf("that server could not reach this one at %s, to become its mirror; set advertise", next.Address)
	case errLogin != nil:
		return 0, errLogin
	}
	err = r.request(ctx, role.YieldRequested, func(context.Context) error {
		if saved := r.saved.Load(); r.member == nil && saved.Follows != next.Address && (saved.Follows != "" || saved.Copy) {
			return fmt.Errorf("that server is itself a mirror (of %q); point this one at the active server first", saved.Follows)
		}
		if superseded := r.saved.Load().Superseded; superseded != "" {
			return fmt.Errorf("that server has stepped down (%s); point this one at the active server first", superseded)
		}
		r.logger.Info("yields to a mirror", zap.String("mirror", next.Address))
		if err := r.log.reopenIfDirty(); err != nil {
			return err
		}
		last = r.log.Commits()
		if r.member != nil {
			return nil
		}
		return r.save(func(saved *role.Saved) { saved.Follows = next.Address })
	})
	return last, err
}
