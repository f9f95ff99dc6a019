package schema

import (
	"context"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

func logged(sql string) *Statement {
	return &Statement{SQL: sql, DB: "d", Objects: sqltext.Read([]byte(sql), "d", 0).Objects}
}

func TestRewriteRenamesEveryMention(t *testing.T) {
	rename := func(o sqltext.Object) sqltext.Object {
		if o.Table == "t" {
			return sqltext.Object{DB: "e", Table: "u"}
		}
		return o
	}
	for sql, want := range map[string]string{
		"DROP TABLE /* t */ d.t, x":                            "DROP TABLE /* t */ `e`.`u`, x",
		"CREATE TABLE x (t INT, FOREIGN KEY (t) REFERENCES t)": "CREATE TABLE x (t INT, FOREIGN KEY (t) REFERENCES `e`.`u`)",
		"ALTER TABLE t DROP FOREIGN KEY t_ibfk_1":              "ALTER TABLE `e`.`u` DROP FOREIGN KEY `u_ibfk_1`",
		"CREATE VIEW v AS SELECT t.*, 't' FROM t":              "CREATE VIEW v AS SELECT `u`.*, 't' FROM `e`.`u`",
	} {
		if got := Rewrite(logged(sql), rename).SQL; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNarrowKeepsOnlyWhatIsCarried(t *testing.T) {
	for sql, want := range map[string]string{
		"DROP TABLE x, a, d.x, b":                         "DROP TABLE a , b",
		"RENAME TABLE x TO x, a TO b":                     "RENAME TABLE a TO b",
		"TRUNCATE x":                                      "nothing",
		"RENAME TABLE x TO a":                             "refused",
		"ALTER TABLE a EXCHANGE PARTITION p WITH TABLE x": "refused",
	} {
		got := "nothing"
		if s, err := Narrow(logged(sql), func(o sqltext.Object) bool { return o.Table != "x" }); err != nil {
			got = "refused"
		} else if s != nil {
			got = strings.Join(strings.Fields(s.SQL), " ")
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", sql, got, want)
		}
	}
}

// FuzzTableMap checks that whatever is accepted as a table map describes a table whose rows can be read.
func FuzzTableMap(f *testing.F) {
	table := &rowcodec.Table{DB: "d", Name: "t", Columns: []rowcodec.Column{
		{Type: rowcodec.Int}, {Type: rowcodec.VarChar, Size: 9}, {Type: rowcodec.Enum, Size: 1}, {Type: rowcodec.Decimal, Size: 9, Scale: 2},
	}}
	plain := binlog.Event(table.AppendMap(nil, binlog.Header{}, 1, rowcodec.MapOptions{}))
	const metadata = "\x01\x01\x80\x02\x01\x08\x04\x08\x01a\x01b\x01c\x01d\x06\x03\x01\x01x\x08\x01\x00"
	f.Add(plain.Body(), []byte("\x00\x01\x00\x00\x00\x01x\x01\x80\x00\x00\x01\x05"))
	f.Add([]byte(string(plain.Body())+metadata), []byte("\x00\x01\x00\x00\x00\x01x\x01\x80\x00\x00\x01\x05"))
	f.Fuzz(func(t *testing.T, body, image []byte) {
		c := New(Options{Given: "CREATE TABLE t (a INT PRIMARY KEY, b VARCHAR(9), c ENUM('x'), d DECIMAL(9,2))", Save: func(context.Context, Entry) error { return nil }})
		event := binlog.Event(string(plain[:binlog.HeaderSize]) + string(body) + "crc.")
		table, err := c.Table(t.Context(), event)
		if err != nil {
			return
		}
		for _, i := range table.Key {
			if i < 0 || i >= len(table.Columns) {
				t.Fatalf("the key has column %d of %d", i, len(table.Columns))
			}
		}
		row := make(rowcodec.Row, len(table.Columns))
		if _, err := table.CutRow(row, image, []byte(strings.Repeat("\xff", (len(row)+7)/8)), false); err == nil {
			table.Show(row)
		}
	})
}
