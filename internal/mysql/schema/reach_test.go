package schema

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

func TestConfinedDoubtsViewsTriggersAndFunctions(t *testing.T) {
	h := New(Options{Given: "CREATE TABLE percona.checksums (db CHAR(64))", Save: func(context.Context, Entry) error { return nil }})
	read := func(sql string) *Statement {
		return &Statement{SQL: sql, DB: "d", Objects: sqltext.Read([]byte(sql), "d", 0).Objects}
	}
	for _, sql := range []string{
		"CREATE TABLE x (n INT)", "CREATE TABLE loud (n INT)", "CREATE TRIGGER tr AFTER INSERT ON loud FOR EACH ROW DO 1", "CREATE VIEW v AS SELECT f() AS n",
		"CREATE TABLE IF NOT EXISTS old (n INT)", "CREATE TABLE IF NOT EXISTS percona.checksums (db CHAR(64))",
	} {
		if err := h.Apply(t.Context(), read(sql)); err != nil || CreatesFromQuery(read(sql)) {
			t.Fatal(sql, err)
		}
	}
	for sql, want := range map[string]string{
		"INSERT INTO x VALUES (1), (NOW())": "<nil>",
		"REPLACE INTO `percona`.`checksums` (db, this_cnt, this_crc) SELECT 'd', COUNT(*) AS cnt, COALESCE(LOWER(CONV(BIT_XOR(CAST(CRC32(CONCAT_WS('#', `n`, " +
			"convert(`n` using utf8mb4), CONCAT(ISNULL(`n`)))) AS UNSIGNED)), 10, 16)), 0) AS crc FROM `d`.`loud` FORCE INDEX(`PRIMARY`) WHERE ((`n` >= '1')) /*checksum chunk*/": "<nil>",
		"DELETE FROM percona.checksums WHERE db = 'd'": "<nil>",
		"INSERT INTO loud VALUES (1)":                  "d.loud has a trigger",
		"UPDATE x, loud SET loud.n = 1":                "d.loud has a trigger",
		"INSERT INTO v VALUES (1)":                     "d.v is a view",
		"INSERT INTO x SELECT * FROM v":                "d.v is a view",
		"UPDATE x SET n = (SELECT MAX(n) FROM v)":      "d.v is a view",
		"INSERT INTO x VALUES (1 + f())":               "f may be a stored function",
		"DELETE FROM x WHERE n = shop.now()":           "now may be a stored function",
		"SELECT `d`.`f`()":                             "it is a call",
		"INSERT INTO old VALUES (1)":                   "d.old is unknown",
		"CREATE TABLE x AS SELECT f()":                 "f may be a stored function",
	} {
		if got := fmt.Sprint(h.Confined(read(sql))); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", sql, got, want)
		} else if CreatesFromQuery(read(sql)) != strings.HasPrefix(sql, "CREATE") {
			t.Errorf("%s: CreatesFromQuery is wrong", sql)
		}
	}
}
