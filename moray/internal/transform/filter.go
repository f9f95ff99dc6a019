package transform

import (
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

type filters struct {
	list      []config.Filter
	foldsCase bool
	byTable   cache[*rowcodec.Table, *tableFilter]
}

// tableFilter is what the filters do to one version of a table.
type tableFilter struct {
	skips [change.Delete + 1]bool
	// to has the columns that kept indexes, and is nil if those are all.
	to   *rowcodec.Table
	kept []int
	// lostKey names a column of the key that is left out.
	lostKey string
	// renamedIn is a column that an allow-list has only under a name that it has got by a rename.
	renamedIn *rowcodec.Column
}

func (f *filters) matching(db, table string) (matches []config.Filter) {
	for _, x := range f.list {
		if (pattern.Patterns{List: x.Tables, FoldsCase: f.foldsCase}).Match(db, table) {
			matches = append(matches, x)
		}
	}
	return matches
}

func (f *filters) skips(o sqltext.Object, op string) bool {
	return slices.ContainsFunc(f.matching(o.DB, o.Table), func(x config.Filter) bool { return slices.Contains(x.SkipOps, op) })
}

func (f *filters) filterFor(from *rowcodec.Table) *tableFilter {
	// What a filter hides stays hidden when the source renames the column or its table.
	s, matches := &tableFilter{}, f.matching(from.DB, from.Name)
	for _, name := range from.Former {
		matches = append(matches, f.matching(name.DB, name.Table)...)
	}
	for op := change.Insert; op <= change.Delete; op++ {
		s.skips[op] = f.skips(sqltext.Object{DB: from.DB, Table: from.Name}, op.String())
	}
	names := func(list []string, c rowcodec.Column) bool {
		return slices.ContainsFunc(list, func(name string) bool {
			return strings.EqualFold(name, c.Name) || slices.Contains(c.Former, strings.ToLower(name))
		})
	}
	hidden := func(c rowcodec.Column) bool {
		return slices.ContainsFunc(matches, func(x config.Filter) bool {
			return names(x.SkipColumns, c) || len(x.Columns) > 0 && !names(x.Columns, c)
		})
	}
	for i, c := range from.Columns {
		if len(c.Former) > 0 && !hidden(c) && slices.ContainsFunc(matches, func(x config.Filter) bool {
			return len(x.Columns) > 0 && !names(x.Columns, rowcodec.Column{Name: c.Former[0]})
		}) {
			s.renamedIn = &from.Columns[i]
		}
	}
	if !slices.ContainsFunc(from.Columns, hidden) {
		return s
	}
	// A generated column may give away one that is hidden.
	revealing := slices.ContainsFunc(from.Columns, func(c rowcodec.Column) bool { return !c.Generated && hidden(c) })
	s.to = &rowcodec.Table{DB: from.DB, Name: from.Name, Former: from.Former, Like: from.Like}
	for i, c := range from.Columns {
		wanted := slices.Contains(from.Key, i) || slices.ContainsFunc(matches, func(x config.Filter) bool { return names(x.Columns, c) })
		if !hidden(c) && (!c.Generated || !revealing || wanted) {
			s.kept, s.to.Columns = append(s.kept, i), append(s.to.Columns, c)
		}
	}
	for _, i := range from.Key {
		place := slices.Index(s.kept, i)
		if place < 0 {
			s.lostKey, s.to.Key = from.Columns[i].Name, nil
			break
		}
		s.to.Key = append(s.to.Key, place)
	}
	return s
}

func (f *filters) apply(t *change.Txn) error {
	if t.Statement != nil {
		if err := f.statement(t); err != nil {
			return err
		}
	}
	passed := t.Changes[:0]
	for _, c := range t.Changes {
		switch s := f.byTable.get(c.Table, func() *tableFilter { return f.filterFor(c.Table) }); {
		case s.skips[c.Op]:
			continue
		case s.renamedIn != nil:
			return change.Haltf(t.ID, c.Table.String(), "a filter's columns have %s, but not %s, from which the source has renamed it; "+
				"add %[2]s to columns to carry it, or to skip_columns to leave it out", s.renamedIn.Name, s.renamedIn.Former[0])
		case s.to == nil:
		case len(s.kept) == 0:
			return change.Haltf(t.ID, c.Table.String(), "the filters leave none of its columns; correct their names, or exclude the table")
		case s.lostKey != "" && c.Op != change.Insert:
			return change.Haltf(t.ID, c.Table.String(), "a filter leaves out %s, which is in the key, so this %s could hit another row; "+
				"keep the column, or add skip_ops: [update, delete]", s.lostKey, c.Op)
		default:
			c.Table, c.Before, c.After = s.to, s.row(c.Before), s.row(c.After)
			t.Size += (len(c.Before) + len(c.After)) * valueSize
		}
		passed = append(passed, c)
	}
	clear(t.Changes[len(passed):])
	t.Changes = passed
	return nil
}

func (s *tableFilter) row(from rowcodec.Row) rowcodec.Row {
	if from == nil {
		return nil
	}
	to := make(rowcodec.Row, len(s.kept))
	for place, i := range s.kept {
		to[place] = from[i]
	}
	return to
}

func (f *filters) statement(t *change.Txn) (err error) {
	action := schema.Describe(t.Statement)
	for _, move := range action.Moves {
		if from, to := move[0], move[1]; isShadow(from) && pattern.Base(from.Table) == to.Table &&
			slices.ContainsFunc([]string{"insert", "update", "delete", "truncate"}, func(op string) bool { return f.skips(to, op) }) {
			return change.Haltf(t.ID, to.String(), "this would put %s in its place, which lacks what skip_ops has kept on the target; "+
				"alter the table there by hand, drop the copy, and `binweave moray skip` the statement", from.Table)
		}
	}
	pairs := action.Moves
	if o := t.Statement.Objects; action.Exchanges && len(o) == 2 {
		pairs = [][2]sqltext.Object{{o[0], o[1]}}
	}
	for _, pair := range pairs {
		if !slices.Equal(f.columnRules(pair[0]), f.columnRules(pair[1])) {
			return change.Haltf(t.ID, pair[0].String(), "this would move its rows to %s, whose columns are filtered otherwise; "+
				"give both names the same filters, and clear on the target what they should have hidden", pair[1])
		}
	}
	if !action.Empties {
		return nil
	}
	op := strings.ToLower(action.Verb)
	if action.Verb == "ALTER" {
		op = partitionVerb(t.Statement)
	}
	t.Statement, err = schema.Narrow(t.Statement, func(o sqltext.Object) bool {
		// The tools drop their copies to make room for the next, and a swap cannot do without that.
		return !f.skips(o, op) || action.Verb == "DROP" && isShadow(o)
	})
	if err != nil {
		return &change.HaltError{ID: t.ID, Err: err}
	}
	return nil
}

// columnRules returns what the filters say of a table's columns, in a form to compare.
func (f *filters) columnRules(o sqltext.Object) (rules []string) {
	for _, x := range f.matching(o.DB, o.Table) {
		for _, name := range x.SkipColumns {
			rules = append(rules, "skip "+strings.ToLower(name))
		}
		if len(x.Columns) > 0 {
			kept := strings.Split(strings.ToLower(strings.Join(x.Columns, "\x00")), "\x00")
			slices.Sort(kept)
			rules = append(rules, "keep "+strings.Join(kept, "\x00"))
		}
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

func isShadow(o sqltext.Object) bool { return pattern.Base(o.Table) != o.Table }

// partitionVerb tells how an ALTER TABLE empties partitions.
func partitionVerb(s *change.Statement) string {
	for tokens := sqltext.NewTokens([]byte(s.SQL), s.Session.SQLMode); tokens.Seek("TRUNCATE"); {
		tokens.Next()
		if tokens.At("PARTITION") {
			return "truncate"
		}
	}
	return "drop"
}
