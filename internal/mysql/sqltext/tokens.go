package sqltext

import "cmp"

// tokenReader finds a statement's objects from its keywords. It relies on MySQL
// having accepted the statement, and checks no syntax.
type tokenReader struct {
	lexer
	db string
}

func readTokens(sql []byte, db string, sqlMode uint64) Statement {
	r := tokenReader{newLexer(sql, sqlMode), db}
	if r.take("WITH") {
		r.seek("UPDATE", "DELETE")
	}
	switch {
	case r.take("INSERT", "REPLACE"):
		r.takeAll("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO")
		return statement(Rows, db, r.table())
	case r.take("LOAD"):
		if r.take("DATA", "XML") && r.seek("INTO") {
			r.takeAll("INTO", "TABLE")
			return statement(Rows, db, r.table())
		}
	case r.take("SELECT", "DO", "CALL"):
		// A stored function that wrote is logged as SELECT `db`.`f`(arguments).
		return statement(Rows, db, r.routine())
	case r.take("UPDATE"):
		return r.update()
	case r.take("DELETE"):
		return r.delete()
	case r.at("CREATE", "ALTER", "DROP"):
		return r.definition()
	case r.take("RENAME"):
		if r.take("TABLE", "TABLES") {
			return statement(Schema, db, r.tables()...)
		}
	case r.take("TRUNCATE"):
		r.take("TABLE")
		return statement(Schema, db, r.table())
	case r.at("ANALYZE", "OPTIMIZE", "REPAIR"):
		kind := harmlessIf(!r.at("REPAIR")) // a repair may drop rows
		r.next()
		r.take("NO_WRITE_TO_BINLOG", "LOCAL")
		if r.take("TABLE", "TABLES") {
			return statement(kind, db, r.tables()...)
		}
	case r.take("GRANT", "REVOKE"):
		return r.privilege()
	}
	return Statement{}
}

// table reads t, db.t, or 5.7's .t, and passes a trailing ".*".
func (r *tokenReader) table() Object {
	r.take(".")
	o := Object{Table: r.name()}
	for r.take(".") && !r.take("*") {
		o = Object{o.Table, r.name()}
	}
	return o
}

// routine reads the name of a stored program and returns its database.
func (r *tokenReader) routine() Object { return Object{DB: r.table().DB} }

// tables reads a list of tables, or of RENAME's pairs.
func (r *tokenReader) tables() []Object {
	objects := []Object{r.table()}
	for r.take(",", "TO") {
		objects = append(objects, r.table())
	}
	return objects
}

// definition reads CREATE, ALTER and DROP.
func (r *tokenReader) definition() Statement {
	create, alter := r.at("CREATE"), r.at("ALTER")
	r.next()
	temporary := r.modifiers()
	what := r.lexer
	r.next()
	conditional := r.at("IF")
	r.takeAll("IF", "NOT", "EXISTS")

	switch {
	case what.at("DATABASE", "SCHEMA") && alter:
		return r.alterSchema()
	case what.at("DATABASE", "SCHEMA"):
		return statement(harmlessIf(create && conditional), r.db, Object{DB: r.name()})
	case what.at("TABLE") && alter:
		return r.alterTable()
	case what.at("TABLE", "TABLES", "VIEW"):
		return statement(harmlessIf(temporary), r.db, r.tables()...)
	case what.at("INDEX"), what.at("TRIGGER") && create:
		db := cmp.Or(r.table().DB, r.db) // a trigger is in its table's database
		r.seek("ON")
		r.next()
		return statement(Schema, db, r.table())
	case what.at("TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "LIBRARY"):
		objects := []Object{r.routine()}
		// A loadable function has no parameter list and no database.
		if what.at("FUNCTION") && (create && r.at("RETURNS") || cmp.Or(objects[0].DB, r.db) == "") {
			return Statement{}
		}
		if what.at("EVENT") && alter && r.seek("RENAME", "DO") && r.take("RENAME") && r.take("TO") {
			objects = append(objects, r.routine())
		}
		return statement(Schema, r.db, objects...)
	}
	return Statement{}
}

// modifiers passes all that may stand between the verb and the type of object.
func (r *tokenReader) modifiers() (temporary bool) {
	for {
		switch {
		case r.take("TEMPORARY"):
			temporary = true
		case r.take("DEFINER"):
			if r.take("=") { // otherwise it ended SQL SECURITY DEFINER
				r.account()
			}
		case r.take("OR", "REPLACE", "ALGORITHM", "=", "UNDEFINED", "MERGE", "TEMPTABLE", "SQL", "SECURITY", "INVOKER",
			"UNIQUE", "FULLTEXT", "SPATIAL", "AGGREGATE", "IGNORE", "EXTERNAL", "MATERIALIZED", "JSON", "RELATIONAL", "DUALITY"):
		default:
			return temporary
		}
	}
}

// account passes user, user@host, 'user'@'host' or CURRENT_USER().
func (r *tokenReader) account() {
	r.next()
	if r.take("@") || r.class == symbol {
		r.skip()
	}
}

func (r *tokenReader) alterSchema() Statement {
	// The name may be left out before an option that starts with a reserved word.
	var schema Object
	if !r.at("DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ") {
		schema.DB = r.name()
	}
	s := statement(Fence, r.db, schema)
	for r.class != end && !r.at(";") {
		if r.take("READ") && r.take("ONLY") {
			s.SetsReadOnly = true
			r.take("=")
		} else {
			s.Kind = Schema
		}
		r.next()
	}
	if !s.SetsReadOnly {
		s.Kind = Schema
	}
	return s
}

func (r *tokenReader) alterTable() Statement {
	objects := []Object{r.table()}
	for r.seek("RENAME", "WITH") {
		if r.take("WITH") {
			if r.take("TABLE") { // EXCHANGE PARTITION p WITH TABLE t
				objects = append(objects, r.table())
			}
		} else {
			r.next()
			if !r.at("COLUMN", "INDEX", "KEY") {
				r.take("TO", "AS", "=")
				objects = append(objects, r.table())
			}
		}
	}
	return statement(Schema, r.db, objects...)
}

func (r *tokenReader) privilege() Statement {
	r.takeAll("IF", "EXISTS")
	if r.at("PROXY") || !r.seek("ON", "TO", "FROM") || !r.take("ON") {
		return Statement{}
	}
	if r.take("FUNCTION", "PROCEDURE", "LIBRARY") {
		return statement(Harmless, r.db, r.routine())
	}
	r.take("TABLE")
	if r.take("*") {
		if r.at(".") {
			return Statement{}
		}
		return statement(Harmless, r.db, Object{})
	}
	o := Object{Table: r.name()}
	if r.take(".") {
		o = Object{o.Table, r.name()} // db.* has no second name
	}
	return statement(Harmless, r.db, o)
}

func (r *tokenReader) update() Statement {
	r.takeAll("LOW_PRIORITY", "IGNORE")
	join := r.join()
	var targets []Object
	for len(join) > 1 && r.take("SET", ",") {
		var table Object
		for part := r.name(); r.take("."); part = r.name() {
			table = Object{table.Table, part}
		}
		targets = append(targets, table)
		r.seek(",", "WHERE")
	}
	return written(r.db, join, targets)
}

func (r *tokenReader) delete() Statement {
	r.takeAll("LOW_PRIORITY", "QUICK", "IGNORE", "FROM")
	targets := r.tables()
	if !r.take("FROM", "USING") {
		return statement(Rows, r.db, targets...)
	}
	return written(r.db, r.join(), targets)
}

// join reads table references, up to SET or WHERE, and returns the base tables.
func (r *tokenReader) join() (join []joined) {
	for {
		if j, ok := r.joinedTable(); ok {
			join = append(join, j)
		}
		for r.seek(",", "JOIN", "STRAIGHT_JOIN", "FOR", "SET", "WHERE") && r.take("FOR") {
			r.next() // USE INDEX FOR JOIN joins nothing
		}
		if !r.take(",", "JOIN", "STRAIGHT_JOIN") {
			return join
		}
	}
}

func (r *tokenReader) joinedTable() (j joined, ok bool) {
	for r.at("(", "{", "LATERAL") {
		start := r.lexer
		r.next()
		if start.at("{") {
			r.take("OJ")
		}
		if r.at("SELECT", "WITH", "VALUES", "TABLE") {
			r.lexer = start
			return j, false
		}
	}
	j.table = r.table()
	if r.at("(") { // JSON_TABLE
		return j, false
	}
	if r.take("PARTITION") {
		r.skip()
	}
	if r.take("AS") || !r.at("SET", "WHERE", "ON", "USING", "JOIN", "STRAIGHT_JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "USE", "FORCE", "IGNORE") {
		j.alias = r.name()
	}
	return j, true
}
