package schema

import (
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

// Action is what a statement does.
type Action = sqltext.Action

// Describe says what a statement does.
func Describe(s *change.Statement) Action { return readOutline(s).Action }

// References lists the foreign keys that a CREATE or ALTER TABLE defines.
func References(s *change.Statement) []sqltext.Reference { return readOutline(s).References }

// outline is a statement's outline, with a reader that stands after its subjects.
type outline struct {
	*sqltext.Outline
	rest reader
}

func readOutline(s *change.Statement) *outline {
	o := sqltext.ReadOutline([]byte(s.SQL), s.DB, s.Session.SQLMode)
	return &outline{o, reader{o.Rest, s}}
}

// reader reads the tokens of one statement.
type reader struct {
	sqltext.Tokens
	*change.Statement
}

// column reads a name, before which 5.7 allows those of the table and its database.
func (r *reader) column() string {
	r.Take(".")
	name := r.Name()
	for r.Take(".") {
		name = r.Name()
	}
	return name
}

// ColumnChanges is what an ALTER TABLE does to a table's columns.
type ColumnChanges struct {
	// Changed has, by its old name in lower case, each column that is dropped, renamed or redefined.
	// The value is the new type if the column keeps its name, and otherwise 0.
	Changed map[string]rowcodec.Type
	// Converts is set for CONVERT TO CHARACTER SET.
	Converts bool
	// Numbers is set if a new AUTO_INCREMENT column gives the existing rows their values.
	Numbers bool
}

// ReadColumnChanges reads an ALTER TABLE.
func ReadColumnChanges(s *change.Statement) (ColumnChanges, error) {
	a := newAlteration(readOutline(s).rest)
	err := a.readAlter()
	changes := ColumnChanges{Changed: map[string]rowcodec.Type{}, Converts: a.converted != ""}
	for name := range a.droppedColumns {
		changes.Changed[name] = 0
	}
	for name := range a.renamedColumns {
		changes.Changed[name] = 0
	}
	for _, c := range a.columns {
		// A column that is only redefined was the counter before, unless it gets its index now.
		changes.Numbers = changes.Numbers || c.autoIncrement && (c.replaces == "" || len(a.indexes) > 0)
		if old := strings.ToLower(c.replaces); strings.EqualFold(old, c.Name) {
			changes.Changed[old] = c.Type
		} else if old != "" {
			changes.Changed[old] = 0
		}
	}
	return changes, err
}
