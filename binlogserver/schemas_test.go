package binlogserver_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// twoNodes serves a cluster in which west owns shop, but for shop.audit, and
// east holds a stale copy. Nobody owns the rest.
func twoNodes(t *testing.T, eastVersion string) (*source, *cluster) {
	nodes := newCluster()
	nodes.add("east", borrow(t, eastVersion))
	nodes.add("west", borrow(t, mysqltest.V84))
	nodes.owners = map[string]string{"shop.": "west", "shop.audit": "east"}
	common := []string{"CREATE DATABASE shop", "CREATE DATABASE shard", "CREATE DATABASE binweave", mysqltest.SequenceTable,
		"CREATE TABLE shard.common (id INT PRIMARY KEY)"}
	nodes.servers["east"].MustExec(t, append(common, "CREATE DATABASE only_east", "CREATE TABLE shard.e (e INT)",
		"CREATE TABLE shop.orders (stale INT)", "CREATE TABLE shop.dropped (stale INT)", "CREATE TABLE shop.audit (id INT PRIMARY KEY, who TEXT)")...)
	nodes.servers["west"].MustExec(t, append(common, "CREATE DATABASE only_west", "CREATE TABLE shard.w (w INT)", "CREATE TABLE only_west.`it's` (x INT)",
		"CREATE TABLE shop.orders (id INT PRIMARY KEY, card TEXT)", "CREATE TABLE shop.audit (stale INT)", "CREATE VIEW shop.v AS SELECT id FROM shop.orders",
		"INSERT INTO shop.orders VALUES (1, '4111')", "CREATE FUNCTION shop.leak() RETURNS TEXT READS SQL DATA RETURN (SELECT card FROM shop.orders)")...)
	return serve(t, nodes.plug), nodes
}

func TestSchemasComeFromTheOwner(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			s, nodes := twoNodes(t, version)
			c := s.connect("repl", multiStatements)
			for node, statements := range map[string][]string{
				"west": {
					"SHOW CREATE TABLE shop.orders", "desc shop.orders", "show full columns from orders from shop", "SHOW INDEX FROM `shop`.`orders`",
					"SHOW CREATE DATABASE shop", "SHOW CREATE VIEW shop.v", "SHOW CREATE FUNCTION shop.leak", "SHOW COLUMNS FROM shard.w",
					"SHOW CREATE TABLE shop.dropped", "SHOW CREATE TABLE shard.nope", "SHOW TABLES FROM nope", "SHOW TABLES", "USE nope",
					"SELECT * FROM information_schema.columns WHERE table_schema = 'shop' AND table_name = 'orders' ORDER BY ordinal_position",
					"SELECT * FROM information_schema.columns WHERE table_schema = 'shop' AND table_name = 'dropped'",
					"SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = 'only_west'",
				},
				// For a table of an unknown database, 5.7 misses the table and 8.4 the database.
				"east": {"SHOW CREATE TABLE shop.audit", "SHOW CREATE TABLE shard.e", "SHOW CREATE TABLE nope.t", "SHOW COLLATION LIKE 'latin1%'"},
			} {
				oracle := root(t, nodes.servers[node])
				oracle.do("SET NAMES utf8mb4")
				for _, sql := range statements {
					equal(t, sql, c.outcome(sql, whole), oracle.outcome(sql, whole))
				}
			}

			const databases = "information_schema;mysql;only_east;only_west;performance_schema;shard;shop;sys"
			c.gives("SHOW DATABASES", databases)
			c.gives("SELECT schema_name FROM information_schema.SCHEMATA ORDER BY 1", databases)
			c.gives("SHOW DATABASES LIKE 'only%'", "only_east;only_west")
			c.gives("SHOW TABLES FROM shard", "common;e;w")
			c.gives("SHOW FULL TABLES IN shop where Table_Type = 'BASE TABLE'", "audit|BASE TABLE;orders|BASE TABLE")
			equal(t, "SHOW TABLE STATUS", c.do("SHOW TABLE STATUS FROM shard").RowNumber(), 3)
			c.gives("SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'shop' ORDER BY table_name, ordinal_position",
				"audit|id;audit|who;orders|id;orders|card;v|id")
			c.gives("SELECT DISTINCT table_schema FROM information_schema.tables WHERE table_schema LIKE 'sh%' OR table_schema = 'binweave' ORDER BY table_schema DESC", "shop;shard")
			c.gives("SELECT t.table_name FROM information_schema.tables t JOIN information_schema.collation_character_set_applicability a "+
				"ON t.table_collation = a.collation_name WHERE t.table_schema = 'shard' ORDER BY t.table_name LIMIT 2", "common;e")
			c.gives("SELECT table_name FROM information_schema.tables WHERE table_schema = 'binweave'", "")
			c.fails("SELECT COUNT(*) FROM information_schema.tables", mysql.ER_NOT_SUPPORTED_YET, "several nodes")

			const byName = "SELECT COLUMN_NAME, ORDINAL_POSITION, COLUMN_DEFAULT FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ORDINAL_POSITION"
			prepared := must(c.Prepare(byName))
			equal(t, "prepared columns", prepared.ColumnNum(), 3)
			equal(t, "orders", rows(must(prepared.Execute("shop", "orders"))), "id|1|NULL;card|2|NULL")
			equal(t, "audit", rows(must(prepared.Execute("shop", "audit"))), "id|1|NULL;who|2|NULL")
			equal(t, "a name with a quote", rows(must(prepared.Execute("only_west", "it's"))), "x|1|NULL")
			equal(t, "an unknown table", rows(must(prepared.Execute("shop", "' OR ''='"))), "")

			equal(t, "several statements", c.each("USE shard; SHOW TABLES LIKE '_'; SELECT DATABASE(); USE only_west; SHOW TABLES; DESC nope; SELECT 1"),
				[]string{"", "e;w", "shard", "", "it's", "1146"})

			// After a handoff the same session asks the new owner, and a stale copy never stands in.
			const orders = "SELECT column_name FROM information_schema.columns WHERE table_schema = 'shop' AND table_name = 'orders' ORDER BY 1"
			nodes.change(func() { nodes.owners["shop."] = "east" })
			c.gives(orders, "stale")
			nodes.change(func() { nodes.owners["shop."], nodes.down = "west", "west" })
			fresh := s.connect("repl")
			for _, sql := range []string{orders, "DESC shop.orders", "DESC shard.w", "SHOW DATABASES", "SELECT 1 FROM information_schema.tables"} {
				fresh.fails(sql, mysql.ER_UNKNOWN_ERROR, "cannot reach the node of channel west")
			}
			equal(t, "what the other node has", fresh.do("DESC shop.audit").RowNumber(), 2)
			nodes.change(func() { nodes.down = "" })

			// Nor does it for an owner whose channel is gone, or on a channel's former host.
			nodes.change(func() { nodes.names = []string{"east"} })
			for _, sql := range []string{orders, "DESC shop.orders", "SHOW DATABASES", "SHOW TABLES FROM shop", "SELECT 1 FROM information_schema.tables"} {
				c.fails(sql, mysql.ER_UNKNOWN_ERROR, "belongs to channel west, which was removed")
			}
			swap := func() { nodes.servers["east"], nodes.servers["west"] = nodes.servers["west"], nodes.servers["east"] }
			nodes.change(func() { nodes.names = []string{"east", "west"}; swap() })
			c.gives(orders, "stale")
			nodes.change(swap)
			c.gives("SHOW TABLES", "it's")

			// A session that the node has ended is replaced.
			killer := root(t, nodes.servers["west"])
			for _, row := range nodes.servers["west"].MustQuery(t, "SELECT id FROM information_schema.processlist WHERE command = 'Sleep' AND db = 'only_west'") {
				killer.do("KILL " + row[0])
			}
			c.gives(orders, "card;id")
		})
	}
}

func TestNothingWritesLocksOrLeaks(t *testing.T) {
	t.Parallel()
	s, nodes := twoNodes(t, mysqltest.V84)
	before := must(nodes.servers["west"].Executed())
	for _, user := range []string{"repl", "reader", "admin"} {
		c := s.connect(user, multiStatements)
		c.do("USE shop")
		c.do("DESC orders")
		for code, statements := range map[uint16][]string{
			mysql.ER_OPTION_PREVENTS_STATEMENT: {
				"INSERT INTO orders VALUES (2, '')", "update orders set id = 3", "DROP TABLE orders", "/*!50000 TRUNCATE orders */",
				"LOCK TABLES orders READ", "LOCK INSTANCE FOR BACKUP", "FLUSH TABLES WITH READ LOCK", "FLUSH /*!40101 LOCAL */ TABLES orders FOR EXPORT",
				"SELECT 1 FROM information_schema.tables FOR UPDATE", "SELECT (SELECT id FROM orders LOCK IN SHARE MODE)", "SELECT 1 INTO OUTFILE 'x'",
			},
			mysql.ER_NOT_SUPPORTED_YET: {
				"SELECT GET_LOCK('a', 0)", "SELECT SLEEP(9)", "SELECT LOAD_FILE('auto.cnf')", "SELECT leak()", "SELECT shop.concat()",
				"SHOW TABLES WHERE leak() LIKE '4%'", "SELECT @a := 1 FROM information_schema.engines", "SET @a = (SELECT card FROM orders)",
				"EXPLAIN ANALYZE SELECT * FROM orders", "EXPLAIN DELETE FROM orders", "WITH o AS (SELECT * FROM orders) SELECT * FROM o",
				"SHOW CREATE USER root", "SELECT * FROM binweave.sequence_events",
			},
			mysql.ER_PARSE_ERROR: {
				"CALL p()", "DO leak()", "HANDLER orders OPEN", "XA START 'x'", "PREPARE p FROM 'DELETE FROM orders'", "SHUTDOWN",
				"WITH o AS (SELECT 1) DELETE FROM orders",
			},
			mysql.ER_TABLEACCESS_DENIED_ERROR: {
				"SELECT * FROM mysql.user", "SELECT * FROM mysql.slave_master_info", "SELECT * FROM sys.session",
				"SELECT * FROM INFORMATION_SCHEMA.processlist", "SELECT * FROM information_schema.column_statistics",
			},
		} {
			for _, sql := range statements {
				c.fails(sql, code, "")
			}
		}
		equal(t, "a write among several statements", c.each("SELECT 1; DELETE FROM orders"), []string{"1", "1290"})
		c.fails("DELETE FROM orders WHERE id = ?", mysql.ER_OPTION_PREVENTS_STATEMENT, "read-only", 1)

		for _, sql := range []string{
			"SELECT card FROM orders", "(SELECT card FROM shop.orders)", "SELECT (SELECT card FROM orders)", "SELECT /*!50000 card FROM */ orders",
			"SELECT card FROM (SELECT * FROM orders) o", "SELECT card FROM orders UNION SELECT '4111'",
			"SELECT DISTINCT card FROM information_schema.engines, orders",
			"SELECT '4111' FROM information_schema.engines ORDER BY (SELECT card FROM orders) LIMIT 1",
		} {
			if user == "repl" {
				c.fails(sql, mysql.ER_TABLEACCESS_DENIED_ERROR, "read_data")
			} else {
				c.gives(sql, "4111")
			}
		}
	}

	c := s.connect("repl")
	c.do("USE shop")
	c.do("DESC orders")
	c.fails("SELECT card FROM orders WHERE id = ?", mysql.ER_TABLEACCESS_DENIED_ERROR, "read_data", 1)
	c.fails("SHOW TABLES WHERE (SELECT card FROM orders) LIKE '4%'", mysql.ER_TABLEACCESS_DENIED_ERROR, "read_data")
	c.fails("(TABLE orders)", mysql.ER_TABLEACCESS_DENIED_ERROR, "read_data")

	// No corner of a statement escapes the check.
	const one = "SELECT engine FROM information_schema.engines"
	for _, sql := range []string{
		"(" + one + " ORDER BY $ LIMIT 1) ORDER BY 1", "((" + one + " UNION " + one + " ORDER BY $ LIMIT 1) LIMIT 1) ORDER BY 1",
		one + " UNION (" + one + " ORDER BY $ LIMIT 1)", one + " UNION " + one + " ORDER BY $", one + " GROUP BY $", one + " HAVING $",
		one + " e JOIN information_schema.plugins a JOIN information_schema.plugins b ON $ ON 1",
		one + " e CROSS JOIN information_schema.plugins a LEFT JOIN information_schema.plugins b ON $",
		one + " e, LATERAL (SELECT $) l", one + " WHERE 1 BETWEEN 0 AND $", one + " WHERE 1 = ANY (SELECT $)", one + " WHERE (1, 2) IN ((1, $))",
		"SELECT GROUP_CONCAT(engine ORDER BY $) FROM information_schema.engines", "SELECT TRIM('x') FROM DUAL WHERE $", "SELECT TRIM('x') HAVING $",
		"SELECT TRIM('x') ORDER BY $", "SELECT TRIM(LEADING $ FROM 'x')", "SELECT CASE $ WHEN 1 THEN 2 END", "SELECT {x $}", "SELECT CAST($ AS CHAR)",
		"SELECT NOW() + INTERVAL $ DAY", "SELECT $ COLLATE utf8mb4_bin", "SELECT 'a' REGEXP $", "(VALUES ROW($))", "SHOW COLUMNS FROM orders WHERE $",
	} {
		c.fails(strings.Replace(sql, "$", "leak()", 1), mysql.ER_NOT_SUPPORTED_YET, "")
	}

	// Where two parsers might see different words, with the session on the node that has the rows.
	nodes.change(func() { nodes.names = []string{"west"} })
	for _, glue := range []string{"1e1", "1.", "1.0", ".1e1", "1.e1", `\N`, "0x1", "1e", "1e+1"} {
		sql := "SELECT TRIM('x'), card, " + glue + "from orders"
		if got := c.outcome(sql, rows); strings.Contains(got, "4111") {
			t.Errorf("%s gave %s", sql, got)
		}
	}
	// Two dashes that meet a removed comment or a parameter must not open a comment.
	const hidden = "\"\n+/*T! ' */ 1 AS n, card FROM orders /*T! ' */ -- \""
	for sql, args := range map[string][]any{
		"SELECT TRIM('x'), 1 --/**/" + hidden: nil,
		"SELECT TRIM('x'), 1 --\x7f" + hidden: nil,
		"SELECT TRIM('x'), 1 --? " + hidden:   {1},
	} {
		if got := c.outcome(sql, rows, args...); strings.Contains(got, "4111") {
			t.Errorf("%q gave %s", sql, got)
		}
	}
	c.gives("SELECT TRIM('x'), 1--?", "x|3", 2)
	equal(t, "the node's transactions", must(nodes.servers["west"].Executed()), before)
}

func TestSnapshotIsRefused(t *testing.T) {
	t.Parallel()
	s, _ := twoNodes(t, mysqltest.V84)
	for _, sql := range []string{
		"START TRANSACTION /*!40100 WITH CONSISTENT SNAPSHOT */", "SHOW MASTER STATUS", "SHOW BINARY LOG STATUS",
		"SELECT @@GLOBAL.gtid_executed", "SHOW GLOBAL VARIABLES LIKE 'gtid_executed'", "SHOW VARIABLES LIKE 'gtid%'",
		"SHOW REPLICA STATUS", "SHOW BINARY LOGS",
	} {
		c := s.connect("reader")
		c.do("SHOW VARIABLES")
		c.gives("SELECT card FROM shop.orders", "4111")
		if !strings.HasPrefix(sql, "START") {
			c.fails(sql, mysql.ER_OPTION_PREVENTS_STATEMENT, "has read shop.orders")
			c = s.connect("reader")
		}
		c.do(sql)
		c.do("COMMIT")
		c.fails("SELECT card FROM shop.orders", mysql.ER_OPTION_PREVENTS_STATEMENT, "would not match its position")
		c.do("SHOW CREATE TABLE shop.orders")
	}
	const look = "SHOW REPLICA STATUS; SHOW BINARY LOGS; SELECT card FROM shop.orders; SHOW MASTER STATUS; SHOW REPLICA STATUS;"
	if out, err := s.tool(mysqltest.V84, "mysql", strings.NewReader(look), "--user=admin"); err != nil || !strings.Contains(out, "4111") {
		t.Errorf("an admin's shell: %q, %v", out, err)
	}
	for _, options := range [][]string{{"--source-data"}, {"--source-data", "--single-transaction"}, {"--single-transaction"}} {
		out, err := s.tool(mysqltest.V84, "mysqldump", nil, append(options, "--user=reader", "shop", "orders")...)
		if err == nil || !strings.Contains(err.Error(), "would not match its position") || strings.Contains(out, "4111") {
			t.Errorf("mysqldump %v: %v", options, err)
		}
	}
}

// Debezium hides the error of a global lock, and tries to lock tables only if its grants allow that.
func TestToolThatChecksItsGrantsIsToldWhyItCannotLock(t *testing.T) {
	t.Parallel()
	s, _ := twoNodes(t, mysqltest.V84)
	for _, user := range []string{mysqltest.ReplUser, "reader", "admin"} {
		c := s.connect(user)
		if grants := rows(c.do("SHOW GRANTS FOR CURRENT_USER")); !strings.Contains(grants, "LOCK TABLES") {
			t.Errorf("%s has only: %s", user, grants)
		}
		for _, sql := range []string{"FLUSH TABLES `shop`.`orders` WITH READ LOCK", "LOCK TABLES `shop`.`orders` READ"} {
			c.fails(sql, mysql.ER_OPTION_PREVENTS_STATEMENT, "snapshot.locking.mode=none")
		}
	}
}

func TestMysqldumpCopiesTheOwnersSchemas(t *testing.T) {
	t.Parallel()
	s, nodes := twoNodes(t, mysqltest.V84)
	script, err := s.tool(mysqltest.V84, "mysqldump", nil,
		strings.Fields("--no-data --skip-lock-tables --no-tablespaces --column-statistics=0 --set-gtid-purged=OFF --databases shop")...)
	check(t, err)
	target := borrow(t, mysqltest.V84)
	check(t, target.Script(strings.NewReader(script)))
	equal(t, "tables", target.MustQuery(t, "SHOW FULL TABLES FROM shop"), "[[audit BASE TABLE] [orders BASE TABLE] [v VIEW]]")
	for table, owner := range map[string]string{"audit": "east", "orders": "west", "v": "west"} {
		sql := "SHOW CREATE TABLE shop." + table
		equal(t, sql, target.MustQuery(t, sql)[0][1], nodes.servers[owner].MustQuery(t, sql)[0][1])
	}
}

func TestPreparedRowsAreTheNodes(t *testing.T) {
	t.Parallel()
	nodes := newCluster()
	nodes.add("east", borrow(t, mysqltest.V84))
	oracle, c := root(t, nodes.servers["east"]), serve(t, nodes.plug).connect("reader")
	oracle.do("SET sql_mode = ''")
	oracle.do("CREATE DATABASE d")
	oracle.do("CREATE TABLE d.t (id TINYINT, b BIGINT UNSIGNED, m MEDIUMINT, f FLOAT, x DOUBLE, n DECIMAL(9,3), " +
		"y YEAR, d DATE, dt DATETIME(6), tm TIME(3), bits BIT(9), j JSON, v BLOB)")
	oracle.do(`INSERT INTO d.t VALUES (-128, 18446744073709551615, -8388608, 1.5, 1e-300, -1.5, 2024, '2024-02-29', '2024-02-29 01:02:03.000004', ` +
		`'-838:59:58.5', 257, '{"a": 1}', X'00FBFF'), (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'null', ''), (1, 1, 1, 1, 1, 1, 1, NOW(), CURDATE(), '10:00', 1, '1', 1)`)
	oracle.do("INSERT INTO d.t VALUES ()")
	const sql = "SELECT * FROM d.t WHERE ? = 1"
	equal(t, "binary rows", c.do(sql, 1).RowDatas, oracle.do(sql, 1).RowDatas)
	equal(t, "text rows", c.do("SELECT * FROM d.t").RowDatas, oracle.do("SELECT * FROM d.t").RowDatas)
}

func TestVariablesPromiseWhatEveryNodeDoes(t *testing.T) {
	t.Parallel()
	nodes := newCluster()
	node := borrow(t, mysqltest.V84)
	node.MustExec(t, "SET GLOBAL binlog_row_metadata = FULL, GLOBAL binlog_row_image = NOBLOB")
	defer node.MustExec(t, "SET GLOBAL binlog_row_metadata = DEFAULT, GLOBAL binlog_row_image = DEFAULT")
	nodes.add("east", node)
	c := serve(t, nodes.plug).connect("repl")
	const sql = "SELECT @@binlog_format, @@binlog_row_image, @@binlog_row_metadata, @@lower_case_table_names"
	c.gives(sql, "ROW|NOBLOB|FULL|0")
	nodes.add("west", borrow(t, mysqltest.V57))
	c.gives(sql, "ROW|NOBLOB|MINIMAL|0")
	nodes.change(func() { nodes.names, nodes.down = []string{"west", "east"}, "east" })
	c.gives(sql, "ROW|NOBLOB|MINIMAL|0")

	// What Connector/J selects as it connects.
	names := strings.Fields(`auto_increment_increment character_set_client character_set_connection character_set_results character_set_server
		collation_server collation_connection init_connect interactive_timeout license lower_case_table_names max_allowed_packet
		net_write_timeout performance_schema sql_mode system_time_zone time_zone transaction_isolation wait_timeout`)
	fields := slices.Clone(names)
	for i, name := range names {
		fields[i] = fmt.Sprintf("@@%s AS %[1]s", name)
	}
	equal(t, "aliases", columns(c.do("/* mysql-connector-j */SELECT  "+strings.Join(fields, ", "))), names)
}
