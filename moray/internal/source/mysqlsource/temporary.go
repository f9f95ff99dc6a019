package mysqlsource

import (
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/schema"
)

// A session whose binlog_format is not ROW logs the DDL of its temporary tables, and only CREATE and DROP
// say TEMPORARY. A TRUNCATE or ALTER of one reads like that of the real table whose name it hides. So the
// position lists the temporary tables that are open. The event's flag for "used a temporary table" is not
// enough by itself: it stays set for the rest of a stored procedure.

// temporaryTable is one that a session on the source has made and not dropped.
type temporaryTable struct {
	Server uint32 `json:"server"`
	Thread uint32 `json:"thread"`
	DB     string `json:"db"`
	Table  string `json:"table"`
}

// maxTemporary bounds the list. A server that crashes logs no DROP, so the oldest entries are the stale ones.
const maxTemporary = 2000

// followTemporary keeps the list of temporary tables, and reports whether a statement concerns only those.
func (s *stream) followTemporary(e binlog.Event, st *change.Statement) (bool, error) {
	if e.Flags()&binlog.FlagThreadSpecific == 0 {
		return false, nil
	}
	of := func(o sqltext.Object) temporaryTable {
		o = s.fold(o)
		return temporaryTable{e.ServerID(), e.ThreadID(), o.DB, o.Table}
	}
	isOpen := func(o sqltext.Object) bool { return slices.Contains(s.at.Temporary, of(o)) }
	forget := func(o sqltext.Object) {
		s.at.Temporary = slices.DeleteFunc(s.at.Temporary, func(t temporaryTable) bool { return t == of(o) })
	}
	action := schema.Describe(st)
	switch {
	case action.Temporary:
		for _, o := range st.Objects {
			forget(o)
			if action.Verb == "CREATE" {
				s.at.Temporary = append(s.at.Temporary[max(len(s.at.Temporary)+1-maxTemporary, 0):], of(o))
			}
		}
		return false, nil // nothing carries these, but a CREATE … SELECT may have written other tables
	case action.Verb == "CREATE" && action.Noun == "TABLE":
		if name := st.Objects[0]; isOpen(action.Model) && !s.txn.unwanted && s.selection.Has(name.DB, name.Table) {
			return false, change.Haltf(binlog.GTID{}, name.String(), "it is made like the temporary table %s, which the target does not have; "+
				"create it there by hand, put its CREATE TABLE in the source's schema file, and `binweave moray skip` the statement", action.Model)
		}
		return isOpen(action.Model), nil
	case action.Noun != "TABLE" && action.Noun != "INDEX", action.Verb == "RENAME", action.Verb == "DROP" && action.Noun == "TABLE":
		return false, nil // RENAME TABLE takes no temporary table, and the server splits a DROP TABLE
	case len(action.Moves) > 0 && isOpen(action.Moves[0][0]):
		forget(action.Moves[0][0])
		s.at.Temporary = append(s.at.Temporary, of(action.Moves[0][1]))
		return true, nil
	}
	return len(st.Objects) > 0 && !slices.ContainsFunc(st.Objects, func(o sqltext.Object) bool { return !isOpen(o) }), nil
}
