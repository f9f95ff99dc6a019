package expression

import (
	"errors"
	"testing"
	"time"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/binweave/binweave/binlogserver/internal/memory"
)

func TestEval(t *testing.T) {
	const id = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
	for sql, want := range map[string]string{
		"1 + 2 * -3": "-5", "NULL OR 1": "1", "NULL AND 1": "NULL", "2 IN (1, NULL)": "NULL", "'10 apples' > 9": "1",
		"'Abc' LIKE 'a_C'": "1", "exact = 'abc'": "0", `'a%' LIKE 'a\%'`: "1", "CONCAT('a', NULL)": "NULL",
		"DATE_ADD('2026-01-31', INTERVAL 1 MONTH)":          "2026-02-28 00:00:00",
		"GTID_SUBTRACT('" + id + ":1-5', '" + id + ":2-5')": id + ":1",
		"9223372036854775807 + 1":                           "unsupported", "1 / 2": "unsupported", "d.lower('A')": "unsupported",
		"DATE_ADD('never', INTERVAL 1 DAY)": "error", "missing": "error",
	} {
		tree, err := parser.New().ParseOneStmt("DO "+sql, "", "")
		if err != nil {
			t.Fatal(err)
		}
		scope := &Scope{Zone: time.UTC, Memory: &memory.Lease{}, Row: map[string]func() any{"exact": func() any { return Exact("Abc") }}}
		value, err := scope.Eval(tree.(*ast.DoStmt).Exprs[0])
		got := Text(value)
		switch {
		case errors.Is(err, ErrUnsupported):
			got = "unsupported"
		case err != nil:
			got = "error"
		case value == nil:
			got = "NULL"
		}
		if got != want {
			t.Errorf("%s: got %s (%v), want %s", sql, got, err, want)
		}
	}
}
