package rowcodec

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// A row image is a bitmap of which of its columns are NULL, and then the other
// values. Which columns it has is stated once for its whole event.

var errShortRow = fmt.Errorf("%w: a row is shorter than its columns", binlog.ErrMalformed)

// width returns the bytes of a packed value, or else those of the length before it.
func (c *Column) width() (fixed, prefix int) {
	switch c.Type {
	case TinyInt, Year:
		return 1, 0
	case SmallInt:
		return 2, 0
	case MediumInt, Date:
		return 3, 0
	case Int, Float:
		return 4, 0
	case BigInt, Double:
		return 8, 0
	case Time:
		return 3 + (c.Scale+1)/2, 0
	case Timestamp:
		return 4 + (c.Scale+1)/2, 0
	case DateTime:
		return 5 + (c.Scale+1)/2, 0
	case Bit:
		return (c.Size + 7) / 8, 0
	case Enum, Set:
		return c.Size, 0
	case Decimal: // nine digits take four bytes, on each side of the point
		whole := c.Size - c.Scale
		return whole/9*4 + (whole%9+1)/2 + c.Scale/9*4 + (c.Scale%9+1)/2, 0
	case Char, VarChar:
		return 0, 1 + min(c.Size/256, 1)
	default:
		return 0, c.Size
	}
}

func isSet(bitmap []byte, i int) bool { return bitmap[i/8]>>(i%8)&1 != 0 }

// CutRow fills row, which has only Absent values, from the image with which data starts.
// present has a bit for each column. partial is set for the second image of a partial update.
func (t *Table) CutRow(row Row, data, present []byte, partial bool) (rest []byte, err error) {
	var patched []byte
	if partial {
		if len(data) == 0 || data[0] > 1 {
			return nil, fmt.Errorf("%w: unknown options in a partial update", binlog.ErrMalformed)
		}
		size := int(data[0]) * t.patchBytes()
		if len(data) < 1+size {
			return nil, errShortRow
		}
		patched, data = data[1:1+size], data[1+size:]
	}
	count := 0
	for i, b := range present {
		count += bits.OnesCount8(b & (1<<min(len(t.Columns)-8*i, 8) - 1))
	}
	if len(data) < (count+7)/8 {
		return nil, errShortRow
	}
	nulls, data := data[:(count+7)/8], data[(count+7)/8:]
	n, documents := 0, 0
	for i := range t.Columns {
		c, kind := &t.Columns[i], Packed
		if c.Type == JSON {
			if len(patched) > 0 && isSet(patched, documents) {
				kind = Patch
			}
			documents++
		}
		if !isSet(present, i) {
			continue
		}
		n++
		if isSet(nulls, n-1) {
			row[i].Kind = Null
			continue
		}
		size, prefix := c.width()
		if len(data) < prefix {
			return nil, errShortRow
		}
		for j, b := range data[:prefix] {
			size |= int(b) << (8 * j)
		}
		if size < 0 || len(data) < prefix+size {
			return nil, errShortRow
		}
		row[i], data = Value{kind, data[prefix : prefix+size : prefix+size]}, data[prefix+size:]
	}
	return data, nil
}

// patchBytes is the size of a bitmap over the JSON columns.
func (t *Table) patchBytes() int {
	n := 0
	for i := range t.Columns {
		if t.Columns[i].Type == JSON {
			n++
		}
	}
	return (n + 7) / 8
}

// AppendPresent appends the bitmap of the columns that a row has.
func AppendPresent(dst []byte, row Row) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, (len(row)+7)/8)...)
	for i := range row {
		if row[i].Kind != Absent {
			dst[start+i/8] |= 1 << (i % 8)
		}
	}
	return dst
}

// AppendRow is the inverse of CutRow, for a row without Text.
func (t *Table) AppendRow(dst []byte, row Row, partial bool) []byte {
	if partial {
		start, documents := len(dst)+1, 0
		dst = append(append(dst, 1), make([]byte, t.patchBytes())...)
		for i := range row {
			if row[i].Kind == Patch {
				dst[start+documents/8] |= 1 << (documents % 8)
			}
			if t.Columns[i].Type == JSON {
				documents++
			}
		}
	}
	nulls, n := len(dst), 0
	for i := range row {
		if row[i].Kind == Absent {
			continue
		}
		if n%8 == 0 {
			dst = append(dst, 0)
		}
		if row[i].Kind == Null {
			dst[nulls+n/8] |= 1 << (n % 8)
		}
		n++
	}
	for i, v := range row {
		if v.Kind >= Packed {
			_, prefix := t.Columns[i].width()
			dst = binary.LittleEndian.AppendUint32(dst, uint32(len(v.Bytes)))[:len(dst)+prefix]
			dst = append(dst, v.Bytes...)
		}
	}
	return dst
}
