package mysqlsink

import (
	"errors"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

// MySQL 8 computes a stored generated column again whenever a row event sets a column that it stems from,
// whatever value the event has for it. Where the expression depends on the session, as DATE(ts) does on the
// time zone, the result can differ from the source's. So each such edit is followed by updates that set
// only generated columns, whose values the server then takes as they are. See table.CorrectionSteps.
//
// Such an update finds its row by the key. If the table has none, or the generated column is part of it, the
// update finds the row only if the server has computed the same value, and otherwise the flow halts.

var errRecomputed = errors.New("the target computes another value for a stored generated column than the source did, " +
	"and the table has no key without that column by which to correct it")

// appendCorrections appends the updates that give the row of an edit the source's generated values.
func (e *edit) appendCorrections(updates []edit) []edit {
	for _, columns := range e.layout.recomputed {
		if e.after != nil && slices.ContainsFunc(columns, func(i int) bool { return present(e.after[i]) }) {
			updates = append(updates, e.correction(columns))
		}
	}
	return updates
}

// correction returns the update that sets some columns to the values that an edit has for them.
func (e *edit) correction(columns []int) edit {
	l := e.layout
	update := edit{op: change.Update, unchecked: e.unchecked, layout: l, before: make(rowcodec.Row, len(e.after)), after: make(rowcodec.Row, len(e.after))}
	// After an event's first row the server counts every column as set. Without a key nothing is changed, and one event is one scan.
	update.ownEvent = l.Key != nil
	for i := range e.after {
		if v := e.result(i); v.Kind != rowcodec.Patch {
			update.before[i] = v
		}
	}
	for _, i := range l.Key { // an update that leaves a generated key alone may not have its new value
		if !present(update.before[i]) && e.before != nil {
			update.before[i] = e.before[i]
		}
	}
	for _, i := range columns {
		update.after[i] = e.after[i]
	}
	return update
}

// withCorrections puts each edit's corrections after it. Those of a run of inserts come together, and so can share an event.
func withCorrections(edits []edit) []edit {
	all := make([]edit, 0, 2*len(edits))
	var waiting []edit
	for i := range edits {
		e := &edits[i]
		if i > 0 && (e.op != change.Insert || edits[i-1].op != change.Insert) {
			all, waiting = append(all, waiting...), waiting[:0]
		}
		all = append(all, *e)
		waiting = e.appendCorrections(waiting)
	}
	return append(all, waiting...)
}

// send applies edits in their order. Only for a single edit does it tell errRecomputed from a missing row.
func (s *session) send(edits []edit) error {
	if !slices.ContainsFunc(edits, func(e edit) bool { return e.layout.recomputed != nil }) {
		return s.sendEvents(edits)
	} else if len(edits) > 1 {
		return s.sendEvents(withCorrections(edits))
	}
	updates := edits[0].appendCorrections(nil)
	if err := s.sendEvents(edits); err != nil || updates == nil {
		return err
	}
	err := s.sendEvents(updates)
	if conn.Failed(err, mysql.ER_KEY_NOT_FOUND) {
		return errRecomputed
	}
	return err
}
