package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// localDays has tables whose generated columns, index and check depend on the session.
const localDays = `CREATE DATABASE d; USE d;
CREATE TABLE pay (id INT PRIMARY KEY, ts TIMESTAMP NULL, n INT, day DATE AS (DATE(ts)) STORED, month VARCHAR(20) AS (DATE_FORMAT(ts, '%M')) STORED);
CREATE TABLE indexed (id INT PRIMARY KEY, ts TIMESTAMP NULL, day DATE AS (DATE(ts)), KEY (day), CHECK (HOUR(ts) < 8));
CREATE TABLE heap (ts TIMESTAMP NULL, day DATE AS (DATE(ts)) STORED);
INSERT INTO pay (id, ts) VALUES (1, '2024-03-01 03:00:00'), (2, '2024-03-01 13:00:00');
INSERT INTO indexed (id, ts) VALUES (1, '2024-03-01 03:00:00');
INSERT INTO heap (ts) VALUES ('2024-03-01 03:00:00'), ('2024-03-01 03:00:00');
SET time_zone = '-05:00', lc_time_names = 'de_DE';
INSERT INTO pay (id, ts) VALUES (3, '2024-02-29 23:00:00'), (4, '2024-03-05 23:00:00');
UPDATE pay SET n = 1;
UPDATE pay SET id = 9 WHERE id = 1;`

func wantLocalDays(t *testing.T, from, to *server) {
	t.Helper()
	wantSameAnswers(t, from, to, "SELECT id, UNIX_TIMESTAMP(ts), day, month FROM d.pay ORDER BY id", "SELECT day FROM d.heap",
		"SELECT id FROM d.indexed FORCE INDEX (day) WHERE day = '2024-03-01'")
}

func TestMorayKeepsWhatTheSourcesSessionComputed(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V80, mysqltest.V96} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, target := startServer(t, version, "--default-time-zone=+08:00"), startServer(t, version, "--default-time-zone=+08:00")
			playScript(t, source, localDays+`
				CREATE TABLE m (id INT PRIMARY KEY, d DATE); INSERT INTO m VALUES (1, '2024-03-01');
				ALTER TABLE m ADD label VARCHAR(20) AS (DATE_FORMAT(d, '%M')) STORED;`)
			w := configureMoray(t)
			for _, flow := range []object{flowOf("stream", source, target), flowOf("copy", source, target).with("snapshot", true)} {
				must(t, target.Reset())
				w.setFlows(flow)
				w.start()
				w.waitFor(flow["name"].(string), executed(t, source))
				wantLocalDays(t, source, target)
				wantValue(t, target, "SELECT label FROM d.m", "März")
				w.stop()
			}

			// Without a key the value cannot be corrected.
			w.start()
			playScript(t, source, "SET time_zone = '-05:00'; INSERT INTO d.heap (ts) VALUES ('2024-05-01 23:00:00')")
			wantWords(t, w.waitForHalt("copy", lastGTID(t, source)), "d.heap", "generated column", "time_zone")
			wantValue(t, target, "SELECT COUNT(*) FROM d.heap", "2")
		})
	}
}

func TestMorayRunsDDLInTheSourcesSystemTimeZone(t *testing.T) {
	inZone := func(zone string) *server {
		t.Setenv("TZ", zone)
		return startServer(t, "", "--default-time-zone=SYSTEM")
	}
	fixed, seasonal, target := inZone("CST-8"), inZone("CET-1CEST,M3.5.0,M10.5.0/3"), inZone("UTC0")
	w := runMoray(t, flowOf("fixed", fixed, target), flowOf("seasonal", seasonal, target))
	const script = "CREATE DATABASE %s; USE %[1]s; CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP NULL); INSERT INTO t VALUES (1, '2024-07-01 03:00:00'); " +
		"ALTER TABLE t MODIFY ts DATETIME, ADD since TIMESTAMP DEFAULT '2020-01-01'"
	playScript(t, fixed, fmt.Sprintf(script, "a"))
	w.waitFor("fixed", executed(t, fixed))
	wantSameAnswers(t, fixed, target, "SELECT ts, UNIX_TIMESTAMP(since) FROM a.t")
	playScript(t, seasonal, fmt.Sprintf(script, "b"))
	wantWords(t, w.waitForHalt("seasonal", lastGTID(t, seasonal)), "daylight saving", "time_zone")
}

func TestMorayIsNotMisledByATargetsSettings(t *testing.T) {
	t.Parallel()
	source := borrowServer(t)
	target := startServer(t, "", "--sql-require-primary-key=ON", "--sql-generate-invisible-primary-key=ON", "--autocommit=0",
		"--default-storage-engine=MyISAM", "--replica-exec-mode=IDEMPOTENT", "--replica-skip-errors=ddl_exist_errors",
		"--replicate-rewrite-db=d->other", "--replicate-ignore-db=d", "--transaction-isolation=SERIALIZABLE")
	playScript(t, source, `CREATE DATABASE d; USE d; CREATE TABLE heap (n INT); INSERT INTO heap VALUES (1), (1);
		CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE);
		INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2); DELETE FROM parent WHERE id = 1;`)
	w := runMoray(t, flowOf("f", source, target))
	w.wantCarried("f", source, target, "d")

	const hundred = "INSERT INTO d.parent WITH RECURSIVE n (i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 199) SELECT i FROM n"
	target.MustExec(t, "INSERT INTO d.parent VALUES (100)", "COMMIT")
	source.MustExec(t, hundred)
	wantWords(t, w.waitForHalt("f", lastGTID(t, source)), "conflict")

	must(t, target.Restart("--replica-skip-errors=1062"))
	w.command("resume", "f")
	w.waitForFlow("f", "refusing the target", func(f flowStatus) bool {
		return f.State == "halted" && strings.Contains(f.Error, "replica_skip_errors=1062")
	})
	w.checkFails("f", "replica_skip_errors=1062")
	wantValue(t, target, "SELECT COUNT(*) FROM d.parent", "2")
}

func TestMorayRefusesASourceWhoseBinlogOmitsChanges(t *testing.T) {
	t.Parallel()
	filtered, replica, target := startServer(t, "", "--binlog-do-db=a"), startServer(t, "", "--log-replica-updates=OFF"), borrowServer(t)
	createTable(t, filtered, "a")
	insert(t, filtered, "a", 1, 3)
	replica.MustExec(t, "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '"+mysqltest.Host+"', SOURCE_PORT = "+fmt.Sprint(filtered.Port))
	flow := flowOf("filtered", filtered, target).with("snapshot", true)
	w := runMoray(t, flow, flowOf("replica", replica, target))
	for name, setting := range map[string]string{"filtered": "binlog-do-db=a", "replica": "log_replica_updates"} {
		w.checkFails(name, setting)
		w.haltsWith(name, setting, "allow_binlog_filters")
	}
	w.setFlows(flow.withSource("allow_binlog_filters", true))
	w.waitPast("filtered", executed(t, filtered))
	w.wantCarried("filtered", filtered, target, "a")
}

func TestMorayRefusesTiDB(t *testing.T) {
	t.Parallel()
	source := borrowServer(t)
	w := runMoray(t, flowOf("f", source, source).with("sink", mysqlAt(renamedServer(t, borrowServer(t), "8.0.11-TiDB-v8.5.0"))))
	w.checkFails("f", "TiDB", "type: sql")
	w.haltsWith("f", "TiDB", "type: sql")
}

func TestMorayPollsAndWritesSQLWhateverTheServersDefaults(t *testing.T) {
	t.Parallel()
	s := startServer(t, "", "--autocommit=0", "--default-storage-engine=MyISAM", "--sql-mode=PAD_CHAR_TO_FULL_LENGTH,ANSI")
	s.MustExec(t, "CREATE DATABASE live", "CREATE TABLE live.t (id INT PRIMARY KEY, v CHAR(9), at TIMESTAMP(6) DEFAULT NOW(6) ON UPDATE NOW(6)) ENGINE=InnoDB",
		"INSERT INTO live.t (id, v) VALUES (1, 'a'), (2, 'b'), (3, 'c')", "COMMIT", "SET GLOBAL sql_select_limit = 2, GLOBAL completion_type = 1")
	end := mysqlAt(s.Port).with("dialect", "mysql")
	w := runMoray(t, polling(end.with("type", "poll"), end.with("type", "sql"), object{"table": "live.t", "timestamp": "at"}).withSource("compare", "1s"))
	arrives := func(want string) {
		t.Helper()
		w.waitUnhalted("the rows arriving", func([]flowStatus) bool {
			got, _ := s.Value("SELECT GROUP_CONCAT(v ORDER BY id) FROM copy.t")
			return got == want
		})
	}
	arrives("a,b,c")
	s.MustExec(t, "UPDATE live.t SET v = 'x' WHERE id = 3", "COMMIT")
	arrives("a,b,x")
	s.MustExec(t, "SET lock_wait_timeout = 5", "ALTER TABLE live.t COMMENT 'not blocked'", "ALTER TABLE copy.t COMMENT 'not blocked'")
	wantValue(t, s, "SELECT GROUP_CONCAT(DISTINCT engine) FROM information_schema.tables WHERE table_schema IN ('copy', 'moray')", "InnoDB")
}

func TestMorayDeletesNoRowThatAPolicyHides(t *testing.T) {
	t.Parallel()
	pg := servicetest.Postgres(t)
	pg.Exec("CREATE SCHEMA live", "CREATE TABLE live.t (id int PRIMARY KEY, v interval, at timestamptz DEFAULT now())",
		"INSERT INTO live.t SELECT n, '1 day 2 hours' FROM generate_series(1, 10) n",
		"CREATE ROLE reader LOGIN PASSWORD 'pw'", "GRANT USAGE ON SCHEMA live TO reader", "GRANT SELECT ON live.t TO reader",
		"ALTER ROLE reader SET IntervalStyle = sql_standard")
	reader := postgresAt("poll", pg).with("user", "reader").with("password", "pw")
	w := runMoray(t, polling(reader, postgresAt("sql", pg), object{"table": "live.t", "timestamp": "at"}).withSource("compare", "1s"))
	w.waitForPairs(pg, "SELECT id, v::text FROM live.t")
	pg.Exec("CREATE POLICY few ON live.t USING (id < 3)", "ALTER TABLE live.t ENABLE ROW LEVEL SECURITY")
	w.haltsWith("poll", "row-level security", "BYPASSRLS")
	w.checkFails("poll", "row-level security")
	if rows := pg.Pairs("SELECT id, id FROM copy.t"); len(rows) != 10 {
		t.Errorf("the target has %d of 10 rows", len(rows))
	}
}
