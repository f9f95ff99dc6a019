package handoff

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster/fence"
)

// plan says which nodes a move involves, and what stands in its way. It changes nothing.
func (j *job) plan(ctx context.Context, unit seqevent.Unit, req Request) (*move, []Blocker, error) {
	mv := &move{Unit: unit, To: req.To}
	to, err := j.session(mv.To)
	if err != nil {
		return nil, nil, err
	}
	if blockers := j.checkEligible(mv.To, true); len(blockers) > 0 {
		return mv, blockers, nil
	}
	// The target's channel may bring a lock that changes the plan.
	if err := j.cluster.Drain(ctx, to); err != nil {
		return mv, block(kindLag, mv.To, err), nil
	}
	owner, owned := j.cluster.Merger.Owner(unit)
	mv.owner = owner
	switch {
	case owner.Implicit: // it yields to a first claim
	case owned && owner.Released && owner.Unit != unit:
		return nil, nil, fmt.Errorf("database %s has no owner; hand it off as a whole first", unit.DB)
	case owned && owner.Released:
		mv.Unlock = owner.Seq
	case owned && owner.Unproven && owner.Channel == mv.To:
		return nil, nil, fmt.Errorf("%s seems to hold %s already, by lock %d from before its channel's start; hand it to another node first", mv.To, owner.Unit, owner.Seq)
	case owned:
		mv.From = owner.Channel
	}
	blockers := j.addParties(ctx, mv, req.Force)
	if len(blockers) > 0 || mv.From == mv.To && owner.Unit == unit {
		return mv, blockers, nil
	}

	expected, err := j.tablesOfFenced(mv)
	if err != nil {
		return nil, nil, err
	}
	if blockers = j.awaitLowLag(ctx, mv); len(blockers) > 0 {
		return mv, blockers, nil
	}
	state, err := fence.Read(to, unit.DB)
	if err == nil {
		err = j.mustHaveAll(to, state, mv, expected)
	}
	if err != nil || mv.From == mv.To {
		return mv, nil, err
	}
	if !req.IgnoreForeignKeys {
		if blockers, err = j.foreignKeys(to, mv); err != nil {
			return nil, nil, err
		}
	}
	open, err := j.longTransactions(to, scope(unit, state.ReadOnly), req.DryRun)
	if owned && (!owner.Implicit || owner.Channel != mv.To) { // or else it has no fence to lift
		blockers = append(blockers, open...)
	}
	for _, channel := range mv.fenced() {
		s, errSession := j.session(channel)
		if errSession != nil {
			return nil, nil, errSession
		}
		open, errOpen := j.longTransactions(s, scope(unit, j.rule(channel, unit.DB, mv.released()).ForbidsAll()), req.DryRun)
		blockers, err = append(blockers, open...), errors.Join(err, errOpen)
		if !mv.abandons(channel) {
			blockers = append(blockers, j.preparedXA(ctx, channel, unit)...)
		}
	}
	return mv, blockers, err
}

// tablesOfFenced maps the unit's tables on the nodes that could write them to one such node.
func (j *job) tablesOfFenced(mv *move) (map[string]string, error) {
	holders := map[string]string{}
	for _, channel := range slices.DeleteFunc(slices.Clone(mv.fenced()), mv.abandons) {
		s, err := j.session(channel)
		if err != nil {
			return nil, err
		}
		state, err := fence.Read(s, mv.DB)
		if err != nil {
			return nil, err
		}
		for _, table := range state.Tables {
			if j.movesWith(seqevent.Unit{DB: mv.DB, Table: table}, mv.Unit) {
				holders[table] = channel
			}
		}
	}
	return holders, nil
}

// mustHaveAll checks that the new owner has the unit. expected is tablesOfFenced from before it caught up.
func (j *job) mustHaveAll(to *conn.Session, state *fence.State, mv *move, expected map[string]string) error {
	for _, table := range state.Tables {
		delete(expected, table)
	}
	if len(expected) > 0 {
		still, err := j.tablesOfFenced(mv)
		for _, table := range sortedKeys(expected) {
			if err == nil && still[table] != "" {
				err = fmt.Errorf("node %s has the table %s, and %s has not: it was made without logging; copy it there with sql_log_bin=0, or drop it",
					still[table], sqltext.QuoteName(mv.DB, table), to)
			}
		}
		if err != nil {
			return err
		}
	}
	switch {
	case mv.owner.Unit == mv.Unit: // a name keeps its owner after it is dropped
	case !state.Exists:
		return fmt.Errorf("%s has no database %s; check the name, in which letter case counts", to, sqltext.QuoteName(mv.DB))
	case mv.Table != "" && !slices.Contains(state.Tables, mv.Table):
		return fmt.Errorf("%s has no table %s; check the name, in which letter case counts", to, sqltext.QuoteName(mv.DB, mv.Table))
	}
	return nil
}

// scope is what a fence waits for: READ ONLY for the whole database.
func scope(unit seqevent.Unit, readOnly bool) seqevent.Unit {
	if readOnly {
		unit.Table = ""
	}
	return unit
}

// awaitLowLag waits until a write of the old owner reaches the new one quickly.
func (j *job) awaitLowLag(ctx context.Context, mv *move) []Blocker {
	if mv.forced() {
		// What binweave has fetched from the lost owner is not given up.
		err := j.cluster.Await(ctx, mv.From, "what it has fetched", func() bool {
			s := j.cluster.Merger.Status(mv.From)
			return s.Oldest.IsZero() || s.WaitingFor != ""
		})
		if ctx.Err() != nil {
			return block(kindLag, mv.From, err)
		}
	}
	for {
		began := time.Now()
		for _, channel := range append(mv.fenced(), mv.To) {
			s, err := j.session(channel)
			if err == nil && channel == mv.To {
				err = j.cluster.CatchUp(ctx, s)
			} else if err == nil && !mv.abandons(channel) {
				err = j.cluster.Drain(ctx, s)
			}
			if err != nil {
				return block(kindLag, channel, err)
			}
		}
		if took := time.Since(began); took <= min(time.Second/2, j.maxPause/4) {
			return nil
		} else if ctx.Err() != nil {
			return block(kindLag, mv.To, fmt.Errorf("node %s lags by %s; try again under less load", mv.To, took.Round(time.Millisecond)))
		}
	}
}

// dryRunTimeout bounds the waits of a dry run, which then reports them as lag.
const dryRunTimeout = 3 * time.Second

// dryRun plans a move, and lists its blockers.
func (j *job) dryRun(ctx context.Context, unit seqevent.Unit, req Request) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	mv, blockers, err := j.plan(ctx, unit, req)
	if err != nil {
		return Result{}, err
	}
	result := mv.result()
	if earlier, ok := j.journal.read().Moves[unit.DB]; ok {
		result.Blockers = block(kindHandoff, earlier.To, fmt.Errorf("a handoff of %s to %s is in progress", earlier.Unit, earlier.To))
	}
	result.Blockers = append(result.Blockers, blockers...)
	return result, nil
}
