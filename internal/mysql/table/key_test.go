package table

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/conn"
)

func TestLiteralsCarryEveryByte(t *testing.T) {
	for _, c := range []struct{ kind, charset, value, want string }{
		{"int", "", "-1", "-1"},
		{"float", "", "-0", "-0e0"},
		{"varchar", "utf8mb4", "it's é", `'it\'s é'`},
		{"varchar", "utf8mb4", "\xff", "_utf8mb4 x'ff'"},
		{"varchar", "latin1", "\xe9", "_latin1 x'e9'"},
		{"varchar", "sjis", `\`, "_sjis x'5c'"},
		{"blob", "", "", "_binary x''"},
	} {
		if got := (Column{Type: c.kind, Charset: c.charset}).AppendLiteral(nil, []byte(c.value)); string(got) != c.want {
			t.Errorf("%s %s %q: %s, want %s", c.kind, c.charset, c.value, got, c.want)
		}
	}
}

func TestBetween(t *testing.T) {
	shape := &Table{Columns: []Column{{Name: "b", Type: "date"}, {Name: "a", Type: "int"}}, Key: []int{1, 0}}
	key := Cells{[]byte("1"), []byte("2024-02-31")}
	for want, bounds := range map[string][2]Cells{
		"(TRUE) AND (TRUE)": {},
		"(`a` > 1 OR `a` = 1 AND `b` > '2024-02-31') AND (TRUE)":  {key, nil},
		"(TRUE) AND (`a` < 1 OR `a` = 1 AND `b` <= '2024-02-31')": {nil, key},
	} {
		if got, err := shape.Between(bounds[0], bounds[1]); got != want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
	for _, bad := range []Cells{key[:1], {[]byte("1 OR TRUE"), key[1]}} {
		if got, err := shape.Between(nil, bad); !errors.Is(err, errBadKey) {
			t.Errorf("%q: got %s, %v", bad, got, err)
		}
	}
}

func TestTheKeyIdentifiesEveryRow(t *testing.T) {
	shape := &Table{Columns: []Column{{Name: "a"}, {Name: "b"}, {Name: "v"}}, Details: []Detail{{}, {}, {Extra: "VIRTUAL GENERATED"}}}
	// Each part is its index, column, Non_unique, Null and Sub_part.
	for indexes, want := range map[string][]int{
		"PRIMARY,b,0,, PRIMARY,a,0,, u,a,0,,":               {1, 0},
		"prefix,a,0,,3 virtual,v,0,, function,,0,, u,b,0,,": {1},
		"nullable,a,0,YES, nullable,b,0,, repeats,b,1,,":    nil,
	} {
		var parts []conn.Row
		for part := range strings.FieldsSeq(indexes) {
			p := strings.Split(part, ",")
			parts = append(parts, conn.Row{"Key_name": p[0], "Column_name": p[1], "Non_unique": p[2], "Null": p[3], "Sub_part": p[4]})
		}
		if got := shape.chooseKey(parts); !slices.Equal(got, want) {
			t.Errorf("%s: %v, want %v", indexes, got, want)
		}
	}
}
