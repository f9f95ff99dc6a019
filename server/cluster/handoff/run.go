package handoff

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/fence"
)

// run plans a request and tries it until its timeout. It holds the databases' mutexes
// only for an attempt, so that fences are kept while it waits.
func (j *job) run(ctx context.Context, r *request) ([]Result, error) {
	leave, err := j.enter(r)
	if err != nil {
		return nil, err
	}
	defer leave()
	if err := j.finishEarlier(ctx, r); err != nil {
		return nil, err
	}
	defer j.tidySmall(r)
	// known is what stood in the way of the last try that had all the time it needed.
	var known []Blocker
	for waits := pause.Backoff(100*time.Millisecond, 4*time.Second); ; {
		results, blockers, err := j.try(ctx, r)
		if len(blockers) == 0 {
			return results, err
		}
		waiting, cancel := r.waiting(ctx)
		// A try that the timeout cuts short blames whatever it was waiting for just then.
		if waiting.Err() == nil || known == nil {
			known = blockers
		}
		again := !slices.ContainsFunc(blockers, Blocker.isPermanent) && pause.For(waiting, waits.NextBackOff())
		cancel()
		if !again {
			return nil, fmt.Errorf("cannot hand %s to %s, and its owner is unchanged: %w", r.units, r.To, blockedError{known})
		}
	}
}

// try plans a request, and makes its moves unless there are blockers.
func (j *job) try(ctx context.Context, r *request) (results []Result, _ []Blocker, _ error) {
	p, blockers, err := j.plan(ctx, r)
	if err != nil {
		return nil, nil, err
	} else if len(blockers) > 0 {
		return nil, blockers, nil
	}
	waiting, cancel := r.waiting(ctx)
	defer cancel()
	err = j.withDatabases(waiting, p.all.databases(), func(k *job) error {
		k.maxPause = j.maxPause
		paused, err := k.carryOut(ctx, r, p)
		results = p.results(paused, []Blocker{})
		return err
	})
	if temporary, ok := errors.AsType[blockedError](err); ok {
		return nil, temporary.blockers, nil
	} else if errors.Is(err, errFencesBusy) {
		return nil, block(kindLag, r.To, err), nil
	}
	return results, nil, err
}

// carryOut follows a plan that was made without the mutexes, unless it is out of date by now. It returns how long writes paused.
func (j *job) carryOut(ctx context.Context, r *request, p plan) (time.Duration, error) {
	if err := j.mustBeCurrent(p); err != nil {
		return 0, err
	}
	if held := p.all.where(func(mv *move) bool { return mv.From == mv.To }); len(held) > 0 {
		if err := j.liftFences(r.To, held.databases(), time.Now().Add(j.maxPause)); err != nil || len(p.moving) == 0 {
			return 0, err
		}
	}
	// DDL that is merged during a long preparation outdates the fences that it has read. A second one is short.
	seen := j.cluster.Merger.SchemaChanges()
	err := j.prepare(ctx, r, p.moving)
	if err == nil && seen != j.cluster.Merger.SchemaChanges() {
		err = j.prepare(ctx, r, p.moving)
	}
	if err != nil {
		return 0, err
	}
	waiting, cancel := r.waiting(ctx)
	defer cancel()
	if !j.serial.lock(waiting) {
		return 0, errors.New("other handoffs were in progress for all of the timeout; try again")
	}
	defer j.serial.unlock()
	if _, blockers := j.awaitLowLag(ctx, r, p.moving); len(blockers) > 0 {
		return 0, blockedError{blockers}
	}
	if err := j.mustBeCurrent(p); err != nil {
		return 0, err
	}
	if err := j.collectEvents(p.moving); err != nil {
		return 0, err
	}
	return j.attempt(p.moving, p.pause)
}

func (j *job) mustBeCurrent(p plan) error {
	for _, mv := range p.all {
		if now, _ := j.cluster.Merger.Owner(mv.Unit); now != mv.owner {
			return blockedError{block(kindLag, mv.To, fmt.Errorf("the owner of %s has just changed", mv.Unit))}
		}
	}
	_, err := j.cluster.Find(p.all[0].To) // it may have been retired
	return err
}

// smallDatabase is the most tables whose needless triggers a request drops before it returns.
const smallDatabase = 50

// prepare does all that can be done while the old owners still take writes.
func (j *job) prepare(ctx context.Context, r *request, b batch) error {
	to, err := j.session(r.To)
	if err != nil {
		return err
	}
	waiting, cancel := r.waiting(ctx)
	defer cancel()
	seen := j.cluster.Merger.SchemaChanges()
	if err := j.cluster.CatchUp(waiting, to); err != nil {
		return blockedError{block(kindLag, r.To, err)}
	}
	err = j.eachSite(to, b, func(s *conn.Session, now, after fence.Rule) error {
		j.markUntidy(s.Name, now.DB)
		state, err := j.prepareSite(ctx, r, s, now, after)
		if err == nil && s == to {
			err = s.Exec(state.Probe(after)...)
		}
		if err != nil {
			return j.explainLockWait(s, units{{DB: now.DB}}, err)
		}
		at := site{s.Name, now.DB}
		j.cached[at] = cachedFences{s, seen, state}
		if len(state.Tables) <= smallDatabase && !slices.Contains(r.small, at) {
			r.small = append(r.small, at)
		}
		return nil
	})
	if errors.Is(err, cluster.ErrBehind) {
		return blockedError{block(kindLag, r.To, err)}
	}
	return err
}

// prepareSite makes and drops the triggers of one database on one node that need not wait for the pause.
func (j *job) prepareSite(ctx context.Context, r *request, s *conn.Session, now, after fence.Rule) (*fence.State, error) {
	if after.WantsReadOnly(s.Version) {
		return fence.ReadTables(s, now.DB)
	}
	// While a move is unfinished, the log does not tell what the nodes may write.
	replaces := len(j.journal.read().movesIn(now.DB)) > 0
	progress, last := Progress{Channel: s.Name, DB: now.DB}, time.Now()
	return j.alter(ctx, s, now.DB, alteration{
		statements: func(f *fence.State) []string {
			if f.ReadOnly && s.Name != r.To || !f.ReadOnly && replaces {
				return nil
			}
			if missing := f.Missing(now); len(missing) > 0 && s.Name != r.To { // the keeper has yet to add them
				return missing
			}
			return f.Preparation(now, after)
		},
		timeout: r.Timeout,
		progress: func(done, left int) error {
			r.giveUp, last = r.giveUp.Add(time.Since(last)), time.Now()
			progress.Done += done
			progress.Total = progress.Done + left
			return r.report(progress)
		},
	})
}

// tidySmall drops needless triggers for a moment. Run sees to the rest.
func (j *job) tidySmall(r *request) {
	ctx, cancel := context.WithTimeout(j.ctx, 2*time.Second)
	defer cancel()
	for _, at := range r.small {
		// The keeper often has work in a database whose owner has just changed.
		for ctx.Err() == nil && errors.Is(j.tidy(ctx, at.channel, at.db), errYields) {
			pause.For(ctx, ddlInterval)
		}
	}
}
