package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// step works out what one statement changes, and leaves the catalogs alone.
type step struct {
	*outline
	now, given definitions
	folds      bool
	databases  []database
	tables     map[sqltext.Object]*table
	order      []sqltext.Object
}

func follow(now, given definitions, statement *Statement, folds bool) Entry {
	s := step{outline: readOutline(statement), now: now, given: given, folds: folds, tables: map[sqltext.Object]*table{}}
	if s.Noun == "" || s.Temporary {
		return Entry{}
	}
	name := s.Subjects[0].Fold(folds)
	switch s.Verb + " " + s.Noun {
	case "CREATE DATABASE", "ALTER DATABASE":
		s.defineDatabase(name.DB)
	case "DROP DATABASE":
		s.databases = []database{{Name: name.DB, Whole: true, Gone: true}}
	case "CREATE TABLE":
		s.create(name)
	case "ALTER TABLE", "CREATE INDEX", "DROP INDEX":
		s.alter(name)
	case "DROP TABLE", "DROP VIEW":
		for _, m := range s.Subjects {
			// IF EXISTS skips an object of the other kind.
			o := m.Fold(folds)
			if t := now.table(o); s.Noun == "TABLE" && !t.View || s.Noun == "VIEW" && !t.known() && !t.neverSeen() {
				s.put(o, &table{Gone: true, Former: t.Former})
			}
		}
	case "CREATE VIEW", "ALTER VIEW":
		if !s.Conditional || !now.table(name).known() {
			s.put(name, &table{View: true})
		}
	case "CREATE TRIGGER", "DROP TRIGGER":
		s.defineTrigger(name)
	}
	for _, move := range s.Moves {
		s.move(move[0].Fold(folds), move[1].Fold(folds))
	}
	return s.entry()
}

func (s *step) entry() (e Entry) {
	for _, d := range s.databases {
		if d != s.now[d.Name].database {
			e.Databases = append(e.Databases, d)
		}
	}
	for _, o := range s.order {
		if t := s.tables[o]; !bytes.Equal(t.marshal(), s.now.table(o).marshal()) {
			e.Tables = append(e.Tables, tableEntry{o.DB, o.Table, t})
		}
	}
	return e
}

func (t *table) marshal() []byte {
	data, _ := json.Marshal(t) // it has nothing that can fail
	return data
}

func (s *step) put(o sqltext.Object, t *table) {
	if s.tables[o] == nil {
		s.order = append(s.order, o)
	}
	s.tables[o] = t
}

// get returns a table that the statement mentions, which is the moment to adopt a given one.
func (s *step) get(o sqltext.Object) *table {
	if t := s.tables[o]; t != nil {
		return t
	}
	t := s.now.table(o)
	if offered := s.given.givenTable(o); t.neverSeen() && offered != nil {
		offered.Former = t.Former
		s.put(o, offered)
		return offered
	}
	return t
}

func (s *step) database(name string) database {
	d := s.now[name].database
	if given := s.given[name].Charset; d.Charset == "" && !d.Gone && given != "" {
		d.Name, d.Charset = name, given
		s.databases = append(s.databases, d)
	}
	return d
}

func (s *step) defineDatabase(name string) {
	a, d := newAlteration(s.rest), s.database(name)
	a.readOptions()
	if a.charset == byDefault || a.charset == "" && s.Verb == "CREATE" {
		a.charset = cmp.Or(rowcodec.CharsetOf(a.Session.Server), rowcodec.UnknownCharset)
	}
	switch {
	case s.Verb == "ALTER" && a.charset != "":
		d.Name, d.Charset, d.Presumed, d.Gone = name, a.charset, false, false
	case s.Verb == "ALTER":
		return
	case !s.Conditional || d.Gone:
		d = database{Name: name, Charset: a.charset, Whole: true}
	case d.Name == "": // with a Name, something in it has been seen, so it was there
		d = database{Name: name, Charset: a.charset, Presumed: true}
	}
	s.databases = []database{d}
}

func (s *step) create(name sqltext.Object) {
	doubtful := false
	if s.Conditional {
		old := s.get(name)
		if !old.Gone && (!old.neverSeen() || len(old.Triggers) > 0) {
			return
		}
		doubtful = !old.Gone
	}
	names := s.now.table(name).Former.inherit(s.now.table(sqltext.Object{DB: name.DB, Table: pattern.Base(name.Table)}).Former)
	if len(s.Other) > 0 {
		model := s.Other[0].Fold(s.folds)
		t := s.get(model).clone()
		names = names.inherit(former{Columns: t.Former.Columns})
		t.Foreign, t.Triggers, t.Doubtful = nil, nil, t.Doubtful || doubtful
		if !t.known() {
			t = &table{Lost: fmt.Sprintf("it was made like %s, which is unknown too", model)}
		}
		t.Former = names
		s.put(name, t)
		return
	}
	a, t := newAlteration(s.rest), &table{Doubtful: doubtful}
	err := a.readCreate()
	if a.charset == "" || a.charset == byDefault {
		d := s.database(name.DB)
		a.charset = d.Charset
		if d.Presumed {
			t.Presumed = d.Charset
		}
	}
	if err == nil {
		t, err = a.apply(t, name.Table)
	}
	if err != nil {
		t = &table{Lost: "its CREATE TABLE could not be followed: " + err.Error()}
	}
	t.Former = s.now.copiedNames(t, a.SQL).inherit(names)
	s.put(name, t)
}

func (s *step) alter(name sqltext.Object) {
	old := s.get(name)
	a := newAlteration(s.rest)
	var err error
	switch s.Verb {
	case "CREATE":
		a.indexes = []index{{Name: s.Index, Unique: s.Unique, Parts: a.readParts()}}
	case "DROP":
		a.droppedIndexes[strings.ToLower(s.Index)] = true
	default:
		err = a.readAlter()
	}
	names := old.Former.after(a)
	if !old.known() {
		t := old.clone()
		t.Former = names
		s.put(name, t)
		return
	}
	if a.charset == byDefault {
		a.charset = cmp.Or(s.database(name.DB).Charset, rowcodec.UnknownCharset)
	}
	if a.converted == byDefault { // that of the session's database, oddly, and not the table's
		a.converted = cmp.Or(rowcodec.CharsetOf(a.Session.Server), rowcodec.UnknownCharset)
		if a.DB != "" {
			a.converted = cmp.Or(s.database(sqltext.Object{DB: a.DB}.Fold(s.folds).DB).Charset, rowcodec.UnknownCharset)
		}
	}
	var t *table
	if err == nil {
		t, err = a.apply(old, name.Table)
	}
	if err != nil {
		// A definition given only now may be that of after this statement, so its Source is not used up.
		t = &table{Lost: "an ALTER TABLE could not be followed: " + err.Error(), Triggers: old.Triggers, Source: s.now.table(name).Source}
	}
	t.Former = names
	s.put(name, t)
}

func (s *step) move(from, to sqltext.Object) {
	t := s.get(from).clone()
	if !t.known() && t.Lost == "" && !t.View {
		t.Gone, t.Lost = false, fmt.Sprintf("it was renamed from %s, which is unknown too", from)
	}
	for i, f := range t.Foreign {
		if number, ok := strings.CutPrefix(f.Name, from.Table+foreignInfix); ok {
			t.Foreign[i].Name = to.Table + foreignInfix + number
		}
	}
	s.put(from, &table{Gone: true, Former: t.Former})
	t.Former = t.Former.movedFrom(from, to).inherit(cmp.Or(s.tables[to], s.now.table(to)).Former)
	s.put(to, t)
}

func (s *step) defineTrigger(on sqltext.Object) {
	name := strings.ToLower(s.Name)
	owner, exists := s.now[on.DB].triggers[name]
	if s.Verb == "DROP" && exists {
		on.Table = owner
		t := s.get(on).clone()
		t.Triggers = slices.DeleteFunc(t.Triggers, func(other string) bool { return other == name })
		s.put(on, t)
	} else if s.Verb == "CREATE" && !exists {
		t := s.get(on).clone()
		if !slices.Contains(t.Triggers, name) {
			t.Triggers, t.Gone = append(t.Triggers, name), false
		}
		s.put(on, t)
	}
}
