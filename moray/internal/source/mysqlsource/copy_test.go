package mysqlsource

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/moray/internal/change"
)

// numbers is a table of n from 0 to 9999.
const numbers = "(SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d AS n FROM " + digits + " a, " + digits + " b, " + digits + " c, " + digits + " e) numbers"
const digits = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"

func TestCopy(t *testing.T) {
	for name, cfg := range map[string]mysqltest.Config{
		"8.4": {}, "5.7 without GTIDs": {Version: mysqltest.V57, Flags: []string{"--gtid-mode=OFF"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := mysqltest.Start(t, cfg)
			t.Run("gives the bytes of the log", func(t *testing.T) { testValues(t, server) })
			t.Run("resumes exactly", func(t *testing.T) { testResume(t, server) })
			t.Run("halts at what it cannot follow", func(t *testing.T) { testHalts(t, server) })
			t.Run("waits for XA", func(t *testing.T) { testXA(t, server) })
		})
	}
}

func testValues(t *testing.T, server *mysqltest.Server) {
	server.MustExec(t, "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES'", "CREATE DATABASE v", "USE v",
		`CREATE TABLE kinds (m MEDIUMINT UNSIGNED PRIMARY KEY, b BIGINT UNSIGNED, z INT(6) ZEROFILL, f FLOAT, d DOUBLE, r DOUBLE(10,2), n DECIMAL(30,9) ZEROFILL,
			y YEAR, bits BIT(64), e ENUM('1','0'), s SET('a','b'), dt DATETIME(6), ts TIMESTAMP(3) NULL, tm TIME(2), da DATE, l CHAR(4) CHARSET latin1,
			sj VARCHAR(4) CHARSET cp932, w CHAR(4) CHARSET utf16, u TEXT CHARSET utf8mb4, bi BINARY(4), vb VARBINARY(4), g GEOMETRY,
			twice BIGINT AS (m * 2) VIRTUAL, next BIGINT AS (m + 1) STORED)`,
		`INSERT INTO kinds VALUES (8388608, 18446744073709551615, 7, 1.2345678, 1.7976931348623157e308, 0.07, 1.5, 0, x'ffffffffffffffff', 2, 3,
			'2021-02-31 01:02:03.000004', '2025-10-26 00:30:00.5', '-838:59:58.99', '2021-00-09', x'8081', x'FA54', 'é ', '😀', x'0100', x'0000', POINT(1, 2), DEFAULT, DEFAULT),
			(1, 0, 0, -0e0, -0e0, -3.3, 0, 2155, 0, 'none', 0, 0, 0, 0, 0, '', '', '', '', '', '', NULL, DEFAULT, DEFAULT)`,
		"INSERT INTO kinds (m) VALUES (2)",
		"CREATE TABLE docs (j JSON, k JSON)",
		`INSERT INTO docs VALUES (JSON_OBJECT('a "b', 1.25, 'd', DATE '2020-01-02'), '{"a \\"b": 1.25, "d": "2020-01-02"}'), ('null', NULL), ('[1.5, "x"]', CAST(2.50 AS JSON))`,
		// No query shows the leading zeros that a computed decimal keeps in a document, so this one has none.
		"INSERT INTO docs SELECT JSON_OBJECT(CONCAT('k', n), IF(n % 2, CAST(1.125 AS JSON), CAST(1.125e0 AS JSON))), NULL FROM "+numbers+" WHERE n < 700",
		"INSERT INTO docs VALUES (JSON_ARRAY("+strings.Repeat("1.5, 2.5e0, ", 4096)+"0.5), NULL)", // more scalars than one query asks about
		"CREATE TABLE heap (n INT, pad TEXT)", "INSERT INTO heap SELECT n % 50, REPEAT('x', 1000) FROM "+numbers,
		"CREATE TABLE old (id INT PRIMARY KEY) ENGINE=MyISAM", "INSERT INTO old VALUES (1), (2)", "CREATE TABLE last (n INT)")
	copied := newRecording(t, server, "v").finish()
	streamed := newRecording(t, server, "v")
	streamed.flow.Snapshot, streamed.until = false, "last"
	copied.mustEqual(streamed.finish(), 4)
}

func testResume(t *testing.T, server *mysqltest.Server) {
	server.MustExec(t, "SET NAMES utf8mb4", "CREATE DATABASE r", "USE r",
		"CREATE TABLE a (id INT PRIMARY KEY, v INT, pad TEXT)", "INSERT INTO a SELECT 2 * n - 9000, 0, REPEAT('x', 600) FROM "+numbers,
		"CREATE TABLE b (name VARCHAR(20) COLLATE utf8mb4_general_ci, at TIME, v INT, pad TEXT, PRIMARY KEY (name, at))",
		"INSERT INTO b SELECT CONCAT(ELT(1 + n % 5, 'a', 'B', 'é', 'F', 'z'), n % 7), SEC_TO_TIME(n - 5000), n, REPEAT('x', 600) FROM "+numbers,
		"CREATE TABLE heap (v INT)", "INSERT INTO heap VALUES (1), (1)", "CREATE TABLE z (id INT PRIMARY KEY) ENGINE=MyISAM")
	r, random := newRecording(t, server, "r"), rand.New(rand.NewPCG(1, 2))
	a, crashes := "a", 0
	for ; ; crashes++ {
		if err := r.run(1); errors.Is(err, errDone) {
			break
		} else if !errors.Is(err, errCrash) {
			t.Fatal(err)
		}
		n := random.IntN(97)
		server.MustExec(t, "SET NAMES utf8mb4", "USE r", fmt.Sprintf("UPDATE %s SET v = v + 1 WHERE id %% 89 = %d", a, n%89),
			fmt.Sprintf("UPDATE IGNORE %s SET id = 1 - id WHERE ABS(id) %% 97 = %d", a, n), fmt.Sprintf("DELETE FROM %s WHERE id %% 101 = %d", a, n),
			fmt.Sprintf("UPDATE IGNORE b SET name = CONCAT(ELT(1 + v %% 4, 'A', 'b', 'E', 'Z'), v %% 7) WHERE v %% 97 = %d", n),
			fmt.Sprintf("DELETE FROM b WHERE v %% 101 = %d", n), "INSERT INTO heap VALUES (1)", fmt.Sprintf("INSERT INTO z VALUES (%d)", crashes))
		switch crashes {
		case 1:
			a = "a2"
			server.MustExec(t, "USE r", "RENAME TABLE a TO a2", "CREATE TABLE a (id INT PRIMARY KEY)", "INSERT INTO a VALUES (1)", "UPDATE a2 SET v = 5 WHERE id < -8000")
		case 2:
			server.MustExec(t, "ALTER TABLE r.a2 ADD INDEX (v)", "FLUSH BINARY LOGS")
		}
	}
	if crashes < 5 {
		t.Errorf("only %d crashes", crashes)
	}
	r.mustEqual(newRecording(t, server, "r").finish(), 5)
}

func testHalts(t *testing.T, server *mysqltest.Server) {
	for words, statements := range map[string][]string{
		"its key changed":         {"ALTER TABLE a MODIFY id VARCHAR(20)"},
		"not have all":            {"SET binlog_row_image = MINIMAL", "UPDATE a SET id = -1 WHERE id = 9999"},
		"before its parent h.z":   {"SET foreign_key_checks = 0", "ALTER TABLE a ADD FOREIGN KEY (v) REFERENCES z (id) ON DELETE CASCADE"},
		"AUTO_INCREMENT column w": {"ALTER TABLE a ADD n INT AUTO_INCREMENT UNIQUE"},
	} {
		server.MustExec(t, "DROP DATABASE IF EXISTS h", "CREATE DATABASE h", "USE h", "CREATE TABLE z (id INT PRIMARY KEY)",
			"CREATE TABLE a (id INT PRIMARY KEY, v INT, pad TEXT)", "INSERT INTO a SELECT n, NULL, REPEAT('x', 300) FROM "+numbers, "ANALYZE TABLE a")
		r := newRecording(t, server, "h")
		r.flow.SnapshotWorkers = 1
		if err := r.run(0); !errors.Is(err, errCrash) {
			t.Fatal(err)
		}
		server.MustExec(t, append([]string{"USE h"}, statements...)...)
		for range 2 { // nothing has passed the statement
			if halt, ok := errors.AsType[*change.HaltError](r.run(100)); !ok || !strings.Contains(halt.Error(), words) || halt.Table != "h.a" || halt.ID.Number == 0 {
				t.Errorf("%v: got %v, want a halt with %q", statements, halt, words)
			}
		}
	}
	r := newRecording(t, server, "h")
	r.flow.Source.MySQL.User, r.flow.Source.MySQL.Password = mysqltest.ReplUser, mysqltest.ReplPassword
	if halt, ok := errors.AsType[*change.HaltError](r.run(0)); !ok || !strings.Contains(halt.Error(), "GRANT EVENT, PROCESS, RELOAD") {
		t.Errorf("an account without privileges gives %v", halt)
	}
}

func testXA(t *testing.T, server *mysqltest.Server) {
	server.MustExec(t, "CREATE DATABASE x", "CREATE TABLE x.t (id INT PRIMARY KEY)", "XA START 'g'", "INSERT INTO x.t VALUES (1)", "XA END 'g'", "XA PREPARE 'g'")
	looks := func() string { return server.MustQuery(t, "SHOW GLOBAL STATUS LIKE 'Com_xa_recover'")[0][1] }
	r, before, ended := newRecording(t, server, "x"), looks(), make(chan error, 1)
	go func() { ended <- r.run(100) }()
	if err := mysqltest.Poll(func() (bool, error) { return looks() != before, nil }); err != nil {
		t.Fatal(err)
	}
	server.MustExec(t, "XA COMMIT 'g'")
	if err := <-ended; !errors.Is(err, errDone) || len(r.replicas[1].tables["x.t"]) != 1 {
		t.Errorf("got %v and the rows %v", err, r.replicas[1].tables)
	}
}

func TestAltersKey(t *testing.T) {
	key := []table.KeyPart{{Name: "id", Type: "int"}, {Name: "name", Type: "varchar", Collation: "latin1_bin"}}
	for clause, want := range map[string]bool{
		"ADD x INT": false, "MODIFY `id` BIGINT": false, "CHANGE id id INT UNSIGNED": false, "DROP x, MODIFY idle TEXT": false,
		"DROP COLUMN ID": true, "CHANGE id n INT": true, "MODIFY name VARCHAR(9)": true, "CONVERT TO CHARSET utf8mb4": true,
		"DROP x, RENAME COLUMN id TO n": true, "MODIFY id DOUBLE": true,
		"ADD x INT COMMENT 'drop id; convert to'": false, "DROP INDEX id": false, "ALTER id DROP DEFAULT": false,
	} {
		if got := altersKey(columnChanges(t, clause), key); got != want {
			t.Errorf("%s: got %v", clause, got)
		}
	}
}

func columnChanges(t *testing.T, clauses string) schema.ColumnChanges {
	t.Helper()
	changes, err := schema.ReadColumnChanges(&change.Statement{SQL: "ALTER TABLE t " + clauses})
	if err != nil {
		t.Fatal(err)
	}
	return changes
}

func TestOnlyANewCounterNumbersTheRows(t *testing.T) {
	for clause, want := range map[string]bool{
		"ADD COLUMN serial VARCHAR(20)": false, "ADD n INT, AUTO_INCREMENT = 5": false, "ADD n INT COMMENT 'auto_increment, later'": false,
		"MODIFY id BIGINT AUTO_INCREMENT": false, "ADD n SERIAL": true, "ADD (n INT SERIAL DEFAULT VALUE)": true,
		"ADD n INT AUTO_INCREMENT UNIQUE": true, "MODIFY n INT AUTO_INCREMENT, ADD KEY (n)": true,
	} {
		if got := columnChanges(t, clause).Numbers; got != want {
			t.Errorf("%s: got %v", clause, got)
		}
	}
}
