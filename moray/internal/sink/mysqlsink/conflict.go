package mysqlsink

import (
	"bytes"
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// Causes and outcomes in the conflict log.
const (
	causeExists   = "a row has this key already"
	causeMissing  = "the row is not there"
	causeChanged  = "the row was changed on the target"
	causeOtherKey = "the target takes another row's key for this one"

	outcomeIgnored     = "ignored"
	outcomeKept        = "kept the newer row"
	outcomeOverwritten = "overwritten"
	outcomeInserted    = "inserted"
	outcomeReplaced    = "deleted that row"
)

// resolution applies one edit by its table's policy.
type resolution struct {
	*worker
	txn *change.Txn
	// original is the edit as it came, and edit what is tried now.
	original, edit edit
}

func (w *worker) resolve(t *change.Txn, e edit) error {
	r := resolution{w, t, e, e}
	err := r.apply()
	if errors.Is(err, errTooLarge) {
		err = change.Haltf(t.ID, e.layout.String(), "%w; raise it there", err)
	} else if errors.Is(err, errRecomputed) {
		err = change.Haltf(t.ID, e.layout.String(), "%w; give the target the time_zone and lc_time_names of the session that wrote the row, "+
			"or make the column an ordinary one there", err)
	}
	if refusal := asHalt(err, t.ID, e.layout.String(), "fix that on the target"); !change.IsHalt(err) && change.IsHalt(refusal) {
		err = change.Skippable(refusal)
	}
	if change.IsHalt(err) {
		if changed := e.layout.check(w.session); changed != nil {
			return changed
		}
	}
	return change.AtRow(err, e.from)
}

func (r *resolution) apply() error {
	e, l := &r.edit, r.edit.layout
	clash, err := r.keyClash([]edit{*e})
	if err != nil || clash && e.op == change.Delete { // the row to delete is not there
		return err
	} else if clash {
		found, err := r.findRow(&l.unique[0], e.sourceKey(), nil)
		if err != nil {
			return err
		}
		return r.haltAtConflict(causeOtherKey, found)
	}
	if e.needsTargetRow() {
		found, err := r.findRow(&l.unique[0], e.before, nil)
		if err != nil {
			return err
		}
		if found != nil && !found.unchanged {
			if !r.isNewerThan(found) {
				r.addConflict(causeChanged, outcomeKept, found)
				return nil
			}
			r.addConflict(causeChanged, outcomeOverwritten, found)
		}
	}
	err = r.send([]edit{*e})
	if conn.Failed(err, mysql.ER_KEY_NOT_FOUND) {
		switch {
		case e.policy() == config.ConflictStop:
			return r.haltAtConflict(causeMissing, nil)
		case e.policy() == config.ConflictIgnore || e.op == change.Delete:
			r.addConflict(causeMissing, outcomeIgnored, nil)
			return nil
		}
		if e.partial {
			return r.haltAtConflict(causeMissing+", and the log has only part of it", nil)
		} else if e.plan.unfilled != nil {
			return change.Haltf(r.txn.ID, l.String(), "%w", e.plan.unfilled)
		}
		r.addConflict(causeMissing, outcomeInserted, nil)
		e.op, e.before, e.after = change.Insert, nil, r.resultRow()
		err = r.send([]edit{*e})
	}
	if conn.Failed(err, mysql.ER_DUP_ENTRY, mysql.ER_DUP_KEY, mysql.ER_DUP_ENTRY_WITH_KEY_NAME) {
		return r.resolveDuplicates()
	}
	return err
}

// resultRow returns all that is known of the row after the edit.
func (r *resolution) resultRow() rowcodec.Row {
	row := make(rowcodec.Row, len(r.edit.after))
	for i := range row {
		row[i] = r.edit.result(i)
	}
	return row
}

// resolveDuplicates deals with the rows that have one of the edit's unique keys.
func (r *resolution) resolveDuplicates() error {
	e, l, row := &r.edit, r.edit.layout, r.resultRow()
	var edits []edit
	met := false
	for i := range l.unique {
		x := &l.unique[i]
		found, err := r.findRow(x, row, e.before)
		switch {
		case err != nil:
			return err
		case found == nil:
			continue
		case e.policy() == config.ConflictStop:
			return r.haltAtConflict(causeExists, found)
		case e.policy() == config.ConflictIgnore:
			r.addConflict(causeExists, outcomeIgnored, found)
			return nil
		case e.policy() == config.ConflictNewest && (i > 0 || e.op != change.Insert):
			// The other site may never see the two rows meet, and would keep both.
			return r.haltAtConflict(causeExists+", and newest only chooses between versions of one row", found)
		case e.policy() == config.ConflictNewest && !r.isNewerThan(found):
			r.addConflict(causeExists, outcomeKept, found)
			return nil
		}
		key, outcome := make(rowcodec.Row, len(row)), outcomeReplaced
		for _, p := range x.parts {
			key[p.column] = row[p.column]
		}
		if i == 0 && l.Key != nil && e.op == change.Insert { // a delete would cascade
			if e.partial && !e.blind { // an update would keep the old values where the source has defaults
				return r.haltAtConflict(causeExists+", and the log has only part of the new one", found)
			}
			e.op, e.before, outcome = change.Update, key, outcomeOverwritten
		} else {
			edits = append(edits, edit{op: change.Delete, unchecked: e.unchecked, layout: l, before: key})
		}
		r.addConflict(causeExists, outcome, found)
		met = true
	}
	if !met && e.policy() == config.ConflictIgnore {
		r.addConflict(causeExists, outcomeIgnored, nil)
		return nil
	} else if !met {
		return r.haltAtConflict(causeExists, nil)
	}
	for _, blocker := range edits { // one row may have several of the keys
		if err := r.send([]edit{blocker}); err != nil && !conn.Failed(err, mysql.ER_KEY_NOT_FOUND) {
			return err
		}
	}
	return r.send([]edit{*e})
}

// isNewerThan reports whether the edit is newer than a row. Both sites must decide a
// tie alike: an update outlives a delete, and otherwise the higher UUID wins.
func (r *resolution) isNewerThan(found *foundRow) bool {
	if found.order != 0 || r.edit.op == change.Delete {
		return found.order < 0
	}
	writer := r.txn.ID.UUID
	if writer[6]>>4 == 8 { // made up by a channel, for a source without GTIDs
		writer = r.txn.Server
	}
	return bytes.Compare(writer[:], r.target.uuid[:]) > 0
}

func (r *resolution) addConflict(cause, outcome string, found *foundRow) {
	e := &r.original
	if e.overwritesSilently() && outcome != change.OutcomeStopped && outcome != outcomeReplaced {
		return
	}
	c := change.Conflict{
		GTID: r.txn.ID.String(), Table: e.layout.String(), Op: e.op.String(), Cause: cause, Outcome: outcome,
		Before: e.layout.Show(e.before), After: e.layout.Show(e.after),
	}
	if found != nil {
		c.Found = found.shown
	}
	r.conflicts = append(r.conflicts, c)
}

func (r *resolution) haltAtConflict(cause string, found *foundRow) error {
	e := &r.original
	if err := e.layout.check(r.session); err != nil {
		return err
	}
	r.addConflict(cause, change.OutcomeStopped, found)
	if err := r.log(r.conflicts[len(r.conflicts)-1]); err != nil {
		return err
	}
	key := e.before
	if key == nil {
		key = e.after
	}
	if e.layout.Key != nil {
		key = e.layout.KeyOf(key)
	}
	remedy := "fix the target's rows, set on_conflict"
	if cause == causeOtherKey {
		remedy = "give the target's table the source's key, under a collation that compares all bytes (utf8mb4_0900_bin, or VARBINARY)"
	}
	return change.Skippable(change.Haltf(r.txn.ID, e.layout.String(), "conflict in the %s of %s: %s; `binweave moray conflicts` shows it; %s",
		e.op, describe(e.layout, key), cause, remedy))
}
