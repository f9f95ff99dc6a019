package snapshot

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/table"
)

// ErrBadValue marks a stored value that no row event can carry.
var ErrBadValue = errors.New("cannot copy a value")

// Declare returns a table of View.Describe as row events have it.
func Declare(shape *table.Table) (*rowcodec.Table, error) {
	t := &rowcodec.Table{DB: shape.DB, Name: shape.Table, Key: shape.Key}
	for i, d := range shape.Details {
		column, err := rowcodec.Declare(d.Declared, shape.Columns[i].Charset)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", shape.Columns[i].Name, err)
		}
		column.Name, column.Nullable, column.Generated = shape.Columns[i].Name, d.Nullable, d.Generated
		t.Columns = append(t.Columns, column)
	}
	return t, nil
}

// PackedRows passes on rows whose values are as a row event has them. The rows are the callee's to keep.
func (v *View) PackedRows(ctx context.Context, t *rowcodec.Table, q Query, each func(rowcodec.Row) error) error {
	p := &packer{view: v, table: t, each: each}
	if slices.ContainsFunc(t.Columns, func(c rowcodec.Column) bool { return c.Type == rowcodec.JSON }) {
		return p.readWithJSON(ctx, q)
	}
	return v.Rows(ctx, q, len(t.Columns), func(cells [][]byte) error { return p.add(cells, nil) })
}

// packer turns the cells of one query into rows.
type packer struct {
	view  *View
	table *rowcodec.Table
	each  func(rowcodec.Row) error
	// values and numbers are what the next rows are cut from.
	values  []rowcodec.Value
	numbers []byte
}

// add takes a row. documents packs the values of its JSON columns.
func (p *packer) add(cells [][]byte, documents func(column int, text []byte) ([]byte, error)) (err error) {
	columns := p.table.Columns
	if len(p.values) < len(columns) {
		p.values = make([]rowcodec.Value, max(len(columns), 1024))
	}
	row := p.values[:len(columns):len(columns)]
	p.values = p.values[len(columns):]
	for i := range columns {
		row[i].Kind = rowcodec.Packed
		switch {
		case cells[i] == nil:
			row[i].Kind = rowcodec.Null
		case columns[i].Type == rowcodec.JSON:
			row[i].Bytes, err = documents(i, cells[i])
		default:
			row[i].Bytes, err = p.pack(&columns[i], cells[i])
		}
		if err != nil {
			return fmt.Errorf("%w of column %s: %w", ErrBadValue, columns[i].Name, err)
		}
	}
	return p.each(row)
}

// pack turns a cell of the view into a Packed value.
func (p *packer) pack(c *rowcodec.Column, cell []byte) ([]byte, error) {
	var bits uint64
	var err error
	size := c.Size
	switch {
	case isStored(c):
		return cell, nil
	case c.Type == rowcodec.Enum || c.Type == rowcodec.Set:
		bits, err = strconv.ParseUint(string(cell), 10, 64)
	case c.Type == rowcodec.Float || c.Type == rowcodec.Double:
		var f float64
		f, err = strconv.ParseFloat(string(cell), 64)
		bits, size = math.Float64bits(f), 8
		if c.Type == rowcodec.Float {
			bits, size = uint64(math.Float32bits(float32(f))), 4
		}
	case c.Type == rowcodec.Year: // 0000 arrives as 0, which as text is 2000
		bits, err = strconv.ParseUint(string(cell), 10, 16)
		bits, size = max(bits, 1900)-1900, 1
	default:
		return c.Pack(cell)
	}
	if cap(p.numbers) < 8 {
		p.numbers = make([]byte, 0, 4096)
	}
	packed := binary.LittleEndian.AppendUint64(p.numbers, bits)
	p.numbers = packed[size:size]
	return packed[:size:size], err
}

// isStored reports a column whose cells are its Packed values. BINARY loses its padding in a row image.
func isStored(c *rowcodec.Column) bool {
	return c.Type == rowcodec.Char && c.Charset != rowcodec.Binary ||
		slices.Contains([]rowcodec.Type{rowcodec.VarChar, rowcodec.Blob, rowcodec.Geometry, rowcodec.Vector}, c.Type)
}

// KeyCell turns a Packed value of a key back into a cell of the view.
func KeyCell(c *rowcodec.Column, v rowcodec.Value) ([]byte, error) {
	var padded [8]byte
	copy(padded[:], v.Bytes)
	bits := binary.LittleEndian.Uint64(padded[:])
	switch {
	case v.Kind != rowcodec.Packed:
		return nil, fmt.Errorf("the log does not give the row's %s", c.Name)
	case isStored(c):
		return v.Bytes, nil
	case c.Type == rowcodec.Enum || c.Type == rowcodec.Set:
		return strconv.AppendUint(nil, bits, 10), nil
	case c.Type == rowcodec.Float:
		return strconv.AppendFloat(nil, float64(math.Float32frombits(uint32(bits))), 'e', -1, 64), nil
	}
	return c.AppendText(nil, v)
}
