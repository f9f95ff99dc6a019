package handoff

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/cluster"
	"github.com/binweave/binweave/internal/fence"
	"github.com/binweave/binweave/seqevent"
)

// plan says which nodes a move involves, and what stands in its way. It changes nothing.
func (j *job) plan(ctx context.Context, unit seqevent.Unit, req Request) (*move, []Blocker, error) {
	mv := &move{Unit: unit, To: req.To}
	to, err := j.session(mv.To)
	if err != nil {
		return nil, nil, err
	}
	if blockers := j.unfit(mv.To, true); len(blockers) > 0 {
		return mv, blockers, nil
	}
	// The target's channel may bring a lock that changes the plan.
	if err := j.cluster.Drain(ctx, to); err != nil {
		return mv, block(kindLag, mv.To, err), nil
	}
	owner, owned := j.cluster.Merger.Owner(unit)
	switch {
	case owned && owner.Released && owner.Unit != unit:
		return nil, nil, fmt.Errorf("database %s lies released; hand it off as a whole first", unit.DB)
	case owned && owner.Released:
		mv.Unlock = owner.Seq
	case owned && owner.Unproven && owner.Channel == mv.To:
		return nil, nil, fmt.Errorf("%s seems to hold %s already, by lock %d from before its channel's start; hand it to another node first", mv.To, owner.Unit, owner.Seq)
	case owned:
		if mv.From = owner.Channel; mv.From == mv.To {
			return mv, nil, nil
		}
	}

	var blockers []Blocker
	if mv.From != "" {
		blockers = j.unfit(mv.From, false)
		if mv.Forced = req.Force && slices.ContainsFunc(blockers, Blocker.isLoss); mv.Forced {
			if blockers = nil; j.sessions[mv.From] != nil && !j.sessions[mv.From].Broken {
				mv.Others = []string{mv.From} // only its channel is lost
			}
		}
	}
	if mv.From == "" && mv.Unlock == 0 || !j.journal.read().Kept[unit.DB] {
		blockers = append(blockers, j.enlist(ctx, mv, req.Force)...)
	}
	if len(blockers) > 0 {
		return mv, blockers, nil
	}
	if blockers = j.lag(ctx, mv); len(blockers) > 0 {
		return mv, blockers, nil
	}

	state, err := fence.Read(to, unit.DB)
	switch {
	case err != nil:
		return nil, nil, err
	case !state.Exists:
		return nil, nil, fmt.Errorf("%s has no database %s; check the name, in which letter case counts", to, cluster.Name(unit.DB))
	case unit.Table != "" && !slices.Contains(state.Tables, unit.Table):
		return nil, nil, fmt.Errorf("%s has no table %s; check the name, in which letter case counts", to, cluster.Name(unit.DB, unit.Table))
	}
	if !req.IgnoreForeignKeys {
		if blockers, err = j.foreignKeys(to, mv); err != nil {
			return nil, nil, err
		}
	}
	open, err := j.longTransactions(to, scope(unit, state.ReadOnly), req.DryRun)
	if mv.From != "" || mv.Unlock != 0 { // a first claimant has no fence to lift
		blockers = append(blockers, open...)
	}
	for _, channel := range mv.fenced() {
		s, errSession := j.session(channel)
		if errSession != nil {
			return nil, nil, errSession
		}
		open, errOpen := j.longTransactions(s, scope(unit, j.rule(channel, unit.DB, mv.released()).ForbidsAll()), req.DryRun)
		blockers, err = slices.Concat(blockers, open, j.preparedXA(ctx, channel, unit)), errors.Join(err, errOpen)
	}
	return mv, blockers, err
}

// scope is what a fence waits for: READ ONLY for the whole database.
func scope(unit seqevent.Unit, readOnly bool) seqevent.Unit {
	if readOnly {
		unit.Table = ""
	}
	return unit
}

// unfit says why a node cannot write a sequence event or, as a target, become an owner.
func (j *job) unfit(channel string, target bool) []Blocker {
	node, err := j.cluster.Find(channel)
	if err == nil && node.Trouble != "" {
		err = errors.New(node.Trouble)
	}
	var s *cluster.Session
	if err == nil {
		s, err = j.session(channel)
	}
	if err != nil && !target && !errors.Is(err, cluster.ErrPrivileges) {
		return block(kindLoss, channel, fmt.Errorf("%w; if the owner is lost for good, --force takes over without it", err))
	}
	if err == nil {
		err = s.Require(cluster.ToHandOff...)
	}
	if err == nil {
		err = j.checkSetup(s, target)
	}
	return block(kindSetup, channel, err)
}

func (j *job) checkSetup(s *cluster.Session, target bool) error {
	v, err := s.Row("SELECT @@GLOBAL.gtid_mode AS gtids, @@SESSION.binlog_format AS format, @@GLOBAL.read_only AS ro, @@GLOBAL.super_read_only AS super")
	switch {
	case err != nil:
		return err
	case v["gtids"] != "ON" || v["format"] != "ROW":
		return fmt.Errorf("%s needs gtid_mode=ON and binlog_format=ROW; `binweave check` shows how", s)
	case v["super"] != "0" || target && v["ro"] != "0":
		return fmt.Errorf("%s is read-only; run there: SET GLOBAL read_only = OFF", s)
	}
	if err = s.Exec("SELECT 1 FROM " + sequenceTable + " LIMIT 0"); cluster.Failed(err, mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR) {
		return fmt.Errorf("%s has no sequence table; run `binweave setup`", s)
	} else if err != nil || !target {
		return err
	}
	switch link, err := j.cluster.Subscription(s); {
	case err != nil:
		return err
	case link == nil:
		return fmt.Errorf("%s does not subscribe to the global log; run `binweave setup`", s)
	case link.Stopped:
		return fmt.Errorf("%s does not apply the global log: %s", s, link.Trouble)
	}
	return nil
}

// enlist adds to a move every other node, since none is known to be fenced.
func (j *job) enlist(ctx context.Context, mv *move, force bool) (blockers []Blocker) {
	for _, node := range j.cluster.Nodes() {
		if node.Name == mv.From || node.Name == mv.To || node.Host == "" {
			continue
		}
		s, err := j.session(node.Name)
		if err == nil {
			err = s.Require(cluster.ToHandOff...)
		}
		if err == nil {
			err = j.cluster.Drain(ctx, s)
		}
		// A node that lags may not have the database yet, and would get it unfenced.
		var link *cluster.Subscription
		if err == nil {
			link, err = j.cluster.Subscription(s)
		}
		if link != nil && !link.Stopped {
			err = j.cluster.CatchUp(ctx, s)
		}
		if err == nil {
			mv.Others = append(mv.Others, node.Name)
		} else if !force {
			blockers = append(blockers, block(kindLoss, node.Name,
				fmt.Errorf("the first handoff in %s fences every node: %w; if that node is lost, --force goes on without it", mv.DB, err))...)
		}
	}
	return blockers
}

// lag waits until a write of the old owner reaches the new one quickly.
func (j *job) lag(ctx context.Context, mv *move) []Blocker {
	if mv.Forced {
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

// rehearse answers a dry run.
func (j *job) rehearse(ctx context.Context, unit seqevent.Unit, req Request) (Result, error) {
	const patience = 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	mv, blockers, err := j.plan(ctx, unit, req)
	if err != nil {
		return Result{}, err
	}
	result := j.result(mv)
	if earlier, ok := j.journal.read().Moves[unit.DB]; ok {
		result.Blockers = block(kindHandoff, earlier.To, fmt.Errorf("a handoff of %s to %s is in progress", earlier.Unit, earlier.To))
	}
	result.Blockers = append(result.Blockers, blockers...)
	return result, nil
}
