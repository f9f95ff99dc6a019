package handoff

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/server/cluster"
)

// nodeChecks has what checkEligible and syncNode have said of each node, so that a plan asks once for all its moves.
type nodeChecks struct {
	eligible map[string][]Blocker
	synced   map[string]error
}

// once returns what a map has for a key, after it has filled that in if need be.
func once[V any](known map[string]V, key string, find func() V) V {
	if _, ok := known[key]; !ok {
		known[key] = find()
	}
	return known[key]
}

// addParties adds to a move the nodes that it fences besides the old owner, and those that it goes without.
func (j *job) addParties(ctx context.Context, mv *move, force bool, checked *nodeChecks) (blockers []Blocker) {
	journal := j.journal.read()
	replaces := len(journal.movesIn(mv.DB)) > 0
	if mv.From == mv.To {
		if replaces && force {
			return block(kindHandoff, mv.To, fmt.Errorf("%s holds %s, and binweave is still finishing that; see `binweave status`", mv.To, mv.Unit))
		}
		return nil
	}
	blockers = block(kindDiverged, mv.To, j.cluster.Diverged(mv.To))
	if mv.From != "" {
		faults := once(checked.eligible, mv.From, func() []Blocker { return j.checkEligible(mv.From, false) })
		if force && slices.ContainsFunc(faults, Blocker.isLoss) {
			j.abandon(mv, mv.From)
		} else {
			blockers = append(blockers, faults...)
		}
	}
	// An unfinished move may have opened a node that the log does not show as the owner.
	if mv.From == "" && mv.Unlock == 0 || !journal.Kept[mv.DB] || replaces {
		blockers = append(blockers, j.addOtherNodes(ctx, mv, force, checked)...)
	}
	return blockers
}

// abandon gives up what a node has not delivered. It is fenced all the same, if only its channel is lost.
func (j *job) abandon(mv *move, channel string) {
	mv.Abandoned = append(mv.Abandoned, channel)
	if j.sessions[channel] != nil && !j.sessions[channel].Broken {
		mv.Others = append(mv.Others, channel)
	}
}

// checkEligible says why a node cannot write a sequence event or, as a target, become an owner.
func (j *job) checkEligible(channel string, target bool) []Blocker {
	node, err := j.cluster.Find(channel)
	if err == nil && node.Trouble != "" {
		err = errors.New(node.Trouble)
	}
	var s *conn.Session
	if err == nil {
		s, err = j.session(channel)
	}
	if err != nil && !target {
		return block(kindLoss, channel, fmt.Errorf("%w; if the owner is lost for good, --force takes over without it", err))
	}
	if err == nil {
		err = s.Require(append([]string{"SHOW VIEW", "EVENT"}, conn.ToHandOff...)...) // without those two, MySQL hides views and events
	}
	if err == nil {
		err = j.checkSetup(s, target)
	}
	return block(kindSetup, channel, err)
}

func (j *job) checkSetup(s *conn.Session, target bool) error {
	v, err := s.Row("SELECT @@GLOBAL.gtid_mode AS gtids, @@SESSION.binlog_format AS format, @@GLOBAL.read_only AS ro, @@GLOBAL.super_read_only AS super")
	switch {
	case err != nil:
		return err
	case v["gtids"] != "ON" || v["format"] != "ROW":
		return fmt.Errorf("%s needs gtid_mode=ON and binlog_format=ROW; `binweave check` shows how", s)
	case v["super"] != "0" || target && v["ro"] != "0":
		return fmt.Errorf("%s is read-only; run there: SET GLOBAL read_only = OFF", s)
	}
	if err = s.Exec("SELECT 1 FROM " + sequenceTable + " LIMIT 0"); conn.Gone(err) {
		return fmt.Errorf("%s has no sequence table; run `binweave setup`", s)
	} else if err != nil || !target {
		return err
	}
	link, err := j.cluster.Subscription(s)
	switch {
	case err != nil:
		return err
	case link == nil:
		return fmt.Errorf("%s does not subscribe to the global log; run `binweave setup`", s)
	}
	return j.cluster.MustMissNothing(s, link)
}

// addOtherNodes adds to a move every other node, since none is known to be fenced.
func (j *job) addOtherNodes(ctx context.Context, mv *move, force bool, checked *nodeChecks) (blockers []Blocker) {
	for _, node := range j.cluster.Nodes() {
		if node.Name == mv.From || node.Name == mv.To || node.Host == "" {
			continue
		}
		if err := once(checked.synced, node.Name, func() error { return j.syncNode(ctx, node) }); err == nil {
			mv.Others = append(mv.Others, node.Name)
		} else if force {
			j.abandon(mv, node.Name)
		} else {
			blockers = append(blockers, block(kindLoss, node.Name,
				fmt.Errorf("the first handoff in %s fences every node: %w; if that node is lost, --force goes on without it", mv.DB, err))...)
		}
	}
	return blockers
}

// syncNode waits until a node and the log have each other's transactions. One
// that lags may not have the database yet, and would get it unfenced.
func (j *job) syncNode(ctx context.Context, node cluster.Node) error {
	s, err := j.session(node.Name)
	if err != nil {
		return err
	} else if node.Trouble != "" {
		return errors.New(node.Trouble)
	}
	ctx, cancel := context.WithTimeout(ctx, DefaultTimeout/3) // so that a forced move has time left
	defer cancel()
	if err := s.Require(conn.ToHandOff...); err != nil {
		return err
	}
	if err := j.cluster.Drain(ctx, s); err != nil {
		return err
	}
	if err := j.cluster.MustClaimAll(s); err != nil {
		return err
	}
	link, err := j.cluster.Subscription(s)
	if link != nil && !link.Stopped {
		return j.cluster.CatchUp(ctx, s)
	}
	return err
}
