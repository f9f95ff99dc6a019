package sqlsink

import (
	"context"
	"errors"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

// statementSize is where a statement takes no more rows.
const statementSize = 1 << 20

// writer applies one batch. It holds rows back while they can share a statement.
type writer struct {
	*target
	names *serial.Names
	// singly is set to send each row by itself, which shows the one that the target refuses.
	singly bool
	// txn is the one whose rows are coming, and copies is set once one of a snapshot has.
	txn    *change.Txn
	copies bool
	// effects is by the ID of a table.
	effects map[string]*effects

	// These are of the rows held back.
	plan      *plan
	unchecked bool
	rows      [][]any
	keys      map[string]bool
	size      int
}

// walk hands a batch's contents to a handler.
func (w *writer) walk(b serial.Batch, h rowformat.Handler) error {
	return b.Each(func(txn *change.Txn) error {
		w.txn, w.copies = txn, w.copies || txn.Copy
		return h.Walk(txn)
	})
}

// planTables makes the tables that a batch needs. It runs before the batch's transaction, which MySQL's DDL would commit.
func (w *writer) planTables(ctx context.Context, b serial.Batch) error {
	var last *rowcodec.Table
	return w.walk(b, rowformat.Handler{
		Empty: func(sqltext.Object) error { return nil },
		Row: func(c *change.Change) error {
			if c.Table == last {
				return nil
			}
			last = c.Table
			p, err := w.planFor(ctx, c.Table)
			if err == nil {
				_, err = w.readEffects(ctx, p.to)
			}
			return err
		},
	})
}

func (w *writer) planFor(ctx context.Context, from *rowcodec.Table) (*plan, error) {
	name := from.Object()
	if err := w.mustBeElsewhere(name); err != nil {
		return nil, err
	}
	p, err := w.plans.Get(from, func(t *rowcodec.Table) (*plan, error) { return w.target.plan(ctx, w.names, t) })
	if err != nil {
		return nil, err
	} else if owner := w.names.Claim(p.to.ID, name); owner != name {
		return nil, refuseClash(name, owner)
	}
	return p, nil
}

func (w *writer) mustBeElsewhere(o sqltext.Object) error {
	if w.txn.Server == w.session.Server && w.opts.Reads != nil && w.opts.Reads(o.DB, o.Table) {
		return rowformat.Refusef("the target is the source itself, whose rows would be written over with older ones; correct the address, or add rename")
	}
	return nil
}

func (w *writer) writeRows(ctx context.Context, b serial.Batch) error {
	err := w.walk(b, rowformat.Handler{
		Row:   func(c *change.Change) error { return w.row(ctx, c) },
		Empty: func(o sqltext.Object) error { return w.empty(ctx, o) },
	})
	if err != nil {
		return err
	}
	return w.flush(ctx)
}

// empty follows TRUNCATE or DROP, neither of which cascades on the source.
func (w *writer) empty(ctx context.Context, o sqltext.Object) error {
	if err := w.mustBeElsewhere(o); err != nil {
		return err
	}
	to, _, err := w.find(ctx, w.names, o)
	if err != nil || to == nil {
		return err
	} else if err := w.flush(ctx); err != nil {
		return err
	} else if err := w.prepareSession(ctx, to, change.Delete, true); err != nil {
		return err
	}
	if schema.Describe(w.txn.Statement).Verb == "DROP" {
		w.names.Release(to.ID)
	}
	_, err = w.session.ExecContext(ctx, "DELETE FROM "+w.session.Quote(to.DB, to.Name))
	return asHalt(err, o.String())
}

func (w *writer) row(ctx context.Context, c *change.Change) error {
	p, err := w.planFor(ctx, c.Table)
	if err != nil {
		return err
	}
	var old, key []byte
	if p.namer != nil {
		old, key, err = p.namer.Both(c)
	} else if c.Op != change.Insert {
		err = rowformat.ErrNoKey
	}
	if err != nil {
		return err
	}
	unchecked := c.Unchecked && !c.CascadesLogged
	full := len(w.rows) >= w.session.MostRows(&p.shape) || w.size > statementSize
	if p != w.plan || unchecked != w.unchecked || old != nil || w.keys[string(key)] || full {
		if err := w.flush(ctx); err != nil {
			return err
		}
	}
	w.plan, w.unchecked = p, unchecked
	if c.After == nil {
		return w.remove(ctx, c)
	}
	values, size, err := p.values(c.After, true)
	if err != nil {
		return err
	}
	if old != nil {
		if moved, err := w.changeKey(ctx, c.Before, values); err != nil || moved {
			return err
		}
	}
	w.rows, w.size, w.keys[string(key)] = append(w.rows, values), w.size+size, key != nil
	if w.singly {
		return change.AtRow(w.flush(ctx), c)
	}
	return nil
}

func (w *writer) remove(ctx context.Context, c *change.Change) error {
	key, _, err := w.plan.values(c.Before, false)
	if errors.Is(err, errKeyRounded) && c.Blind { // the flow has halted at this row, and the user has removed it from the source
		return nil
	} else if err != nil {
		return err
	} else if err := w.prepareSession(ctx, w.plan.to, change.Delete, w.unchecked); err != nil {
		return err
	}
	return asHalt(w.session.Delete(ctx, &w.plan.shape, key), w.plan.from.String())
}

// changeKey updates a row in place, so that its children follow it where a delete would take them along.
// It reports false if the target lacks the row.
func (w *writer) changeKey(ctx context.Context, before rowcodec.Row, values []any) (bool, error) {
	key, _, err := w.plan.values(before, false)
	if err != nil {
		return false, err
	} else if err := w.prepareSession(ctx, w.plan.to, change.Update, w.unchecked); err != nil {
		return false, err
	}
	moved, err := w.session.Update(ctx, &w.plan.shape, key, values)
	if moved {
		err = w.readBack(ctx, [][]any{values})
	}
	return moved, asHalt(err, w.plan.from.String())
}

func (w *writer) flush(ctx context.Context) error {
	if len(w.rows) == 0 {
		return nil
	}
	rows, table := w.rows, w.plan.from.String()
	w.rows, w.size = w.rows[:0], 0
	clear(w.keys)
	if err := w.prepareSession(ctx, w.plan.to, change.Insert, w.unchecked); err != nil {
		return err
	}
	err := w.session.Upsert(ctx, &w.plan.shape, rows)
	if errors.Is(err, sqldb.ErrKeyClash) {
		return change.Skippable(change.Haltf(binlog.GTID{}, table, "%w, and the two would become one; give the target's table the source's key, under a collation that compares "+
			"all bytes (in MySQL utf8mb4_0900_bin, or VARBINARY), and no unique index that the source lacks", err))
	} else if err == nil {
		err = w.readBack(ctx, rows)
	}
	return asHalt(err, table)
}

// readBack stands in for the check of a table's triggers, where the account may not see them.
func (w *writer) readBack(ctx context.Context, rows [][]any) error {
	if !w.plan.readsBack {
		return nil
	}
	kept, err := w.session.HasRows(ctx, &w.plan.shape, rows)
	if err != nil || kept {
		return err
	}
	return serial.TargetFaultf(w.plan.from.String(), "the target has stored another value than it was given, as a trigger or a narrower column does; "+
		"drop the trigger or widen the column there, or give the sink triggers: fire")
}
