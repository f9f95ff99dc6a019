package rowcodec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var anyColumn = rapid.Custom(func(t *rapid.T) Column {
	digits, scale := rapid.IntRange(1, maxDigits).Draw(t, "digits"), rapid.IntRange(0, 6).Draw(t, "scale")
	kind := rapid.SampledFrom([]string{
		"tinyint", "smallint unsigned", "mediumint", "int", "bigint", "bigint unsigned", "float", "double", "year", "date", "json", "geometry",
		fmt.Sprintf("decimal(%d,%d)", digits, min(digits, 5*scale)), fmt.Sprintf("bit(%d)", min(digits, 64)),
		fmt.Sprintf("time(%d)", scale), fmt.Sprintf("datetime(%d)", scale), fmt.Sprintf("timestamp(%d)", scale),
		fmt.Sprintf("char(%d)", digits), fmt.Sprintf("varchar(%d)", digits), "binary(3)", "tinytext", "blob", "enum('a','b')", "set('a','b','c')",
	}).Draw(t, "type")
	c, err := Declare(kind, rapid.SampledFrom(slices.Sorted(maps.Keys(charsets))).Draw(t, "charset"))
	if err != nil {
		t.Fatal(err)
	}
	return c
})

// anyPacked has the right length for its column, and is otherwise noise.
func anyPacked(t *rapid.T, c *Column) Value {
	size, prefix := c.width()
	if prefix > 0 {
		size = rapid.IntRange(0, 12).Draw(t, "size")
	}
	return Value{Packed, rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "bytes")}
}

func TestConvertKeepsTheValueOrRefuses(t *testing.T) {
	numeric := func(c *Column) bool {
		return c.Type <= Int || c.Type == BigInt || c.Type == MediumInt || c.Type == Decimal || c.Type == Bit
	}
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			from, to := anyColumn.Draw(t, "from"), anyColumn.Draw(t, "to")
			v := anyPacked(t, &from)
			text, err := from.AppendText(nil, v)
			converted, refusal := to.Convert(v, &from)
			if err != nil || refusal != nil {
				continue
			}
			got, err := to.AppendText(nil, converted)
			if numeric(&from) && numeric(&to) {
				a, _ := new(big.Rat).SetString(string(text))
				if b, ok := new(big.Rat).SetString(string(got)); err != nil || !ok || a.Cmp(b) != 0 {
					t.Fatalf("%s became %s (%v)", text, got, err)
				}
			} else if to.Type.IsString() && to.Charset != Binary && from.Charset != Binary && from.Type != Geometry {
				if err != nil || !bytes.Equal(bytes.TrimRight(got, " "), bytes.TrimRight(text, " ")) {
					t.Fatalf("%q became %q (%v)", text, got, err)
				}
			}
		}
	})
}

func TestRowImagesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table, partial := &Table{Columns: rapid.SliceOfN(anyColumn, 1, 20).Draw(t, "columns")}, rapid.Bool().Draw(t, "partial")
		row := make(Row, len(table.Columns))
		for i := range row {
			c := &table.Columns[i]
			if row[i].Kind = rapid.SampledFrom([]Kind{Packed, Packed, Null, Absent}).Draw(t, "kind"); row[i].Kind == Packed {
				row[i] = anyPacked(t, c)
				if partial && c.Type == JSON && rapid.Bool().Draw(t, "patch") {
					row[i].Kind = Patch
				}
			}
		}
		image, present, got := table.AppendRow(nil, row, partial), AppendPresent(nil, row), make(Row, len(row))
		rest, err := table.CutRow(got, image, present, partial)
		if err != nil || len(rest) > 0 || !slices.EqualFunc(got, row, func(a, b Value) bool { return a.Kind == b.Kind && bytes.Equal(a.Bytes, b.Bytes) }) {
			t.Fatalf("%v was read as %v and %x (%v)", row, got, rest, err)
		}
		for n := range image {
			if _, err := table.CutRow(got, image[:n], present, partial); err == nil {
				t.Fatalf("%d of %d bytes pass for the row", n, len(image))
			}
		}
	})
}

func anyDocument(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.Int64().AsAny(), rapid.Uint64().AsAny(), rapid.Float64Range(-1e15, 1e15).AsAny(), rapid.String().AsAny(),
		rapid.Just[any](strings.Repeat("x", 40000)), // two make a container take the large form
	}
	if depth > 0 {
		inner := anyDocument(depth - 1)
		kinds = slices.Insert(kinds, 0, rapid.SliceOfN(inner, 0, 4).AsAny(), rapid.MapOfN(rapid.String(), inner, 0, 4).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestJSONRoundTripsAndSurvivesDamage(t *testing.T) {
	c := Column{Type: JSON, Size: 4}
	rapid.Check(t, func(t *rapid.T) {
		text, _ := json.Marshal(anyDocument(3).Draw(t, "document"))
		packed, err := c.Pack(text)
		if err != nil {
			t.Fatal(err)
		}
		printed, _ := c.AppendText(nil, Value{Packed, packed})
		var got, want any
		if json.Unmarshal(text, &want) != nil || json.Unmarshal(printed, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%.200s prints as %.200s", text, printed)
		}
		packed[rapid.IntRange(0, min(len(packed)-1, 60)).Draw(t, "at")] = rapid.Byte().Draw(t, "damage")
		if printed, err := c.AppendText(nil, Value{Packed, packed}); err == nil && !json.Valid(printed) {
			t.Fatalf("a damaged document prints as %.200q", printed)
		}
	})
}
