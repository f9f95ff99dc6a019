package compare

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/table"
)

var columns = []table.Column{{Name: "id", Type: "int"}, {Name: "a", Type: "varchar", Charset: "utf8mb4"}, {Name: "b", Type: "int"}}

// rowsOf takes rows such as "1,x,NULL", with spaces between them.
func rowsOf(t *testing.T, key []int, text string) *Rows {
	rows := newRows(&table.Table{Columns: columns, Key: key})
	for row := range strings.FieldsSeq(text) {
		cells := make([][]byte, len(columns))
		for i, cell := range strings.Split(row, ",") {
			if cell != "NULL" {
				cells[i] = []byte(cell)
			}
		}
		if err := rows.add(cells); err != nil {
			t.Fatal(err)
		}
	}
	return rows
}

func TestRowsThatDiffer(t *testing.T) {
	const keyless = " differs: the table has no key to name its rows by; the replica has "
	for _, c := range []struct {
		key         []int
		want, got   string
		differences []string
	}{
		{[]int{0}, "1,x,1 2,y,NULL", "1,x,1 2,y,NULL", nil},
		{[]int{0}, "1,x,1 2,,2", "1,X,0 2,NULL,2", []string{"`id` = 1 differs: in a, b", "`id` = 2 differs: in a"}},
		{[]int{0, 1}, "1,x,1", "1,y,1", []string{"`id` = 1 AND `a` = 'x' missing: the replica lacks the row", "`id` = 1 AND `a` = 'y' extra: only the replica has the row"}},
		{[]int{0}, "1,x,1", "1,x,1 1,x,1", []string{"`id` = 1 differs: the replica has 2 rows with this key, and the nodes have 1"}},
		{nil, "1,x,1 2,y,2", "2,y,2 1,x,1", nil},
		{nil, "1,x,1 1,x,1", "2,y,2 2,y,2", []string{keyless + "2, and should have 2"}},
		{nil, "", "1,x,1", []string{keyless + "1, and should have 0"}},
	} {
		want, got := rowsOf(t, c.key, c.want), rowsOf(t, c.key, c.got)
		var found []string
		for _, key := range Keys(want, got) {
			d := Row(key, want, got)
			found = append(found, fmt.Sprintf("%s %s: %s", d.Key, d.Kind, d.Detail))
		}
		if !slices.Equal(found, c.differences) {
			t.Errorf("%q against %q: %q, want %q", c.got, c.want, found, c.differences)
		}
	}
}

func TestShapes(t *testing.T) {
	whole, short := &table.Table{Columns: columns}, &table.Table{Columns: columns[:2]}
	for _, c := range []struct {
		want, got *table.Table
		kind      string
	}{{nil, nil, ""}, {whole, &table.Table{Columns: columns, Key: []int{0}}, ""}, {whole, nil, Missing}, {nil, whole, Extra}, {whole, short, Differs}} {
		if d := Shapes(c.want, c.got); (d == nil) != (c.kind == "") || d != nil && d.Kind != c.kind {
			t.Errorf("%v against %v: %v, want %q", c.got, c.want, d, c.kind)
		}
	}
}
