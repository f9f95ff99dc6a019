package transform

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	lua "github.com/yuin/gopher-lua"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/transform/sandbox"
)

const (
	// maxResults is the most changes that a script may make of one.
	maxResults = 10_000
	// maxAdded is the most columns of a table in MySQL.
	maxAdded = 4096
)

var operations = map[lua.LValue]change.Op{lua.LString("insert"): change.Insert, lua.LString("update"): change.Update, lua.LString("delete"): change.Delete}

// collect adds what the function returned to a transaction.
func (s *script) collect(t *change.Txn, returned lua.LValue) error {
	list, ok := returned.(*lua.LTable)
	if returned == lua.LNil {
		return nil
	} else if !ok {
		return fmt.Errorf("transform returned a %s; return the change, a list of changes, or nil", returned.Type())
	} else if list.MaxN() == 0 && list.RawGetString("op") != lua.LNil {
		return s.take(t, list)
	} else if list.MaxN() > maxResults {
		return fmt.Errorf("transform returned a list of more than %d changes", maxResults)
	}
	// A nil in the list is a change that was dropped.
	for key, item := list.Next(lua.LNil); key != lua.LNil; key, item = list.Next(key) {
		one, ok := item.(*lua.LTable)
		if n, numbered := key.(lua.LNumber); !ok || !numbered || n < 1 || n > maxResults {
			return errors.New("transform returned a table that is neither a change, which has an op, nor a list of changes")
		} else if err := s.take(t, one); err != nil {
			return err
		}
	}
	return nil
}

// result is a returned change while it is read.
type result struct {
	*script
	op   change.Op
	rows [2]rowcodec.Row
	// altered marks, by image and column, the values that the script changed or removed.
	altered [2][]bool
	// added has the fields that the table lacks, by their names in lower case.
	added map[string]*addition
}

type addition struct {
	column rowcodec.Column
	values [2]rowcodec.Value
}

func (s *script) take(t *change.Txn, returned *lua.LTable) error {
	from, r := s.in.Table, result{script: s, op: operations[returned.RawGetString("op")]}
	if r.op == 0 {
		return fmt.Errorf("the op of a returned change is %.40q; write insert, update or delete", returned.RawGetString("op").String())
	}
	db, err := readName(returned, "db", s.view.db)
	if err != nil {
		return err
	}
	name, err := readName(returned, "table", s.view.base)
	if err != nil {
		return err
	}
	if db == s.view.db {
		db = from.DB
	}
	if name == s.view.base {
		name = pattern.Base(from.Name)
	}
	if db == from.DB && name == pattern.Base(from.Name) {
		name = from.Name
	} else if pattern.Base(from.Name) != from.Name && name != from.Name {
		return nil // the row of a shadow table went there already, as the base table's
	}
	for which, needed := range [...]bool{before: r.op != change.Insert, after: r.op != change.Delete} {
		if !needed {
			continue
		} else if row, ok := returned.RawGetString(imageNames[which]).(*lua.LTable); !ok {
			return fmt.Errorf("a returned %s needs a table in %s", r.op, imageNames[which])
		} else if err := r.read(which, row); err != nil {
			return err
		}
	}
	if err := r.alignBefore(); err != nil {
		return err
	}
	r.forgetGenerated()

	out := *s.in
	out.Op, out.Partial = r.op, out.Partial && r.op != change.Delete
	out.Table = r.table(db, name)
	out.Before, out.After = r.rows[before], r.rows[after]
	t.Size += changeSize
	for _, row := range r.rows {
		for _, v := range row {
			t.Size += valueSize
			if v.Kind == rowcodec.Text {
				t.Size += len(v.Bytes)
			}
		}
	}
	t.Changes, t.Copy = append(t.Changes, out), t.Copy && r.op == change.Insert
	return nil
}

func validName(v lua.LValue) bool {
	text, ok := v.(lua.LString)
	return ok && text != "" && len(text) <= 3*maxName && utf8.RuneCountInString(string(text)) <= maxName && !strings.HasSuffix(string(text), " ") &&
		!strings.ContainsFunc(string(text), func(r rune) bool { return r == 0 || r > 0xffff || r == utf8.RuneError })
}

func readName(returned *lua.LTable, field, otherwise string) (string, error) {
	v := returned.RawGetString(field)
	if v == lua.LNil || v == lua.LString(otherwise) {
		return otherwise, nil
	} else if !validName(v) {
		return "", fmt.Errorf("the %s of a returned change, %.80q, is no name that MySQL takes: a string of 1 to %d characters", field, v.String(), maxName)
	}
	return v.String(), nil
}

// read fills one of the images from a table of the script's.
func (r *result) read(which int, table *lua.LTable) (err error) {
	columns := r.in.Table.Columns
	// The image that it stems from need not be the one that it is returned as.
	origin, other := &r.shown[which], &r.shown[1-which]
	if origin.row == nil || table == other.table {
		origin, other = other, origin
	}
	row, altered := make(rowcodec.Row, len(columns)), make([]bool, len(columns))
	r.rows[which], r.altered[which] = row, altered
	table.ForEach(func(key, v lua.LValue) {
		if err != nil {
			return
		}
		i := r.view.find(r.in.Table, key.String())
		switch {
		case i < 0:
			err = r.add(which, key, v)
		case row[i].Kind != rowcodec.Absent:
			err = errSpelledTwice
		case v == origin.values[i]:
			row[i] = origin.row[i]
		case other.row != nil && v == other.values[i]:
			row[i], altered[i] = other.row[i], table == origin.table // a copy may be of either
		default:
			altered[i] = true
			row[i], err = r.fromLua(v, columns[i].Type == rowcodec.Float || columns[i].Type == rowcodec.Double)
		}
		if err != nil {
			err = fmt.Errorf("%s.%.80s %w", imageNames[which], key.String(), err)
		}
	})
	for i := 0; i < len(row) && err == nil; i++ {
		altered[i] = altered[i] || row[i].Kind == rowcodec.Absent && origin.row[i].Kind != rowcodec.Absent
		unknown := row[i].Kind == rowcodec.Absent && !altered[i] && !columns[i].Generated && table == origin.table
		if r.op == change.Insert && r.in.Op != change.Insert && (unknown || row[i].Kind == rowcodec.Patch) {
			err = fmt.Errorf("the script makes an insert of a row whose %s is not in the log; set binlog_row_image=FULL on the source", columns[i].Name)
		}
	}
	return err
}

var errSpelledTwice = errors.New("is there twice, in different letter case")

func (r *result) add(which int, key, v lua.LValue) error {
	if !validName(key) {
		return errors.New("is no name that MySQL takes for a column")
	} else if len(r.added) >= maxAdded {
		return fmt.Errorf("is one of more than %d new fields", maxAdded)
	}
	value, err := r.fromLua(v, false)
	if err != nil {
		return err
	}
	folded := strings.ToLower(key.String())
	a := r.added[folded]
	if a == nil {
		if r.added == nil {
			r.added = map[string]*addition{}
		}
		a = &addition{column: rowcodec.Column{Name: key.String(), Type: rowcodec.BigInt, Nullable: true}}
		r.added[folded] = a
	} else if a.values[which].Kind != rowcodec.Absent {
		return errSpelledTwice
	}
	// The type only has to hold the text. The target's column decides what becomes of it.
	if n, ok := v.(lua.LNumber); ok && a.column.Type == rowcodec.BigInt && float64(n) != math.Trunc(float64(n)) {
		a.column.Type = rowcodec.Double
	} else if v.Type() == lua.LTString {
		a.column.Type, a.column.Size, a.column.Charset = rowcodec.Blob, 4, "utf8mb4"
	}
	a.values[which] = value
	return nil
}

// fromLua returns a value that the script has made. floating is set if its column is not exact anyway.
func (r *result) fromLua(v lua.LValue, floating bool) (rowcodec.Value, error) {
	var text string
	switch v := v.(type) {
	case lua.LString:
		text = string(v)
	case lua.LBool:
		text = "0"
		if v {
			text = "1"
		}
	case lua.LNumber:
		switch f := float64(v); {
		case math.IsNaN(f) || math.IsInf(f, 0):
			return rowcodec.Value{}, fmt.Errorf("is %v, which no column holds", f)
		case floating:
			text = strconv.FormatFloat(f, 'g', -1, 64)
		case math.Abs(f) > sandbox.MaxExact:
			return rowcodec.Value{}, fmt.Errorf("is %g, too large for a Lua number to be exact; give its digits as a string", f)
		default:
			text = strconv.FormatFloat(f+0, 'f', -1, 64) // adding 0 takes the sign from -0
		}
	default:
		if v == r.Null {
			return rowcodec.Value{Kind: rowcodec.Null}, nil
		} else if why := sandbox.WhyUnreadable(v); why != nil {
			return rowcodec.Value{}, fmt.Errorf("cannot be set: %w", why)
		}
		return rowcodec.Value{}, fmt.Errorf("is a %s; give it a string, a number, a boolean, NULL or nil", v.Type())
	}
	return rowcodec.Value{Kind: rowcodec.Text, Bytes: unsafe.Slice(unsafe.StringData(text), len(text))}, nil
}

// alignBefore sees to it that the first image describes the target's row, and no other.
func (r *result) alignBefore() error {
	from, old := r.in.Table, r.rows[before]
	for i := range old {
		name, inKey := from.Columns[i].Name, slices.Contains(from.Key, i)
		removed := old[i].Kind == rowcodec.Absent && r.altered[before][i]
		switch {
		case inKey && removed && !slices.ContainsFunc(slices.Collect(maps.Values(r.added)), func(a *addition) bool { return a.values[before].Kind != rowcodec.Absent }):
			return fmt.Errorf("the script removes %s, which is in the key, from before, so this %s could hit another row", name, r.op)
		case r.op != change.Update || r.in.Op != change.Update || !r.altered[after][i] || r.altered[before][i] || old[i].Kind == rowcodec.Absent:
		case r.rows[after][i].Kind == rowcodec.Absent:
			if !inKey {
				old[i] = rowcodec.Value{}
			}
		case inKey || len(from.Key) == 0:
			// If the update itself changes the value, the script may have had no cause to change the old one.
			if v := r.shown[after].values[i]; v == lua.LNil || v == r.shown[before].values[i] {
				return fmt.Errorf("the script changes %s in after but not in before, by which the target finds the row; "+
					"change both, with `for row in rows(change) do … end`", name)
			}
		case old[i].Kind != rowcodec.Null: // the target does not have this value, and must not learn it
			old[i] = rowcodec.Value{}
		}
	}
	return nil
}

// forgetGenerated leaves it to the target to compute what may stem from a value that the script has changed.
func (r *result) forgetGenerated() {
	from, stale := r.in.Table, false
	for _, altered := range r.altered {
		for i := range altered {
			stale = stale || altered[i] && !from.Columns[i].Generated
		}
	}
	for which, row := range r.rows {
		for i := 0; i < len(row) && stale; i++ {
			if from.Columns[i].Generated && !r.altered[which][i] && (which == after || !slices.Contains(from.Key, i)) {
				row[i] = rowcodec.Value{}
			}
		}
	}
}

// shape identifies a table that a script has derived.
type shape struct {
	from            *rowcodec.Table
	db, name, added string
}

// table returns the result's table, and lengthens its rows to match.
func (r *result) table(db, name string) *rowcodec.Table {
	from := r.in.Table
	renamed := db != from.DB || name != from.Name
	if !renamed && r.added == nil {
		return from
	}
	var columns []rowcodec.Column
	var described []byte
	for _, key := range slices.Sorted(maps.Keys(r.added)) {
		a := r.added[key]
		columns, described = append(columns, a.column), append(append(described, a.column.Name...), 0, byte(a.column.Type))
		for which, row := range r.rows {
			if row != nil {
				r.rows[which] = append(row, a.values[which])
			}
		}
	}
	return r.shapes.get(shape{from, db, name, string(described)}, func() *rowcodec.Table {
		to := *from
		to.DB, to.Name = db, name
		if renamed {
			to.Like = sqltext.Object{DB: from.DB, Table: from.Name}
		}
		if columns != nil {
			to.Columns = slices.Concat(from.Columns, columns)
		}
		return &to
	})
}
