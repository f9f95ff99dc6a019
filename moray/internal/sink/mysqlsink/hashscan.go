package mysqlsink

import (
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

// hashScan is the updates of one event to a table without a primary key. The server finds
// them all in one pass, and applies an update to the result of another if the images
// fit. It then loses changes to a BLOB or TEXT, with no error. So those go in two events.
type hashScan struct{ before, after map[uint64]bool }

// admit adds an edit, unless it starts from the result of another, or leads to another's start.
func (s *hashScan) admit(e *edit) bool {
	if e.op != change.Update || e.layout.primary {
		return true
	}
	var before, after uint64
	for i, v := range e.before {
		// The result of a generated column or of a partial update may be unknown.
		if c := &e.layout.Columns[i]; present(v) && !c.Generated && c.Type != rowcodec.JSON {
			before, after = before+hashPart(i, v.Bytes), after+hashPart(i, e.result(i).Bytes)
		}
	}
	if s.after[before] || s.before[after] {
		return false
	} else if s.before == nil {
		s.before, s.after = map[uint64]bool{}, map[uint64]bool{}
	}
	s.before[before], s.after[after] = true, true
	return true
}
