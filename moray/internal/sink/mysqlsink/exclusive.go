package mysqlsink

import (
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/progress"
)

// exclusiveTxn is a transaction that is applied while the workers are idle, because it is
// too large for memory or writes a table without transactions.
type exclusiveTxn struct {
	// worker is set from the transaction's first part to its last.
	*worker
	// before is what the target had applied when the transaction began, and stored is that with the transaction's GTID.
	stored, before *binlog.GTIDSet
	// marked is set once slot 0 says that the transaction may have been applied in part.
	marked bool
}

// drain waits until all earlier transactions are applied, and returns the set of all that are.
func (s *Sink) drain() (*binlog.GTIDSet, error) {
	if err := s.post(); err != nil {
		return nil, err
	}
	return s.scheduler.drain()
}

// applyExclusively applies the edits that a job has so far.
func (s *Sink) applyExclusively(j *job, more bool) (err error) {
	a := &s.exclusive
	defer func() { err = asHalt(err, j.txn.ID, "", "fix that on the target") }()
	if a.worker == nil {
		if err := s.beginExclusive(j); err != nil {
			return err
		}
	}
	irreversible := slices.DeleteFunc(slices.Clone(j.edits), func(e edit) bool { return !e.nonTransactional() })
	j.edits = slices.DeleteFunc(j.edits, edit.nonTransactional)
	if err := a.applyBisecting(j.txn, j.edits); err != nil {
		return err
	}
	if err := s.applyNonTransactional(j.txn, irreversible); err != nil {
		return err
	}
	j.edits, j.size = nil, 0
	if more {
		return a.logConflicts()
	}
	if err := a.commit(); err != nil {
		return err
	}
	s.scheduler.recordApplied(j, a.stored)
	s.appliers.Put(a.session)
	a.worker = nil
	return nil
}

func (s *Sink) beginExclusive(j *job) (err error) {
	a := &s.exclusive
	if a.before, err = s.drain(); err != nil {
		return err
	}
	if s.claim.interrupted(j.txn) != nil {
		return change.Haltf(j.txn.ID, "", "it writes a table without transactions, and was broken off, so it may be applied in part; "+
			"compare the table with the source's, and then `binweave moray skip` the transaction, or undo it and `binweave moray resume --retry`")
	}
	session, err := s.appliers.Get(s.ctx)
	if err != nil {
		return err
	}
	a.worker = &worker{Sink: s, session: session}
	a.stored, a.marked = a.before.Clone(), false
	a.stored.Add(j.txn.ID)
	return a.begin(a.stored, j)
}

// applyNonTransactional writes rows that no rollback takes back. MySQL keeps them out of
// the transaction that has the progress row, so they go by the control session.
func (s *Sink) applyNonTransactional(t *change.Txn, edits []edit) error {
	if len(edits) == 0 {
		return nil
	}
	return s.onControl(func(control *session) error {
		return (&worker{Sink: s, session: control}).sendNonTransactional(t, edits)
	})
}

func (w *worker) sendNonTransactional(t *change.Txn, edits []edit) error {
	w.touch(edits)
	if err := w.checkLayouts(); err != nil {
		return err
	}
	if a := &w.exclusive; !a.marked {
		a.marked = true
		if err := w.claim.writeControlSlot(w.session, t, a.before, &progress.Pending{}); err != nil {
			return err
		}
	}
	needsResolving := func(e edit) bool {
		return e.policy() != config.ConflictStop || e.layout.recomputed != nil
	}
	if !slices.ContainsFunc(edits, needsResolving) {
		return asHalt(w.send(edits), t.ID, edits[0].layout.String(), "the table has no transactions, so part of this one may be applied")
	}
	for _, e := range edits {
		if err := w.resolve(t, e); err != nil {
			return err
		}
	}
	return w.logConflicts()
}
