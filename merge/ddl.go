package merge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

// ddl is what the cluster needs to know of a statement. Its names are spelled as in table maps.
// A stored function or procedure is a unit whose table is its name, in lower case, and "()".
type ddl struct {
	verb, noun  string
	conditional bool
	// subject is the first object that it names.
	subject seqevent.Unit
	// changes lists the objects whose definitions it makes, alters or removes, and drops those that it drops.
	changes, drops []seqevent.Unit
	// reads lists the objects from whose definitions it derives the subject's, and references the parents of its foreign keys.
	reads, references []seqevent.Unit
	moves             [][2]seqevent.Unit
	// options is equal for two CREATE DATABASE statements that are sure to have the same effect.
	options string
}

func (s *ddl) createsDatabase() bool { return s.verb == "CREATE" && s.noun == "DATABASE" }

// createsTable is also true of a view.
func (s *ddl) createsTable() bool {
	return s.verb == "CREATE" && (s.noun == "TABLE" || s.noun == "VIEW")
}

// removes lists the names under which it leaves no object.
func (s *ddl) removes() []seqevent.Unit {
	names := slices.Clone(s.drops)
	for _, move := range s.moves {
		names = append(slices.DeleteFunc(names, func(u seqevent.Unit) bool { return u == move[1] }), move[0])
	}
	return names
}

// parseDDL returns nil for an event that is no statement about a database or an object in one.
func parseDDL(e binlog.Event, foldsCase bool) *ddl {
	if e.Type() != binlog.TypeQuery {
		return nil
	}
	q, err := binlog.ParseQuery(e)
	if err != nil { // the channel has parsed it before
		return nil
	}
	o := sqltext.ReadOutline(rowcodec.ToUTF8(q.SQL, q.ClientCollation()), string(q.DB), q.SQLMode())
	if o.Noun == "" || o.Temporary || !slices.Contains([]string{"CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE"}, o.Verb) {
		return nil
	}
	s := &ddl{verb: o.Verb, noun: o.Noun, conditional: o.Conditional, subject: o.Subjects[0].Fold(foldsCase)}
	if o.Verb == "TRUNCATE" { // it changes no definition
		return s
	}
	switch o.Noun {
	case "TRIGGER":
		s.changes = []seqevent.Unit{{DB: s.subject.DB, Table: strings.ToLower(o.Name) + " (a trigger)"}}
	case "DATABASE":
		if s.createsDatabase() {
			s.options = databaseOptions(o.Rest, q.Session(e))
			return s
		}
		s.changes = []seqevent.Unit{s.subject}
	case "FUNCTION", "PROCEDURE":
		s.changes = []seqevent.Unit{function(s.subject.DB, o.Name)}
	case "TABLE", "VIEW", "INDEX":
		s.readTables(o, string(q.DB), foldsCase)
	}
	if o.Verb == "DROP" && o.Noun != "INDEX" {
		s.drops = s.changes
	}
	return s
}

func function(db, name string) seqevent.Unit {
	return seqevent.Unit{DB: db, Table: strings.ToLower(name) + "()"}
}

func (s *ddl) readTables(o *sqltext.Outline, db string, foldsCase bool) {
	for _, m := range o.Subjects {
		s.changes = append(s.changes, m.Fold(foldsCase))
	}
	for _, move := range o.Moves {
		s.moves = append(s.moves, [2]seqevent.Unit{move[0].Fold(foldsCase), move[1].Fold(foldsCase)})
		s.changes = append(s.changes, move[1].Fold(foldsCase))
	}
	for _, key := range o.References {
		s.references = append(s.references, key.Parent.Fold(foldsCase))
	}
	switch {
	case o.Model.Table != "":
		s.reads = append(s.reads, o.Model.Fold(foldsCase))
	case o.Noun == "VIEW" && o.Verb != "DROP":
		for _, u := range selectedFrom(o.Rest, db) {
			s.reads = append(s.reads, u.Fold(foldsCase))
		}
	case o.Noun == "TABLE" && o.Verb == "CREATE":
		s.reads = append(s.reads, seqevent.Unit{DB: s.subject.DB}) // for its default character set
	}
}

// selectedFrom lists the tables, views and functions that a query names. It may list
// other names too, such as built-in functions and common table expressions.
func selectedFrom(r sqltext.Tokens, db string) (all []seqevent.Unit) {
	// inFrom tells, for each open parenthesis, whether a comma there leads to another table.
	inFrom, atTable := []bool{false}, false
	for !r.Ended() {
		depth := len(inFrom) - 1
		switch {
		case r.Take("FROM", "JOIN", "STRAIGHT_JOIN", "TABLE"):
			inFrom[depth], atTable = true, true
		case r.Take("SELECT", "WITH", "VALUES", "WHERE", "HAVING", "LIMIT"):
			inFrom[depth], atTable = false, false
		case r.Take("("):
			inFrom = append(inFrom, atTable)
		case r.Take(")"):
			inFrom, atTable = inFrom[:max(depth, 1)], false
		case r.Take(","):
			atTable = inFrom[depth]
		case r.Take("{", "OJ", "LATERAL"):
		case r.AtName():
			m := r.Table(db)
			if r.At("(") {
				all = append(all, function(m.DB, m.Table))
			} else if atTable {
				all = append(all, m.Object)
			}
			atTable = false
		default:
			r.Next()
		}
	}
	return slices.DeleteFunc(all, func(u seqevent.Unit) bool { return u.DB == "" })
}

// databaseOptions spells the options of a CREATE DATABASE in one way, with the settings that complete them.
func databaseOptions(r sqltext.Tokens, session binlog.Session) string {
	options := map[string]string{}
	for r.TakeAll("DEFAULT"); !r.Ended(); r.TakeAll("DEFAULT") {
		name := r.Keyword()
		if name == "CHARACTER" || name == "CHAR" {
			name = "CHARSET"
		}
		r.Next()
		r.TakeAll("SET", "=")
		value, isText := r.Text()
		if !isText {
			value = r.Name()
		}
		options[name] = strings.ToLower(value)
	}
	characters := fmt.Sprint("collation_server ", session.Server)
	if options["CHARSET"] != "" {
		characters = fmt.Sprint(options["CHARSET"], " by ", session.UTF8MB4)
	}
	return cmp.Or(options["COLLATE"], characters) + ", encryption " + cmp.Or(options["ENCRYPTION"], "n")
}

// withCondition returns a transaction's body with IF NOT EXISTS in its CREATE DATABASE, or IF EXISTS in its DROP.
func withCondition(body []byte) (out []byte) {
	visitAll(body, func(e binlog.Event) {
		q, err := binlog.ParseQuery(e)
		if err != nil {
			out = append(out, e...)
			return
		}
		r, condition := sqltext.NewTokens(q.SQL, q.SQLMode()), " IF EXISTS"
		if r.At("CREATE") {
			condition = " IF NOT EXISTS"
		}
		r.Next()
		_, at := r.Span()
		out = binlog.AppendQueryLike(out, e, q, string(q.SQL[:at])+condition+string(q.SQL[at:]))
	})
	return out
}
