package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func TestMorayCarriesRowsLargerThanAPacket(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), startServer(t, "", "--max-allowed-packet=32M")
	createTable(t, from, "d")
	var tooLarge string
	for _, size := range []int{12_582_850, 16_777_100, 16_777_220, 40_000_000} { // the first fills a packet once it is base64
		from.MustExec(t, fmt.Sprintf("INSERT INTO d.t VALUES (%d, LEFT(REPEAT('0123456789abc', %[1]d DIV 13 + 1), %[1]d))", size))
		tooLarge = lastGTID(t, from)
	}
	w := runMoray(t, flowOf("f", from, to))
	wantWords(t, w.waitForHalt("f", tooLarge), "d.t", "max_allowed_packet")
	to.MustExec(t, "SET GLOBAL max_allowed_packet = 1 << 28")
	w.command("resume", "f")
	w.waitPast("f", executed(t, from))
	wantSameAnswers(t, from, to, "SELECT id, SHA2(v, 256) FROM d.t")
}

// The server reads a table's expressions whenever it opens the table, in the character set of the session that does.
func TestMorayWritesALongRowToATableWithExpressions(t *testing.T) {
	t.Parallel()
	for _, version := range mysqltest.Versions {
		s := startServer(t, version)
		s.MustExec(t, "SET NAMES utf8mb4", "CREATE DATABASE live CHARSET utf8mb4", "CREATE TABLE live.t (id INT PRIMARY KEY, größe INT, body LONGTEXT, "+
			"g VARCHAR(20) AS (CONCAT('é😀', größe)) STORED, v VARCHAR(20) AS (CONCAT('ß', größe)), KEY (v), CHECK (größe > 0))", "INSERT INTO live.t (id, größe) VALUES (1, 1)")
		w := runMoray(t, flowOfDB("live", s, s).with("rename", []object{{"from": "live", "to": "copy"}}))
		for _, statement := range []string{"DO 0", "INSERT INTO live.t (id, größe, body) VALUES (2, 2, REPEAT('a', 200000))"} {
			s.MustExec(t, "SET NAMES utf8mb4", "FLUSH LOCAL TABLES", statement)
			const rows = "SELECT GROUP_CONCAT(id, HEX(g), HEX(v), IFNULL(CRC32(body), '') ORDER BY id) FROM %s.t"
			w.waitUnhalted("the row arriving at "+version, func([]flowStatus) bool {
				got, _ := s.Value(fmt.Sprintf(rows, "copy")) // the table may be still to come
				return got == s.MustValue(t, fmt.Sprintf(rows, "live"))
			})
		}
		w.stop()
		s.Kill()
	}
}

// Without a primary key, the server finds all of an event's rows in one scan.
func TestMorayUpdatesAKeylessRowAgainAndAgain(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	from.MustExec(t, "CREATE DATABASE d")
	for i, image := range []string{"FULL", "NOBLOB", "MINIMAL"} {
		for j, key := range []string{"", ", KEY (id)", ", UNIQUE (n, body(9))"} {
			table := fmt.Sprintf("d.t%d%d", i, j)
			from.MustExec(t, "SET binlog_row_image = "+image, "CREATE TABLE "+table+" (id INT, n INT, body TEXT"+key+")", "INSERT INTO "+table+" VALUES (1, 1, 'a'), (1, 2, 'a'), (1, 2, 'ab'), (2, 3, 'b')")
			for _, changes := range [][]string{
				{"body = CONCAT(body, 'b')"}, {"body = UPPER(body)", "body = LOWER(body)"}, {"body = REVERSE(body)", "body = UPPER(body)", "body = REVERSE(body)"}, {"n = n + 10", "n = n - 10"},
			} {
				statements := []string{"SET binlog_row_image = " + image, "BEGIN"}
				for _, change := range changes {
					statements = append(statements, "UPDATE "+table+" SET "+change+" WHERE id = 1 ORDER BY body DESC")
				}
				from.MustExec(t, append(statements, "COMMIT")...)
			}
		}
	}
	runMoray(t, flowOf("f", from, to)).wantCarried("f", from, to, "d")
}

func TestMorayShowsALargeTransactionWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	in, out := proxyTo(t, from.Port), proxyTo(t, to.Port)
	createTable(t, from, "d")
	from.MustExec(t, "ALTER TABLE d.t DROP PRIMARY KEY", "CREATE TABLE d.last (n INT)")
	w := runMoray(t, flowOf("f", from, to).withSource("port", in.Port).withSink("port", out.Port))
	w.waitFor("f", executed(t, from))
	c := newCrowd(t)
	c.audit(to, "SELECT COUNT(*) IN (0, 100001) FROM d.t")

	in.HoldAfter(2 << 20)
	from.MustExec(t, "BEGIN", "INSERT INTO d.t VALUES (0, '')", "SAVEPOINT s", insertMany("d", 100_000), "INSERT INTO d.last VALUES (1)", "COMMIT")
	for range 2 {
		eventually(t, "the stream reaching the transaction's middle", in.Holding)
		in.Cut()
		in.HoldAfter(4 << 20)
	}
	// The target holds each attempt up at the transaction's last row.
	blocker, err := to.Connect()
	must(t, err)
	defer blocker.Close()
	_, err = blocker.Execute("LOCK TABLES d.last READ")
	must(t, err)
	in.Release()
	held := "0"
	for _, breakOff := range []func(){out.Cut, func() { w.kill(); w.start() }} {
		eventually(t, "the target having all but the last row", func() bool {
			waiting := to.MustQuery(t, "SELECT id FROM information_schema.processlist WHERE state LIKE 'Waiting for table%' AND id > "+held)
			if len(waiting) > 0 {
				held = waiting[0][0]
			}
			return len(waiting) > 0
		})
		breakOff()
	}
	must(t, blocker.Close())
	w.wantCarried("f", from, to, "d")
	c.stop()
}

func TestMorayFollowsItsSourceThroughRestarts(t *testing.T) {
	t.Parallel()
	from, to := startServer(t, ""), borrowServer(t)
	link := proxyTo(t, from.Port)
	createTable(t, from, "d")
	from.MustExec(t, "CREATE TABLE d.other (a CHAR(3), b INT, c DATE)",
		"SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:7'", "BEGIN", "COMMIT")
	w := runMoray(t, flowOf("f", from, to).withSource("port", link.Port).withSource("heartbeat", "1s"))

	// The first table to be opened after a start has the same id each time.
	for _, statement := range []string{"INSERT INTO d.t VALUES (1, 'a')", "INSERT INTO d.other VALUES ('b', 2, '2020-02-29')"} {
		from.Kill()
		must(t, from.Restart())
		from.MustExec(t, statement)
		w.wantCarried("f", from, to, "d")
	}

	for i, outcome := range []string{"ROLLBACK", "COMMIT"} {
		from.MustExec(t, "XA START 'g'", fmt.Sprintf("INSERT INTO d.t VALUES (%d, '')", 2+i), "XA END 'g'", "XA PREPARE 'g'")
		insert(t, from, "d", 4+i, 4+i)
		w.wantCarried("f", from, to, "d")
		w.kill()
		from.MustExec(t, "XA "+outcome+" 'g'")
		w.start()
		w.wantCarried("f", from, to, "d")
	}
	wantIDs(t, to, "d", "1,3,4,5")

	link.Stall()
	insert(t, from, "d", 6, 6)
	w.wantCarried("f", from, to, "d")
}

func TestMorayWithoutGTIDsAtEitherEnd(t *testing.T) {
	t.Parallel()
	off := []string{"--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"}
	from, to := startServer(t, "", off...), startServer(t, "", off...)
	w := runMoray(t, flowOf("f", from, to))
	exercise(t, from, "d")
	w.waitForEqualRows(from, to, "d")
	w.kill()
	from.MustExec(t, "USE d", "CREATE TABLE m (id INT) ENGINE = MyISAM", "BEGIN", "INSERT INTO t (id) VALUES (7)", "SAVEPOINT s",
		"INSERT INTO t (id) VALUES (8)", "INSERT INTO m VALUES (1)", "ROLLBACK TO s", "INSERT INTO t (id) VALUES (9)", "COMMIT", "CREATE TABLE x (n INT)")
	w.start()
	w.waitForEqualRows(from, to, "d")
	wantIDs(t, to, "d", "1,2,4,6,7,9")

	load := newBackground(t)
	load.repeat(time.Millisecond, func(_ *rand.Rand, n int) error {
		return from.Exec([]string{"ALTER TABLE d.x DROP extra", "ALTER TABLE d.x ADD extra INT"}[n%2], fmt.Sprintf("INSERT INTO d.x (n) VALUES (%d)", n))
	})
	killAtRandom(t, 4, to, w)
	load.finish()
	w.waitForEqualRows(from, to, "d")
	wantSameDatabases(t, from, to, "d")
}

func TestMorayTakesNamesAsItsSourceDoes(t *testing.T) {
	t.Parallel()
	from, to := startServer(t, mysqltest.V57, "--lower-case-table-names=1"), borrowServer(t)
	from.MustExec(t, "CREATE DATABASE Shop", "USE SHOP", "CREATE TABLE Mixed (id INT PRIMARY KEY)", "INSERT INTO MIXED VALUES (1)",
		"CREATE TABLE odd (g GEOMETRY NOT NULL, SPATIAL KEY (g)) /*!50100 TABLESPACE innodb_system */", "ALTER TABLE odd /*!80000 NONSENSE */ DISABLE KEYS",
		"ALTER TABLE mIXED ADD n INT", "UPDATE shop.MiXeD SET n = 2")
	w := runMoray(t, flowOf("f", from, to).with("include", "Shop.Mixed"))
	w.waitFor("f", executed(t, from))
	wantValue(t, to, "SELECT GROUP_CONCAT(table_schema, '.', table_name) FROM information_schema.tables WHERE LOWER(table_schema) = 'shop'", "shop.mixed")
	wantValue(t, to, "SELECT GROUP_CONCAT(id, ' ', n) FROM shop.mixed", "1 2")
}

func TestMorayCarriesBetweenVersions(t *testing.T) {
	t.Parallel()
	var chain []*server
	var flows []object
	for i, version := range []string{mysqltest.V57, mysqltest.V96, mysqltest.V57} {
		chain = append(chain, startServer(t, version))
		if i > 0 {
			flows = append(flows, flowOf(fmt.Sprint("hop", i), chain[i-1], chain[i]))
		}
	}
	w := runMoray(t, flows...)
	chain[0].MustExec(t, "CREATE DATABASE d CHARSET latin1", "USE d", "SET NAMES utf8mb4, sql_mode = ''",
		"CREATE TABLE t (id INT PRIMARY KEY, l VARCHAR(9), u VARCHAR(9) CHARSET utf8mb4 UNIQUE, j JSON, d DECIMAL(65, 30), s TIMESTAMP(6), b BIT(9), e SET('a', 'b'))",
		`INSERT INTO t VALUES (1, '€', '😀', '{"a": [1, 2.5, null]}', -1e-30, 0, 257, 'b'), (2, '', 'x', NULL, 0, '2038-01-19 03:14:07.999999', 0, '')`,
		"ALTER TABLE t ADD g INT AS (id + 1) AFTER id", "UPDATE t SET id = id + 10")
	w.waitFor("hop1", executed(t, chain[0]))
	handled := executed(t, chain[1])
	chain[1].MustExec(t, "CREATE DATABASE last") // the checkpoints of hop1 alone do not move hop2
	w.waitFor("hop2", handled)
	for _, s := range chain[1:] {
		wantSameAnswers(t, chain[0], s, "SELECT id, g, HEX(l), HEX(u), COLLATION(u), j, d, s, b + 0, e FROM d.t ORDER BY id")
	}
}

// The source's backlog is all there at the start, so that the workers have every chance to overtake each other.
func TestMorayKeepsTheOrderThatKeysNeed(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	tables := map[string]string{
		"folded": "VARCHAR(20) COLLATE utf8mb4_0900_ai_ci, UNIQUE (k)", "padded": "VARCHAR(20) COLLATE latin1_german2_ci, UNIQUE (k)", "prefixed": "BLOB, UNIQUE (k(4))",
		"lowered": "VARCHAR(20) COLLATE utf8mb4_bin, UNIQUE ((LOWER(k)))",
	}
	// A key passes from row to row, spelt otherwise each time.
	spellings := map[string]string{
		"folded": "ELT(1 + i % 3, 'é', 'E', 'e')", "padded": "ELT(1 + i % 3, 'ß', 'ss ', 'SS')", "prefixed": "CONCAT('    ', i)", "lowered": "ELT(1 + i % 2, 'a', 'A')",
	}
	from.MustExec(t, "CREATE DATABASE d", "USE d", "CREATE TABLE parent (id INT PRIMARY KEY)", "CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id))",
		"CREATE TABLE trunk (id INT PRIMARY KEY)", "CREATE TABLE leaf (id INT PRIMARY KEY, p INT, k INT UNIQUE, FOREIGN KEY (p) REFERENCES trunk (id) ON DELETE CASCADE)",
		"CREATE TABLE keyless (n INT)", "INSERT INTO keyless VALUES (0)", "CREATE TABLE filler (id INT PRIMARY KEY, v LONGBLOB)")
	steps := []string{
		"INSERT INTO parent VALUES (i)", "INSERT INTO child VALUES (i, i)", "DELETE FROM child WHERE id = i - 1", "DELETE FROM parent WHERE id = i - 1",
		"DELETE FROM trunk", "INSERT INTO trunk VALUES (i)", "INSERT INTO leaf VALUES (i, i, 0)", "UPDATE keyless SET n = i",
	}
	for name, column := range tables {
		from.MustExec(t, fmt.Sprintf("CREATE TABLE d.%s (id INT PRIMARY KEY, k %s)", name, column))
		steps = append(steps, "DELETE FROM "+name, fmt.Sprintf("INSERT INTO %s VALUES (i, %s)", name, spellings[name]))
	}
	// Every so often a transaction is slow to apply, and fills a batch.
	body := ""
	for n, step := range steps {
		body += fmt.Sprintf("START TRANSACTION; IF i %% %d = %d THEN INSERT INTO filler VALUES (i, REPEAT('x', 2100000)); END IF; %s; COMMIT; ", len(steps), n, step)
	}
	from.MustExec(t, "SET NAMES utf8mb4", "USE d", fmt.Sprintf("CREATE PROCEDURE fill() BEGIN DECLARE i INT DEFAULT 1; WHILE i <= %d DO %s SET i = i + 1; END WHILE; END",
		2*len(steps), body), "CALL fill()")
	w := runMoray(t, flowOf("f", from, to).withSink("workers", 8))
	w.wantCarried("f", from, to, "d")
	if log := w.stderr(); strings.Contains(log, "tries again") || strings.Contains(log, "halted") {
		t.Errorf("the flow stumbled:\n%s", log)
	}
}
