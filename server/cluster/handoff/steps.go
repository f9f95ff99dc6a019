package handoff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/fence"
)

// driver carries out the actions that next asks for, for one batch.
type driver struct {
	*job
	batch batch
	// reserve is the part of max-pause that is kept for giving the units back.
	reserve time.Duration
	// deadline ends the waits since the last startTimer, and pauseEnds is the first such deadline.
	deadline, pauseEnds time.Time
	mayHandBack         bool
	// firstErr is why the batch left its usual course, and lastErr why it went no further.
	firstErr, lastErr error
}

// errNotFound is an action's way to report the event notFound.
var errNotFound = errors.New("not found")

// attempt makes the moves and returns how long writes paused, or leaves the old owners writable, or says that it could do neither.
func (j *job) attempt(b batch, estimate time.Duration) (time.Duration, error) {
	floor, err := j.highestSeq()
	if err != nil {
		return 0, err
	}
	if err := j.journal.begin(b, floor); err != nil {
		return 0, err
	}
	d, began := &driver{job: j, batch: b, reserve: min(estimate, j.maxPause/4)}, time.Now()
	// Only the error of an aborted move is wrapped: after any other, no further attempt may begin.
	switch d.drive(requested) {
	case done:
		return j.lifted.Sub(began), nil
	case aborted:
		return 0, fmt.Errorf("the handoff of %s was aborted, and its owner is unchanged: %w", b.units(), d.firstErr)
	case handedBack:
		return 0, fmt.Errorf("the handoff of %s was aborted, and %s owns it again: %s", b.units(), b[0].From, d.lastErr.Error())
	}
	return 0, fmt.Errorf("the handoff of %s is unfinished, and it may have no writable owner: %s; "+
		"binweave keeps trying, and `binweave status` shows how that goes", b.units(), d.lastErr.Error())
}

// resume ends a batch, if the journal still has it.
func (m *Mover) resume(ctx context.Context, id uint64) error {
	return m.withDatabases(ctx, m.journal.read().batches()[id].databases(), func(j *job) error {
		d := &driver{job: j, batch: m.journal.read().batches()[id]}
		if len(d.batch) > 0 && d.drive(resumed) == unfinished {
			return d.lastErr
		}
		return nil
	})
}

// drive runs the batch from its first event, and returns its final phase.
func (d *driver) drive(first event) phase {
	// The reverse batch must have one new owner too.
	d.mayHandBack = first == requested && len(d.batch.ofKind(transfer)) == len(d.batch) && len(d.batch.byOldOwner()) == 1 && !d.batch[0].handsBack
	s := state{phase: journalled, kind: d.batch.kind(), mayHandBack: d.mayHandBack}
	s, actions := next(s, first)
	for len(actions) > 0 {
		s, actions = next(s, d.performAll(actions))
	}
	var reason error
	if s.phase == unfinished {
		reason = d.lastErr
	}
	for _, mv := range d.batch {
		d.noteUnfinished(mv, reason)
	}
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
	b := d.batch
	switch a {
	case startTimer:
		d.deadline = time.Now().Add(d.maxPause - d.reserve)
		d.pauseEnds = cmp.Or(d.pauseEnds, d.deadline)
		return nil
	case raiseFences:
		return d.raiseFences(ctx, b)
	case writeUnlock:
		return d.writeUnlocks(b)
	case awaitUnlock:
		return each(b.ofKind(transfer, takeover), func(mv *move) error { return d.awaitMerged(ctx, mv.From, mv.unlock()) })
	case catchUp:
		to, err := d.session(b[0].To)
		if err != nil {
			return err
		}
		return d.cluster.CatchUp(ctx, to)
	case writeLock:
		return d.writeLocks()
	case awaitLock:
		return each(b.locking(), func(mv *move) error { return d.awaitMerged(ctx, mv.To, mv.lock()) })
	case liftFence:
		return d.liftNewOwners()
	case runHook:
		return each(b, d.announce)
	case findUnlock:
		return d.findUnlocks()
	case findLock:
		missing, err := d.missingLocks()
		if len(missing) > 0 {
			return errNotFound
		}
		return err
	case restoreFences:
		return d.restoreFences(b)
	case handBack:
		return d.handBack()
	case journalTurnBack:
		for _, mv := range b.ofKind(transfer) {
			d.logger.Warn("gives a unit back to its owner", zap.Stringer("unit", mv.Unit), zap.String("owner", mv.From), zap.Error(d.lastErr))
			mv.To = mv.From
		}
		return d.journal.update(b)
	case journalUndone, journalEnd:
		return d.journal.end(b, a == journalUndone)
	}
	panic("handoff: unknown action " + a)
}

// each stops at the first error.
func each[T any](all []T, do func(T) error) error {
	for _, one := range all {
		if err := do(one); err != nil {
			return err
		}
	}
	return nil
}

// raiseFences fences the nodes that could write some units, and waits for what they have committed.
func (d *driver) raiseFences(ctx context.Context, b batch) error {
	return each(b.fenced(), func(channel string) error {
		s, err := d.session(channel)
		if err != nil {
			return err
		}
		ruleOf, err := d.rules(s, d.batch.released()...)
		if err != nil {
			return err
		}
		moves := b.fencing(channel)
		d.markUntidy(channel, moves.databases()...)
		// MySQL waits whole seconds for a lock. The next session on the node ends the statement of one that was cut off.
		stop := context.AfterFunc(ctx, s.Abort)
		err = d.fenceNode(s, moves, ruleOf)
		if !stop() {
			s.Close()
			if s, err = d.session(channel); err != nil {
				return err
			}
			return d.blameSessions(s, scope(moves, s, ruleOf))
		} else if err != nil {
			return d.explainLockWait(s, scope(moves, s, ruleOf), err)
		}
		// An unlock follows the old owner's writes by itself, and READ ONLY outwaits prepared XA.
		moves = moves.where(func(mv *move) bool {
			return !mv.abandons(channel) && (channel != mv.From || !ruleOf(mv.DB).WantsReadOnly(s.Version))
		})
		if len(moves) == 0 {
			return nil
		}
		if err := d.cluster.Drain(ctx, s); err != nil {
			return err
		}
		if open := d.preparedXA(ctx, channel, moves.units()); len(open) > 0 {
			return blockedError{open}
		}
		return nil
	})
}

func (d *driver) fenceNode(s *conn.Session, moves batch, ruleOf rules) error {
	if err := stopEvents(s, moves.where(func(mv *move) bool { return len(mv.Events) > 0 }).databases()...); err != nil {
		return err
	}
	return each(moves.databases(), func(db string) error {
		if known := d.takeCached(s, db); known != nil {
			return known.Raise(ruleOf(db))
		}
		_, err := fence.Raise(s, ruleOf(db))
		return err
	})
}

// restoreFences lifts what raiseFences has raised, on the nodes that may write the units.
func (d *driver) restoreFences(b batch) (err error) {
	clear(d.cached)
	for _, channel := range slices.Backward(b.fenced()) {
		moves := b.fencing(channel).where(func(mv *move) bool {
			owner, owned := d.cluster.Merger.Owner(mv.Unit)
			return !owned || owner.Unproven || !owner.Released && owner.Channel == channel
		})
		if len(moves) == 0 {
			continue
		}
		errLift := d.liftFences(channel, moves.databases(), time.Now().Add(d.maxPause))
		if errLift == nil {
			errLift = d.startEvents(channel, moves, true)
		}
		if !errors.Is(errLift, cluster.ErrNoChannel) {
			err = errors.Join(err, errLift)
		}
	}
	return err
}

// liftNewOwners opens the units on the nodes that have locked them.
func (d *driver) liftNewOwners() error {
	deadline := time.Now().Add(d.maxPause)
	var unmerged []merge.Owner
	if d.batch.kind() == giveBack {
		unmerged = d.batch.locking().done()
	} else if d.mayHandBack {
		deadline, d.mayHandBack = d.pauseEnds, false
	}
	err := each(d.batch.locking().byNewOwner(), func(moves batch) error {
		if err := d.liftFences(moves[0].To, moves.databases(), deadline, unmerged...); err != nil {
			return err
		}
		return d.startEvents(moves[0].To, moves, false)
	})
	if err == nil && d.batch.kind() == giveBack {
		return d.restoreFences(d.batch.ofKind(claim))
	}
	return err
}

func (d *driver) writeUnlocks(b batch) error {
	if err := each(b.ofKind(takeover), d.forceUnlock); err != nil {
		return err
	}
	return each(b.ofKind(transfer).byOldOwner(), func(moves batch) error { return d.write(moves[0].From, collect(moves, (*move).unlock)) })
}

// findUnlocks returns errNotFound if none is written. If only some are, it writes the others.
func (d *driver) findUnlocks() error {
	unlocking := d.batch.ofKind(transfer, takeover)
	var missing batch
	for _, mv := range unlocking {
		written, err := d.merged(mv.unlock()), error(nil)
		if !mv.forced() {
			written, err = d.isWritten(mv.From, mv.unlock())
		}
		if err != nil {
			return err
		} else if !written {
			missing = append(missing, mv)
		}
	}
	if len(missing) == len(unlocking) {
		return errNotFound
	}
	// An old owner may have failed over to a standby, which has no fence.
	ctx, cancel := context.WithTimeout(d.ctx, d.maxPause)
	defer cancel()
	if err := d.raiseFences(ctx, missing); err != nil {
		return err
	}
	return d.writeUnlocks(missing)
}

func (d *driver) missingLocks() (missing batch, _ error) {
	for _, mv := range d.batch.locking() {
		if written, err := d.isWritten(mv.To, mv.lock()); err != nil {
			return nil, err
		} else if !written {
			missing = append(missing, mv)
		}
	}
	return missing, nil
}

func (d *driver) writeLocks() (err error) {
	missing := d.batch
	if d.batch.kind() == giveBack { // each old owner locks by itself, and some may have
		if missing, err = d.missingLocks(); err != nil {
			return err
		}
	}
	return each(missing.byNewOwner(), func(moves batch) error { return d.write(moves[0].To, collect(moves, (*move).lock)) })
}

// forceUnlock writes the unlock into the log, and journals how much of the lost owner's binlog precedes it.
func (d *driver) forceUnlock(mv *move) error {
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
	return d.journal.update(d.batch)
}

// announce logs the new owner, and runs the hook. The move stands even if the hook fails.
func (d *driver) announce(mv *move) error {
	d.logger.Info("handed off", zap.Stringer("unit", mv.Unit), zap.String("from", mv.From), zap.String("to", mv.To), zap.Uint64("seq", mv.Lock))
	if err := d.runHook(mv); err != nil {
		mv.hookError = err.Error()
		d.logger.Error("the handoff hook failed", zap.Stringer("unit", mv.Unit), zap.Error(err))
	}
	return d.ctx.Err() // a hook that was cut short runs again
}

// handBack makes the reverse moves, which take the place of these in the journal.
func (d *driver) handBack() error {
	reverse := collect(d.batch, func(mv *move) *move {
		events := slices.Clone(mv.Events)
		for i := range events {
			events[i].Node = mv.To
		}
		return &move{Unit: mv.Unit, From: mv.To, To: mv.From, Events: events, handsBack: true}
	})
	clear(d.cached)
	if _, err := d.attempt(reverse, d.reserve); err == nil {
		return nil
	}
	if len(d.journal.read().movesIn(d.batch.databases()...)) == 0 {
		return errNotFound
	}
	return d.lastErr // the sessions that block the fence are what an operator must know
}
