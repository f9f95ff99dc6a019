package binlogserver_test

import (
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

var owners = []binlogserver.Owner{
	{DB: "shop", Table: "orders", Channel: "west", Host: "db2", Port: 3307, Seq: 10},
	{DB: "shop", Channel: "east", Host: "db1", Port: 3306, Seq: 9},
	{DB: "Shop", Seq: 1<<64 - 1},
	{DB: "it's", Channel: "folder", Seq: 2},
}

// A real server with the same rows is the oracle.
func TestOwnersReadAsATable(t *testing.T) {
	t.Parallel()
	node := borrow(t, mysqltest.V84)
	node.MustExec(t, "CREATE DATABASE binweave",
		"CREATE TABLE binweave.owners (db VARCHAR(64) COLLATE utf8mb4_bin, tbl VARCHAR(64) COLLATE utf8mb4_bin, "+
			"channel TEXT, host TEXT, port INT UNSIGNED, seq BIGINT UNSIGNED, PRIMARY KEY (db, tbl))",
		"INSERT INTO binweave.owners VALUES ('shop', 'orders', 'west', 'db2', 3307, 10), ('shop', '', 'east', 'db1', 3306, 9), "+
			"('Shop', '', NULL, NULL, NULL, 18446744073709551615), ('it''s', '', 'folder', NULL, NULL, 2)")
	oracle := session{must(node.Connect()), t}
	defer oracle.Close()
	c := serve(t, func(o *binlogserver.Options) { o.Owners = func() []binlogserver.Owner { return owners } }).connect("repl")
	for _, q := range []struct {
		sql  string
		args []any
	}{
		{sql: "SELECT * FROM binweave.owners"},
		{sql: "select Host, port AS p from `binweave`.`owners` where db = \"shop\" and tbl = '';"},
		{sql: "SELECT o.*, o.seq FROM binweave.owners o WHERE 'Shop' = o.db"},
		{sql: "SELECT db FROM binweave.owners WHERE db = 'SHOP'"},
		{sql: "SELECT db, tbl FROM binweave.owners WHERE db IN ('shop', 'it''s') AND tbl NOT IN ('orders')"},
		{sql: "SELECT db FROM binweave.owners WHERE channel IS NULL OR seq < 3"},
		{sql: "SELECT db FROM binweave.owners WHERE channel = 'EAST' AND port = 3306"},
		{sql: "SELECT db, tbl FROM binweave.owners WHERE db LIKE 'sh%'"},
		{sql: "SELECT CONCAT(host, ':', port) FROM binweave.owners ORDER BY port, seq DESC LIMIT 1, 2"},
		{sql: "SELECT seq FROM binweave.owners ORDER BY seq LIMIT 18446744073709551615 OFFSET 1"},
		{sql: "SELECT seq FROM binweave.owners LIMIT 0"},
		{"SELECT * FROM binweave.owners WHERE db = ? AND tbl IN (?, '') ORDER BY tbl DESC LIMIT 1", []any{"shop", "orders"}},
		{"SELECT * FROM binweave.owners WHERE db = ? AND tbl IN (?, '') ORDER BY tbl DESC LIMIT ?", []any{"shop", "items", 1}},
		{"SELECT * FROM binweave.owners WHERE db = ? OR seq = ?", []any{"it's", uint64(1<<64 - 1)}},
		{"SELECT * FROM binweave.owners WHERE db = ?", []any{"' OR '' = '"}},
		{"SELECT * FROM binweave.owners WHERE channel = ?", []any{nil}},
	} {
		got, want := c.do(q.sql, q.args...), oracle.do(q.sql, q.args...)
		equal(t, q.sql, columns(got), columns(want))
		equal(t, q.sql, rows(got), rows(want))
	}
}

func TestOwners(t *testing.T) {
	t.Parallel()
	serve(t).connect("repl").gives("SELECT * FROM binweave.owners", "")

	var count atomic.Int32
	c := serve(t, func(o *binlogserver.Options) {
		o.Owners = func() []binlogserver.Owner { return owners[:count.Load()] }
	}).connect("repl")
	c.fails("SELECT nope FROM binweave.owners", mysql.ER_BAD_FIELD_ERROR, "nope")
	c.fails("SELECT db FROM binweave.owners WHERE nope = 1", mysql.ER_BAD_FIELD_ERROR, "nope")
	c.fails("SELECT db FROM binweave.owners ORDER BY nope", mysql.ER_BAD_FIELD_ERROR, "nope")
	for _, sql := range []string{
		"SELECT COUNT(*) FROM binweave.owners",
		"SELECT DISTINCT db FROM binweave.owners",
		"SELECT db FROM binweave.owners GROUP BY db",
		"SELECT db FROM binweave.owners FOR UPDATE",
		"SELECT 1 FROM binweave.owners a, binweave.owners b",
		"SELECT * FROM binweave.sequence_events",
		"SHOW TABLES FROM binweave",
	} {
		c.fails(sql, mysql.ER_NOT_SUPPORTED_YET, "FROM binweave.owners [WHERE")
	}
	c.fails("DELETE FROM binweave.owners", mysql.ER_OPTION_PREVENTS_STATEMENT, "read-only")

	c.do("SHOW MASTER STATUS") // which bars the nodes' rows, but not these
	check(t, c.UseDB("binweave"))
	lookup := must(c.Prepare("SELECT channel, seq FROM owners WHERE db = ?"))
	equal(t, "parameters and columns", []int{lookup.ParamNum(), lookup.ColumnNum()}, []int{1, 2})
	for _, want := range []string{"", "west|10", "east|9;west|10"} {
		equal(t, "the owners of the moment", rows(must(lookup.Execute("shop"))), want)
		count.Add(1)
	}
}
