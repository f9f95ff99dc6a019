package handoff

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster/fence"
)

// This file has what the keeper does for owners that no handoff has made.

// keptOn returns the set of databases whose fences are kept on a node: those
// that a handoff has touched and, on a member of the cluster, those with an implicit owner.
func (m *Mover) keptOn(channel string, state journalState, owners []merge.Owner) map[string]bool {
	kept := maps.Clone(state.Kept)
	if m.cluster.Merger.IsMember(channel) {
		for _, o := range owners {
			if o.Implicit && o.Table == "" {
				kept[o.DB] = true
			}
		}
	}
	return kept
}

// reviewFences lifts the fences that a node no longer needs since an implicit owner has changed.
func (m *Mover) reviewFences(ctx context.Context, node *conn.Session) (failed error) {
	due := m.cluster.Merger.FenceReviews(node.Name)
	if len(due) == 0 {
		return nil
	}
	// The node may still have a database that is dropped, or hold an unlock that is not merged yet.
	if err := m.cluster.Sync(ctx, node, node); err != nil {
		return nil //nolint:nilerr // its channel or its subscription shows the cause, and the reviews stay due
	}
	done := map[string]merge.FenceReview{}
	for db, review := range due {
		if ctx.Err() != nil {
			break
		}
		failed = errors.Join(failed, m.withDatabase(ctx, db, func(j *job) error {
			if len(m.journal.read().movesIn(db)) > 0 {
				return nil
			}
			err := j.liftNeedless(ctx, node, db, review)
			if err == nil {
				done[db] = review
			}
			return err
		}))
	}
	return errors.Join(failed, m.cluster.Merger.FencesReviewed(m.ctx, node.Name, done))
}

func (j *job) liftNeedless(ctx context.Context, node *conn.Session, db string, review merge.FenceReview) error {
	ruleOf, err := j.rules(node)
	if err != nil {
		return err
	}
	r := ruleOf(db)
	if !j.keptOn(node.Name, j.journal.read(), j.cluster.Merger.OwnersIn(db))[db] {
		if !review.Ended {
			return nil // any fence is that of the user's own scheduler
		}
		r = fence.RuleFor(node.Name, db, nil)
	}
	state, err := fence.Read(node, db)
	if err != nil || len(state.Surplus(r)) == 0 {
		return err
	}
	if err := j.cluster.Drain(ctx, node); err != nil {
		return err
	}
	s, err := j.session(node.Name)
	if err != nil {
		return err
	}
	return j.lift(s, r, time.Now().Add(j.maxPause))
}

// passRename starts an applier again that fence triggers have stopped: MySQL moves no table
// with a trigger to another database. The table is fenced anew under its new name.
func (m *Mover) passRename(ctx context.Context, node *conn.Session) error {
	if !m.cluster.Merger.LacksDDL(node.Name) {
		return nil
	}
	tables, err := m.cluster.Merger.Renamed(ctx, node.Name)
	if len(tables) == 0 {
		return err
	}
	link, err := m.cluster.Subscription(node)
	if link == nil || link.Status["Last_SQL_Errno"] != strconv.Itoa(mysql.ER_TRG_IN_WRONG_SCHEMA) || link.Status["Replica_SQL_Running"] != "No" {
		return err
	}
	for _, table := range tables {
		if err := m.withDatabase(ctx, table.DB, func(j *job) error { return j.dropFenceTriggers(node.Name, table) }); err != nil {
			return err
		}
	}
	if err := node.Exec(node.Spell("START REPLICA") + " SQL_THREAD FOR CHANNEL " + sqltext.Quote(link.Channel)); err != nil {
		return err
	}
	_ = m.cluster.CatchUp(ctx, node) // if the triggers are back too soon, the next round drops them again
	return nil
}

func (j *job) dropFenceTriggers(channel string, table seqevent.Unit) error {
	s, err := j.session(channel)
	if err != nil {
		return err
	}
	state, err := fence.Read(s, table.DB)
	if err == nil {
		err = state.DropTriggers(table.Table)
	}
	return err
}
