package schema

import (
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Statement is DDL. It is stored and sent as JSON, under the names of its fields.
type Statement struct {
	// SQL is in UTF-8. Raw is the same as it was logged, in the character set
	// Session.Client, and is empty once SQL is rewritten.
	SQL, Raw string
	// DB is the default database.
	DB      string
	Session binlog.Session
	// Objects are those that it writes.
	Objects []sqltext.Object
	// Tables lists, if it drops a database, those that a copy holds of it. Partly is set unless that is all.
	Tables []string
	Partly bool
}

// Action is what a statement does.
type Action = sqltext.Action

// Describe says what a statement does.
func Describe(s *Statement) Action { return readOutline(s).Action }

// References lists the foreign keys that a CREATE or ALTER TABLE defines.
func References(s *Statement) []sqltext.Reference { return readOutline(s).References }

// outline is a statement's outline, with a reader that stands after its subjects.
type outline struct {
	*sqltext.Outline
	rest reader
}

func readOutline(s *Statement) *outline {
	o := sqltext.ReadOutline([]byte(s.SQL), s.DB, s.Session.SQLMode)
	return &outline{o, reader{o.Rest, s}}
}

// reader reads the tokens of one statement.
type reader struct {
	sqltext.Tokens
	*Statement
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
func ReadColumnChanges(s *Statement) (ColumnChanges, error) {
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
