package mysqlsink

import (
	"fmt"
	"maps"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

const (
	namesTable = pattern.StateDB + ".names"
	// createNames makes a table with a row for each database and table that a flow writes, as the flow spells it.
	createNames = "CREATE TABLE IF NOT EXISTS " + namesTable + ` (
  flow VARBINARY(160) NOT NULL,
  db   VARBINARY(192) NOT NULL,
  tbl  VARBINARY(192) NOT NULL,
  PRIMARY KEY (flow, db, tbl)
) ENGINE=InnoDB`
)

// spellings keeps two names that differ only in letter case from meeting on a target with
// lower_case_table_names. It is nil for any other target. It belongs to the goroutine that writes.
type spellings struct {
	flow string
	// known has the flow's spelling by the name in lower case.
	known map[sqltext.Object]sqltext.Object
}

func readSpellings(control *session, flow string) (*spellings, error) {
	rows, err := control.Rows("SELECT db, tbl FROM " + namesTable + " WHERE flow = " + sqltext.Quote(flow))
	if conn.Gone(err) {
		err = control.Exec(createNames)
	}
	n := &spellings{flow: flow, known: map[sqltext.Object]sqltext.Object{}}
	for _, row := range rows {
		name := sqltext.Object{DB: row["db"], Table: row["tbl"]}
		n.known[name.Lower()] = name
	}
	return n, err
}

// claim notes the spelling of a name and of its database, and halts if another has its place.
func (n *spellings) claim(control *session, o sqltext.Object) error {
	if n == nil {
		return nil
	}
	for _, name := range []sqltext.Object{{DB: o.DB}, o} {
		earlier, taken := n.known[name.Lower()]
		if taken && earlier != name {
			return change.Haltf(binlog.GTID{}, o.String(), "%s and %s would become one on the target, whose lower_case_table_names ignores letter case; "+
				"give one of them another name with rename, or exclude it", name, earlier)
		} else if taken {
			continue
		}
		if err := control.Exec(fmt.Sprintf("INSERT IGNORE INTO %s VALUES (%s, x'%x', x'%x')", namesTable, sqltext.Quote(n.flow), name.DB, name.Table)); err != nil {
			return err
		}
		n.known[name.Lower()] = name
	}
	return nil
}

// release frees the name of a table, or those of a database and its tables.
func (n *spellings) release(control *session, o sqltext.Object) error {
	sql := fmt.Sprintf("DELETE FROM %s WHERE flow = %s AND db = x'%x'", namesTable, sqltext.Quote(n.flow), o.DB)
	if o.Table != "" {
		delete(n.known, o.Lower())
		return control.Exec(sql + fmt.Sprintf(" AND tbl = x'%x'", o.Table))
	}
	maps.DeleteFunc(n.known, func(_, name sqltext.Object) bool { return name.DB == o.DB })
	return control.Exec(sql)
}

// follow claims the names in a statement that is about to run, and frees those that it removes.
// A name that is freed in vain is claimed again by its next row or statement.
func (n *spellings) follow(control *session, st *change.Statement, action schema.Action) error {
	if n == nil {
		return nil
	}
	gone := map[sqltext.Object]bool{}
	for _, o := range st.Objects {
		if err := n.claim(control, o); err != nil {
			return err
		}
		gone[o] = action.Verb == "DROP" && (action.Noun == "TABLE" || action.Noun == "VIEW" || action.Noun == "DATABASE")
	}
	for _, move := range action.Moves {
		gone[move[0]], gone[move[1]] = true, false
	}
	for o, removed := range gone {
		if !removed {
			continue
		} else if err := n.release(control, o); err != nil {
			return err
		}
	}
	return nil
}
