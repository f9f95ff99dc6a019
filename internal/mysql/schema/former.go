package schema

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// former is the names that a table and its columns once had. Filters and scripts go by name, and
// must keep hiding what they hid. It is kept for a table whose definition is unknown too, and
// passes to the table that takes its place: one that is made anew, or swapped in by a migration.
type former struct {
	// Tables has the database and the name, oldest first.
	Tables [][2]string `json:"tables,omitempty"`
	// Columns has each renamed column's names, oldest first, under its present name in lower case.
	// An entry outlasts its column: a later column of that name is taken to hold the same kind of data.
	Columns map[string][]string `json:"columns,omitempty"`
}

func (f former) IsZero() bool { return len(f.Tables)+len(f.Columns) == 0 }

func appendNew[T comparable](list []T, values ...T) []T {
	list = slices.Clone(list)
	for _, value := range values {
		if !slices.Contains(list, value) {
			list = append(list, value)
		}
	}
	return list
}

// after returns the names once an alteration is applied.
func (f former) after(a *alteration) former {
	renamed := maps.Clone(a.renamedColumns)
	for _, clause := range a.columns {
		if clause.replaces != "" {
			renamed[strings.ToLower(clause.replaces)] = clause.Name
		}
	}
	columns := map[string][]string{}
	maps.Copy(columns, f.Columns)
	for from, to := range renamed {
		to = strings.ToLower(to)
		// The column's own names come first, and then those that the new name has stood for.
		names := appendNew(appendNew(f.Columns[from], from), f.Columns[to]...)
		if names = slices.DeleteFunc(names, func(name string) bool { return name == to }); len(names) > 0 {
			columns[to] = names
		}
	}
	return former{f.Tables, columns}
}

// movedFrom adds a name of the table, unless that is only a migration's name for a copy of it.
func (f former) movedFrom(from, to sqltext.Object) former {
	if from.DB != to.DB || pattern.Base(from.Table) != pattern.Base(to.Table) {
		f.Tables = appendNew(f.Tables, [2]string{from.DB, from.Table})
	}
	return f
}

// inherit adds the names of the table that this one replaces.
func (f former) inherit(other former) former {
	columns := map[string][]string{}
	maps.Copy(columns, f.Columns)
	for name, names := range other.Columns {
		columns[name] = appendNew(names, columns[name]...)
	}
	return former{appendNew(other.Tables, f.Tables...), columns}
}

// generatedCreate matches the start of a CREATE TABLE as the server writes it.
var generatedCreate = regexp.MustCompile("^CREATE TABLE [^\n]+ \\(\n  \\S")

// copiedNames returns the former names of those columns of a new table that may be copies of renamed ones.
//
// In row format the server logs CREATE TABLE … SELECT as a definition of its own writing, which does not
// name the query's tables. So in such a definition a column counts as a copy of any that has its name.
// A definition that a person wrote counts as a copy of each table all of whose columns it has.
func (c definitions) copiedNames(created *table, sql string) (names former) {
	generated := generatedCreate.MatchString(sql)
	var sources []sqltext.Object
	for _, db := range c {
		for name := range db.renamed {
			sources = append(sources, sqltext.Object{DB: db.Name, Table: name})
		}
	}
	slices.SortFunc(sources, func(a, b sqltext.Object) int { return strings.Compare(a.String(), b.String()) })
	for _, o := range sources {
		source := c.table(o)
		whole := source.known() && !slices.ContainsFunc(source.Columns, func(c column) bool { return created.find(c.Name) < 0 })
		if generated || whole {
			shared := maps.Clone(source.Former.Columns)
			maps.DeleteFunc(shared, func(name string, _ []string) bool { return created.find(name) < 0 })
			names = former{Columns: shared}.inherit(names)
		}
	}
	return names
}

// fill gives a table its former names.
func (f former) fill(t *rowcodec.Table) {
	for _, name := range f.Tables {
		t.Former = append(t.Former, sqltext.Object{DB: name[0], Table: name[1]})
	}
	for i := range t.Columns {
		t.Columns[i].Former = f.Columns[strings.ToLower(t.Columns[i].Name)]
	}
}
