// Package rowformat is rows as a store that is no MySQL takes them: whole, under a
// key in text, with values in JSON.
//
//   - What would leave a row incomplete, or under another row's key, is refused.
//   - The copies that gh-ost and pt-online-schema-change work on are left out,
//     since the table that they replace keeps its rows.
package rowformat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

// isShadowTable reports a table that gh-ost or pt-online-schema-change works on.
func isShadowTable(table string) bool {
	return strings.HasPrefix(table, "_") && (pattern.Base(table) != table || strings.HasSuffix(table, "_ghc"))
}

// Handler is what a sink does with the contents of a transaction. An error of Refusef halts the flow.
type Handler struct {
	// Row gets a change whose After is whole.
	Row func(*change.Change) error
	// Empty gets a table that has lost all its rows.
	Empty func(sqltext.Object) error
}

// refusalError is a fault in what a transaction holds.
type refusalError struct{ error }

func (e refusalError) Unwrap() error { return e.error }

// Refusef returns a refusal whose text gives the cause and the remedy.
func Refusef(format string, args ...any) error { return refusalError{fmt.Errorf(format, args...)} }

func asHalt(err error, id binlog.GTID, table string) error {
	if refusal, ok := errors.AsType[refusalError](err); ok {
		return &change.HaltError{ID: id, Table: table, Err: refusal.error}
	}
	return err
}

// Walk hands over what a transaction does.
func (h Handler) Walk(t *change.Txn) error {
	if len(t.Commands) > 0 || t.Sweep != 0 {
		return &change.HaltError{ID: t.ID, Err: change.ErrCommands}
	} else if t.Statement != nil {
		return h.statement(t)
	}
	for _, c := range t.Changes {
		if isShadowTable(c.Table.Name) {
			continue
		} else if c.Partial {
			return change.Haltf(t.ID, c.Table.String(), "the log has only part of a row, and this sink takes whole ones; set binlog_row_image=FULL "+
				"and binlog_row_value_options='' on the source, write the row again there, and `binweave moray skip` the transaction")
		}
		if c.Op == change.Update && slices.ContainsFunc(c.After, isAbsent) {
			c.After = slices.Clone(c.After)
			for i, v := range c.After {
				if isAbsent(v) && !c.Table.Columns[i].Generated {
					c.After[i] = c.Before[i]
				}
			}
		}
		err := h.Row(&c)
		if _, refused := errors.AsType[refusalError](err); refused { // any other halt may be of rows that the sink has held back
			return change.AtRow(asHalt(err, t.ID, c.Table.String()), &c)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func isAbsent(v rowcodec.Value) bool { return v.Kind == rowcodec.Absent }

// ByHand is the remedy for a statement that a sink cannot follow.
const ByHand = "do the same on the target by hand and `binweave moray skip` the statement, or set ddl: ignore"

func (h Handler) statement(t *change.Txn) error {
	st, action := t.Statement, schema.Describe(t.Statement)
	for _, move := range action.Moves {
		if from, to := move[0], move[1]; action.Noun != "VIEW" && (from.DB != to.DB || pattern.Base(from.Table) != pattern.Base(to.Table)) {
			return change.Haltf(t.ID, from.String(), "it is renamed to %s, and this sink cannot move rows; %s", to, ByHand)
		}
	}
	emptied := slices.DeleteFunc(slices.Clone(st.Objects), func(o sqltext.Object) bool { return isShadowTable(o.Table) })
	switch {
	case len(emptied) == 0 || !action.Empties && !action.Exchanges:
		return nil
	case action.Verb == "ALTER":
		return change.Haltf(t.ID, emptied[0].String(), "a partition's rows come or go, and the log does not say which; %s", ByHand)
	case action.Noun == "DATABASE":
		db := emptied[0].DB
		emptied = nil
		for _, table := range st.Tables {
			emptied = append(emptied, sqltext.Object{DB: db, Table: table})
		}
	}
	for _, o := range emptied {
		if err := h.Empty(o); err != nil {
			return asHalt(err, t.ID, o.String())
		}
	}
	return nil
}

// Cache keeps what a sink has worked out for each version of a table.
type Cache[V any] map[*rowcodec.Table]V

// Get returns what is kept, or else keeps what derive returns.
func (c *Cache[V]) Get(t *rowcodec.Table, derive func(*rowcodec.Table) (V, error)) (V, error) {
	const most = 1 << 14
	v, ok := (*c)[t]
	if ok {
		return v, nil
	} else if *c == nil || len(*c) >= most {
		*c = Cache[V]{}
	}
	v, err := derive(t)
	if err == nil {
		(*c)[t] = v
	}
	return v, err
}
