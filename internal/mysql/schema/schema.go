// Package schema knows what each table looked like at each point of a log, and
// reads and rewrites the DDL that leads from one point to the next.
//
//   - DDL is read token by token and trusted to be valid, since MySQL has run it.
//   - What cannot be followed makes a table unknown. That stops nothing until its rows are needed.
//   - A table map is the truth. A definition only adds what the map leaves out.
//   - An Entry holds the definitions that one statement left behind, so no release
//     has to read old SQL the same way again. The package itself stores nothing.
package schema

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Options configure a Catalog.
type Options struct {
	// FoldsCase is set if the source logs rows under names in lower case.
	FoldsCase bool
	// Given defines tables that are met before any CREATE: the output of mysqldump --no-data, say. GivenName is for messages.
	Given, GivenName string
	// Save is passed each change before it takes effect. If it fails, the change does not.
	Save func(context.Context, Entry) error
}

// Catalog is the definitions at one point of a log. It serves one goroutine.
type Catalog struct {
	opts       Options
	now, given definitions
	// last has what Table last returned, so that an unchanged table keeps its address.
	last map[sqltext.Object]*rowcodec.Table
}

// New returns a catalog that has seen no DDL.
func New(opts Options) *Catalog {
	return &Catalog{opts: opts, now: definitions{}, given: readGiven(opts.Given, opts.FoldsCase), last: map[sqltext.Object]*rowcodec.Table{}}
}

// Restore takes an entry that was saved. Entries must come in their order, before any other call.
func (c *Catalog) Restore(e Entry) { c.now.apply(e) }

// TableError says why a table's rows cannot be read.
type TableError struct {
	Table sqltext.Object
	// NeedsDefinition is set if the table's definition is unknown or contradicted, and otherwise its table map is at fault.
	NeedsDefinition bool
	Err             error
}

func (e *TableError) Error() string { return e.Table.String() + ": " + e.Err.Error() }
func (e *TableError) Unwrap() error { return e.Err }

// Apply follows a statement. Only Save can make it fail: a table whose
// DDL it cannot follow becomes unknown, and keeps the reason for Table to give.
func (c *Catalog) Apply(ctx context.Context, s *Statement) error {
	return c.commit(ctx, follow(c.now, c.given, s, c.opts.FoldsCase))
}

// ApplyDoubtful is Apply for a statement that may have changed temporary tables instead of the
// real ones. Each table that it would change becomes unknown, since neither definition can be trusted.
func (c *Catalog) ApplyDoubtful(ctx context.Context, s *Statement) error {
	e := follow(c.now, c.given, s, c.opts.FoldsCase)
	for i, t := range e.Tables {
		e.Tables[i].Table = &table{Lost: "DDL in the log may have changed it, or a temporary table of that name", Triggers: t.Table.Triggers, Former: t.Table.Former}
	}
	return c.commit(ctx, e)
}

func (c *Catalog) commit(ctx context.Context, e Entry) error {
	if len(e.Databases)+len(e.Tables) == 0 {
		return nil
	}
	if err := c.opts.Save(ctx, e); err != nil {
		return err
	}
	for _, d := range e.Databases {
		if d.Gone {
			for name := range c.now[d.Name].tables {
				delete(c.last, sqltext.Object{DB: d.Name, Table: name})
			}
		}
	}
	c.now.apply(e)
	for _, t := range e.Tables {
		if t.Table.Gone {
			delete(c.last, sqltext.Object{DB: t.DB, Table: t.Name})
		}
	}
	return nil
}

// Table returns the version of a table that a table map stands for. The result
// holds until the next Apply. An unknown or contradicted definition is a *TableError.
// Taking a definition from Options.Given saves an entry.
func (c *Catalog) Table(ctx context.Context, tableMap binlog.Event) (*rowcodec.Table, error) {
	m, err := readMap(tableMap)
	if err != nil {
		return nil, &TableError{Table: m.name, Err: err}
	}
	name := m.name.Fold(c.opts.FoldsCase)
	def := c.now.table(name)
	fault, names := m.check(def), def.Former
	// The file also replaces a definition, but not with the very one that has gone stale.
	if offered := c.given.givenTable(name); fault != nil && offered != nil && offered.Source != def.Source {
		offered.Former = names
		if unfit := m.check(offered); unfit != nil {
			fault = fmt.Errorf("%w; as for %s, %w", fault, c.opts.GivenName, unfit)
		} else if err := c.commit(ctx, Entry{Tables: []tableEntry{{name.DB, name.Table, offered}}}); err != nil {
			return nil, err
		} else {
			def, fault = offered, nil
		}
	}
	if fault != nil && m.Names == nil {
		return nil, &TableError{Table: m.name, NeedsDefinition: true, Err: fault}
	} else if fault != nil {
		def = nil
	}
	t := m.table(def)
	names.fill(t)
	if !reflect.DeepEqual(t, c.last[name]) {
		c.last[name] = t
	}
	return c.last[name], nil
}

// Complete gives a table that was read from a server's dictionary what Table would say of it: the members of ENUM
// and SET, for which the dictionary prints ? in place of an emoji; the key, which may be on a prefix; and the former names.
func (c *Catalog) Complete(t *rowcodec.Table) {
	def := c.now.table(sqltext.Object{DB: t.DB, Table: t.Name}.Fold(c.opts.FoldsCase))
	def.Former.fill(t)
	if !slices.EqualFunc(def.Columns, t.Columns, func(d column, live rowcodec.Column) bool { return strings.EqualFold(d.Name, live.Name) }) {
		return
	}
	t.Key = def.key(t.Columns)
	for i, d := range def.Columns {
		if len(d.Members) != len(t.Columns[i].Members) {
			continue
		}
		for n, member := range d.Members {
			t.Columns[i].Members[n] = string(member)
		}
	}
}

// Tables returns, sorted, the names of the tables and views that a database is
// known to have, from the log or from Options.Given.
func (c *Catalog) Tables(db string) []string {
	db = sqltext.Object{DB: db}.Fold(c.opts.FoldsCase).DB
	var names []string
	for _, all := range []definitions{c.now, c.given} {
		for name, t := range all[db].tables {
			if !t.Gone && !c.now.table(sqltext.Object{DB: db, Table: name}).Gone {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// IsView reports whether a name is known to be that of a view.
func (c *Catalog) IsView(o sqltext.Object) bool {
	o = o.Fold(c.opts.FoldsCase)
	t := c.now.table(o)
	return t.View || t.neverSeen() && c.given.table(o).View
}

// TriggerTable names the table of a trigger that the catalog has seen made.
func (c *Catalog) TriggerTable(db, trigger string) (table string, known bool) {
	table, known = c.now[sqltext.Object{DB: db}.Fold(c.opts.FoldsCase).DB].triggers[strings.ToLower(trigger)]
	return table, known
}
