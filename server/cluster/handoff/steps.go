package handoff

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/fence"
)

// attempt makes the move, or leaves the old owner writable, or says that it could do neither.
func (j *job) attempt(mv *move) (Result, error) {
	floor, err := j.highestSeq()
	if err != nil {
		return Result{}, err
	}
	if err := j.journal.begin(mv, floor); err != nil {
		return Result{}, err
	}
	began, wanted := time.Now(), mv.To
	ctx, cancel := context.WithTimeout(j.ctx, j.maxPause)
	defer cancel()

	var unsettled error
	if err = j.shut(ctx, mv); err != nil {
		unsettled = j.undo(mv)
	} else if err = j.release(mv); err != nil {
		unsettled = j.settle(mv)
	} else if err = j.take(ctx, mv); err == nil || mv.To != wanted {
		unsettled = j.finish(mv)
	} else {
		unsettled = j.settle(mv)
	}
	if errors.As(unsettled, &passing{}) && mv.To == wanted && j.merged(mv.lock()) && mv.From != "" && !mv.forced() && !mv.returning {
		// A session that began after the probe keeps the new owner's fence in place.
		if _, errBack := j.attempt(&move{Unit: mv.Unit, From: mv.To, To: mv.From, returning: true}); errBack == nil {
			return Result{}, fmt.Errorf("the handoff of %s was aborted, and %s owns it again: %s", mv.Unit, mv.From, unsettled.Error())
		}
		if _, pending := j.journal.read().Moves[mv.DB]; !pending {
			unsettled = j.finish(mv)
		}
	}
	j.note(mv, unsettled)
	if unsettled != nil {
		// Not wrapped: whatever the cause, no further attempt may begin.
		return Result{}, fmt.Errorf("the handoff of %s is unfinished, and it may have no writable owner: %s; "+
			"binweave keeps trying, and `binweave status` shows how that goes", mv.Unit, unsettled.Error())
	}
	if mv.To == wanted && j.merged(mv.lock()) {
		result := mv.result()
		result.PauseSeconds = j.opened.Sub(began).Seconds()
		if j.hookErr != nil {
			result.HookError = j.hookErr.Error()
		}
		return result, nil
	}
	return Result{}, fmt.Errorf("the handoff of %s was aborted, and its owner is unchanged: %w", mv.Unit, err)
}

// shut fences the nodes that could write the unit, and waits for what they have committed.
func (j *job) shut(ctx context.Context, mv *move) error {
	for _, channel := range mv.fenced() {
		s, err := j.session(channel)
		if err != nil {
			return err
		}
		r := j.rule(channel, mv.DB, mv.released())
		if _, err := fence.Raise(s, r); err != nil {
			return j.whoHolds(s, scope(mv.Unit, r.ForbidsAll()), err)
		}
		// The unlock follows the old owner's writes by itself, and from 8.0 on a fence outwaits prepared XA.
		if channel == mv.From && s.Version >= 80000 || mv.abandons(channel) {
			continue
		}
		if err := j.cluster.Drain(ctx, s); err != nil {
			return err
		}
		if open := j.preparedXA(ctx, channel, mv.Unit); len(open) > 0 {
			return passing{open}
		}
	}
	return nil
}

// fenced lists the nodes that a move fences. The old owner is last, to keep its pause short.
func (mv *move) fenced() []string {
	if mv.From == "" || mv.forced() {
		return mv.Others
	}
	return append(slices.Clone(mv.Others), mv.From)
}

// release writes the unlock.
func (j *job) release(mv *move) error {
	switch {
	case mv.From == "":
		return nil
	case mv.forced():
		held, _ := j.cluster.Merger.Owner(mv.Unit)
		if held.Channel != mv.From {
			return fmt.Errorf("%s has just passed to %s", mv.Unit, held.Channel)
		}
		j.logger.Warn("takes over by force", zap.Stringer("unit", mv.Unit), zap.String("from", mv.From), zap.String("to", mv.To))
		if err := j.cluster.Merger.ForceUnlock(j.ctx, held, mv.unlock()); err != nil {
			return err
		}
		return j.noteLastMerged(mv)
	default:
		return j.write(mv.From, mv.unlock())
	}
}

// noteLastMerged records how much of the lost owner's binlog precedes a forced unlock.
func (j *job) noteLastMerged(mv *move) error {
	cursor, err := j.cluster.Merger.Cursor(mv.From)
	if err != nil {
		return err
	}
	head := j.cluster.Head()
	for _, uuid := range cursor.Homes {
		series := binlog.Series{UUID: uuid}
		if number := head.Last(series); number != 0 {
			mv.LastMerged = binlog.GTID{Series: series, Number: number}
		}
	}
	return j.journal.update(*mv)
}

// take has the new owner, which is known not to have locked, apply the unlock
// and lock. If it is too slow, the move is turned back to the old owner.
func (j *job) take(ctx context.Context, mv *move) error {
	var err error
	if mv.From != "" {
		err = j.awaitMerged(ctx, mv.From, mv.unlock())
	}
	var to *conn.Session
	if err == nil {
		to, err = j.session(mv.To)
	}
	if err == nil {
		err = j.cluster.CatchUp(ctx, to)
	}
	if err == nil {
		return j.write(mv.To, mv.lock())
	}
	if mv.From == "" || mv.forced() || j.ctx.Err() != nil {
		return err
	}
	back := *mv
	back.To = mv.From
	if errJournal := j.journal.update(back); errJournal != nil {
		return errJournal
	}
	j.logger.Warn("gives a unit back to its owner", zap.Stringer("unit", mv.Unit), zap.String("owner", mv.From), zap.Error(err))
	*mv = back
	return err
}

// finish ends a move whose lock is written, or that has been turned back.
func (j *job) finish(mv *move) error {
	ctx, cancel := context.WithTimeout(j.ctx, j.maxPause)
	defer cancel()
	if mv.To == mv.From {
		// No other node has locked, so the old owner need not wait for its channel.
		locked, err := j.written(mv.To, mv.lock())
		if err == nil && !locked {
			err = j.write(mv.To, mv.lock())
		}
		if err == nil {
			err = j.open(mv.To, j.rule(mv.To, mv.DB, mv.done()))
		}
		if err == nil {
			err = j.awaitMerged(ctx, mv.To, mv.lock())
		}
		if err != nil {
			return err
		}
		return j.journal.end(mv, false)
	}
	if err := j.awaitMerged(ctx, mv.To, mv.lock()); err != nil {
		return err
	}
	if err := j.open(mv.To, j.rule(mv.To, mv.DB)); err != nil {
		return err
	}
	j.logger.Info("handed off", zap.Stringer("unit", mv.Unit), zap.String("from", mv.From), zap.String("to", mv.To), zap.Uint64("seq", mv.Lock))
	if j.hookErr = j.runHook(mv); j.hookErr != nil {
		j.logger.Error("the handoff hook failed", zap.Stringer("unit", mv.Unit), zap.Error(j.hookErr))
	}
	if err := j.ctx.Err(); err != nil {
		return err // the hook was cut short, and runs again
	}
	return j.journal.end(mv, false)
}

// undo ends a move that has written no event.
func (j *job) undo(mv *move) (err error) {
	for _, channel := range slices.Backward(mv.fenced()) {
		if owner, owned := j.cluster.Merger.Owner(mv.Unit); owned && !owner.Unproven && (owner.Released || owner.Channel != channel) {
			continue
		}
		if failed := j.open(channel, j.rule(channel, mv.DB)); !errors.Is(failed, cluster.ErrNoChannel) {
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		return err
	}
	return j.journal.end(mv, true)
}

// settle finds out how far an interrupted move has come, and ends it.
func (j *job) settle(mv *move) (err error) {
	defer func() { j.note(mv, err) }()
	if mv.To == mv.From {
		return j.finish(mv)
	}
	if mv.From != "" {
		released := j.merged(mv.unlock())
		if !released && !mv.forced() {
			if released, err = j.written(mv.From, mv.unlock()); err != nil {
				return err
			}
		}
		if !released {
			return j.undo(mv)
		}
	}
	switch locked, err := j.written(mv.To, mv.lock()); {
	case err != nil:
		return err
	case locked:
		return j.finish(mv)
	case mv.From == "":
		return j.undo(mv)
	}
	ctx, cancel := context.WithTimeout(j.ctx, j.maxPause)
	defer cancel()
	if err := j.take(ctx, mv); err != nil && mv.To != mv.From {
		return err
	}
	return j.finish(mv)
}
