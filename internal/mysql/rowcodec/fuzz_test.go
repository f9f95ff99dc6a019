package rowcodec

import (
	"runtime/metrics"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// withinMemory fails if reading so many bytes allocates out of all proportion to them.
func withinMemory(t *testing.T, size int, read func()) {
	allocated := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	before := allocated()
	read()
	if used := allocated() - before; used > uint64(4<<20+1000*size) {
		t.Fatalf("%d bytes took %d bytes of memory", size, used)
	}
}

// FuzzRow reads a row image of two columns of any type that a table map can state, and prints and converts its values.
func FuzzRow(f *testing.F) {
	for _, logged := range [][3]byte{
		{3}, {4}, {5}, {10}, {13}, {15, 40}, {16, 1, 1}, {17, 6}, {18, 3}, {19, 2}, {242, 4}, {245, 1}, {246, 20, 10}, {252, 1}, {254, 247, 1}, {254, 248, 8}, {254, 254, 9}, {255, 1},
	} {
		f.Add(logged[0], logged[1], logged[2], uint16(45), []byte("\x00\x04\x80\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\x10\x11\x12\x13"), false)
	}
	f.Fuzz(func(t *testing.T, kind, first, second byte, collation uint16, image []byte, partial bool) {
		c, err := ColumnOf(binlog.MappedColumn{Type: kind, Meta: [2]byte{first, second}})
		if err != nil {
			return
		}
		c.Charset, c.Members = CharsetOf(int(collation)), []string{"a", ""}
		table, row := &Table{Columns: []Column{c, c}}, make(Row, 2)
		withinMemory(t, len(image), func() {
			rest, err := table.CutRow(row, image, []byte{3}, partial)
			if err != nil {
				return
			} else if len(rest) >= len(image) {
				t.Fatalf("a row took none of %x", image)
			}
			table.Show(row)
			for _, v := range row {
				_, _ = c.AppendLiteral(nil, v)
				for _, to := range []Column{c, {Type: Double}, {Type: Decimal, Size: 65, Scale: 30}, {Type: DateTime}, {Type: JSON, Size: 4}, {Type: Geometry, Size: 4}} {
					_, _ = to.Convert(v, &c)
				}
			}
		})
	})
}

// FuzzJSON reads a binary document and a partial update of it. What the update makes must be a document again.
func FuzzJSON(f *testing.F) {
	for _, text := range []string{`{"a": [1, -70000, 1.5, null, "x"], "bb": {"c": 18446744073709551615}}`, `[[[]], {}]`, `"x"`} {
		document, err := PackJSON([]byte(text), nil)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(document, []byte("\x00\x06$.a[1]\x02\x04\x01\x02\x04$.bb\x01\x05$.\"n\"\x03\x0c\x01y"))
	}
	f.Add([]byte("\x0f\xf6\x04\x03\x01\x81\x05"), []byte(nil))
	f.Add([]byte("\x0f\x0c\x08\x00\x00\x00\x00\x00\x42\xa5\x19"), []byte(nil))
	c := Column{Type: JSON, Size: 4}
	f.Fuzz(func(t *testing.T, document, patch []byte) {
		withinMemory(t, len(document)+len(patch), func() {
			_, _ = c.AppendText(nil, Value{Packed, document})
			_, _ = c.AppendLiteral(nil, Value{Packed, document})
			if patched, err := ApplyPatch(document, patch); err == nil {
				if _, err := unpackJSON(patched); err != nil {
					t.Fatalf("the patch made %x: %v", patched, err)
				}
			}
		})
	})
}
