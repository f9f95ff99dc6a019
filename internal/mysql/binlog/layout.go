package binlog

// Layout is what a table map says of its columns. All after Columns is optional
// metadata, of which each list covers only the columns of some types.
type Layout struct {
	Columns []MappedColumn
	// Unsigned has a bit for each numeric column, the first in the highest place.
	Unsigned              []byte
	Strings, EnumsAndSets Collations
	Names                 [][]byte
	Enums, Sets           [][][]byte
	// Key indexes the columns of the primary key, or of the key that stands in for it.
	Key []int
}

// MappedColumn is a column's type, by MySQL's number for it, with its parameters as logged.
type MappedColumn struct {
	Type     byte
	Meta     [2]byte
	Nullable bool
}

// Collations gives the collation of each of a list of columns.
type Collations struct {
	usual  int
	others map[int]int
}

// Of returns the id for the nth column of the list, or 0 if none is logged.
func (c Collations) Of(n int) int {
	if id, ok := c.others[n]; ok {
		return id
	}
	return c.usual
}

// metaSize is the bytes of parameters that each type has.
var metaSize = [256]uint64{4: 1, 5: 1, 15: 2, 16: 2, 17: 1, 18: 1, 19: 1, 242: 1, 245: 1, 246: 2, 252: 1, 253: 2, 254: 2, 255: 1}

// ParseLayout reads the columns of a table map.
func ParseLayout(e Event) (Layout, error) {
	const typedArray, varchar = 20, 15
	in := fields{rest: e.Body()}
	in.bytes(rowsFixedSize)
	in.bytes(in.packed() + 1)
	in.bytes(in.packed() + 1)
	types := in.bytes(in.packed())
	meta := fields{rest: in.bytes(in.packed())}
	nullable := in.bytes(uint64(len(types)+7) / 8)
	if in.short {
		return Layout{}, malformed(TypeTableMap)
	}
	l := Layout{Columns: make([]MappedColumn, len(types))}
	for i, t := range types {
		c := &l.Columns[i]
		c.Type, c.Nullable = t, nullable[i/8]>>(i%8)&1 != 0
		if t != typedArray {
			copy(c.Meta[:], meta.bytes(metaSize[t]))
		} else if element := meta.fixed(1); element == varchar { // the hidden column of a multi-valued index
			meta.bytes(3)
		} else {
			meta.bytes(metaSize[element])
		}
	}
	for len(in.rest) > 0 && !in.short {
		kind := in.fixed(1)
		value := fields{rest: in.bytes(in.packed())}
		l.readOptional(kind, &value)
		in.short = in.short || value.short
	}
	if in.short || meta.short || l.Names != nil && len(l.Names) != len(types) {
		return Layout{}, malformed(TypeTableMap)
	}
	return l, nil
}

// readOptional goes by the numbers of Optional_metadata_field_type in MySQL's rows_event.h.
func (l *Layout) readOptional(kind uint64, in *fields) {
	switch kind {
	case 1:
		l.Unsigned = in.rest
	case 2, 3:
		l.Strings = readCollations(in, kind == 2)
	case 10, 11:
		l.EnumsAndSets = readCollations(in, kind == 10)
	case 4:
		for len(in.rest) > 0 {
			l.Names = append(l.Names, in.bytes(in.packed()))
		}
	case 5:
		l.Sets = readMembers(in)
	case 6:
		l.Enums = readMembers(in)
	case 8, 9:
		for len(in.rest) > 0 {
			column := in.packed()
			in.short = in.short || column >= uint64(len(l.Columns))
			l.Key = append(l.Key, int(column))
			if kind == 9 {
				in.packed() // the length of a prefix
			}
		}
	}
}

func readCollations(in *fields, exceptions bool) Collations {
	c := Collations{others: map[int]int{}}
	if exceptions {
		c.usual = int(in.packed())
	}
	for n := 0; len(in.rest) > 0; n++ {
		if exceptions {
			n = int(in.packed())
		}
		c.others[n] = int(in.packed())
	}
	return c
}

func readMembers(in *fields) (lists [][][]byte) {
	for len(in.rest) > 0 {
		var list [][]byte
		for n := in.packed(); n > 0 && !in.short; n-- {
			list = append(list, in.bytes(in.packed()))
		}
		lists = append(lists, list)
	}
	return lists
}
