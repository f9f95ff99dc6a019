package sqltext

import "cmp"

// Action is what a statement does.
type Action struct {
	// Verb is CREATE, ALTER, DROP, RENAME, TRUNCATE, ANALYZE and so on.
	Verb string
	// Noun is DATABASE, TABLE, INDEX, VIEW, TRIGGER, PROCEDURE, FUNCTION, EVENT,
	// LIBRARY, or empty for the rest: accounts, tablespaces, FLUSH.
	Noun string
	// Name is that of a trigger, routine or event.
	Name      string
	Temporary bool
	// Empties is set if it removes rows: DROP TABLE or DATABASE, TRUNCATE, and both for a partition.
	Empties bool
	// Moves lists, in order, the tables that get other names.
	Moves [][2]Object
	// Exchanges is set for EXCHANGE PARTITION.
	Exchanges bool
	// Partitions is set for an ALTER TABLE that concerns partitions.
	Partitions bool
	// Model is the table that CREATE TABLE … LIKE names.
	Model Object
}

// Span is a part of a statement's text.
type Span struct{ From, To int }

// SpanOf takes the offsets that Tokens.Span returns.
func SpanOf(from, to int) Span { return Span{from, to} }

// Mention is a name in a statement. That of a database or a stored program has no Table.
type Mention struct {
	Object
	// DBSpan and NameSpan are the two parts as written. Either may be missing.
	DBSpan, NameSpan Span
}

// Qualified reports whether the database is written out.
func (m Mention) Qualified() bool { return m.DBSpan != Span{} }

// Table takes t, db.t, or 5.7's .t. A name without a database is in db.
func (l *Tokens) Table(db string) Mention {
	l.Take(".")
	m := Mention{NameSpan: SpanOf(l.Span())}
	m.Object = Object{DB: db, Table: l.Name()}
	if l.Take(".") {
		m.DBSpan, m.NameSpan = m.NameSpan, SpanOf(l.Span())
		m.Object = Object{DB: m.Table, Table: l.Name()}
	}
	return m
}

func (l *Tokens) program(db string) (m Mention, name string) {
	m = l.Table(db)
	name, m.Table = m.Table, ""
	return m, name
}

// Reference is a foreign key.
type Reference struct {
	Parent Mention
	// Columns are the child's. They are missing if the key is part of a column's definition.
	Columns []string
	// Cascades is set if it ever writes the child, and CascadesUpdate if it passes on a parent's new value.
	Cascades, CascadesUpdate bool
}

// Reference takes a foreign key from REFERENCES on, for a child in db.
func (l *Tokens) Reference(db string) Reference {
	l.Take("REFERENCES")
	key := Reference{Parent: l.Table(db)}
	if l.At("(") {
		l.Skip()
	}
	if l.Take("MATCH") {
		l.Next()
	}
	for l.Take("ON") {
		update := l.At("UPDATE")
		l.Next()
		key.Cascades = key.Cascades || l.At("CASCADE", "SET")
		key.CascadesUpdate = key.CascadesUpdate || update && l.At("CASCADE")
		l.Take("SET", "NO")
		l.Next()
	}
	return key
}

// Outline is what a DDL statement does, and where its names are.
type Outline struct {
	Action
	// Conditional is set for IF EXISTS and IF NOT EXISTS.
	Conditional bool
	// Subjects are what it is about, with both of each of RENAME's pairs. That of an index, or of a new trigger, is its table.
	Subjects []Mention
	// Separators follow each subject of a list but the last.
	Separators []Span
	// Other is the new name in an ALTER, the other table of an EXCHANGE, or the model of a LIKE.
	Other      []Mention
	References []Reference
	// Trigger is the name of a new trigger.
	Trigger Mention
	// Index names the index that it creates or drops.
	Index  string
	Unique bool
	// Rest stands after the subjects.
	Rest Tokens

	db string
}

// ReadOutline reads a logged statement that ran in the database db. Of all but DDL it finds only the Verb.
func ReadOutline(sql []byte, db string, sqlMode uint64) *Outline {
	o := &Outline{Rest: NewTokens(sql, sqlMode), db: db}
	r := &o.Rest
	o.Verb = r.Keyword()
	r.Next()
	switch o.Verb {
	case "CREATE", "ALTER", "DROP":
		o.readModifiers(r)
		o.readDefinition(r)
	case "TRUNCATE":
		r.Take("TABLE")
		o.Noun, o.Empties = "TABLE", true
		o.readList(r)
	case "RENAME", "ANALYZE", "OPTIMIZE", "REPAIR":
		r.Take("NO_WRITE_TO_BINLOG", "LOCAL")
		if r.Take("TABLE", "TABLES") {
			o.Noun = "TABLE"
			o.readList(r)
		}
		for i := 1; o.Verb == "RENAME" && i < len(o.Subjects); i += 2 {
			o.Moves = append(o.Moves, [2]Object{o.Subjects[i-1].Object, o.Subjects[i].Object})
		}
	}
	if o.Noun == "TABLE" && (o.Verb == "CREATE" || o.Verb == "ALTER") {
		o.readClauses(*r)
	}
	return o
}

// readModifiers passes all that may stand between the verb and the type of object.
func (o *Outline) readModifiers(r *Tokens) {
	for {
		switch {
		case r.Take("TEMPORARY"):
			o.Temporary = true
		case r.Take("UNIQUE"):
			o.Unique = true
		case r.Take("DEFINER"):
			if r.Take("=") { // otherwise it ended SQL SECURITY DEFINER
				r.skipAccount()
			}
		case r.Take("OR", "REPLACE", "ALGORITHM", "=", "UNDEFINED", "MERGE", "TEMPTABLE", "SQL", "SECURITY", "INVOKER",
			"FULLTEXT", "SPATIAL", "AGGREGATE", "IGNORE", "EXTERNAL", "MATERIALIZED", "JSON", "RELATIONAL", "DUALITY"):
		default:
			return
		}
	}
}

// skipAccount passes user, user@host, 'user'@'host' or CURRENT_USER().
func (l *Tokens) skipAccount() {
	l.Next()
	if l.Take("@") || l.class == symbol {
		l.Skip()
	}
}

func (o *Outline) readList(r *Tokens) {
	o.Subjects = append(o.Subjects, r.Table(o.db))
	for r.At(",", "TO") {
		o.Separators = append(o.Separators, SpanOf(r.Span()))
		r.Next()
		o.Subjects = append(o.Subjects, r.Table(o.db))
	}
}

func (o *Outline) readDefinition(r *Tokens) {
	noun := r.Keyword()
	noun = cmp.Or(map[string]string{"SCHEMA": "DATABASE", "TABLES": "TABLE"}[noun], noun)
	r.Next()
	o.Conditional = r.At("IF")
	r.TakeAll("IF", "NOT", "EXISTS")
	switch noun {
	case "DATABASE":
		m := Mention{Object: Object{DB: o.db}}
		if !r.At("DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ") { // ALTER may leave the name out
			m.DBSpan = SpanOf(r.Span())
			m.DB = r.Name()
		}
		o.Subjects, o.Empties = []Mention{m}, o.Verb == "DROP"
	case "TABLE", "VIEW":
		o.readList(r)
		o.Empties = o.Verb == "DROP" && noun == "TABLE"
	case "INDEX":
		o.Index = r.Name()
		r.Seek("ON")
		r.Next()
		o.Subjects = []Mention{r.Table(o.db)}
	case "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "LIBRARY":
		m, name := r.program(o.db)
		if noun == "FUNCTION" && (o.Verb == "CREATE" && r.At("RETURNS") || m.DB == "") {
			return // a loadable function belongs to the server
		}
		if noun == "TRIGGER" && o.Verb == "CREATE" && r.Seek("ON") {
			r.Next()
			o.Trigger, m = m, r.Table(m.DB)
		}
		o.Subjects, o.Name = []Mention{m}, name
		if ahead := *r; noun == "EVENT" && ahead.Seek("RENAME", "DO") && ahead.Take("RENAME") && ahead.Take("TO") {
			m, _ = ahead.program(o.db)
			o.Other, *r = []Mention{m}, ahead
		}
	default:
		return
	}
	o.Noun = noun
}

// readClauses finds the other names in a CREATE or ALTER TABLE. The words that it goes by are reserved.
func (o *Outline) readClauses(r Tokens) {
	subject := o.Subjects[0]
	if like := r; o.Verb == "CREATE" {
		like.Take("(")
		if like.Take("LIKE") {
			o.Other = []Mention{like.Table(o.db)}
			o.Model = o.Other[0].Object
			return
		}
	}
	var columns []string // of the foreign key being read
	for !r.Ended() {
		switch {
		case r.Take("FOREIGN"):
			columns = nil
			for more := r.Seek("(", ",", "PARTITION") && r.Take("("); more; more = r.Take(",") { // DROP FOREIGN KEY has no list
				columns = append(columns, r.Name())
			}
		case r.At("REFERENCES"):
			key := r.Reference(subject.DB)
			key.Columns, columns = columns, nil
			o.References = append(o.References, key)
		case o.Verb == "CREATE":
			r.Next()
		case r.Take("RENAME"):
			if !r.At("COLUMN", "INDEX", "KEY") {
				r.Take("TO", "AS", "=")
				m := r.Table(o.db)
				o.Other, o.Moves = append(o.Other, m), [][2]Object{{subject.Object, m.Object}}
			}
		case r.Take("WITH"):
			if r.Take("TABLE") {
				o.Other, o.Exchanges = append(o.Other, r.Table(o.db)), true
			}
		case r.Take("DROP", "TRUNCATE"):
			// TRUNCATE is not reserved, and so may be a column before PARTITION BY.
			o.Partitions = o.Partitions || r.At("PARTITION")
			o.Empties = o.Empties || r.Take("PARTITION") && !r.At("BY")
		case r.Take("PARTITION"):
			o.Partitions = true
		default:
			r.Next()
		}
	}
}
