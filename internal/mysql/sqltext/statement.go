// Package sqltext reads and writes the text of MySQL's SQL. It has the one lexer,
// the one reader of what a logged statement touches, and the quoting of names.
//
//   - It relies on MySQL having accepted a statement, and checks no syntax. It never
//     fails or panics: what it does not recognise is Other.
//   - It copies nothing of a statement but names, whatever its size.
//   - Names keep the letter case and the bytes that they were logged with. The
//     text must be in a character set where an ASCII byte is always an ASCII
//     character, which rowcodec.ToUTF8 sees to.
//   - Only the text is read, so a write through a view, a trigger or a stored
//     function does not name the tables behind it.
//
// The TiDB parser rejects much valid MySQL, and so is not used here. The tests compare
// the two on the statements that it accepts.
package sqltext

// Kind says what a statement does to its objects.
type Kind uint8

const (
	// Other touches no schema object: accounts, FLUSH, tablespaces, BEGIN.
	Other Kind = iota
	// Schema is DDL that changes its objects, including TRUNCATE and REPAIR.
	Schema
	// Rows is statement-format DML, including SELECT db.f() and LOAD DATA.
	Rows
	// Harmless names objects but is no write: CREATE DATABASE IF NOT EXISTS,
	// ANALYZE, OPTIMIZE, GRANT, REVOKE, and creating or dropping a temporary table.
	Harmless
	// Fence is an ALTER SCHEMA whose only option is READ ONLY.
	Fence
)

// Statement is what Read found out.
type Statement struct {
	Kind Kind
	// Objects are those written or, for Harmless, named: each once, in order of
	// mention. Those only read, such as the source of LIKE or SELECT, are left out.
	Objects []Object
	// SetsReadOnly reports an ALTER SCHEMA with a READ ONLY option, whatever its
	// value. The Kind is Fence, or Schema if there are other options too.
	SetsReadOnly bool
	// DropsDatabase and DropsTrigger tell two statements from the others that
	// name only a database: one reaches all its tables, and one some table.
	DropsDatabase, DropsTrigger bool
}

// Read classifies sql, given the default database and the sql_mode of its event.
// The result does not refer to sql.
func Read(sql []byte, defaultDB string, sqlMode uint64) Statement {
	dml := dmlReader{NewTokens(sql, sqlMode), defaultDB}
	if s, ok := dml.read(); ok {
		return s
	}
	o := ReadOutline(sql, defaultDB, sqlMode)
	if o.Noun == "" {
		return Statement{}
	}
	var objects []Object
	for _, m := range append(o.Subjects, o.Other...) {
		objects = append(objects, m.Object)
	}
	if o.Model != (Object{}) {
		objects = objects[:1]
	}
	s := statement(Schema, defaultDB, objects...)
	switch does := o.Verb + " " + o.Noun; {
	case o.Temporary, o.Verb == "ANALYZE", o.Verb == "OPTIMIZE", does == "CREATE DATABASE" && o.Conditional:
		s.Kind = Harmless // unlike REPAIR, which may drop rows
	case does == "ALTER DATABASE":
		s.readDatabaseOptions(o.Rest)
	default:
		s.DropsDatabase, s.DropsTrigger = does == "DROP DATABASE", does == "DROP TRIGGER"
	}
	return s
}

func (s *Statement) readDatabaseOptions(r Tokens) {
	others := false
	for ; !r.Ended(); r.Next() {
		if r.Take("READ") && r.Take("ONLY") {
			s.SetsReadOnly = true
			r.Take("=")
		} else {
			others = true
		}
	}
	if s.SetsReadOnly && !others {
		s.Kind = Fence
	}
}

// Verb returns a statement's first keyword.
func Verb(sql []byte) string {
	if l := NewTokens(sql, 0); l.class == word {
		return string(l.token)
	}
	return "statement"
}

// statement puts unqualified objects in db and drops repeats.
func statement(kind Kind, db string, objects ...Object) Statement {
	s := Statement{Kind: kind}
	seen := map[Object]bool{}
	for _, o := range objects {
		if o.DB == "" {
			o.DB = db
		}
		if o.DB != "" && !seen[o] {
			seen[o] = true
			s.Objects = append(s.Objects, o)
		}
	}
	return s
}
