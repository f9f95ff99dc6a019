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
	in := Fields{Rest: e.Body()}
	in.Bytes(rowsFixedSize)
	in.Bytes(in.Packed() + 1)
	in.Bytes(in.Packed() + 1)
	types := in.Counted()
	meta := Fields{Rest: in.Counted()}
	nullable := in.Bytes(uint64(len(types)+7) / 8)
	if in.Short {
		return Layout{}, malformed(TypeTableMap)
	}
	l := Layout{Columns: make([]MappedColumn, len(types))}
	for i, t := range types {
		c := &l.Columns[i]
		c.Type, c.Nullable = t, nullable[i/8]>>(i%8)&1 != 0
		if t != typedArray {
			copy(c.Meta[:], meta.Bytes(metaSize[t]))
		} else if element := meta.Fixed(1); element == varchar { // the hidden column of a multi-valued index
			meta.Bytes(3)
		} else {
			meta.Bytes(metaSize[element])
		}
	}
	for len(in.Rest) > 0 && !in.Short {
		kind := in.Fixed(1)
		value := Fields{Rest: in.Counted()}
		l.readOptional(kind, &value)
		in.Short = in.Short || value.Short
	}
	if in.Short || meta.Short || l.Names != nil && len(l.Names) != len(types) {
		return Layout{}, malformed(TypeTableMap)
	}
	return l, nil
}

// readOptional goes by the numbers of Optional_metadata_field_type in MySQL's rows_event.h.
func (l *Layout) readOptional(kind uint64, in *Fields) {
	switch kind {
	case 1:
		l.Unsigned = in.Rest
	case 2, 3:
		l.Strings = readCollations(in, kind == 2)
	case 10, 11:
		l.EnumsAndSets = readCollations(in, kind == 10)
	case 4:
		for len(in.Rest) > 0 {
			l.Names = append(l.Names, in.Counted())
		}
	case 5:
		l.Sets = readMembers(in)
	case 6:
		l.Enums = readMembers(in)
	case 8, 9:
		for len(in.Rest) > 0 {
			column := in.Packed()
			in.Short = in.Short || column >= uint64(len(l.Columns))
			l.Key = append(l.Key, int(column))
			if kind == 9 {
				in.Packed() // the length of a prefix
			}
		}
	}
}

func readCollations(in *Fields, exceptions bool) Collations {
	c := Collations{others: map[int]int{}}
	if exceptions {
		c.usual = int(in.Packed())
	}
	for n := 0; len(in.Rest) > 0; n++ {
		if exceptions {
			n = int(in.Packed())
		}
		c.others[n] = int(in.Packed())
	}
	return c
}

func readMembers(in *Fields) (lists [][][]byte) {
	for len(in.Rest) > 0 {
		var list [][]byte
		for n := in.Packed(); n > 0 && !in.Short; n-- {
			list = append(list, in.Counted())
		}
		lists = append(lists, list)
	}
	return lists
}
