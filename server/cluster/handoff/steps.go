package handoff

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/fence"
)

// driver carries out the actions that next asks for, for one move.
type driver struct {
	*job
	mv *move
	// deadline ends the waits since the last startTimer.
	deadline time.Time
	// firstErr is why the move left its usual course, and lastErr why it went no further.
	firstErr, lastErr, hookErr error
}

// errNotFound is an action's way to report the event notFound.
var errNotFound = errors.New("not found")

// attempt makes the move, or leaves the old owner writable, or says that it could do neither.
func (j *job) attempt(mv *move) (Result, error) {
	floor, err := j.highestSeq()
	if err != nil {
		return Result{}, err
	}
	if err := j.journal.begin(mv, floor); err != nil {
		return Result{}, err
	}
	d, began := &driver{job: j, mv: mv}, time.Now()
	// Only the error of an aborted move is wrapped: after any other, no further attempt may begin.
	switch d.drive(requested) {
	case done:
		result := mv.result()
		result.PauseSeconds = j.lifted.Sub(began).Seconds()
		if d.hookErr != nil {
			result.HookError = d.hookErr.Error()
		}
		return result, nil
	case aborted:
		return Result{}, fmt.Errorf("the handoff of %s was aborted, and its owner is unchanged: %w", mv.Unit, d.firstErr)
	case handedBack:
		return Result{}, fmt.Errorf("the handoff of %s was aborted, and %s owns it again: %s", mv.Unit, mv.From, d.lastErr.Error())
	}
	return Result{}, fmt.Errorf("the handoff of %s is unfinished, and it may have no writable owner: %s; "+
		"binweave keeps trying, and `binweave status` shows how that goes", mv.Unit, d.lastErr.Error())
}

// resume ends the move that the journal has for a database, if it has one.
func (m *Mover) resume(ctx context.Context, db string) error {
	return m.withDatabase(ctx, db, func(j *job) error {
		mv, ok := m.journal.read().Moves[db]
		d := &driver{job: j, mv: &mv}
		if ok && d.drive(resumed) == unfinished {
			return d.lastErr
		}
		return nil
	})
}

// drive runs the move from its first event, and returns its final phase.
func (d *driver) drive(first event) phase {
	s := state{phase: journalled, kind: d.mv.kind()}
	s.mayHandBack = first == requested && s.kind == transfer && !d.mv.handsBack
	s, actions := next(s, first)
	for len(actions) > 0 {
		s, actions = next(s, d.performAll(actions))
	}
	var reason error
	if s.phase == unfinished {
		reason = d.lastErr
	}
	d.noteUnfinished(d.mv, reason)
	return s.phase
}

func (d *driver) performAll(actions []action) event {
	for _, a := range actions {
		err := d.perform(a)
		if err == nil {
			continue
		} else if errors.Is(err, errNotFound) {
			return notFound
		}
		d.lastErr = err
		if d.firstErr == nil {
			d.firstErr = err
		}
		switch {
		case d.ctx.Err() != nil:
			return stopped
		case errors.As(err, &blockedError{}):
			return blocked
		}
		return failed
	}
	return succeeded
}

func (d *driver) perform(a action) error {
	ctx, cancel := context.WithDeadline(d.ctx, d.deadline)
	defer cancel()
	mv := d.mv
	switch a {
	case startTimer:
		d.deadline = time.Now().Add(d.maxPause)
		return nil
	case raiseFences:
		return d.raiseFences(ctx)
	case writeUnlock:
		return d.write(mv.From, mv.unlock())
	case forceUnlock:
		return d.forceUnlock()
	case awaitUnlock:
		return d.awaitMerged(ctx, mv.From, mv.unlock())
	case catchUp:
		to, err := d.session(mv.To)
		if err != nil {
			return err
		}
		return d.cluster.CatchUp(ctx, to)
	case writeLock:
		return d.write(mv.To, mv.lock())
	case awaitLock:
		return d.awaitMerged(ctx, mv.To, mv.lock())
	case liftFence:
		if mv.kind() == giveBack { // the log may not have the lock yet
			return d.liftFences(mv.To, d.rule(mv.To, mv.DB, mv.done()))
		}
		return d.liftFences(mv.To, d.rule(mv.To, mv.DB))
	case runHook:
		return d.announce()
	case findUnlock:
		return d.find(mv.From, mv.unlock())
	case findForcedUnlock:
		if !d.merged(mv.unlock()) {
			return errNotFound
		}
		return nil
	case findLock:
		return d.find(mv.To, mv.lock())
	case restoreFences:
		return d.restoreFences()
	case handBack:
		return d.handBack()
	case journalTurnBack:
		d.logger.Warn("gives a unit back to its owner", zap.Stringer("unit", mv.Unit), zap.String("owner", mv.From), zap.Error(d.lastErr))
		mv.To = mv.From
		return d.journal.update(*mv)
	case journalUndone, journalEnd:
		return d.journal.end(mv, a == journalUndone)
	}
	panic("handoff: unknown action " + a)
}

// raiseFences fences the nodes that could write the unit, and waits for what they have committed.
func (d *driver) raiseFences(ctx context.Context) error {
	mv := d.mv
	for _, channel := range mv.fenced() {
		s, err := d.session(channel)
		if err != nil {
			return err
		}
		r := d.rule(channel, mv.DB, mv.released())
		if _, err := fence.Raise(s, r); err != nil {
			return d.explainLockWait(s, scope(mv.Unit, r.ForbidsAll()), err)
		}
		// The unlock follows the old owner's writes by itself, and from 8.0 on a fence outwaits prepared XA.
		if channel == mv.From && s.Version >= 80000 || mv.abandons(channel) {
			continue
		}
		if err := d.cluster.Drain(ctx, s); err != nil {
			return err
		}
		if open := d.preparedXA(ctx, channel, mv.Unit); len(open) > 0 {
			return blockedError{open}
		}
	}
	return nil
}

// restoreFences lifts what raiseFences has raised, on the nodes that may write the unit.
func (d *driver) restoreFences() (err error) {
	for _, channel := range slices.Backward(d.mv.fenced()) {
		if owner, owned := d.cluster.Merger.Owner(d.mv.Unit); owned && !owner.Unproven && (owner.Released || owner.Channel != channel) {
			continue
		}
		if errLift := d.liftFences(channel, d.rule(channel, d.mv.DB)); !errors.Is(errLift, cluster.ErrNoChannel) {
			err = errors.Join(err, errLift)
		}
	}
	return err
}

// forceUnlock writes the unlock into the log, and journals how much of the lost owner's binlog precedes it.
func (d *driver) forceUnlock() error {
	mv := d.mv
	held, _ := d.cluster.Merger.Owner(mv.Unit)
	if held.Channel != mv.From {
		return fmt.Errorf("%s has just passed to %s", mv.Unit, held.Channel)
	}
	d.logger.Warn("takes over by force", zap.Stringer("unit", mv.Unit), zap.String("from", mv.From), zap.String("to", mv.To))
	if err := d.cluster.Merger.ForceUnlock(d.ctx, held, mv.unlock()); err != nil {
		return err
	}
	cursor, err := d.cluster.Merger.Cursor(mv.From)
	if err != nil {
		return err
	}
	head := d.cluster.Head()
	for _, uuid := range cursor.Homes {
		series := binlog.Series{UUID: uuid}
		if number := head.Last(series); number != 0 {
			mv.LastMerged = binlog.GTID{Series: series, Number: number}
		}
	}
	return d.journal.update(*mv)
}

// announce logs the new owner, and runs the hook. The move stands even if the hook fails.
func (d *driver) announce() error {
	mv := d.mv
	d.logger.Info("handed off", zap.Stringer("unit", mv.Unit), zap.String("from", mv.From), zap.String("to", mv.To), zap.Uint64("seq", mv.Lock))
	d.hookErr = d.runHook(mv)
	if d.hookErr != nil {
		d.logger.Error("the handoff hook failed", zap.Stringer("unit", mv.Unit), zap.Error(d.hookErr))
	}
	return d.ctx.Err() // a hook that was cut short runs again
}

// handBack makes the reverse move, which takes this one's place in the journal.
func (d *driver) handBack() error {
	if _, err := d.attempt(&move{Unit: d.mv.Unit, From: d.mv.To, To: d.mv.From, handsBack: true}); err == nil {
		return nil
	}
	if _, pending := d.journal.read().Moves[d.mv.DB]; !pending {
		return errNotFound
	}
	return d.lastErr // the sessions that block the fence are what an operator must know
}
