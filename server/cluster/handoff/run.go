package handoff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/seqevent"
)

// run plans a move and tries it until ctx ends. It holds the database's mutex
// only for an attempt, so that fences are kept while it waits.
func (j *job) run(ctx context.Context, unit seqevent.Unit, req Request) (result Result, err error) {
	defer func() {
		for channel := range j.sessions {
			j.dropLeftoverTriggers(channel, unit.DB)
		}
	}()
	// known is what stood in the way of the last try that had all the time it needed.
	var known []Blocker
	for waits := pause.Backoff(100*time.Millisecond, 4*time.Second); ; {
		result, blockers, err := j.try(ctx, unit, req)
		if len(blockers) == 0 {
			return result, err
		}
		permanent := slices.ContainsFunc(blockers, Blocker.isPermanent)
		// A try that the timeout cuts short blames whatever it was waiting for just then.
		if ctx.Err() == nil || known == nil {
			known = blockers
		}
		if permanent || !pause.For(ctx, waits.NextBackOff()) {
			return Result{}, fmt.Errorf("cannot hand %s to %s, and its owner is unchanged: %w", unit, req.To, blockedError{known})
		}
	}
}

// try plans a move, and makes it unless there are blockers.
func (j *job) try(ctx context.Context, unit seqevent.Unit, req Request) (result Result, _ []Blocker, _ error) {
	mv, blockers, err := j.plan(ctx, unit, req)
	if err != nil {
		return Result{}, nil, err
	} else if len(blockers) > 0 {
		return Result{}, blockers, nil
	}
	err = j.withDatabase(ctx, unit.DB, func(k *job) (err error) {
		k.maxPause = j.maxPause
		result, err = k.carryOut(ctx, mv)
		return err
	})
	if temporary, ok := errors.AsType[blockedError](err); ok {
		return Result{}, temporary.blockers, nil
	} else if errors.Is(err, errFencesBusy) {
		return Result{}, block(kindLag, mv.To, err), nil
	}
	return result, nil, err
}

// carryOut makes a move that was planned without the mutex, unless the plan is out of date by now.
func (j *job) carryOut(ctx context.Context, mv *move) (Result, error) {
	if mv.From != mv.To {
		if blockers, err := j.prepare(ctx, mv); err != nil {
			return Result{}, err
		} else if len(blockers) > 0 {
			return Result{}, blockedError{blockers}
		}
	}
	if now, _ := j.cluster.Merger.Owner(mv.Unit); now != mv.owner {
		return Result{}, blockedError{block(kindLag, mv.To, fmt.Errorf("the owner of %s has just changed", mv.Unit))}
	}
	if mv.From == mv.To {
		return mv.result(), j.liftFences(mv.To, j.rule(mv.To, mv.DB))
	}
	return j.attempt(mv)
}

func (mv *move) result() Result {
	from := mv.owner.Channel
	if mv.owner.Implicit {
		from = ""
	}
	return Result{
		Unit: mv.Unit, From: from, To: mv.To, Seq: cmp.Or(mv.Lock, mv.owner.Seq),
		Forced: len(mv.Abandoned) > 0, Blockers: []Blocker{},
	}
}

// prepare does all that can be done while the old owner still takes writes.
func (j *job) prepare(ctx context.Context, mv *move) ([]Blocker, error) {
	to, err := j.session(mv.To)
	if err != nil {
		return nil, err
	}
	after, seen := j.rule(mv.To, mv.DB, mv.done()), j.cluster.Merger.SchemaChanges()
	if err := j.cluster.CatchUp(ctx, to); err != nil {
		return block(kindLag, mv.To, err), nil
	}
	state, err := j.preinstallTriggers(ctx, to, after)
	if err == nil {
		err = to.Exec(state.Probe(after)...)
	}
	if err != nil {
		return nil, j.explainLockWait(to, seqevent.Unit{DB: mv.DB}, err)
	}
	j.cached = cachedFences{to, seen, state}
	return j.awaitLowLag(ctx, mv), nil
}
