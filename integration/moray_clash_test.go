package integration

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// bySQL is a flow of one database into the sink sql.
func bySQL(db string, source *server, sink object) object {
	return object{"name": db, "source": mysqlAt(source.Port), "include": db, "sink": sink}
}

func sqlIntoMySQL(s *server) object {
	return mysqlAt(s.Port).with("type", "sql").with("dialect", "mysql")
}

func wantPairs(t *testing.T, pg *postgresServer, query string, want map[string]string) {
	t.Helper()
	if got := pg.Pairs(query); got == nil || !maps.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", query, got, want)
	}
}

const caseTwins = `CREATE DATABASE twins; USE twins;
CREATE TABLE users (id INT PRIMARY KEY, v VARCHAR(9)); INSERT INTO users VALUES (1, 'lower');`

const secondTwin = `USE twins; CREATE TABLE Users (id INT PRIMARY KEY, v VARCHAR(9)); TRUNCATE Users; INSERT INTO Users VALUES (1, 'UPPER');`

func TestMorayKeepsNamesApartInPostgres(t *testing.T) {
	t.Parallel()
	source, pg := borrowServer(t), servicetest.Postgres(t)
	long, wide := strings.Repeat("n", 62), strings.Repeat("报", 21)
	playScript(t, source, caseTwins+fmt.Sprintf(`
		CREATE DATABASE tables; CREATE TABLE tables.%[2]s_1 (id INT PRIMARY KEY, %[1]s_q INT); INSERT INTO tables.%[2]s_1 VALUES (1, 1);
		CREATE DATABASE cols; CREATE TABLE cols.t (id INT PRIMARY KEY, %[1]s_a INT); INSERT INTO cols.t VALUES (1, 1);`, long, wide))
	sink := postgresAt("sql", pg)
	w := runMoray(t, bySQL("twins", source, sink), bySQL("tables", source, sink), bySQL("cols", source, sink))
	for _, name := range []string{"twins", "tables", "cols"} {
		w.waitFor(name, executed(t, source))
	}
	w.stop() // the target remembers whose each table is
	playScript(t, source, secondTwin+fmt.Sprintf(`
		CREATE TABLE tables.%[2]s_2 LIKE tables.%[2]s_1; INSERT INTO tables.%[2]s_2 VALUES (1, 2);
		ALTER TABLE cols.t ADD %[1]s_b INT; UPDATE cols.t SET %[1]s_b = 2;`, long, wide))
	w.start()
	w.haltsWith("tables", wide+"_1", wide+"_2", "rename")
	w.haltsWith("cols", long+"_a", long+"_b")
	w.waitPast("twins", executed(t, source))
	wantPairs(t, pg, `SELECT v, id FROM twins.users UNION ALL SELECT v, -id FROM twins."Users"`, map[string]string{"lower": "1", "UPPER": "-1"})
	wantPairs(t, pg, "SELECT * FROM tables."+wide, map[string]string{"1": "1"})
	wantPairs(t, pg, "SELECT * FROM cols.t", map[string]string{"1": "1"})
}

func TestMorayHaltsAtNamesThatAMySQLFoldsTogether(t *testing.T) {
	t.Parallel()
	source, target := borrowServer(t), startServer(t, mysqltest.V57, "--lower-case-table-names=1")
	playScript(t, source, strings.Replace(caseTwins, "twins;", "twins CHARSET latin1;", 1)+`
		CREATE TABLE Renamed (id INT PRIMARY KEY); INSERT INTO Renamed VALUES (1); DROP TABLE Renamed;
		CREATE TABLE renamed (id INT PRIMARY KEY); INSERT INTO renamed VALUES (2);`)
	w := runMoray(t, flowOf("rows", source, target), bySQL("twins", source, sqlIntoMySQL(target)).with("rename", []object{{"from": "twins", "to": "copy"}}))
	w.waitFor("rows", executed(t, source))
	w.waitFor("twins", executed(t, source))
	w.stop()
	playScript(t, source, secondTwin)
	w.start()
	for name, db := range map[string]string{"rows": "twins", "twins": "copy"} {
		w.haltsWith(name, db+".users", "letter case")
		wantValue(t, target, "SELECT CONCAT(v, (SELECT SUM(id) FROM "+db+".renamed)) FROM "+db+".users", "lower2")
	}
}

func TestMorayKeepsKeysApartInSQL(t *testing.T) {
	t.Parallel()
	source, target, old, pg := borrowServer(t), borrowServer(t), startServer(t, mysqltest.V57), servicetest.Postgres(t)
	const table = " (name VARCHAR(30) COLLATE utf8mb4_0900_bin PRIMARY KEY, n INT);"
	playScript(t, source, "CREATE DATABASE spaces; CREATE TABLE spaces.t"+table+"INSERT INTO spaces.t VALUES ('kim', 1); INSERT INTO spaces.t VALUES ('kim ', 2);"+
		"CREATE TABLE spaces.wide (a VARCHAR(100), b VARCHAR(1000), PRIMARY KEY (a, b(191))); INSERT INTO spaces.wide VALUES ('x', REPEAT('y', 1000));"+
		"CREATE DATABASE cases; CREATE TABLE cases.t"+table+"INSERT INTO cases.t VALUES ('kim', 1); INSERT INTO cases.t VALUES ('KIM', 2);"+
		"CREATE DATABASE uniq; CREATE TABLE uniq.t"+table+"INSERT INTO uniq.t VALUES ('kim', 1); INSERT INTO uniq.t VALUES ('lee', 1);")
	playScript(t, target, "CREATE DATABASE cases; CREATE TABLE cases.t (name VARCHAR(30) PRIMARY KEY, n INT);"+
		"CREATE DATABASE uniq; CREATE TABLE uniq.t (name VARCHAR(30) PRIMARY KEY, n INT UNIQUE)")
	pg.Exec("CREATE SCHEMA cases", "CREATE EXTENSION citext", "CREATE TABLE cases.t (name citext PRIMARY KEY, n int)")
	w := runMoray(t, bySQL("spaces", source, sqlIntoMySQL(target)), bySQL("spaces", source, sqlIntoMySQL(old)).with("name", "padded"),
		bySQL("cases", source, sqlIntoMySQL(target)), bySQL("uniq", source, sqlIntoMySQL(target)), bySQL("cases", source, postgresAt("sql", pg)).with("name", "citext"))
	for _, name := range []string{"padded", "cases", "uniq", "citext"} {
		w.haltsWith(name, "another key", "utf8mb4_0900_bin")
	}
	const rows = "SELECT GROUP_CONCAT(name, '=', n ORDER BY n) FROM "
	wantValue(t, old, rows+"spaces.t", "kim=1")
	wantValue(t, target, rows+"cases.t", "kim=1")
	wantValue(t, target, rows+"uniq.t", "kim=1")
	wantPairs(t, pg, "SELECT name::text, n FROM cases.t", map[string]string{"kim": "1"})
	w.waitPast("spaces", executed(t, source))
	wantSameAnswers(t, source, target, rows+"spaces.t", "SELECT * FROM spaces.wide")
}

func TestMorayLeavesATemporaryTablesDDLOut(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, target := startServer(t, version), startServer(t, version)
			createTable(t, source, "d")
			insert(t, source, "d", 1, 3)
			session, err := source.Connect()
			must(t, err)
			defer session.Close()
			play := func(statements ...string) {
				for _, statement := range statements {
					_, err := session.Execute(statement)
					must(t, err)
				}
			}
			play("SET binlog_format = STATEMENT", "USE d", "CREATE TEMPORARY TABLE t (id INT, v INT)")
			w := runMoray(t, flowOf("f", source, target))
			w.waitFor("f", executed(t, source))
			w.stop() // the checkpoint knows of the table
			play("TRUNCATE t", "ALTER TABLE t DROP v", "CREATE UNIQUE INDEX i ON t (id)", "ALTER TABLE t RENAME u", "ALTER TABLE u RENAME t", "TRUNCATE t", "DROP TABLE t")
			// In a procedure, MySQL marks every statement after the use of a temporary table.
			source.MustExec(t, "CREATE TABLE d.staging LIKE d.t", "INSERT INTO d.staging SELECT * FROM d.t",
				"CREATE PROCEDURE d.p() BEGIN CREATE TEMPORARY TABLE d.scratch (n INT); INSERT INTO d.scratch VALUES (1); TRUNCATE d.staging; END", "CALL d.p()")
			insert(t, source, "d", 4, 4)
			w.start()
			w.wantCarried("f", source, target, "d")
			wantIDs(t, target, "d", "1,2,3,4")
		})
	}
}
