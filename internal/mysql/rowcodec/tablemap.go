package rowcodec

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// MapOptions is what a table map must say besides the types of the columns.
type MapOptions struct {
	// GeneratedKey is set if the server would take the first column for a generated invisible primary key.
	GeneratedKey bool
	// dimensions has those of each VECTOR column.
	dimensions []uint64
}

// Add takes each column in turn, with the Type and Extra that SHOW COLUMNS gives it.
func (o *MapOptions) Add(c *Column, declared, extra string, leadsPrimaryKey bool) {
	if n, err := strconv.ParseUint(strings.Trim(declared, "vector()"), 10, 16); c.Type == Vector && err == nil {
		o.dimensions = append(o.dimensions, n)
	}
	if leadsPrimaryKey && c.Name == "my_row_id" {
		o.GeneratedKey = c.Type == BigInt && c.Unsigned && extra == "auto_increment INVISIBLE"
	}
}

// Flags of a table map.
const (
	mapExactBits    = 1 << 0
	mapGeneratedKey = 1 << 2
)

// AppendMap appends the table map event that gives the table an id.
func (t *Table) AppendMap(dst []byte, h binlog.Header, id uint64, opts MapOptions) []byte {
	var types, metadata []byte
	nullable := make([]byte, (len(t.Columns)+7)/8)
	for i, c := range t.Columns {
		kind := c.Type
		switch c.Type {
		case Float:
			metadata = append(metadata, 4)
		case Double:
			metadata = append(metadata, 8)
		case Time, DateTime, Timestamp:
			metadata = append(metadata, byte(c.Scale))
		case Blob, JSON, Geometry, Vector:
			metadata = append(metadata, byte(c.Size))
		case Decimal:
			metadata = append(metadata, byte(c.Size), byte(c.Scale))
		case Bit:
			metadata = append(metadata, byte(c.Size%8), byte(c.Size/8))
		case VarChar:
			metadata = append(metadata, byte(c.Size), byte(c.Size>>8))
		case Char, Enum, Set: // two bits of the size hide in the real type
			kind, metadata = Char, append(metadata, byte(c.Type)^byte(c.Size&0x300>>4), byte(c.Size))
		}
		types = append(types, byte(kind))
		if c.Nullable {
			nullable[i/8] |= 1 << (i % 8)
		}
	}
	flags := uint16(mapExactBits)
	if opts.GeneratedKey {
		flags |= mapGeneratedKey
	}
	return binlog.AppendTableMap(dst, h, id, flags, binlog.TableMap{DB: []byte(t.DB), Table: []byte(t.Name)}, types, metadata, binlog.AppendDimensions(nullable, opts.dimensions))
}

// ColumnOf returns as much of a column as its type in a table map tells.
func ColumnOf(logged binlog.MappedColumn) (Column, error) {
	const oldTimestamp, oldTime, oldDateTime, typedArray = 7, 11, 12, 20
	c := Column{Type: Type(logged.Type), Nullable: logged.Nullable}
	first, second := int(logged.Meta[0]), int(logged.Meta[1])
	switch c.Type {
	case TinyInt, SmallInt, MediumInt, Int, BigInt, Float, Double, Date, Year:
	case Time, DateTime, Timestamp:
		c.Scale = first
	case Decimal:
		c.Size, c.Scale = first, second
	case Bit:
		c.Size = second*8 + first
	case VarChar:
		c.Size = second<<8 | first
	case Blob, JSON, Geometry, Vector:
		c.Size = first
	case Char: // two bits of the real type, inverted, are the top of the length
		c.Type, c.Size = Type(first|0x30), (first&0x30^0x30)<<4|second
	case typedArray: // behind a multi-valued index
		c.Type, c.Size = JSON, 4
	case oldTimestamp, oldTime, oldDateTime:
		return c, errors.New("is a TIME, DATETIME or TIMESTAMP in the format of before MySQL 5.6.4; " +
			"rebuild the table on the source with ALTER TABLE … FORCE, and start a new flow with `snapshot: true`")
	default:
		return c, fmt.Errorf("has type %d, which this binweave does not know; leave the table out of the flow", c.Type)
	}
	if !c.valid() || Type(logged.Type) == Char && c.Type != Char && !c.Type.HasMembers() {
		return c, fmt.Errorf("has type %d with impossible parameters: %w", logged.Type, binlog.ErrMalformed)
	}
	return c, nil
}
