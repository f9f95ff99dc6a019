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

// maxName is the most characters of a name in MySQL.
const maxName = 64

type renames struct {
	list      []config.Rename
	foldsCase bool
	// guarded is set if statements reach the target.
	guarded bool
	tables  cache[*rowcodec.Table, *rowcodec.Table]
}

func (r *renames) pattern(x config.Rename) pattern.Patterns {
	return pattern.Patterns{List: []pattern.Pattern{x.From}, FoldsCase: r.foldsCase}
}

// rule returns the index of the first that matches, or -1. A database matches if all its tables do.
func (r *renames) rule(o sqltext.Object) int {
	return slices.IndexFunc(r.list, func(x config.Rename) bool {
		if o.Table == "" {
			return r.pattern(x).Whole(o.DB)
		}
		return r.pattern(x).Match(o.DB, o.Table)
	})
}

func (r *renames) object(o sqltext.Object) sqltext.Object {
	i := r.rule(o)
	if i < 0 {
		return o
	}
	x, base := r.list[i], pattern.Base(o.Table)
	switch {
	case x.Table == "" || o.Table == "":
		return sqltext.Object{DB: x.DB, Table: o.Table}
	case base == o.Table || !r.pattern(x).Match(o.DB, base):
		return sqltext.Object{DB: x.DB, Table: x.Table}
	}
	// A copy of the old name becomes the same kind of copy of the new one.
	more, suffix, _ := strings.Cut(o.Table[1:], base)
	name := []rune(x.Table)
	name = name[:min(len(name), max(maxName-1-len(more)-len(suffix), 1))]
	return sqltext.Object{DB: x.DB, Table: "_" + more + string(name) + suffix}
}

// Renamed returns the name that a flow's renames give a table.
func Renamed(cfg config.Flow, foldsCase bool, o sqltext.Object) sqltext.Object {
	return (&renames{list: cfg.Renames, foldsCase: foldsCase}).object(o)
}

func (r *renames) table(from *rowcodec.Table) *rowcodec.Table {
	to, name := *from, r.object(sqltext.Object{DB: from.DB, Table: from.Name})
	to.DB, to.Name = name.DB, name.Table
	if from.Like.Table != "" {
		to.Like = r.object(from.Like)
	}
	to.Former = nil // a receiver's filters know the table by these names too
	for _, former := range from.Former {
		to.Former = append(to.Former, r.object(former))
	}
	return &to
}

func (r *renames) apply(t *change.Txn) error {
	if st := t.Statement; st != nil {
		if action := schema.Describe(st); r.guarded && (action.Empties || action.Exchanges || action.Moves != nil) {
			if i := slices.IndexFunc(st.Objects, func(o sqltext.Object) bool { return !isShadow(o) && r.merges(o) }); i >= 0 {
				return change.Haltf(t.ID, st.Objects[i].String(), "rename may put other tables into %s too, and this %s would take their rows with it; "+
					"do by hand what should be done and `binweave moray skip` it, or add skip_ops", r.object(st.Objects[i]), action.Verb)
			}
		}
		t.Statement = schema.Rewrite(st, r.object)
	}
	for i := range t.Changes {
		c := &t.Changes[i]
		c.Table = r.tables.get(c.Table, func() *rowcodec.Table { return r.table(c.Table) })
	}
	return nil
}

// merges reports whether the rules may give another table the same new name or, for a database, put another's tables in it.
func (r *renames) merges(o sqltext.Object) bool {
	own, to := r.rule(o), r.object(o)
	for i, x := range r.list {
		sameTable := o.Table == "" || x.Table == to.Table || x.Table == "" && (pattern.Patterns{
			List: []pattern.Pattern{{DB: "*", Table: x.From.Table}}, FoldsCase: r.foldsCase,
		}).Match(to.DB, to.Table)
		switch {
		case x.DB != to.DB || !sameTable:
		case isWild(x.From.DB) || o.Table != "" && x.Table != "" && isWild(x.From.Table):
			return true
		case i == own:
		case !r.pattern(x).Match(o.DB, ""), o.Table != "" && x.Table != "":
			return true
		}
	}
	return false
}

var unescaped = strings.NewReplacer(`\\`, "", `\*`, "", `\?`, "")

func isWild(pattern string) bool { return strings.ContainsAny(unescaped.Replace(pattern), "*?") }
