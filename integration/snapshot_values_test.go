package integration

import (
	"fmt"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func (w *weave) differences(replica *server) verification {
	w.t.Helper()
	return decode[verification](w.t, run(w.t, "verify", "--json", "--target", target(replica), "--config", w.configFile()).stdout)
}

// Text alone does not carry these: SHOW CREATE TABLE prints an emoji as ?, JSON prints
// a date as a string, and DATE(ts) depends on the time zone of the session that writes the row.
const valuesBeyondText = `SET NAMES utf8mb4, @n = 0, sql_mode = 'STRICT_ALL_TABLES'; CREATE DATABASE d CHARSET utf8mb4; USE d;
CREATE TABLE vote (id INT PRIMARY KEY, mark ENUM('👍 a', '👎 b', 'ok') DEFAULT '👎 b', tags SET('🔥', '🧊 c', 'new'));
INSERT INTO vote VALUES (1, 1, 5), (2, 2, 2);
CREATE TABLE doc (id INT PRIMARY KEY, j JSON, n INT AS (JSON_LENGTH(j)) STORED, mark ENUM('ok', '👎'), at TIMESTAMP(3) NULL, b BINARY(3), l TEXT CHARSET latin1);
INSERT INTO doc (id, j, mark, at, b, l) VALUES
  (0, JSON_ARRAY(1.50, 1.5e0, CAST('2024-01-02' AS DATE), '2024-01-02', x'ff', CAST(5 AS UNSIGNED), CAST('100:00:00' AS TIME), 0.1e0 + 0.2e0), '👎', '2024-01-02 03:04:05.678', x'01', 'é'),
  (1, JSON_ARRAY(CAST('2024-01-02' AS DATE)), NULL, NULL, NULL, NULL), (2, NULL, NULL, NULL, NULL, NULL), (3, 'null', NULL, NULL, NULL, '');
CREATE TABLE pay (id INT PRIMARY KEY, ts TIMESTAMP NULL, day DATE AS (DATE(ts)) STORED, hour INT AS (HOUR(ts)) VIRTUAL, KEY (day), KEY by_hour (hour));
INSERT INTO pay (id, ts) VALUES (1, '2024-01-02 03:00:00'), (2, '2024-01-02 04:00:00'), (3, NULL);
CREATE TABLE by_time (ts TIMESTAMP(2) PRIMARY KEY DEFAULT 0, hour INT AS (HOUR(ts)) VIRTUAL, KEY (hour));
INSERT INTO by_time (ts) SELECT TIMESTAMP '2024-01-02 03:00:00.25' + INTERVAL (@n := @n + 1) SECOND FROM information_schema.collations a, information_schema.character_sets b LIMIT 6000;
INSERT INTO by_time (ts) VALUES (0);
CREATE TABLE heap (ts TIMESTAMP NULL, day DATE AS (DATE(ts)) STORED);
INSERT INTO heap (ts) VALUES ('2024-01-02 03:00:00'), ('2024-01-02 03:00:00'), ('2024-01-03 03:00:00');
CREATE TABLE travelled (id INT PRIMARY KEY, ts TIMESTAMP NULL, day DATE AS (DATE(ts)) STORED);
SET time_zone = '-08:00'; INSERT INTO travelled (id, ts) VALUES (1, '2024-01-01 20:00:00'), (2, '2024-01-01 21:00:00');`

func TestSnapshotKeepsWhatTextCannotCarry(t *testing.T) {
	t.Parallel()
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			node := startServer(t, version, "--default-time-zone=+08:00")
			playScript(t, node, valuesBeyondText)
			w := serve(t, asRoot("rw1", node.Port))
			replica := w.feed(w.seed(startServer(t, version, "--default-time-zone=+08:00")))
			var types string
			for i := range 8 {
				types += fmt.Sprintf(", JSON_TYPE(JSON_EXTRACT(j, '$[%d]'))", i)
			}
			wantSameAnswers(t, node, replica, "SELECT id, HEX(mark), HEX(tags), HEX(DEFAULT(mark)) FROM d.vote ORDER BY id",
				"SELECT id, j, n, HEX(mark), at, HEX(b), HEX(l)"+types+" FROM d.doc ORDER BY id", "SELECT * FROM d.pay ORDER BY id",
				"SELECT id FROM d.pay FORCE INDEX (by_hour) WHERE hour = 3", "SELECT * FROM d.heap ORDER BY ts",
				"SELECT hour, COUNT(*), SUM(UNIX_TIMESTAMP(ts)) FROM d.by_time FORCE INDEX (hour) GROUP BY hour ORDER BY hour", "SELECT * FROM d.travelled ORDER BY id")
			wantDifferences(t, w.differences(replica))

			replica.MustExec(t, `UPDATE d.doc SET j = '["2024-01-02"]' WHERE id = 1`,
				"SET time_zone = '+00:00'", "REPLACE INTO d.pay (id, ts) VALUES (1, '2024-01-01 19:00:00')",
				"SET NAMES utf8mb4", "DELETE FROM d.vote", "ALTER TABLE d.vote MODIFY mark ENUM('👎 a', '👍 b', 'ok')",
				"INSERT INTO d.vote VALUES (1, 1, 5), (2, 2, 2)")
			wantDifferences(t, w.differences(replica), "doc `id` = 1 differs", "pay `id` = 1 differs", "vote `id` = 1 differs", "vote `id` = 2 differs")
		})
	}
}

func TestSnapshotKeepsAValueLargerThanTheNodesPackets(t *testing.T) {
	t.Parallel()
	node := startServer(t, "")
	node.MustExec(t, "CREATE DATABASE d", "CREATE TABLE d.t (id INT PRIMARY KEY, v LONGTEXT CHARSET latin1)",
		"INSERT INTO d.t VALUES (1, REPEAT('x', 3000000))", "SET GLOBAL max_allowed_packet = 1048576")
	purge(t, node)
	w := serve(t, asRoot("rw1", node.Port))
	wantValue(t, w.seed(borrowServer(t)), "SELECT LENGTH(v) FROM d.t", "3000000")
}

func TestSnapshotKeepsKeysWhateverTheServersSettings(t *testing.T) {
	t.Parallel()
	node := startServer(t, "", "--show-gipk-in-create-table-and-information-schema=OFF")
	playScript(t, node, `CREATE DATABASE d; USE d; CREATE TABLE keyless (n INT); INSERT INTO keyless VALUES (1);
SET sql_generate_invisible_primary_key = 1;
CREATE TABLE hidden (n INT); INSERT INTO hidden VALUES (1), (2), (3); DELETE FROM hidden WHERE n = 1;
CREATE TABLE hidden_json (j JSON, KEY ((JSON_LENGTH(j)))); INSERT INTO hidden_json VALUES ('1'), ('[2]'), ('3'); DELETE FROM hidden_json LIMIT 1;`)
	w := serve(t, asRoot("rw1", node.Port))
	replica := w.seed(startServer(t, "", "--sql-generate-invisible-primary-key=ON", "--sql-require-primary-key=ON", "--autocommit=0"))
	wantSameAnswers(t, node, replica, "SELECT my_row_id, n FROM d.hidden ORDER BY 1", "SELECT my_row_id, j FROM d.hidden_json ORDER BY 1",
		"SHOW CREATE TABLE d.keyless", "SELECT * FROM d.keyless")
}

func TestSnapshotOfManyDocumentsHasEachOnce(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	playScript(t, node, `CREATE DATABASE d; USE d; SET cte_max_recursion_depth = 20000;
CREATE TABLE t (id INT PRIMARY KEY, j JSON);
INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12000)
  SELECT i, JSON_OBJECT(CONCAT('k', i % 700), i / 4, 'pad', REPEAT('x', 200)) FROM n;`)
	w := serve(t, asRoot("rw1", node.Port))
	wantSameAnswers(t, node, w.seed(borrowServer(t)),
		"SELECT COUNT(*), SUM(CRC32(j)), SUM(JSON_TYPE(JSON_EXTRACT(j, CONCAT('$.k', id % 700))) = 'DECIMAL') FROM d.t")
}

func TestSnapshotKeepsMembersThatAreNoText(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	playScript(t, node, `CREATE DATABASE d; USE d;
CREATE TABLE t (id INT PRIMARY KEY, j JSON, e ENUM('a', 0xff) CHARSET binary, s ENUM(0xfe00, 0xfe0102) CHARSET binary);
INSERT INTO t VALUES (1, '1', 2, 1), (2, '2', 1, 2);`)
	w := serve(t, asRoot("rw1", node.Port))
	replica := w.feed(w.seed(borrowServer(t)))
	wantSameAnswers(t, node, replica, "SELECT id, HEX(e), HEX(s) FROM d.t ORDER BY id")
	wantDifferences(t, w.differences(replica))
}

func TestVerifyTakesKeysThatAreNoValidDates(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	// Every chunk of the first table ends on such a date.
	playScript(t, node, `CREATE DATABASE d; USE d; SET sql_mode = 'ALLOW_INVALID_DATES', cte_max_recursion_depth = 5000;
CREATE TABLE days (day DATE, n INT, v INT, PRIMARY KEY (day, n));
INSERT INTO days WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4500) SELECT '2024-02-31', i, 0 FROM n;
CREATE TABLE times (at DATETIME PRIMARY KEY, v INT);
INSERT INTO times VALUES (0, 0), ('2024-00-10 01:00:00', 0), ('2024-04-31 01:00:00', 0), ('2024-05-01 01:00:00', 0);`)
	w := serve(t, asRoot("rw1", node.Port))
	replica := w.feed(w.seed(borrowServer(t)))
	wantDifferences(t, w.differences(replica))

	replica.MustExec(t, "UPDATE d.days SET v = 1 WHERE n = 2001", "UPDATE d.times SET v = 1 ORDER BY at LIMIT 3")
	wantDifferences(t, w.differences(replica), "days `day` = '2024-02-31' AND `n` = 2001 differs",
		"times `at` = '0000-00-00 00:00:00' differs", "times `at` = '2024-00-10 01:00:00' differs", "times `at` = '2024-04-31 01:00:00' differs")
}
