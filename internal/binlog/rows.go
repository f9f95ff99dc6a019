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
	in := fields{rest: e.Body()}
	in.bytes(rowsFixedSize)
	if e.Type() > TypeDeleteRowsV1 {
		in.bytes(in.fixed(2) - 2)
	}
	return in.packed() == 0 && !in.short
}

// TableMap names a table and gives its column types.
type TableMap struct {
	DB, Table []byte
}

// ParseTableMap reads the names in a table map.
func ParseTableMap(e Event) (TableMap, error) {
	in := fields{rest: e.Body()}
	in.bytes(rowsFixedSize)
	var m TableMap
	m.DB = in.bytes(in.packed())
	in.bytes(1)
	m.Table = in.bytes(in.packed())
	if in.short {
		return TableMap{}, malformed(TypeTableMap)
	}
	return m, nil
}

// TableShape returns all of a table map but its id and flags.
func (e Event) TableShape() []byte { return e.Body()[rowsFixedSize:] }
