package mysqlsource

import (
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/progress"
)

// mappedTable is what a table map stands for.
type mappedTable struct {
	event binlog.Event
	// own marks Moray's tables, and selected those that the flow carries.
	own, selected bool
	// table is looked up at the first row, since a statement also maps tables that it might write.
	table *rowcodec.Table
}

// mapping is a table of the current statement.
type mapping struct {
	id uint64
	*mappedTable
}

func (s *stream) tableMap(e binlog.Event) error {
	m := s.tables[string(e.TableShape())]
	if m == nil {
		names, err := binlog.ParseTableMap(e)
		if err != nil {
			return err
		}
		db, table := string(names.DB), string(names.Table)
		m = &mappedTable{event: slices.Clone(e), own: db == pattern.StateDB, selected: s.selection.Has(db, table)}
		if m.own && table == progress.Table.Name {
			m.table = progress.Table
		}
		s.tables[string(e.TableShape())] = m
	}
	s.txn.mapped = append(s.txn.mapped, mapping{e.TableID(), m})
	return nil
}

func (s *stream) rows(ctx context.Context, e binlog.Event) (err error) {
	t := &s.txn
	i := slices.IndexFunc(t.mapped, func(m mapping) bool { return m.id == e.TableID() })
	var m *mappedTable
	if i >= 0 {
		m = t.mapped[i].mappedTable
	}
	if e.EndsStatement() {
		t.mapped = t.mapped[:0]
	}
	if m == nil { // the channel has seen to it that such an event has no rows
		return nil
	}
	t.own, t.others = t.own || m.own, t.others || !m.own
	switch {
	case m.table == progress.Table:
		return s.readMarks(e)
	case !m.selected || t.unwanted:
		return nil
	case t.echoHalt != nil:
		return t.echoHalt
	case m.table == nil:
		if m.table, err = s.history.Table(ctx, m.event); err != nil {
			return err
		}
	}
	if t.part.Size >= sendSize {
		next := change.Txn{ID: t.part.ID, Server: t.part.Server, Time: t.part.Time, Size: txnSize}
		t.part.More, t.partlySent = true, true
		s.add(t.part)
		t.part = &next
		if err := s.send(false); err != nil {
			return err
		}
	}
	before := len(t.part.Changes)
	if t.part.Changes, err = s.decode(t.part.Changes, m.table, slices.Clone(e)); err != nil {
		return change.Haltf(binlog.GTID{}, m.table.String(), "%w; apply the transaction by hand, and `binweave moray skip` it", err)
	}
	each := int(unsafe.Sizeof(change.Change{})) + 2*len(m.table.Columns)*int(unsafe.Sizeof(rowcodec.Value{}))
	t.part.Size += len(e) + (len(t.part.Changes)-before)*each
	return nil
}

// decode appends the changes of a rows event, which refer to its bytes.
func (s *stream) decode(changes []change.Change, table *rowcodec.Table, e binlog.Event) ([]change.Change, error) {
	r, err := binlog.ParseRows(e)
	if err != nil {
		return nil, err
	} else if r.Columns != len(table.Columns) {
		return nil, fmt.Errorf("its rows have %d columns, and its definition has %d", r.Columns, len(table.Columns))
	}
	c := change.Change{Op: change.Update, Table: table, Unchecked: r.Flags&(binlog.RowsNoForeignKeyChecks|binlog.RowsCascadesLogged) != 0}
	c.CascadesLogged = r.Flags&(binlog.RowsNoForeignKeyChecks|binlog.RowsCascadesLogged) == binlog.RowsCascadesLogged
	if r.Before == nil {
		c.Op = change.Insert
	} else if r.After == nil {
		c.Op = change.Delete
	}
	partial := e.Type() == binlog.TypePartialUpdateRows
	// An insert of nothing but defaults has, under a minimal image, no bytes.
	for rest, first := r.Images, true; len(rest) > 0 || first && c.Op == change.Insert; first = false {
		size := len(rest)
		if r.Before != nil {
			c.Before = s.newRow(r.Columns)
			rest, err = table.CutRow(c.Before, rest, r.Before, false)
		}
		if r.After != nil && err == nil {
			c.After = s.newRow(r.Columns)
			rest, err = table.CutRow(c.After, rest, r.After, partial)
		}
		if partial && err == nil {
			err = resolvePatches(c.Before, c.After)
		}
		if err != nil {
			return nil, err
		} else if size > 0 && len(rest) == size {
			return nil, fmt.Errorf("%w: rows without columns", binlog.ErrMalformed)
		}
		c.Partial = c.Op != change.Delete && incomplete(table, c.Before, c.After)
		changes = append(changes, c)
	}
	return changes, nil
}

func (s *stream) newRow(columns int) rowcodec.Row {
	if len(s.values) < columns {
		s.values = make([]rowcodec.Value, max(columns, 128))
	}
	row := s.values[:columns:columns]
	s.values = s.values[columns:]
	return row
}

// resolvePatches makes whole documents of a partial update's, where the old ones are logged.
func resolvePatches(before, after rowcodec.Row) (err error) {
	for i := range after {
		if after[i].Kind == rowcodec.Patch && before[i].Kind == rowcodec.Packed {
			after[i].Kind = rowcodec.Packed
			if after[i].Bytes, err = rowcodec.ApplyPatch(before[i].Bytes, after[i].Bytes); err != nil {
				return err
			}
		}
	}
	return nil
}

func incomplete(table *rowcodec.Table, before, after rowcodec.Row) bool {
	for i, v := range after {
		if v.Kind == rowcodec.Patch || v.Kind == rowcodec.Absent && (before == nil || before[i].Kind == rowcodec.Absent) && !table.Columns[i].Generated {
			return true
		}
	}
	return false
}
