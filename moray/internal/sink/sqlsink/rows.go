package sqlsink

import (
	"context"
	"database/sql"
	"slices"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/ddl"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/sink/plain"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

// statementSize is where a statement takes no more rows.
const statementSize = 1 << 20

// plan says how the rows of one version of a table are written.
type plan struct {
	from  *change.Table
	shape sqldb.Shape
	// places has the source's index for each of the shape's columns, and binary is set for those that take bytes.
	places []int
	binary []bool
	// namer is nil for a table without a key.
	namer *plain.Namer
}

func (t *target) plan(ctx context.Context, from *change.Table) (*plan, error) {
	to, err := t.side.Describe(ctx, from.DB, from.Name)
	if to == nil && err == nil {
		failure := t.side.Create(ctx, from)
		if to, err = t.side.Describe(ctx, from.DB, from.Name); to == nil && err == nil {
			return nil, plain.Refusef("the target lacks it, and does not let it be made: %v; create it there, or give it another name with rename", failure)
		}
	}
	if err != nil {
		return nil, err
	}
	p := &plan{from: from, shape: sqldb.Shape{Table: t.side.Quote(to.DB, to.Name)}}
	for i, c := range from.Columns {
		place := slices.IndexFunc(to.Columns, func(other change.Column) bool { return other.Name == c.Name })
		if place < 0 {
			place = to.Find(c.Name)
		}
		if (place < 0 && c.Generated || place >= 0 && to.Computed[place]) && !slices.Contains(from.Key, i) {
			continue
		} else if place < 0 {
			return nil, plain.Refusef("the target lacks the column %s; add it there, with the values that the source's rows got, or leave it out with skip_columns", c.Name)
		} else if slices.Contains(from.Key, i) {
			p.shape.Key = append(p.shape.Key, len(p.places))
		}
		p.places, p.shape.Columns = append(p.places, i), append(p.shape.Columns, t.side.Quote(to.Columns[place].Name))
		p.binary = append(p.binary, plain.IsBinary(&to.Columns[place]))
	}
	if len(from.Key) > 0 {
		if len(to.Key) == 0 && t.side.Name == config.DialectMySQL {
			return nil, plain.Refusef("the target's table has no primary key, so each update would add a row; give it the source's")
		}
		p.namer, err = plain.NewNamer("{"+config.BlankKey+"}", "", from)
	}
	return p, err
}

// values returns a row as parameters. Only the key counts unless whole is set.
func (p *plan) values(row change.Row, whole bool) (values []any, size int, _ error) {
	values = make([]any, len(p.places))
	for n, i := range p.places {
		c, v := &p.from.Columns[i], row[i]
		if v.Kind <= change.Null || !whole && !slices.Contains(p.shape.Key, n) {
			continue
		}
		text, err := c.AppendText([]byte{}, v)
		switch size += len(text); {
		case err != nil:
			return nil, 0, plain.RefuseValue(c, err)
		case p.binary[n] && len(text) > 0: // ODBC takes no bytes for NULL
			values[n] = text
		case !plain.IsZeroDate(c, text):
			values[n] = string(text)
		}
	}
	return values, size, nil
}

// writer applies one batch. It holds rows back while they can share a statement.
type writer struct {
	*target
	tx *sql.Tx
	// server is that of the transaction whose rows are coming.
	server binlog.UUID

	plan *plan
	rows [][]any
	keys map[string]bool
	size int
}

func (w *writer) handler(ctx context.Context) plain.Handler {
	return plain.Handler{
		Row: func(c *change.Change) error {
			if err := w.mustBeElsewhere(c.Table.DB, c.Table.Name); err != nil {
				return err
			}
			return w.row(ctx, c)
		},
		Empty: func(o ddl.Object) error {
			if err := w.mustBeElsewhere(o.DB, o.Table); err != nil {
				return err
			}
			table, err := w.side.Describe(ctx, o.DB, o.Table)
			if err != nil || table == nil {
				return err
			} else if err := w.flush(ctx); err != nil {
				return err
			}
			_, err = w.tx.ExecContext(ctx, "DELETE FROM "+w.main.Quote(table.DB, table.Name))
			return refusal(err, o.String())
		},
	}
}

func (w *writer) mustBeElsewhere(db, table string) error {
	if w.server == w.main.Server && w.opts.Reads != nil && w.opts.Reads(db, table) {
		return plain.Refusef("the target is the source itself, whose rows would be written over with older ones; correct the address, or add rename")
	}
	return nil
}

func (w *writer) row(ctx context.Context, c *change.Change) error {
	p, err := w.plans.Get(c.Table, func(t *change.Table) (*plan, error) { return w.target.plan(ctx, t) })
	if err != nil {
		return err
	}
	var old, key []byte
	if p.namer != nil {
		old, key, err = p.namer.Both(c)
	} else if c.Op != change.Insert {
		err = plain.ErrNoKey
	}
	if err == nil && (p != w.plan || old != nil || w.keys[string(key)] || len(w.rows) >= w.main.MostRows(&p.shape) || w.size > statementSize) {
		err = w.flush(ctx)
	}
	if w.plan = p; err == nil && old != nil {
		err = w.remove(ctx, c.Before)
	}
	if err != nil || c.After == nil {
		return err
	}
	values, size, err := p.values(c.After, true)
	w.rows, w.size, w.keys[string(key)] = append(w.rows, values), w.size+size, key != nil
	return err
}

func (w *writer) remove(ctx context.Context, row change.Row) error {
	values, _, err := w.plan.values(row, false)
	if err == nil {
		statement, args := w.main.Delete(&w.plan.shape, values)
		_, err = w.tx.ExecContext(ctx, statement, args...)
	}
	return refusal(err, w.plan.from.String())
}

func (w *writer) flush(ctx context.Context) error {
	if len(w.rows) == 0 {
		return nil
	}
	statement, args := w.main.Upsert(&w.plan.shape, w.rows)
	_, err := w.tx.ExecContext(ctx, statement, args...)
	w.rows, w.size = w.rows[:0], 0
	clear(w.keys)
	return refusal(err, w.plan.from.String())
}
