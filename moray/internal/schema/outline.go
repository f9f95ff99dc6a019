package schema

import (
	"cmp"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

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
	Moves [][2]sqltext.Object
	// Exchanges is set for EXCHANGE PARTITION.
	Exchanges bool
	// Partitions is set for an ALTER TABLE that concerns partitions.
	Partitions bool
	// Model is the table that CREATE TABLE … LIKE names.
	Model sqltext.Object
}

// Describe says what a statement does.
func Describe(s *change.Statement) Action { return readOutline(s).Action }

type span struct{ from, to int }

// mention is a name in a statement. That of a database or a stored program has no Table.
type mention struct {
	sqltext.Object
	// db and own are the two parts as written. Either may be missing.
	db, own span
}

func (m mention) qualified() bool { return m.db != span{} }

// reader reads the tokens of one statement.
type reader struct {
	sqltext.Tokens
	*change.Statement
}

func (r *reader) span() span {
	from, to := r.Span()
	return span{from, to}
}

func (r *reader) ended() bool { return r.Done() || r.At(";") }

// table reads t, db.t, or 5.7's .t.
func (r *reader) table(db string) mention {
	r.Take(".")
	m := mention{own: r.span()}
	m.Object = sqltext.Object{DB: db, Table: r.Name()}
	if r.Take(".") {
		m.db, m.own = m.own, r.span()
		m.Object = sqltext.Object{DB: m.Table, Table: r.Name()}
	}
	return m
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

func (r *reader) program() (m mention, name string) {
	m = r.table(r.DB)
	name, m.Table = m.Table, ""
	return m, name
}

// outline is what a statement does, and where its names are.
type outline struct {
	Action
	conditional bool // IF EXISTS or IF NOT EXISTS
	// subjects are what it is about, with both of each of RENAME's pairs. That of an index, or of a new trigger, is its table.
	subjects []mention
	// separators follow each subject of a list but the last.
	separators []span
	// other is the new name in an ALTER, the other table of an EXCHANGE, or the model of a LIKE.
	other []mention
	// parents are those of foreign keys.
	parents []mention
	// trigger is the name of a new one.
	trigger mention
	index   string
	unique  bool
	// rest stands after the subjects.
	rest reader
}

func readOutline(s *change.Statement) *outline {
	r := reader{sqltext.NewTokens([]byte(s.SQL), s.Session.SQLMode), s}
	o := &outline{Action: Action{Verb: r.Keyword()}}
	r.Next()
	switch o.Verb {
	case "CREATE", "ALTER", "DROP":
		o.unique = r.At("UNIQUE")
		o.Temporary = r.Modifiers()
		o.readDefinition(&r)
	case "TRUNCATE":
		r.Take("TABLE")
		o.Noun, o.Empties = "TABLE", true
		o.readList(&r)
	case "RENAME", "ANALYZE", "OPTIMIZE", "REPAIR":
		r.Take("NO_WRITE_TO_BINLOG", "LOCAL")
		if r.Take("TABLE", "TABLES") {
			o.Noun = "TABLE"
			o.readList(&r)
		}
		for i := 1; o.Verb == "RENAME" && i < len(o.subjects); i += 2 {
			o.Moves = append(o.Moves, [2]sqltext.Object{o.subjects[i-1].Object, o.subjects[i].Object})
		}
	}
	o.rest = r
	if o.Noun == "TABLE" && (o.Verb == "CREATE" || o.Verb == "ALTER") {
		o.readClauses(r)
	}
	return o
}

func (o *outline) readList(r *reader) {
	o.subjects = append(o.subjects, r.table(r.DB))
	for r.At(",", "TO") {
		o.separators = append(o.separators, r.span())
		r.Next()
		o.subjects = append(o.subjects, r.table(r.DB))
	}
}

func (o *outline) readDefinition(r *reader) {
	noun := r.Keyword()
	noun = cmp.Or(map[string]string{"SCHEMA": "DATABASE", "TABLES": "TABLE"}[noun], noun)
	r.Next()
	o.conditional = r.At("IF")
	r.TakeAll("IF", "NOT", "EXISTS")
	switch noun {
	case "DATABASE":
		m := mention{Object: sqltext.Object{DB: r.DB}}
		if !r.At("DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ") { // ALTER may leave the name out
			m.db = r.span()
			m.DB = r.Name()
		}
		o.subjects, o.Empties = []mention{m}, o.Verb == "DROP"
	case "TABLE", "VIEW":
		o.readList(r)
		o.Empties = o.Verb == "DROP" && noun == "TABLE"
	case "INDEX":
		o.index = r.Name()
		r.Seek("ON")
		r.Next()
		o.subjects = []mention{r.table(r.DB)}
	case "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "LIBRARY":
		m, name := r.program()
		if noun == "FUNCTION" && (o.Verb == "CREATE" && r.At("RETURNS") || m.DB == "") {
			return // a loadable function belongs to the server
		}
		if noun == "TRIGGER" && o.Verb == "CREATE" && r.Seek("ON") {
			r.Next()
			o.trigger, m = m, r.table(m.DB)
		}
		o.subjects, o.Name = []mention{m}, name
		if ahead := *r; noun == "EVENT" && ahead.Seek("RENAME", "DO") && ahead.Take("RENAME") && ahead.Take("TO") {
			m, _ = ahead.program()
			o.other, *r = []mention{m}, ahead
		}
	default:
		return
	}
	o.Noun = noun
}

// readClauses finds the other names in a CREATE or ALTER TABLE. The words that it goes by are reserved.
func (o *outline) readClauses(r reader) {
	subject := o.subjects[0]
	if like := r; o.Verb == "CREATE" {
		like.Take("(")
		if like.Take("LIKE") {
			o.other = []mention{like.table(r.DB)}
			o.Model = o.other[0].Object
			return
		}
	}
	for !r.ended() {
		switch {
		case r.Take("REFERENCES"):
			o.parents = append(o.parents, r.table(subject.DB))
		case o.Verb == "CREATE":
			r.Next()
		case r.Take("RENAME"):
			if !r.At("COLUMN", "INDEX", "KEY") {
				r.Take("TO", "AS", "=")
				m := r.table(r.DB)
				o.other, o.Moves = append(o.other, m), [][2]sqltext.Object{{subject.Object, m.Object}}
			}
		case r.Take("WITH"):
			if r.Take("TABLE") {
				o.other, o.Exchanges = append(o.other, r.table(r.DB)), true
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

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
