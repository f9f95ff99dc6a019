package schema

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// edits replace single tokens, so that the comments around them, versioned ones too, stay whole.
type edits []edit

type edit struct {
	sqltext.Span
	text string
}

func (e *edits) put(at sqltext.Span, text string) { *e = append(*e, edit{at, text}) }

// apply returns s itself if there are no edits.
func (e edits) apply(s *Statement) *Statement {
	if len(e) == 0 {
		return s
	}
	slices.SortStableFunc(e, func(a, b edit) int { return a.From - b.From })
	var b strings.Builder
	done := 0
	for _, x := range e {
		if x.From >= done {
			b.WriteString(s.SQL[done:x.From])
			b.WriteString(x.text)
			done = x.To
		}
	}
	edited := *s
	edited.SQL, edited.Raw = b.String()+s.SQL[done:], ""
	return &edited
}

// rename makes m stand for another object, where a name without a database is in db.
func (e *edits) rename(m sqltext.Mention, to sqltext.Object, db string) {
	if m.Qualified() && to.DB != m.DB {
		e.put(m.DBSpan, sqltext.QuoteName(to.DB))
	} else if !m.Qualified() && to.DB != db && m.NameSpan != (sqltext.Span{}) {
		e.put(sqltext.SpanOf(m.NameSpan.From, m.NameSpan.From), sqltext.QuoteName(to.DB)+".")
	}
	if m.Table != "" && to.Table != m.Table {
		e.put(m.NameSpan, sqltext.QuoteName(to.Table))
	}
}

// Rewrite returns a statement with other names for the databases and tables in
// it, and in its DB and Objects. An Object without a Table is a database.
// The bodies of triggers, routines and events stay as they are.
func Rewrite(s *Statement, rename func(sqltext.Object) sqltext.Object) *Statement {
	o, db := readOutline(s), s.DB
	if db != "" {
		db = rename(sqltext.Object{DB: db}).DB
	}
	var e edits
	for _, m := range slices.Concat(o.Subjects, o.Other) {
		if o.Trigger.NameSpan == (sqltext.Span{}) {
			e.rename(m, rename(m.Object), db)
			continue
		}
		to := rename(m.Object) // a trigger goes where its table goes
		e.rename(o.Trigger, to, db)
		e.rename(m, to, to.DB)
	}
	for _, key := range o.References {
		e.rename(key.Parent, rename(key.Parent.Object), rename(o.Subjects[0].Object).DB)
	}
	if o.Noun == "VIEW" && o.Verb != "DROP" {
		e.renameInQuery(o.rest, rename, db)
	}
	if o.Noun == "TABLE" && (o.Verb == "CREATE" || o.Verb == "ALTER") {
		e.renameConstraints(o.rest, o.Subjects[0].Table, rename(o.Subjects[0].Object).Table)
	}
	out := *e.apply(s)
	out.DB, out.Objects = db, nil
	seen := map[sqltext.Object]bool{}
	for _, object := range s.Objects {
		if object = rename(object); !seen[object] {
			seen[object], out.Objects = true, append(out.Objects, object)
		}
	}
	return &out
}

var constraintNumber = regexp.MustCompile(`^_(ibfk|chk)_\d+$`)

// renameConstraints follows the server, which names a constraint after its table.
func (e *edits) renameConstraints(r reader, from, to string) {
	for from != to && !r.Ended() {
		if !r.Take("CONSTRAINT", "CHECK") && (!r.Take("FOREIGN") || !r.Take("KEY")) {
			r.Next()
		} else if ahead := r; ahead.AtName() {
			if number, ok := strings.CutPrefix(ahead.Name(), from); ok && constraintNumber.MatchString(number) {
				e.put(sqltext.SpanOf(r.Span()), sqltext.QuoteName(to+number))
			}
		}
	}
}

// Narrow returns what of a statement concerns the objects to keep, or nil if
// nothing does. It fails for one that would bring in rows from a table that is not kept.
func Narrow(s *Statement, keep func(sqltext.Object) bool) (*Statement, error) {
	o := readOutline(s)
	if len(o.Subjects) == 0 {
		if slices.ContainsFunc(s.Objects, keep) {
			return s, nil
		}
		return nil, nil
	}
	kept := make([]bool, len(o.Subjects))
	if o.Exchanges {
		if a, b := o.Subjects[0].Object, o.Other[0].Object; keep(a) && !keep(b) {
			return nil, errRowsNotCarried(b, a)
		} else if keep(b) && !keep(a) {
			return nil, errRowsNotCarried(a, b)
		}
	}
	// origin gives the first name of each table that has moved, by its present one.
	origin := map[sqltext.Object]sqltext.Object{}
	for i, move := range o.Moves {
		first, moved := origin[move[0]]
		if !moved {
			first = move[0]
		}
		delete(origin, move[0])
		origin[move[1]] = first
		if o.Verb == "RENAME" && keep(first) {
			kept[2*i], kept[2*i+1] = true, true
		}
	}
	for _, move := range o.Moves {
		if first, stays := origin[move[1]]; stays && keep(move[1]) && !keep(first) {
			return nil, errRowsNotCarried(first, move[1])
		}
	}
	for i, m := range o.Subjects {
		kept[i] = kept[i] || o.Verb != "RENAME" && keep(m.Object)
	}
	if !slices.Contains(kept, true) {
		return nil, nil
	} else if !slices.Contains(kept, false) {
		return s, nil
	}
	return o.only(s, kept), nil
}

func errRowsNotCarried(from, to sqltext.Object) error {
	return fmt.Errorf("%s gets the rows of %s, which the flow does not carry; copy %[1]s to the target by hand and `binweave moray skip` "+
		"the statement, or start a new flow with `snapshot: true` that includes both", to, from)
}

// only returns a statement with some of its list of tables.
func (o *outline) only(s *Statement, kept []bool) *Statement {
	var e edits
	var objects []sqltext.Object
	seen := map[sqltext.Object]bool{}
	for i, m := range o.Subjects {
		if i > 0 && (!kept[i] || len(objects) == 0) {
			e.put(o.Separators[i-1], "")
		}
		switch {
		case kept[i] && !seen[m.Object]:
			seen[m.Object], objects = true, append(objects, m.Object)
		case !kept[i] && m.Qualified():
			e.put(sqltext.SpanOf(m.DBSpan.From, m.NameSpan.To), " ")
		case !kept[i]:
			e.put(m.NameSpan, " ")
		}
	}
	out := e.apply(s)
	out.Objects = objects
	return out
}

// ForTarget returns a statement as a copy of the source must run it: without
// the START TRANSACTION of a logged CREATE TABLE … SELECT, and with an event disabled.
func ForTarget(s *Statement) *Statement {
	var e edits
	o := readOutline(s)
	r := o.rest
	switch {
	case o.Verb == "CREATE" && o.Noun == "TABLE":
		for r.Seek("START") {
			start := sqltext.SpanOf(r.Span())
			r.Next()
			if r.At("TRANSACTION") {
				e.put(start, "")
				e.put(sqltext.SpanOf(r.Span()), "")
			}
		}
	case o.Verb != "DROP" && o.Noun == "EVENT":
		// Every version takes this spelling, and only 8.2 and later take ON REPLICA.
		const disabled = "DISABLE ON SLAVE"
		r.Seek("ENABLE", "DISABLE", "COMMENT", "DO", ";")
		switch at := sqltext.SpanOf(r.Span()); {
		case r.At("ENABLE"):
			e.put(at, disabled)
		case r.Take("DISABLE"):
			if r.Take("ON") && r.At("REPLICA") {
				e.put(sqltext.SpanOf(r.Span()), "SLAVE")
			}
		case r.Done(): // the line break ends a comment
			e.put(at, "\n"+disabled)
		default:
			e.put(sqltext.SpanOf(at.From, at.From), " "+disabled+" ")
		}
	}
	return e.apply(s)
}
