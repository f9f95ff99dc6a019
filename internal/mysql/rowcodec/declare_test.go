package rowcodec

import (
	"reflect"
	"strings"
	"testing"
)

func TestDeclare(t *testing.T) {
	for declared, want := range map[string]Column{
		"int(6) unsigned zerofill": {Type: Int, Unsigned: true},
		"decimal(10,2)":            {Type: Decimal, Size: 10, Scale: 2},
		"float(30,2)":              {Type: Float},
		"datetime(6)":              {Type: DateTime, Scale: 6},
		"varchar(5)":               {Type: VarChar, Size: 15, Charset: "utf8mb3"},
		"mediumtext":               {Type: Blob, Size: 3, Charset: "utf8mb3"},
		"varbinary(5)":             {Type: VarChar, Size: 5, Charset: Binary},
		"vector(3)":                {Type: Vector, Size: 4},
		`enum('it''s','a\\b,)')`:   {Type: Enum, Size: 1, Members: []string{"it's", `a\b,)`}},
		"set('a',x'ff')":           {Type: Set, Size: 1, Members: []string{"a", "\xff"}},
	} {
		if got, err := Declare(declared, "utf8"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v (%v), want %+v", declared, got, err, want)
		}
	}
	list := func(kind string, n int) string { return kind + "(" + strings.Repeat("'m',", n-1) + "'m')" }
	for declared, size := range map[string]int{list("enum", 255): 1, list("enum", 256): 2, list("set", 9): 2, list("set", 32): 4, list("set", 33): 8} {
		if got, err := Declare(declared, ""); err != nil || got.Size != size {
			t.Errorf("%d members take %d bytes (%v), want %d", len(got.Members), got.Size, err, size)
		}
	}
	for _, declared := range []string{"", "uuid", "int signed up", "decimal(66,0)", "time(7)", "bit(0)", "enum()", list("set", 65), "time /* 5.5 binary format */"} {
		if got, err := Declare(declared, "latin1"); err == nil {
			t.Errorf("%s is taken for %+v", declared, got)
		}
	}
}
