package schema

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

func TestFormerNamesFollowAColumnAndItsTable(t *testing.T) {
	const create = "CREATE TABLE t (a INT, b INT);"
	for script, want := range map[string]string{
		create + "ALTER TABLE t MODIFY a BIGINT, CHANGE b B INT":                               "[] [] []",
		create + "ALTER TABLE t CHANGE a b INT, RENAME COLUMN b TO a":                          "[] [b] [a]",
		create + "ALTER TABLE t RENAME COLUMN a TO x; ALTER TABLE t RENAME COLUMN x TO a":      "[] [x] []",
		create + "ALTER TABLE t DROP a, CHANGE b a INT; ALTER TABLE t DROP a, ADD a INT":       "[] [b] []",
		"ALTER TABLE t CHANGE x a INT; ALTER TABLE t DROP a; ALTER TABLE t CHANGE y a INT":     "[] [y x] []",
		"ALTER TABLE t CHANGE x a INT; ALTER TABLE t CHANGE a b INT, ADD a INT":                "[] [x] [x a]",
		"ALTER TABLE t CHANGE x a INT; DROP DATABASE d; CREATE DATABASE d;" + create:           "[] [x] []",
		"ALTER TABLE e.u CHANGE x b INT;CREATE TABLE `t` (\n  `b` int\n) START TRANSACTION":    "[] [] [x]",
		"CREATE TABLE u (x INT); ALTER TABLE u CHANGE x a INT;" + create:                       "[] [x] []",
		"CREATE TABLE u (x INT, c INT); ALTER TABLE u CHANGE x a INT;" + create:                "[] [] []",
		"ALTER TABLE t CHANGE Card a INT":                                                      "[] [card] []",
		"ALTER TABLE e.old CHANGE x b INT; RENAME TABLE e.old TO mid, mid TO t":                "[e.old d.mid] [] [x]",
		"ALTER TABLE t CHANGE x a INT; DROP TABLE t;" + create:                                 "[] [x] []",
		"ALTER TABLE u CHANGE x a INT; CREATE TABLE t LIKE u":                                  "[] [x] []",
		"ALTER TABLE t CHANGE x a INT; CREATE TABLE n (a INT); RENAME TABLE t TO gone, n TO t": "[d.n] [x] []",
		create + "CREATE TABLE _t_gho LIKE t; RENAME TABLE t TO _t_del, _t_gho TO t":           "[] [] []",
	} {
		restored := New(Options{})
		c := New(Options{Save: func(_ context.Context, e Entry) error {
			restored.Restore(throughJSON(t, e))
			return nil
		}})
		for sql := range strings.SplitSeq(strings.TrimSuffix(script, ";"), ";") {
			if err := c.Apply(t.Context(), &Statement{SQL: sql, DB: "d"}); err != nil {
				t.Fatal(err)
			}
		}
		table := &rowcodec.Table{DB: "d", Name: "t", Columns: []rowcodec.Column{{Name: "a"}, {Name: "b"}}}
		restored.Complete(table)
		if got := fmt.Sprint(table.Former, table.Columns[0].Former, table.Columns[1].Former); got != want {
			t.Errorf("%s: got %s, want %s", script, got, want)
		}
	}
}

func throughJSON(t *testing.T, e Entry) (read Entry) {
	data, err := json.Marshal(e)
	if err == nil {
		err = json.Unmarshal(data, &read)
	}
	if err != nil {
		t.Fatal(err)
	}
	return read
}
