package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// hiddenPrefix starts MySQL's name for the column behind a functional index.
const hiddenPrefix = "!hidden!"

// mappedTable is a table map, with its columns as far as it describes them.
type mappedTable struct {
	binlog.Layout
	name    sqltext.Object
	columns []rowcodec.Column
}

// mayMisstateNulls reports whether the map may be wrong about NULL. MySQL 5.7, which logs
// no metadata, calls every column nullable if the table is the inner one of an outer join.
func (m *mappedTable) mayMisstateNulls() bool {
	return m.Names == nil && m.Unsigned == nil && !slices.ContainsFunc(m.Columns, func(c binlog.MappedColumn) bool { return !c.Nullable })
}

func readMap(e binlog.Event) (m mappedTable, err error) {
	names, err := binlog.ParseTableMap(e)
	if err != nil {
		return m, err
	}
	m.name = sqltext.Object{DB: string(names.DB), Table: string(names.Table)}
	if m.Layout, err = binlog.ParseLayout(e); err != nil {
		return m, err
	}
	texts, listed := 0, 0
	lists := map[rowcodec.Type][][][]byte{rowcodec.Enum: m.Enums, rowcodec.Set: m.Sets}
	for i, logged := range m.Columns {
		c, err := rowcodec.ColumnOf(logged)
		if err != nil {
			return m, fmt.Errorf("column %d %w", i+1, err)
		}
		if m.Names != nil {
			c.Name = string(m.Names[i])
			c.Generated = strings.HasPrefix(c.Name, hiddenPrefix)
		}
		switch {
		case c.Type.IsString():
			c.Charset = rowcodec.CharsetOf(m.Strings.Of(texts))
			texts++
		case c.Type == rowcodec.Vector:
			texts++
		case len(lists[c.Type]) > 0:
			for _, member := range lists[c.Type][0] {
				c.Members = append(c.Members, string(rowcodec.Decode(member, rowcodec.CharsetOf(m.EnumsAndSets.Of(listed)))))
			}
			lists[c.Type] = lists[c.Type][1:]
			listed++
		}
		m.columns = append(m.columns, c)
	}
	return m, nil
}

// check says why a definition is not that of the mapped table, if it is not.
func (m *mappedTable) check(def *table) error {
	if !def.known() {
		return errors.New("its definition is unknown: " + cmp.Or(def.Lost, "the log that was read has no CREATE TABLE for it"))
	}
	hidden := 0
	for _, x := range def.Indexes {
		for _, p := range x.Parts {
			if p.Column == "" {
				hidden++
			}
		}
	}
	contradiction := func(format string, args ...any) error {
		cause := "was it altered without logging?"
		if def.Doubtful {
			cause = "that comes from a CREATE TABLE IF NOT EXISTS, which may have found the table there"
		}
		return fmt.Errorf("its rows contradict its definition (%s): %s", cause, fmt.Sprintf(format, args...))
	}
	if extra := len(m.columns) - len(def.Columns); extra != 0 && extra != hidden {
		return contradiction("they have %d columns, and it has %d", len(m.columns), len(def.Columns))
	}
	vague := m.mayMisstateNulls()
	for i, d := range def.Columns {
		c := &m.columns[i]
		// Outside strict mode, a VARCHAR that is too long becomes a TEXT.
		grown := d.Type == rowcodec.VarChar && c.Type == rowcodec.Blob && d.Length*4 > 65535
		switch {
		case c.Type != d.Type && !grown:
			return contradiction("column %d, %s, has another type in the log", i+1, sqltext.QuoteName(d.Name))
		case m.Names != nil && !strings.EqualFold(c.Name, d.Name):
			return contradiction("column %d is %s in the log, not %s", i+1, sqltext.QuoteName(c.Name), sqltext.QuoteName(d.Name))
		case def.Doubtful && (!vague && c.Nullable == d.NotNull && c.Type != rowcodec.Timestamp || d.Charset != def.Presumed && !d.fits(c)):
			return contradiction("column %d, %s, has another length or nullability in the log", i+1, sqltext.QuoteName(d.Name))
		}
	}
	return nil
}

// fits reports whether a string has the bytes that its length and character set call for.
func (d *column) fits(c *rowcodec.Column) bool {
	charset := cmp.Or(c.Charset, d.Charset)
	return c.Type != rowcodec.Char && c.Type != rowcodec.VarChar || charset == rowcodec.UnknownCharset || c.Size == d.Length*rowcodec.MaxCharBytes(charset)
}

// table completes the columns from a definition that check has passed, or from none.
func (m *mappedTable) table(def *table) *rowcodec.Table {
	t := &rowcodec.Table{DB: m.name.DB, Name: m.name.Table, Columns: m.columns, Key: m.Key}
	if def != nil {
		m.complete(def)
		if m.Names == nil {
			t.Key = def.key(m.columns)
		}
	}
	m.readSigns(def != nil)
	for i := range t.Columns {
		if c := &t.Columns[i]; c.Type.IsString() {
			c.Charset = cmp.Or(c.Charset, rowcodec.UnknownCharset)
		}
	}
	return t
}

func (m *mappedTable) complete(def *table) {
	refuted, vague := false, m.mayMisstateNulls()
	for i, d := range def.Columns {
		refuted = refuted || d.Charset == def.Presumed && !d.fits(&rowcodec.Column{Type: m.columns[i].Type, Size: m.columns[i].Size})
	}
	for i := range m.columns {
		c := &m.columns[i]
		if i >= len(def.Columns) {
			c.Name, c.Generated = cmp.Or(c.Name, hiddenPrefix+strconv.Itoa(i+1)), true
			continue
		}
		d := &def.Columns[i]
		c.Name, c.Unsigned, c.Generated = cmp.Or(c.Name, d.Name), d.Unsigned, d.Generated
		if vague {
			c.Nullable = !d.NotNull
		}
		if c.Type.IsString() && (!refuted || d.Charset != def.Presumed) {
			c.Charset = cmp.Or(c.Charset, d.Charset)
		}
		if c.Members == nil {
			for _, member := range d.Members {
				c.Members = append(c.Members, string(member))
			}
		}
	}
}

// readSigns applies the metadata's bitmap. Early releases of 8.0 give YEAR no
// bit in it, and a table map does not say who wrote it. But YEAR's bit is always
// set and spare bits never are, and if that leaves a doubt the definition decides.
func (m *mappedTable) readSigns(defined bool) {
	var readings [][]bool
	for _, years := range []bool{true, false} {
		if signs, ok := m.signs(years); ok {
			readings = append(readings, signs)
		}
	}
	agrees := func(signs []bool) bool {
		return slices.EqualFunc(signs, m.columns, func(unsigned bool, c rowcodec.Column) bool { return unsigned == c.Unsigned })
	}
	if len(readings) == 0 || defined && slices.ContainsFunc(readings, agrees) {
		return
	}
	for i, unsigned := range readings[0] {
		m.columns[i].Unsigned = unsigned
	}
}

func (m *mappedTable) signs(years bool) (signs []bool, ok bool) {
	n := 0
	bit := func() bool {
		n++
		return n <= 8*len(m.Unsigned) && m.Unsigned[(n-1)/8]<<((n-1)%8)&0x80 != 0
	}
	for _, c := range m.columns {
		if years && c.Type == rowcodec.Year && !bit() {
			return nil, false
		}
		signs = append(signs, c.Type.IsNumber() && bit())
	}
	for n%8 != 0 {
		if bit() {
			return nil, false
		}
	}
	return signs, n == 8*len(m.Unsigned)
}
