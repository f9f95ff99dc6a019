package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// sessionTables have generated columns that depend on the writer's session, though they call no function of time zones.
// Those of zeroed and plain do not, and must come out right without a correction.
const sessionTables = `CREATE DATABASE d; USE d;
CREATE TABLE zoned (id INT PRIMARY KEY, dt DATETIME, ts TIMESTAMP AS (dt) STORED NULL);
CREATE TABLE chained (id INT PRIMARY KEY, dt DATETIME, ts TIMESTAMP AS (dt) STORED NULL, day DATE AS (DATE(ts)) STORED);
CREATE TABLE indexed (id INT PRIMARY KEY, dt DATETIME, ts TIMESTAMP AS (dt) VIRTUAL NULL, KEY by_time (ts));
CREATE TABLE parsed (id INT PRIMARY KEY, text VARCHAR(40), dt DATETIME AS (CAST(text AS DATETIME)) STORED);
CREATE TABLE rounded (id INT PRIMARY KEY, fine DATETIME(6), coarse DATETIME AS (fine) STORED);
CREATE TABLE padded (id INT PRIMARY KEY, code CHAR(5), size INT AS (LENGTH(code)) STORED);
CREATE TABLE zeroed (id INT PRIMARY KEY, dt DATETIME, day DATE AS (DATE(dt)) STORED, year INT AS (YEAR(dt)) STORED);
CREATE TABLE plain (id INT PRIMARY KEY, name VARCHAR(9), gone DATETIME, twice DECIMAL(9, 1) AS (id * 2.5 - 1) STORED,
  live VARCHAR(40) AS (IF(gone IS NULL, CONCAT(LOWER(name), '/', SUBSTRING(MD5(name), 2)), NULL)) STORED);
INSERT INTO plain (id, name) VALUES (1, 'Kim');
INSERT INTO indexed (id, dt) VALUES (1, '2024-01-01 20:00:00');
INSERT INTO zoned (id, dt) VALUES (1, '2024-01-01 20:00:00');
INSERT INTO parsed (id, text) VALUES (0, '2024-01-01 20:00:00');
/*!80019 INSERT INTO parsed (id, text) VALUES (1, '2024-01-01 20:00:00+00:00') */;
SET time_zone = '+00:00';
INSERT INTO zoned (id, dt) VALUES (2, '2024-01-01 20:00:00'), (3, NULL);
UPDATE zoned SET dt = '2024-01-02 20:00:00' WHERE id = 3;
/*!80019 INSERT INTO parsed (id, text) VALUES (2, '2024-01-01 20:00:00+00:00') */;
INSERT INTO chained (id, dt) VALUES (1, '2024-01-01 20:00:00'), (2, '2024-01-02 20:00:00');
/*!80000 SET sql_mode = 'TIME_TRUNCATE_FRACTIONAL' */;
INSERT INTO rounded (id, fine) VALUES (1, '2024-12-31 23:59:59.9');
SET sql_mode = 'PAD_CHAR_TO_FULL_LENGTH';
INSERT INTO padded (id, code) VALUES (1, 'a');
SET sql_mode = 'NO_ZERO_DATE';
INSERT INTO zeroed (id, dt) VALUES (1, 0), (2, '2024-00-10');
SET sql_mode = 'NO_ZERO_IN_DATE,ALLOW_INVALID_DATES';
INSERT INTO zeroed (id, dt) VALUES (3, 0), (4, '2024-00-10'), (5, '2024-02-31 23:59:59');`

func wantSessionTables(t *testing.T, from, to *server) {
	t.Helper()
	for _, table := range []string{"zoned", "chained", "indexed", "parsed", "rounded", "padded", "zeroed", "plain"} {
		wantSameAnswers(t, from, to, "SELECT * FROM d."+table+" ORDER BY id")
	}
	wantValue(t, to, "SELECT COUNT(*) FROM d.indexed FORCE INDEX (by_time) WHERE ts = '2024-01-01 20:00:00'", "1")
}

func TestGeneratedColumnsKeepTheWritersValues(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, copied := startServer(t, version, "--default-time-zone=+08:00"), startServer(t, version, "--default-time-zone=+08:00")
			playScript(t, source, sessionTables)

			w := serve(t, asRoot("rw1", source.Port))
			wantSessionTables(t, source, w.seed(copied))
			file := filepath.Join(w.dir, "again.sql")
			w.command("snapshot", "--out", file)
			seed, err := os.ReadFile(file)
			must(t, err)
			if !strings.Contains(string(seed), "INSERT INTO `d`.`plain`") || !strings.Contains(string(seed), "INSERT INTO `d`.`zeroed`") {
				t.Error("a table whose expressions are the same in every session was written as row events")
			}

			m := configureMoray(t)
			for _, flow := range []object{flowOf("stream", source, copied), flowOf("copy", source, copied).with("snapshot", true)} {
				must(t, copied.Reset())
				m.setFlows(flow)
				m.start()
				m.waitFor(flow["name"].(string), executed(t, source))
				wantSessionTables(t, source, copied)
				m.stop()
			}
		})
	}
}

func TestSnapshotBuildsIndexesInTheServersSQLMode(t *testing.T) {
	t.Parallel()
	const mode = "--sql-mode=TIME_TRUNCATE_FRACTIONAL,PAD_CHAR_TO_FULL_LENGTH"
	node := startServer(t, "", mode)
	playScript(t, node, `CREATE DATABASE d; USE d;
CREATE TABLE t (id INT PRIMARY KEY, fine DATETIME(6), code CHAR(5), coarse DATETIME AS (fine), size INT AS (LENGTH(code)), KEY (coarse), KEY (size));
INSERT INTO t (id, fine, code) VALUES (1, '2024-12-31 23:59:59.9', 'a');`)
	replica := serve(t, asRoot("rw1", node.Port)).seed(startServer(t, "", mode))
	wantSameAnswers(t, node, replica, "SELECT id FROM d.t FORCE INDEX (coarse) WHERE coarse = '2024-12-31 23:59:59'",
		"SELECT id FROM d.t FORCE INDEX (size) WHERE size = 5")
}
