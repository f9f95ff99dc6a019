package mysqlsink

import (
	"errors"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

// A blind edit replaces or deletes whichever row the target finds by its key. If that key ignores letter case,
// is on a prefix, or lacks one of the source's key columns, the row found may be another of the source's rows.
// So the sink first asks whether the target has a row that its key matches and the source's key does not.

var errKeyClash = errors.New(causeOtherKey)

// keysPerQuery bounds a query for clashes, whose cost grows with the square of its keys.
const keysPerQuery = 200

func (e edit) mayClash() bool { return e.blind && e.plan.looseKey }

// sourceKey returns the edit's values in the columns of the source's key and the target's.
func (e *edit) sourceKey() rowcodec.Row {
	row := e.after
	if row == nil {
		row = e.before
	}
	key := e.layout.KeyOf(row)
	for _, i := range e.plan.from.Key {
		if place := e.plan.places[i]; place >= 0 {
			key[place] = row[place]
		}
	}
	return key
}

// keyClash reports whether the target would take the key of one of the edits for that of another row.
func (s *session) keyClash(edits []edit) (bool, error) {
	conditions := map[*layout][]string{}
	for i := range edits {
		e := &edits[i]
		if !e.mayClash() {
			continue
		}
		q, key := query{layout: e.layout}, e.sourceKey()
		x := index{parts: slices.Clone(q.unique[0].parts)}
		for n, p := range x.parts {
			if len(key[p.column].Bytes) < p.prefix { // compared whole, it can be found by the index
				x.parts[n].prefix = 0
			}
		}
		conditions[e.layout] = append(conditions[e.layout], q.entry(&x, key)+" AND NOT ("+q.equal(key)+")")
		if q.err != nil {
			return false, q.err
		}
	}
	for l, all := range conditions {
		for some := range slices.Chunk(all, keysPerQuery) {
			found, err := s.firstInUTC(l, "SELECT 1 FROM "+l.sqlName()+" WHERE "+strings.Join(some, " OR ")+" LIMIT 1")
			if err != nil || found != nil {
				return found != nil, err
			}
		}
	}
	return false, nil
}

// sendChecked is send that fails with errKeyClash if an edit has met another row than its own. The caller
// then rolls back. Inserts need no query, since the server refuses one that meets any row.
func (s *session) sendChecked(edits []edit) error {
	if !slices.ContainsFunc(edits, func(e edit) bool { return e.mayClash() && e.op != change.Insert }) {
		return s.send(edits)
	}
	clash, err := s.keyClash(edits)
	if err == nil && !clash {
		err = s.send(edits)
	}
	if err == nil && !clash { // an edit may have met the row of an earlier one
		clash, err = s.keyClash(edits)
	}
	if clash {
		return errKeyClash
	}
	return err
}
