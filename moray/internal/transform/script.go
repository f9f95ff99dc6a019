package transform

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	lua "github.com/yuin/gopher-lua"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/transform/sandbox"
)

// script shows changes to a flow's Lua function.
type script struct {
	*sandbox.Script
	name  string
	words vocabulary
	// anyCase is the metatable of rows.
	anyCase *lua.LTable
	views   cache[*rowcodec.Table, viewSet]
	shapes  cache[shape, *rowcodec.Table]

	// The rest is about the call under way.
	in    *change.Change
	view  *view
	shown [2]image
	// size is the bytes of the strings shown.
	size int
}

// Indexes of a change's two images.
const (
	before = iota
	after
)

var imageNames = [...]string{before: "before", after: "after"}

// image is a row and what the script was given for it.
type image struct {
	row    rowcodec.Row
	table  *lua.LTable
	values []lua.LValue
}

func loadScript(cfg config.Flow, printed func(string)) (*script, error) {
	name := filepath.Base(cmp.Or(cfg.Lua.Path, "script"))
	loaded, err := sandbox.Load(sandbox.Options{
		Name: name, Text: cfg.Lua.Text, Function: "transform", Timeout: cmp.Or(cfg.LuaTimeout, time.Second), Print: printed,
	})
	if err != nil {
		return nil, err
	}
	l := loaded.State()
	s := &script{Script: loaded, name: name, words: readVocabulary(cfg.Lua.Text)}
	s.anyCase = l.SetFuncs(l.NewTable(), map[string]lua.LGFunction{
		"__index": func(l *lua.LState) int {
			l.Push(l.CheckTable(1).RawGet(s.spelling(l)))
			return 1
		},
		"__newindex": func(l *lua.LState) int {
			l.RawSet(l.CheckTable(1), s.spelling(l), l.Get(3))
			return 0
		},
	})
	return s, nil
}

// spelling finds the key that a row has for a name. As in MySQL letter case
// does not count, or else row.email = nil would leave Email in place.
func (s *script) spelling(l *lua.LState) lua.LValue {
	key := l.Get(2)
	if name, ok := key.(lua.LString); ok {
		l.CheckTable(1).ForEach(func(k, _ lua.LValue) {
			if text, ok := k.(lua.LString); ok && strings.EqualFold(string(text), string(name)) {
				key = k
			}
		})
	}
	return key
}

func (s *script) apply(ctx context.Context, t *change.Txn) error {
	if len(t.Changes) == 0 {
		return nil
	}
	changes := t.Changes
	t.Changes = make([]change.Change, 0, len(changes))
	for i := range changes {
		c := &changes[i]
		if err := s.run(ctx, t, c); err != nil && errors.Is(err, ctx.Err()) {
			return err
		} else if err != nil {
			return change.AtRow(&change.HaltError{ID: t.ID, Table: c.Table.String(), Err: err}, c)
		}
	}
	return nil
}

// run adds what the script makes of a change to its transaction.
func (s *script) run(ctx context.Context, t *change.Txn, c *change.Change) error {
	views := s.views.get(c.Table, func() viewSet { return newViewSet(c.Table, s.words) })
	if views.fault != nil {
		return fmt.Errorf("%s: %w", s.name, views.fault)
	} else if len(views.list) == 1 {
		return s.call(ctx, t, c, views.list[0])
	}
	best, err := s.bestTrial(ctx, t, c, views.list)
	if err != nil {
		return err
	}
	t.Changes, t.Size, t.Copy = append(t.Changes, best.Changes...), t.Size+best.Size, best.Copy
	return nil
}

// bestTrial runs the script under each view. Older names win only if the script then does all that it does under
// the newer ones, and more: the rule that it has for them must be meant for this table.
func (s *script) bestTrial(ctx context.Context, t *change.Txn, c *change.Change, views []*view) (*change.Txn, error) {
	var best *change.Txn
	var bestEffects []int
	var failure error
	for _, v := range views {
		trial := &change.Txn{Time: t.Time, Copy: t.Copy}
		if err := s.call(ctx, trial, c, v); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			if failure == nil {
				failure = fmt.Errorf("as %s.%s(%s): %w", v.db, v.base, strings.Join(v.names, ", "), err)
			}
			continue
		}
		effects := effectsOn(c, trial.Changes)
		if best == nil || len(effects) > len(bestEffects) && !slices.ContainsFunc(bestEffects, func(e int) bool { return !slices.Contains(effects, e) }) {
			best, bestEffects = trial, effects
		}
	}
	if failure != nil && len(bestEffects) == 0 { // the rule that has failed is the only one
		return nil, failure
	}
	return best, nil
}

// effectsOn lists the columns of which some value is in none of a change's results, and -1 if none of those has the change's table.
func effectsOn(c *change.Change, results []change.Change) (effects []int) {
	if !slices.ContainsFunc(results, func(r change.Change) bool { return r.Table == c.Table }) {
		effects = append(effects, -1)
	}
	for i := range c.Table.Columns {
		has := func(row rowcodec.Row, v rowcodec.Value) bool {
			return row != nil && row[i].Kind == v.Kind && bytes.Equal(row[i].Bytes, v.Bytes)
		}
		hidden := func(row rowcodec.Row) bool {
			return row != nil && !slices.ContainsFunc(results, func(r change.Change) bool { return has(r.Before, row[i]) || has(r.After, row[i]) })
		}
		if hidden(c.Before) || hidden(c.After) {
			effects = append(effects, i)
		}
	}
	return effects
}

// call shows a change to the script under a view, and adds the results to a transaction.
func (s *script) call(ctx context.Context, t *change.Txn, c *change.Change, v *view) error {
	s.in, s.view, s.size = c, v, 0
	argument := s.show(t, c)
	result, err := s.Call(ctx, argument, s.size)
	if err != nil {
		return err
	}
	if err := s.collect(t, result); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
}

// show makes the function's argument.
func (s *script) show(t *change.Txn, c *change.Change) *lua.LTable {
	argument := s.State().CreateTable(0, 8)
	argument.RawSetString("op", lua.LString(c.Op.String()))
	argument.RawSetString("db", lua.LString(s.view.db))
	argument.RawSetString("table", lua.LString(s.view.base))
	if !t.Time.IsZero() {
		argument.RawSetString("time", lua.LNumber(t.Time.Unix()))
	}
	if t.Copy {
		argument.RawSetString("snapshot", lua.LTrue)
	}
	if pattern.Base(c.Table.Name) != c.Table.Name {
		argument.RawSetString("shadow", lua.LString(c.Table.Name))
	}
	for which, row := range [...]rowcodec.Row{before: c.Before, after: c.After} {
		shown := &s.shown[which]
		*shown = image{row: row, values: shown.values[:0]}
		if row == nil {
			continue
		}
		shown.table = s.State().CreateTable(0, len(row))
		shown.table.Metatable = s.anyCase
		for i, v := range row {
			column := &c.Table.Columns[i]
			shown.values = append(shown.values, s.value(column, v))
			shown.table.RawSetString(s.view.names[i], shown.values[i])
		}
		argument.RawSetString(imageNames[which], shown.table)
	}
	return argument
}

func (s *script) value(c *rowcodec.Column, v rowcodec.Value) lua.LValue {
	switch v.Kind {
	case rowcodec.Absent:
		return lua.LNil
	case rowcodec.Null:
		return s.Null
	}
	b, err := c.AppendText(nil, v)
	if err != nil {
		return s.Unreadable(fmt.Errorf("column %s cannot be read: %w", c.Name, err))
	}
	text := unsafe.String(unsafe.SliceData(b), len(b)) // nothing else has b
	switch c.Type {
	case rowcodec.TinyInt, rowcodec.SmallInt, rowcodec.MediumInt, rowcodec.Int, rowcodec.BigInt, rowcodec.Bit, rowcodec.Year:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= -sandbox.MaxExact && n <= sandbox.MaxExact {
			return lua.LNumber(n)
		}
	case rowcodec.Float, rowcodec.Double:
		if f, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(f) {
			return lua.LNumber(f)
		}
	}
	s.size += len(text)
	return lua.LString(text)
}
