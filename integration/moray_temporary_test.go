package integration

import (
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// openSession returns a function that runs statements in one session.
func openSession(t *testing.T, s *server) func(statements ...string) {
	session, err := s.Connect()
	must(t, err)
	t.Cleanup(func() { session.Close() })
	return func(statements ...string) {
		t.Helper()
		for _, statement := range statements {
			_, err := session.Execute(statement)
			must(t, err)
		}
	}
}

func TestMorayHaltsAtATemporaryTableOlderThanTheFlow(t *testing.T) {
	t.Parallel()
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, target := startServer(t, version), startServer(t, version)
			const tableU = "CREATE TABLE d.u (id INT PRIMARY KEY, v INT)"
			createTable(t, source, "d")
			insert(t, source, "d", 1, 3)
			source.MustExec(t, "USE d", tableU, "INSERT INTO u VALUES (1, 1)", "CREATE TABLE m LIKE u",
				"CREATE TABLE stage (id INT PRIMARY KEY) PARTITION BY HASH (id)", "INSERT INTO stage VALUES (1)")
			// MySQL marks every statement of a procedure that comes after the use of a temporary table.
			marked := func(session func(...string), statements string) {
				session("USE d", "DROP PROCEDURE IF EXISTS p", "CREATE PROCEDURE p() BEGIN CREATE TEMPORARY TABLE scratch (n INT); "+statements+"; END",
					"CALL p()", "DROP TEMPORARY TABLE scratch")
			}
			hiding, ordinary := openSession(t, source), openSession(t, source)
			hiding("SET binlog_format = STATEMENT", "USE d", "CREATE TEMPORARY TABLE t (id INT)", "CREATE TEMPORARY TABLE u (id INT, v INT)",
				"CREATE TEMPORARY TABLE m (id INT) ENGINE=MyISAM")
			w := runMoray(t, flowOf("f", source, target).with("snapshot", true))
			w.waitFor("f", executed(t, source))

			marked(ordinary, "ALTER TABLE stage ADD PARTITION PARTITIONS 1")
			if !source.Is57() {
				marked(ordinary, "TRUNCATE stage; ALTER TABLE stage ADD a INT; CREATE INDEX i ON stage (a)")
			}
			newer := openSession(t, source)
			newer("SET binlog_format = STATEMENT")
			marked(newer, "ALTER TABLE stage ADD b INT; TRUNCATE stage; CREATE TABLE copy LIKE stage")
			w.wantCarried("f", source, target, "d")

			w.stop()
			w.writeFile("schema.sql", tableU)
			w.setFlows(flowOf("f", source, target).with("snapshot", true).withSource("schema", "schema.sql"))
			w.start()
			for _, statement := range []string{"TRUNCATE t", "TRUNCATE m", "ALTER TABLE u DROP v", "CREATE UNIQUE INDEX i ON u (id)", "ALTER TABLE u RENAME gone"} {
				hiding(statement)
				wantWords(t, w.waitForHalt("f", lastGTID(t, source)), "may be a temporary table", "skip")
				w.command("skip", "f")
				w.waitPast("f", executed(t, source))
			}
			source.MustExec(t, "INSERT INTO d.u VALUES (2, 2)")
			w.wantCarried("f", source, target, "d")
			wantIDs(t, target, "d", "1,2,3")

			hiding("CREATE TABLE d.twin LIKE t")
			wantWords(t, w.waitForHalt("f", lastGTID(t, source)), "d.t may be a temporary table")
		})
	}
}
