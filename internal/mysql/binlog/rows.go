package binlog

// rowsFixedSize covers the table id and flags that open table maps and rows events.
const rowsFixedSize = 8

// HasTableID reports whether a table map or rows event is long enough for
// TableID, SetTableID and EndsStatement.
func (e Event) HasTableID() bool { return len(e) >= HeaderSize+rowsFixedSize+ChecksumSize }

// TableID returns the number by which rows events refer to a table map.
func (e Event) TableID() uint64 { return le.Uint64(e[HeaderSize:]) << 16 >> 16 }

// SetTableID changes the table id of a sealed event.
func (e Event) SetTableID(id uint64) {
	e.patch(HeaderSize, uint32(id))
	e.patch(HeaderSize+2, uint32(id>>16))
}

// EndsStatement reports whether a rows event is its statement's last, after
// which the statement's table maps are forgotten.
func (e Event) EndsStatement() bool { return e[HeaderSize+6]&1 != 0 }

// IsPlaceholder reports whether a rows event belongs to no table and only ends
// a statement. MySQL gives such an event no columns.
func (e Event) IsPlaceholder() bool {
	in := Fields{Rest: e.Body()}
	in.Bytes(rowsFixedSize)
	if e.Type() > TypeDeleteRowsV1 {
		in.Bytes(in.Fixed(2) - 2)
	}
	return in.Packed() == 0 && !in.Short
}

// TableMap names a table and gives its column types.
type TableMap struct {
	DB, Table []byte
}

// ParseTableMap reads the names in a table map.
func ParseTableMap(e Event) (TableMap, error) {
	in := Fields{Rest: e.Body()}
	in.Bytes(rowsFixedSize)
	var m TableMap
	m.DB = in.Counted()
	in.Bytes(1)
	m.Table = in.Counted()
	if in.Short {
		return TableMap{}, malformed(TypeTableMap)
	}
	return m, nil
}

// TableShape returns all of a table map but its id and flags.
func (e Event) TableShape() []byte { return e.Body()[rowsFixedSize:] }

// Flags of a rows event.
const (
	RowsEndStatement       = 1 << 0
	RowsNoForeignKeyChecks = 1 << 1
	// RowsCascadesLogged is USE_SQL_FOREIGN_KEY_F, from MySQL 9.6: what foreign keys did has rows of its own.
	RowsCascadesLogged = 1 << 4
)

// Rows is the body of a rows event.
type Rows struct {
	Flags   uint16
	Columns int
	// Before and After say which columns each image has, and are nil if there is no such image.
	Before, After []byte
	Images        []byte
}

// ParseRows reads an event whose type HoldsRows.
func ParseRows(e Event) (r Rows, err error) {
	in := Fields{Rest: e.Body()}
	in.Bytes(rowsFixedSize - 2)
	r.Flags = uint16(in.Fixed(2))
	t := e.Type()
	if t > TypeDeleteRowsV1 {
		in.Bytes(in.Fixed(2) - 2)
	}
	columns := min(in.Packed(), MaxEventSize)
	if t != TypeWriteRows && t != TypeWriteRowsV1 {
		r.Before = in.Bytes((columns + 7) / 8)
	}
	if t != TypeDeleteRows && t != TypeDeleteRowsV1 {
		r.After = in.Bytes((columns + 7) / 8)
	}
	r.Columns, r.Images = int(columns), in.Rest
	if in.Short {
		return Rows{}, malformed(t)
	}
	return r, nil
}

// OpenRows appends a rows event up to its images. The caller appends those, and calls CloseRows.
func OpenRows(dst []byte, h Header, t Type, tableID uint64, r Rows) []byte {
	dst = le.AppendUint64(appendHeader(dst, h, t, 0), tableID|uint64(r.Flags)<<48)
	dst = appendPacked(le.AppendUint16(dst, 2), uint64(r.Columns))
	return append(append(dst, r.Before...), r.After...)
}

// CloseRows finishes the event that was opened at dst[start].
func CloseRows(dst []byte, start int, endsStatement bool) []byte {
	if endsStatement {
		dst[start+HeaderSize+6] |= RowsEndStatement
	}
	return finish(dst, start, 0)
}

// AppendTableMap appends a table map. Any optional metadata comes with nullable, after its bits.
func AppendTableMap(dst []byte, h Header, tableID uint64, flags uint16, m TableMap, types, metadata, nullable []byte) []byte {
	start := len(dst)
	dst = le.AppendUint64(appendHeader(dst, h, TypeTableMap, 0), tableID|uint64(flags)<<48)
	for _, name := range [][]byte{m.DB, m.Table} {
		dst = append(append(appendPacked(dst, uint64(len(name))), name...), 0)
	}
	for _, list := range [][]byte{types, metadata} {
		dst = append(appendPacked(dst, uint64(len(list))), list...)
	}
	return finish(append(dst, nullable...), start, 0)
}

// AppendDimensions appends the optional metadata that sizes a table map's VECTOR columns.
func AppendDimensions(dst []byte, dimensions []uint64) []byte {
	if len(dimensions) == 0 {
		return dst
	}
	const vectorDimensionality = 13
	var list []byte
	for _, n := range dimensions {
		list = appendPacked(list, n)
	}
	return append(appendPacked(append(dst, vectorDimensionality), uint64(len(list))), list...)
}
