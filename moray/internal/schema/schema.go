// Package schema knows what each table looked like at each point of a log, and
// reads and rewrites the DDL that leads from one point to the next.
//
//   - DDL is read token by token and trusted to be valid, since MySQL has run it.
//   - What cannot be followed makes a table unknown. That stops nothing until its rows are needed.
//   - A table map is the truth. A definition only adds what the map leaves out.
//   - Version n is the entries 1 to n of a folder. Each holds the definitions that
//     one statement left behind, so no release has to read old SQL the same way again.
package schema

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/store"
)

const entryFormat = 1

// Options says where a history lies.
type Options struct {
	Store  store.Values
	Folder string
	// FoldsCase is set if the source logs rows under names in lower case.
	FoldsCase bool
	// Given defines tables that are met before any CREATE: the output of mysqldump --no-data, say.
	Given config.Document
}

// History is the definitions at one point, and the stored changes that led there. It serves one goroutine.
type History struct {
	opts       Options
	version    int
	now, given catalog
	last       map[sqltext.Object]*rowcodec.Table
}

// Open returns the definitions as they were at a version, of which 0 has none.
// Later versions are replaced as the log is read again.
func Open(ctx context.Context, opts Options, version int) (*History, error) {
	h := &History{opts: opts, version: version, now: catalog{}, last: map[sqltext.Object]*rowcodec.Table{}}
	h.given = readGiven(opts.Given.Text, opts.FoldsCase)
	if version == 0 {
		return h, nil
	}
	stored, err := opts.Store.List(ctx, opts.Folder)
	if err != nil {
		return nil, fmt.Errorf("reading the schema history: %w", err)
	}
	var pieces []byte
	for n := 1; n <= version; n++ {
		data, ok := stored[strconv.Itoa(n)]
		if !ok {
			return nil, change.Haltf(binlog.GTID{}, "", "the schema history has lost %s/%d, one of the %d entries that the checkpoint needs; "+
				"restore it, or start a new flow with `snapshot: true`", opts.Folder, n, version)
		}
		var e entry
		err := statefile.Decode(data, entryFormat, &e)
		if pieces = append(pieces, e.Piece...); err == nil && pieces != nil && (!e.More || n == version) {
			err, pieces = statefile.Decode(pieces, entryFormat, &e), nil
		}
		if err != nil {
			return nil, change.Haltf(binlog.GTID{}, "", "schema history %s/%d: %w", opts.Folder, n, err)
		}
		h.now.apply(e)
	}
	return h, nil
}

// Version names the present point, all of which is stored.
func (h *History) Version() int { return h.version }

// Apply follows a statement. Only the store can make it fail: a table whose
// DDL it cannot follow becomes unknown, and keeps the reason for Table to give.
func (h *History) Apply(ctx context.Context, s *change.Statement) error {
	return h.commit(ctx, follow(h.now, h.given, s, h.opts.FoldsCase))
}

// ApplyDoubtful is Apply for a statement that may have changed temporary tables instead of the
// real ones. Each table that it would change becomes unknown, since neither definition can be trusted.
func (h *History) ApplyDoubtful(ctx context.Context, s *change.Statement) error {
	e := follow(h.now, h.given, s, h.opts.FoldsCase)
	for i, t := range e.Tables {
		e.Tables[i].Table = &table{Lost: "DDL in the log may have changed it, or a temporary table of that name", Triggers: t.Table.Triggers, Former: t.Table.Former}
	}
	return h.commit(ctx, e)
}

func (h *History) commit(ctx context.Context, e entry) error {
	if len(e.Databases)+len(e.Tables) == 0 {
		return nil
	}
	values := e.encode()
	for i, value := range values {
		if err := h.opts.Store.Put(ctx, h.opts.Folder+"/"+strconv.Itoa(h.version+1+i), value); err != nil {
			return fmt.Errorf("storing the schema history: %w", err)
		}
	}
	h.version += len(values)
	for _, d := range e.Databases {
		if d.Gone {
			for name := range h.now[d.Name].tables {
				delete(h.last, sqltext.Object{DB: d.Name, Table: name})
			}
		}
	}
	h.now.apply(e)
	for _, t := range e.Tables {
		if t.Table.Gone {
			delete(h.last, sqltext.Object{DB: t.DB, Table: t.Name})
		}
	}
	return nil
}

// Table returns the version of a table that a table map stands for. The result
// holds until the next Apply. An unknown or contradicted definition is a *change.HaltError.
// Taking a definition from Options.Given makes a new Version.
func (h *History) Table(ctx context.Context, tableMap binlog.Event) (*rowcodec.Table, error) {
	m, err := readMap(tableMap)
	if err != nil {
		return nil, &change.HaltError{Table: m.name.String(), Err: err}
	}
	name := m.name.Fold(h.opts.FoldsCase)
	def := h.now.table(name)
	fault, names := m.check(def), def.Former
	// The file also mends a definition, but not with the very one that has gone stale.
	if offered := h.given.offer(name); fault != nil && offered != nil && offered.Source != def.Source {
		offered.Former = names
		if unfit := m.check(offered); unfit != nil {
			fault = fmt.Errorf("%w; as for %s, %w", fault, h.opts.Given.Path, unfit)
		} else if err := h.commit(ctx, entry{Tables: []tableEntry{{name.DB, name.Table, offered}}}); err != nil {
			return nil, err
		} else {
			def, fault = offered, nil
		}
	}
	if fault != nil && m.Names == nil {
		return nil, change.Haltf(binlog.GTID{}, m.name.String(), "%w. Put its CREATE TABLE, as of this transaction, in the flow's source.schema file; "+
			"or start a new flow with `snapshot: true`; or, for rows yet to be logged, set binlog_row_metadata=FULL on the source", fault)
	} else if fault != nil {
		def = nil
	}
	t := m.table(def)
	names.fill(t)
	if !reflect.DeepEqual(t, h.last[name]) {
		h.last[name] = t
	}
	return h.last[name], nil
}

// Complete gives a table that was read from a server's dictionary what Table would say of it: the members of ENUM
// and SET, for which the dictionary prints ? in place of an emoji; the key, which may be on a prefix; and the former names.
func (h *History) Complete(t *rowcodec.Table) {
	def := h.now.table(sqltext.Object{DB: t.DB, Table: t.Name}.Fold(h.opts.FoldsCase))
	def.Former.fill(t)
	if !slices.EqualFunc(def.Columns, t.Columns, func(d column, c rowcodec.Column) bool { return strings.EqualFold(d.Name, c.Name) }) {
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
func (h *History) Tables(db string) []string {
	db = sqltext.Object{DB: db}.Fold(h.opts.FoldsCase).DB
	var names []string
	for _, c := range []catalog{h.now, h.given} {
		for name, t := range c[db].tables {
			if !t.Gone && !h.now.table(sqltext.Object{DB: db, Table: name}).Gone {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// IsView reports whether a name is known to be that of a view.
func (h *History) IsView(o sqltext.Object) bool {
	o = o.Fold(h.opts.FoldsCase)
	t := h.now.table(o)
	return t.View || t.unheard() && h.given.table(o).View
}

// TriggerTable names the table of a trigger that the history has seen made.
func (h *History) TriggerTable(db, trigger string) (table string, known bool) {
	table, known = h.now[sqltext.Object{DB: db}.Fold(h.opts.FoldsCase).DB].triggers[strings.ToLower(trigger)]
	return table, known
}

// Cascades reports whether a table is known to have a foreign key that changes
// its rows when the parent's change, which MySQL before 9.6 does not log.
func (h *History) Cascades(table sqltext.Object) bool {
	for _, f := range h.now.table(table.Fold(h.opts.FoldsCase)).Foreign {
		if f.Cascades {
			return true
		}
	}
	return false
}
