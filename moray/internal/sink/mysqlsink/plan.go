package mysqlsink

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// edit is a change in the columns and types of the target's table.
type edit struct {
	op        change.Op
	unchecked bool
	// partial is set if the source's row has more than its images show.
	partial bool
	// blind is set if a row that is there, or is not, is no conflict.
	blind bool
	// ownEvent is set if it must not share an event with other edits.
	ownEvent      bool
	layout        *layout
	before, after rowcodec.Row
	// from is the change that it is made of, by plan.
	from *change.Change
	plan *plan
}

// nonTransactional reports an edit that no rollback takes back.
func (e edit) nonTransactional() bool { return !e.layout.transactional }

// needsTargetRow reports an edit for which the target's row must be read first.
func (e edit) needsTargetRow() bool {
	return e.op != change.Insert && e.layout.policy.Policy == config.ConflictNewest
}

// overwritesSilently reports an edit whose conflicts are overwritten and not logged.
func (e edit) overwritesSilently() bool {
	return e.blind && e.layout.policy.Policy == config.ConflictStop
}

func (e edit) policy() string {
	if e.overwritesSilently() {
		return config.ConflictOverwrite
	}
	return e.layout.policy.Policy
}

// plan says how the rows of one version of a table become the target's.
type plan struct {
	from *rowcodec.Table
	to   *layout
	// places has the target's index for each column, or -1. verbatim is set where Packed values need no converting.
	places   []int
	verbatim []bool
	// same is set if all columns are verbatim and in their places.
	same bool
	// looseKey is set if the target's key may take two of the source's keys for one.
	looseKey bool
	// unfilled, if set, is why no row can be inserted.
	unfilled error
}

func (s *Sink) newPlan(t *change.Txn, from *rowcodec.Table) (*plan, error) {
	c := &s.catalog
	if !sqltext.IsUserDatabase(from.DB) || c.fold(from.DB, "").DB == pattern.StateDB {
		return nil, change.Haltf(t.ID, from.String(), "the database is the server's or Moray's own; have the flow name another")
	}
	var to *layout
	readLayout := func(control *session) (err error) {
		if err := s.names.claim(control, from.Object()); err != nil {
			return err
		}
		to, err = c.layout(control, from.DB, from.Name)
		return err
	}
	err := s.onControl(readLayout)
	if conn.Gone(err) && from.Like.Table != "" {
		if err = s.createLike(t, from); err == nil {
			err = s.onControl(readLayout)
		}
	}
	if err != nil {
		return nil, asHalt(err, t.ID, from.String(), "create the table there, or exclude it")
	}
	p := &plan{from: from, to: to, same: len(from.Columns) == len(to.Columns)}
	for i := range from.Columns {
		column := &from.Columns[i]
		place := to.Find(column.Name)
		taken := place >= 0 && to.Columns[place].Takes(column)
		if place >= 0 && to.Columns[place].Generated && (!column.Generated || !taken) {
			place = computed
		} else if place < 0 && column.Generated {
			place = computed
		}
		if twin := slices.Index(p.places, place); place >= 0 && twin >= 0 {
			return nil, change.Haltf(t.ID, from.String(), "the columns %s and %s would become one on the target, which ignores letter case; "+
				"rename one on the source, or poll a view that names them apart", from.Columns[twin].Name, column.Name)
		}
		p.places, p.verbatim, p.same = append(p.places, place), append(p.verbatim, taken), p.same && taken && place == i
	}
	p.looseKey = to.Key != nil && (slices.ContainsFunc(to.unique[0].parts, func(k part) bool { return k.prefix > 0 || isText(&to.Columns[k.column]) }) ||
		slices.ContainsFunc(from.Key, func(i int) bool { return p.places[i] >= 0 && !slices.Contains(to.Key, p.places[i]) }))
	for _, i := range to.required {
		if name := to.Columns[i].Name; from.Find(name) < 0 && !s.mayLack(from, name) {
			p.unfilled = fmt.Errorf("column %s of the target is NOT NULL and has no default, and the source's rows lack it; give it a default there, or a value with a script", name)
		}
	}
	return p, nil
}

func isText(c *rowcodec.Column) bool { return c.Charset != "" && c.Charset != rowcodec.Binary }

// mayLack reports a column for which zero or the empty string is what the user has asked for. Either a filter hides it, or
// another flow has added it to a shared table, and this flow's source will give its rows the same value when it follows.
func (s *Sink) mayLack(t *rowcodec.Table, column string) bool {
	flow, named := &s.opts.Flow, func(name string) bool { return strings.EqualFold(name, column) }
	return s.opts.Shared || slices.ContainsFunc(flow.Filters, func(f config.Filter) bool {
		renamed := len(flow.Renames) > 0 || t.Like.Table != "" // a filter has the source's name of the table
		applies := renamed || pattern.Patterns{List: f.Tables, FoldsCase: true}.Match(t.DB, t.Name)
		return applies && (slices.ContainsFunc(f.SkipColumns, named) || len(f.Columns) > 0 && !slices.ContainsFunc(f.Columns, named))
	})
}

// computed is the place of a column whose values the target needs not be given.
const computed = -2

// addEdits adds the changes of a transaction, or of a part, to its job.
func (s *Sink) addEdits(j *job, t *change.Txn) error {
	var p *plan
	j.edits, j.size = slices.Grow(j.edits, len(t.Changes)), j.size+t.Size
	for i := range t.Changes {
		c := &t.Changes[i]
		var err error
		if p == nil || p.from != c.Table {
			p, err = s.catalog.plans.Get(c.Table, func(from *rowcodec.Table) (*plan, error) { return s.newPlan(t, from) })
			if err != nil {
				return withGTID(err, t.ID)
			}
		}
		e := edit{op: c.Op, unchecked: c.Unchecked, partial: c.Partial, blind: c.Blind, layout: p.to, from: c, plan: p}
		if e.before, err = p.row(c.Before); err == nil {
			e.after, err = p.row(c.After)
		}
		if err == nil && e.before != nil && !slices.ContainsFunc(e.before, present) {
			err = errors.New("no column is left by which to find the row; keep its key in the flow's filters and script")
		}
		if err == nil && e.op == change.Insert {
			err = p.unfilled
		}
		if err != nil {
			if changed := s.onControl(p.to.check); changed != nil {
				return changed
			}
			return change.AtRow(change.Haltf(t.ID, p.to.String(), "%w", err), c)
		}
		if e.op != change.Update || slices.ContainsFunc(e.after, present) { // filters may leave an update nothing to set
			j.edits = append(j.edits, e)
		}
	}
	return nil
}

func present(v rowcodec.Value) bool { return v.Kind != rowcodec.Absent }

func withGTID(err error, id binlog.GTID) error {
	if halt, ok := errors.AsType[*change.HaltError](err); ok {
		halt.ID = id
	}
	return err
}

func (p *plan) row(from rowcodec.Row) (rowcodec.Row, error) {
	if from == nil {
		return nil, nil
	}
	to := from
	if !p.same {
		to = make(rowcodec.Row, len(p.to.Columns))
	}
	for i, v := range from {
		place := p.places[i]
		if v.Kind == rowcodec.Absent || place == computed {
			continue
		} else if place < 0 {
			return nil, fmt.Errorf("the target lacks the column %s; add it there, or leave it out with skip_columns", p.from.Columns[i].Name)
		}
		column := &p.to.Columns[place]
		if v.Kind == rowcodec.Null && !column.Nullable {
			return nil, fmt.Errorf("column %s of the target refuses NULL; alter it there, or change the value with a script", column.Name)
		} else if v.Kind == rowcodec.Text || v.Kind != rowcodec.Null && !p.verbatim[i] {
			var err error
			if v, err = column.Convert(v, &p.from.Columns[i]); err != nil {
				return nil, fmt.Errorf("column %s of the target refuses a value: %w; alter it there, or change the value with a script", column.Name, err)
			}
			if p.same && &to[0] == &from[0] { // a router may have given the row to other sinks too
				to = slices.Clone(from)
			}
		} else if p.same {
			continue
		}
		to[place] = v
	}
	return to, nil
}

// lookupImage fills dst with the columns by which the server is to find the row.
func (e *edit) lookupImage(dst rowcodec.Row) rowcodec.Row {
	l := e.layout
	if e.before == nil || !l.primary || slices.ContainsFunc(l.Key, func(i int) bool { return !present(e.before[i]) }) {
		return e.before
	}
	dst = append(dst[:0], make(rowcodec.Row, len(e.before))...)
	for _, i := range l.Key {
		dst[i] = e.before[i]
	}
	return dst
}

// result returns what is known of a column once the edit is applied.
func (e *edit) result(column int) rowcodec.Value {
	if v := e.after[column]; present(v) || e.before == nil || e.layout.Columns[column].Generated {
		return v
	}
	return e.before[column]
}
