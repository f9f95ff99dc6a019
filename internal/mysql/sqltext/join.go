package sqltext

import (
	"cmp"
	"strings"
)

// joined is one base table that an UPDATE or a DELETE lists.
type joined struct {
	table Object
	alias string
}

// written picks from a join the tables that targets refer to by name or alias.
// A target with no Table is an unqualified column, which may be in any of them.
// Letter case matters on some servers only, so a match in any case counts.
func written(db string, join []joined, targets []Object) Statement {
	fold := func(db, name string) Object { return Object{strings.ToLower(db), strings.ToLower(name)} }
	wanted := map[Object]bool{}
	for _, t := range targets {
		wanted[fold(t.DB, t.Table)] = true
	}
	var objects []Object
	for _, j := range join {
		name := cmp.Or(j.alias, j.table.Table)
		if len(join) == 1 || wanted[Object{}] || wanted[fold("", name)] || wanted[fold(cmp.Or(j.table.DB, db), name)] {
			objects = append(objects, j.table)
		}
	}
	return statement(Rows, db, objects...)
}
