package handoff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster/fence"
)

// plan is what a request comes to.
type plan struct {
	// all has a move for each unit. moving leaves out the units that the new owner holds already.
	all, moving batch
	// pause is how long writes are expected to pause.
	pause time.Duration
}

// plan says which nodes a request involves, and what stands in its way. It changes nothing.
func (j *job) plan(ctx context.Context, r *request) (p plan, blockers []Blocker, _ error) {
	to, err := j.session(r.To)
	if err != nil {
		return p, nil, err
	}
	if p.all, blockers, err = j.planMoves(ctx, to, r); err != nil || len(blockers) > 0 {
		return p, blockers, err
	}
	p.moving = p.all.where(func(mv *move) bool { return mv.From != mv.To })
	checked := p.all.where(func(mv *move) bool { return mv.From != mv.To || mv.owner.Unit != mv.Unit })
	if len(checked) == 0 {
		return p, nil, nil
	}
	expected, err := j.tablesOfFenced(checked)
	if err != nil {
		return p, nil, err
	}
	if p.pause, err = j.estimate(to, p.moving); err != nil {
		return p, nil, err
	} else if p.pause > j.maxPause {
		return p, block(kindPause, r.To, fmt.Errorf("writes would pause for about %s, and --max-pause is %s; raise that, or move less at once", p.pause.Round(time.Millisecond), j.maxPause)), nil
	}
	lag, blockers := j.awaitLowLag(ctx, r, checked)
	if len(blockers) > 0 {
		return p, blockers, nil
	}
	if err := j.mustHaveAll(to, checked, expected); err != nil || len(p.moving) == 0 {
		return p, nil, err
	}
	p.pause += 2 * lag // of the unlock, and of the lock
	blockers, err = j.applicationBlockers(ctx, to, p.moving, r)
	if err != nil {
		return p, nil, err
	}
	open, err := j.transactionBlockers(ctx, to, p.moving, r.DryRun)
	return p, append(blockers, open...), err
}

// planMoves finds each unit's old owner, and the other nodes to be fenced.
func (j *job) planMoves(ctx context.Context, to *conn.Session, r *request) (b batch, blockers []Blocker, _ error) {
	ctx, cancel := r.waiting(ctx)
	defer cancel()
	for _, unit := range r.units {
		b = append(b, &move{Unit: unit, To: r.To})
	}
	if blockers := j.checkEligible(r.To, true); len(blockers) > 0 {
		return b, blockers, nil
	}
	// The target's channel may bring a lock that changes the plan.
	if err := j.cluster.Drain(ctx, to); err != nil {
		return b, block(kindLag, r.To, err), nil
	}
	b = b.where(func(mv *move) bool {
		database := seqevent.Unit{DB: mv.DB}
		return mv.Table == "" || !slices.Contains(r.units, database) || !j.movesWith(mv.Unit, database)
	})
	checked := &nodeChecks{map[string][]Blocker{}, map[string]error{}}
	for _, mv := range b {
		if err := j.findOldOwner(mv); err != nil {
			return nil, nil, err
		}
		for _, blocker := range j.addParties(ctx, mv, r.Force, checked) {
			if !slices.Contains(blockers, blocker) {
				blockers = append(blockers, blocker)
			}
		}
	}
	return b, blockers, nil
}

func (j *job) findOldOwner(mv *move) error {
	owner, owned := j.cluster.Merger.Owner(mv.Unit)
	mv.owner = owner
	switch {
	case owner.Implicit: // it yields to a first claim
	case owned && owner.Released && owner.Unit != mv.Unit:
		return fmt.Errorf("database %s has no owner; hand it off as a whole first", mv.DB)
	case owned && owner.Released:
		mv.Unlock = owner.Seq
	case owned && owner.Unproven && owner.Channel == mv.To:
		return fmt.Errorf("%s seems to hold %s already, by lock %d from before its channel's start; hand it to another node first", mv.To, owner.Unit, owner.Seq)
	case owned:
		mv.From = owner.Channel
	}
	return nil
}

// estimate returns how long the statements of a batch's pause take.
func (j *job) estimate(to *conn.Session, b batch) (time.Duration, error) {
	if len(b) == 0 {
		return 0, nil
	}
	took := 4 * fence.StatementTime // the unlock and the lock, each on its node and in the log
	err := j.eachSite(to, b, func(s *conn.Session, now, after fence.Rule) error {
		state, err := fence.ReadTables(s, now.DB)
		if err == nil {
			took += fence.Estimate(s.Version, state.Tables, now, after) + time.Duration(len(j.journal.read().Events[now.DB]))*fence.StatementTime
		}
		return err
	})
	return took, err
}

// eachSite visits each database of a batch on each node whose fences change, with the rules before and after.
func (j *job) eachSite(to *conn.Session, b batch, visit func(s *conn.Session, now, after fence.Rule) error) error {
	for _, channel := range append([]string{to.Name}, b.fenced()...) {
		s, err := j.session(channel)
		if err != nil {
			return err
		}
		now, err := j.rules(s)
		if err != nil {
			return err
		}
		after, err := j.rules(s, b.done()...)
		if err != nil {
			return err
		}
		moves := b.where(func(mv *move) bool { return mv.To == channel || slices.Contains(mv.fenced(), channel) })
		for _, db := range moves.databases() {
			if err := visit(s, now(db), after(db)); err != nil {
				return err
			}
		}
	}
	return nil
}

// applicationBlockers lists what would stop working on the new owner.
func (j *job) applicationBlockers(ctx context.Context, to *conn.Session, b batch, r *request) ([]Blocker, error) {
	spanning, errDependencies := j.dependencies(to, b, r.Request)
	events, errEvents := j.eventBlockers(to, b)
	if err := errors.Join(errDependencies, errEvents); err != nil || r.IgnoreGrants {
		return append(spanning, events...), err
	}
	grants, err := j.grants(to, b)
	if len(grants) > 0 { // a grant may be on its way
		if _, lag := j.awaitLowLag(ctx, r, b); len(lag) == 0 {
			grants, err = j.grants(to, b)
		}
	}
	return slices.Concat(spanning, events, grants), err
}

// transactionBlockers lists the transactions that would hold up a change of fences.
func (j *job) transactionBlockers(ctx context.Context, to *conn.Session, b batch, dryRun bool) (blockers []Blocker, _ error) {
	for _, channel := range append([]string{to.Name}, b.fenced()...) {
		s, err := j.session(channel)
		if err != nil {
			return nil, err
		}
		moves, changes := b.fencing(channel), b.done()
		if channel == to.Name { // a first claimant has no fence to lift
			moves, changes = b.where(func(mv *move) bool { return mv.owner.Released || mv.owner.Channel != "" && mv.owner.Channel != channel }), nil
		}
		if len(moves) == 0 {
			continue
		}
		ruleOf, err := j.rules(s, changes...)
		if err != nil {
			return nil, err
		}
		open, err := j.longTransactions(s, scope(moves, s, ruleOf), dryRun)
		if err != nil {
			return nil, err
		}
		blockers = append(blockers, open...)
		if channel != to.Name && !moves.abandons(channel) {
			blockers = append(blockers, j.preparedXA(ctx, channel, moves.units())...)
		}
	}
	return blockers, nil
}

// tablesOfFenced maps the units' tables on the nodes that could write them to one such node.
func (j *job) tablesOfFenced(b batch) (map[seqevent.Unit]string, error) {
	holders := map[seqevent.Unit]string{}
	for _, channel := range slices.DeleteFunc(b.fenced(), b.abandons) {
		s, err := j.session(channel)
		if err != nil {
			return nil, err
		}
		moving := b.fencing(channel).units()
		for _, db := range moving.databases() {
			state, err := fence.ReadTables(s, db)
			if err != nil {
				return nil, err
			}
			for _, name := range state.Tables {
				if table := (seqevent.Unit{DB: db, Table: name}); j.movesWith(table, moving...) {
					holders[table] = channel
				}
			}
		}
	}
	return holders, nil
}

// mustHaveAll checks that the new owner has the units. expected is tablesOfFenced from before it caught up.
func (j *job) mustHaveAll(to *conn.Session, b batch, expected map[seqevent.Unit]string) error {
	states := map[string]*fence.State{}
	for _, db := range b.databases() {
		state, err := fence.ReadTables(to, db)
		if err != nil {
			return err
		}
		states[db] = state
		for _, table := range state.Tables {
			delete(expected, seqevent.Unit{DB: db, Table: table})
		}
	}
	if len(expected) > 0 {
		still, err := j.tablesOfFenced(b)
		if err != nil {
			return err
		}
		for _, table := range slices.SortedFunc(maps.Keys(expected), compareUnits) {
			if still[table] != "" {
				return fmt.Errorf("node %s has the table %s, and %s has not: it was made without logging; copy it there with sql_log_bin=0, or drop it",
					still[table], sqltext.QuoteName(table.DB, table.Table), to)
			}
		}
	}
	for _, mv := range b {
		switch state := states[mv.DB]; {
		case mv.owner.Unit == mv.Unit: // a name keeps its owner after it is dropped
		case !state.Exists:
			return fmt.Errorf("%s has no database %s; check the name, in which letter case counts", to, sqltext.QuoteName(mv.DB))
		case mv.Table != "" && !slices.Contains(state.Tables, mv.Table):
			return fmt.Errorf("%s has no table %s; check the name, in which letter case counts", to, sqltext.QuoteName(mv.DB, mv.Table))
		}
	}
	return nil
}

// scope is what the fences of some moves wait for on a node. READ ONLY does for the whole database.
func scope(b batch, s *conn.Session, ruleOf rules) units {
	return collect(b, func(mv *move) seqevent.Unit {
		if ruleOf(mv.DB).WantsReadOnly(s.Version) {
			return seqevent.Unit{DB: mv.DB}
		}
		return mv.Unit
	})
}

// awaitLowLag waits until a write of an old owner reaches the new one quickly, and returns how long that takes.
func (j *job) awaitLowLag(ctx context.Context, r *request, b batch) (time.Duration, []Blocker) {
	ctx, cancel := r.waiting(ctx)
	defer cancel()
	for _, mv := range b.ofKind(takeover) {
		// What binweave has fetched from the lost owner is not given up.
		err := j.cluster.Await(ctx, mv.From, "what it has fetched", func() bool {
			s := j.cluster.Merger.Status(mv.From)
			return s.Oldest.IsZero() || s.WaitingFor != ""
		})
		if ctx.Err() != nil {
			return 0, block(kindLag, mv.From, err)
		}
	}
	for {
		began := time.Now()
		for _, channel := range append(b.fenced(), r.To) {
			s, err := j.session(channel)
			if err == nil && channel == r.To {
				err = j.cluster.CatchUp(ctx, s)
			} else if err == nil && !b.abandons(channel) {
				err = j.cluster.Drain(ctx, s)
			}
			if err != nil {
				return 0, block(kindLag, channel, err)
			}
		}
		if took := time.Since(began); took <= min(time.Second/2, j.maxPause/4) {
			return took, nil
		} else if ctx.Err() != nil {
			return 0, block(kindLag, r.To, fmt.Errorf("node %s lags by %s; try again under less load", r.To, took.Round(time.Millisecond)))
		}
	}
}

// dryRun plans a request, and lists its blockers.
func (j *job) dryRun(ctx context.Context, r *request) ([]Result, error) {
	p, found, err := j.plan(ctx, r)
	if err != nil {
		return nil, err
	}
	blockers := []Blocker{}
	for _, earlier := range j.journal.read().movesIn(r.units.databases()...) {
		blockers = append(blockers, block(kindHandoff, earlier.To, fmt.Errorf("a handoff of %s to %s is in progress", earlier.Unit, earlier.To))...)
	}
	return p.results(p.pause, append(blockers, found...)), nil
}

// results has one for each unit.
func (p plan) results(pause time.Duration, blockers []Blocker) []Result {
	return collect(p.all, func(mv *move) Result {
		result := Result{
			Unit: mv.Unit, From: mv.owner.Channel, To: mv.To, Seq: cmp.Or(mv.Lock, mv.owner.Seq),
			Forced: len(mv.Abandoned) > 0, Blockers: blockers, HookError: mv.hookError,
		}
		if mv.owner.Implicit {
			result.From = ""
		}
		if mv.From != mv.To {
			result.PauseSeconds = pause.Seconds()
		}
		return result
	})
}
