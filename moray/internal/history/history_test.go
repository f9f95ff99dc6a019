package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/store"
)

func open(t *testing.T, values store.Values, version int, statements ...string) *History {
	t.Helper()
	h, err := Open(t.Context(), values, "h", version, schema.Options{})
	for i := 0; err == nil && i < len(statements); i++ {
		err = h.Apply(t.Context(), &schema.Statement{SQL: statements[i], DB: "d"})
	}
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func TestTheStoredFormatStays(t *testing.T) {
	values := store.InFolder(t.TempDir())
	open(t, values, 0, "CREATE TABLE t (id SERIAL, e ENUM('a'), c CHAR(3)) CHARSET latin1")
	const want = `{"tables":[{"db":"d","name":"t","table":{"columns":[{"name":"id","type":8,"unsigned":true,"not_null":true},` +
		`{"name":"e","type":247,"charset":"latin1","members":["YQ=="]},{"name":"c","type":254,"length":3,"charset":"latin1"}],` +
		`"indexes":[{"name":"id","parts":[{"column":"id"}],"unique":true}],"charset":"latin1"}}]}`
	if stored, err := values.List(t.Context(), "h"); err != nil || !strings.Contains(string(stored["1"]), want) {
		t.Errorf("stored %s (%v)", stored["1"], err)
	}
}

func TestEachVersionOpensAgain(t *testing.T) {
	values := store.InFolder(t.TempDir())
	large := fmt.Sprintf("CREATE TABLE large (e ENUM('%s'))", strings.Repeat("x", store.MaxValue))
	last := open(t, values, 0, "CREATE TABLE a (n INT)", large).Version()
	if last < 3 {
		t.Fatalf("at version %d, the large entry is not in pieces", last)
	}
	for version, want := range map[int][]string{0: nil, 1: {"a"}, last: {"a", "large"}} {
		if got := open(t, values, version).Tables("d"); !slices.Equal(got, want) {
			t.Errorf("version %d has %v, want %v", version, got, want)
		}
	}
	for _, version := range []int{2, last + 1} { // inside an entry, and past the last
		if _, err := Open(t.Context(), values, "h", version, schema.Options{}); !change.IsHalt(err) {
			t.Errorf("version %d gives %v, want a halt", version, err)
		}
	}
}

func TestADoubtfulStatementMakesItsTableUnknown(t *testing.T) {
	h := open(t, store.InFolder(t.TempDir()), 0, "CREATE TABLE t (n INT)")
	table := &rowcodec.Table{DB: "d", Name: "t", Columns: []rowcodec.Column{{Type: rowcodec.Int}}}
	for _, step := range []struct {
		sql   string
		halts bool
	}{{"TRUNCATE t", false}, {"ALTER TABLE t CHANGE n m INT", true}} {
		if err := h.ApplyDoubtful(t.Context(), &schema.Statement{SQL: step.sql, DB: "d"}); err != nil {
			t.Fatal(err)
		}
		if _, err := h.Table(t.Context(), table.AppendMap(nil, binlog.Header{}, 1, rowcodec.MapOptions{})); change.IsHalt(err) != step.halts {
			t.Errorf("after %s: %v", step.sql, err)
		}
	}
}
