package mysqlsource

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/snapshot"
	"github.com/binweave/binweave/internal/table"
	"github.com/binweave/binweave/moray/internal/change"
)

// layout is a table as the view has it.
type layout struct {
	*source
	table   *rowcodec.Table
	key     []table.KeyPart
	hasJSON bool
	// overhead is what a row takes in memory besides its bytes.
	overhead int
}

func (c *copier) describe(ctx context.Context, t *source) (*layout, error) {
	shape, err := c.view.Describe(ctx, t.unit())
	if err != nil {
		return nil, err
	}
	l := &layout{source: t, table: &rowcodec.Table{DB: t.name.DB, Name: t.name.Table, Key: shape.Key}, key: shape.KeyParts()}
	for i, d := range shape.Details {
		column, err := rowcodec.Declare(d.Declared, shape.Columns[i].Charset)
		if err != nil {
			return nil, change.Haltf(binlog.GTID{}, t.name.String(), "column %s: %w; exclude the table", shape.Columns[i].Name, err)
		}
		column.Name, column.Nullable, column.Generated = shape.Columns[i].Name, d.Nullable, d.Generated
		l.table.Columns, l.hasJSON = append(l.table.Columns, column), l.hasJSON || column.Type == rowcodec.JSON
	}
	c.history.Complete(l.table)
	l.overhead = int(unsafe.Sizeof(change.Change{})) + len(shape.Columns)*int(unsafe.Sizeof(rowcodec.Value{}))
	return l, nil
}

// loader reads one job, and sends it.
type loader struct {
	*copier
	// turn is held from a transaction's first part to its last. It guards
	// failure, which is set once a transaction is left unfinished.
	turn    *sync.Mutex
	failure *error
	hasTurn bool

	part *change.Txn
	// values and numbers are what the next rows are cut from.
	values  []rowcodec.Value
	numbers []byte
}

func (l *loader) load(ctx context.Context, j job) (err error) {
	defer func() {
		if l.hasTurn {
			*l.failure = err
			l.turn.Unlock()
		}
	}()
	l.part = l.newTxn(j.id)
	for _, s := range j.spans {
		// A large table that waited for its turn half read would be locked against DDL meanwhile.
		if s.After == nil && s.Last == nil && s.Rows*s.RowSize > 2*chunkSize {
			if err := l.takeTurn(); err != nil {
				return err
			}
		}
		for _, node := range s.Nodes {
			if err := l.read(ctx, s.layout, snapshot.Query{Range: s.Range, Node: node}); err != nil {
				return err
			}
		}
	}
	if rows := len(l.part.Changes); rows > 0 && len(j.spans) == 1 {
		j.spans[0].rowSize.Store(int64(l.part.Size / rows))
	}
	return l.send(false)
}

func (l *loader) takeTurn() error {
	if !l.hasTurn {
		l.turn.Lock()
		l.hasTurn = true
	}
	return *l.failure
}

func (l *loader) send(more bool) error {
	if err := l.takeTurn(); err != nil {
		return err
	}
	part := l.part
	l.part = l.newTxn(part.ID.Number)
	part.Copy, part.More = true, more
	l.note(func(state *change.SourceState) {
		state.Copied += int64(len(part.Changes))
		state.Estimated = max(state.Estimated, state.Copied)
	})
	return l.out.Send(part)
}

func (l *loader) read(ctx context.Context, t *layout, q snapshot.Query) error {
	if t.hasJSON {
		return l.readWithJSON(ctx, t, q)
	}
	return l.view.Rows(ctx, q, len(t.table.Columns), func(cells [][]byte) error { return l.add(t, cells, nil) })
}

// add takes a row. documents packs the values of its JSON columns.
func (l *loader) add(t *layout, cells [][]byte, documents func(column int, text []byte) ([]byte, error)) (err error) {
	if l.part.Size >= 2*chunkSize {
		if err := l.send(true); err != nil {
			return err
		}
	}
	columns := t.table.Columns
	if len(l.values) < len(columns) {
		l.values = make([]rowcodec.Value, max(len(columns), 1024))
	}
	row := l.values[:len(columns):len(columns)]
	l.values, l.part.Size = l.values[len(columns):], l.part.Size+t.overhead
	for i := range columns {
		row[i].Kind, l.part.Size = rowcodec.Packed, l.part.Size+len(cells[i])
		switch {
		case cells[i] == nil:
			row[i].Kind = rowcodec.Null
		case columns[i].Type == rowcodec.JSON:
			row[i].Bytes, err = documents(i, cells[i])
			l.part.Size += len(row[i].Bytes)
		default:
			row[i].Bytes, err = l.pack(&columns[i], cells[i])
		}
		if err != nil {
			return change.Haltf(binlog.GTID{}, t.name.String(), "cannot copy a value of column %s: %w; mend it on the source, or exclude the table", columns[i].Name, err)
		}
	}
	l.part.Changes = append(l.part.Changes, change.Change{Op: change.Insert, Unchecked: true, Table: t.table, After: row})
	return nil
}

// pack turns a cell of the view into a Packed value.
func (l *loader) pack(c *rowcodec.Column, cell []byte) ([]byte, error) {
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
		if bits, size = math.Float64bits(f), 8; c.Type == rowcodec.Float {
			bits, size = uint64(math.Float32bits(float32(f))), 4
		}
	case c.Type == rowcodec.Year: // 0000 arrives as 0, which as text is 2000
		bits, err = strconv.ParseUint(string(cell), 10, 16)
		bits, size = max(bits, 1900)-1900, 1
	default:
		return c.Pack(cell)
	}
	if cap(l.numbers) < 8 {
		l.numbers = make([]byte, 0, 4096)
	}
	packed := binary.LittleEndian.AppendUint64(l.numbers, bits)
	l.numbers = packed[size:size]
	return packed[:size:size], err
}

// isStored reports a column whose cells are its Packed values. BINARY loses its padding in a row image.
func isStored(c *rowcodec.Column) bool {
	return c.Type == rowcodec.Char && c.Charset != rowcodec.Binary ||
		slices.Contains([]rowcodec.Type{rowcodec.VarChar, rowcodec.Blob, rowcodec.Geometry, rowcodec.Vector}, c.Type)
}

// cell is the inverse of pack, for a value of a key.
func cell(c *rowcodec.Column, v rowcodec.Value) ([]byte, error) {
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
