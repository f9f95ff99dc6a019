package sqltext

import "cmp"

// dmlReader finds the objects of a statement that writes rows or grants privileges.
type dmlReader struct {
	Tokens
	db string
}

// read reports false for any other statement.
func (r *dmlReader) read() (Statement, bool) {
	if r.Take("WITH") {
		r.Seek("UPDATE", "DELETE")
	}
	switch {
	case r.Take("INSERT", "REPLACE"):
		r.TakeAll("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO")
		return statement(Rows, r.db, r.table()), true
	case r.Take("LOAD") && r.Take("DATA", "XML") && r.Seek("INTO"):
		r.TakeAll("INTO", "TABLE")
		return statement(Rows, r.db, r.table()), true
	case r.Take("SELECT", "DO", "CALL"):
		// A stored function that wrote is logged as SELECT `db`.`f`(arguments).
		return statement(Rows, r.db, r.routine()), true
	case r.Take("UPDATE"):
		return r.update(), true
	case r.Take("DELETE"):
		return r.delete(), true
	case r.Take("GRANT", "REVOKE"):
		return r.privilege(), true
	}
	return Statement{}, false
}

// table reads a table's name, and passes a trailing ".*".
func (r *dmlReader) table() Object {
	o := r.Table("").Object
	if o.Table == "" && r.Take("*") {
		return Object{Table: o.DB}
	}
	r.TakeAll(".", "*")
	return o
}

// routine reads the name of a stored program and returns its database.
func (r *dmlReader) routine() Object { return Object{DB: r.table().DB} }

func (r *dmlReader) privilege() Statement {
	r.TakeAll("IF", "EXISTS")
	if r.At("PROXY") || !r.Seek("ON", "TO", "FROM") || !r.Take("ON") {
		return Statement{}
	}
	if r.Take("FUNCTION", "PROCEDURE", "LIBRARY") {
		return statement(Harmless, r.db, r.routine())
	}
	r.Take("TABLE")
	if r.Take("*") {
		if r.At(".") {
			return Statement{}
		}
		return statement(Harmless, r.db, Object{})
	}
	return statement(Harmless, r.db, r.Table("").Object) // db.* has no second name
}

func (r *dmlReader) update() Statement {
	r.TakeAll("LOW_PRIORITY", "IGNORE")
	join := r.join()
	var targets []Object
	for len(join) > 1 && r.Take("SET", ",") {
		var table Object
		for part := r.Name(); r.Take("."); part = r.Name() {
			table = Object{table.Table, part}
		}
		targets = append(targets, table)
		r.Seek(",", "WHERE")
	}
	return written(r.db, join, targets)
}

func (r *dmlReader) delete() Statement {
	r.TakeAll("LOW_PRIORITY", "QUICK", "IGNORE", "FROM")
	targets := []Object{r.table()}
	for r.Take(",") {
		targets = append(targets, r.table())
	}
	if !r.Take("FROM", "USING") {
		return statement(Rows, r.db, targets...)
	}
	return written(r.db, r.join(), targets)
}

// join reads table references, up to SET or WHERE, and returns the base tables.
func (r *dmlReader) join() (join []joined) {
	for {
		if j, ok := r.joinedTable(); ok {
			join = append(join, j)
		}
		for r.Seek(",", "JOIN", "STRAIGHT_JOIN", "FOR", "SET", "WHERE") && r.Take("FOR") {
			r.Next() // USE INDEX FOR JOIN joins nothing
		}
		if !r.Take(",", "JOIN", "STRAIGHT_JOIN") {
			return join
		}
	}
}

func (r *dmlReader) joinedTable() (j joined, ok bool) {
	for r.At("(", "{", "LATERAL") {
		start := r.Tokens
		r.Next()
		if start.At("{") {
			r.Take("OJ")
		}
		if r.At("SELECT", "WITH", "VALUES", "TABLE") {
			r.Tokens = start
			return j, false
		}
	}
	j.table = r.table()
	if r.At("(") { // JSON_TABLE
		return j, false
	}
	if r.Take("PARTITION") {
		r.Skip()
	}
	if r.Take("AS") || !r.At("SET", "WHERE", "ON", "USING", "JOIN", "STRAIGHT_JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "USE", "FORCE", "IGNORE") {
		j.alias = r.Name()
	}
	return j, true
}

// joined is one base table that an UPDATE or a DELETE lists.
type joined struct {
	table Object
	alias string
}

// written picks from a join the tables that targets refer to by name or alias.
// A target with no Table is an unqualified column, which may be in any of them.
// Letter case matters on some servers only, so a match in any case counts.
func written(db string, join []joined, targets []Object) Statement {
	wanted := map[Object]bool{}
	for _, t := range targets {
		wanted[t.Lower()] = true
	}
	var objects []Object
	for _, j := range join {
		name := cmp.Or(j.alias, j.table.Table)
		if len(join) == 1 || wanted[Object{}] || wanted[Object{"", name}.Lower()] || wanted[Object{cmp.Or(j.table.DB, db), name}.Lower()] {
			objects = append(objects, j.table)
		}
	}
	return statement(Rows, db, objects...)
}
