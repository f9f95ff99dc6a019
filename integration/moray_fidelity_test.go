package integration

import (
	"testing"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// pollOf is a flow of one table of the schema live, named as that table, with comparisons.
func pollOf(table string, source, sink object) object {
	return polling(source, sink, object{"table": "live." + table, "timestamp": "at"}).with("name", table).withSource("compare", "1s")
}

// waitForValue waits for an answer of a server, which may lack the table at first.
func (w *worker) waitForValue(s *server, query, want string) {
	w.t.Helper()
	w.poll(query+" giving "+want, func([]flowStatus) bool {
		got, err := s.Value(query)
		return err == nil && got == want
	})
}

func TestMorayKeepsHidingAPolledColumnWhoseNameIsReused(t *testing.T) {
	t.Parallel()
	pg, my := servicetest.Postgres(t), borrowServer(t)
	const source, target = " (id int PRIMARY KEY, card text, note text, at timestamp DEFAULT now())", " (id int PRIMARY KEY, card_old text, card text, note text, at timestamp)"
	const row = " (id, card) VALUES (1, '" + cardNumber + "')"
	pg.Exec("CREATE SCHEMA live", "CREATE SCHEMA copy")
	for _, table := range []string{"added", "swapped"} {
		pg.Exec("CREATE TABLE live."+table+source, "INSERT INTO live."+table+row, "CREATE TABLE copy."+table+target)
	}
	my.MustExec(t, "CREATE DATABASE live", "CREATE TABLE live.my"+source, "INSERT INTO live.my"+row)
	pg.Exec("CREATE TABLE copy.my" + target)
	hiding := func(table string, from object) object {
		return pollOf(table, from, postgresAt("sql", pg)).with("filters", []object{{"skip_columns": "card"}})
	}
	// With this overlap, only the scans between two deep ones see the swap.
	w := runMoray(t, hiding("added", postgresAt("poll", pg)), hiding("swapped", postgresAt("poll", pg)).withSource("overlap", "1h").withSource("compare", "off"),
		hiding("my", sqlIntoMySQL(my).with("type", "poll")))
	const rows = "(SELECT * FROM copy.added UNION ALL SELECT * FROM copy.swapped UNION ALL SELECT * FROM copy.my) r"
	arrived := func(n string) {
		t.Helper()
		w.waitUnhalted("the rows arriving", func([]flowStatus) bool { return pg.Pairs("SELECT 0, count(*) FROM " + rows)["0"] == n })
	}
	arrived("3")
	const second = " VALUES (2, '" + cardNumber + "')"
	pg.Exec("ALTER TABLE live.added RENAME card TO card_old; ALTER TABLE live.added ADD card text; INSERT INTO live.added"+second,
		"ALTER TABLE live.swapped RENAME card TO x; ALTER TABLE live.swapped RENAME note TO card; ALTER TABLE live.swapped RENAME x TO note; INSERT INTO live.swapped"+second)
	w.stop()
	my.MustExec(t, "ALTER TABLE live.my RENAME COLUMN card TO card_old, ADD card text", "INSERT INTO live.my (id, card_old)"+second)
	w.start()
	arrived("6")
	wantPairs(t, pg, "SELECT 0, count(*) FROM "+rows+" WHERE r::text LIKE '%"+cardNumber+"%'", map[string]string{"0": "0"})
}

func TestMorayKeepsPolledKeysAndColumnsApart(t *testing.T) {
	t.Parallel()
	pg, target := servicetest.Postgres(t), borrowServer(t)
	const at = ", at timestamp DEFAULT now())"
	pg.Exec("CREATE SCHEMA live", `CREATE TABLE live.twins (id int PRIMARY KEY, "Name" text, name text`+at, "INSERT INTO live.twins VALUES (1, 'A', 'a')",
		"CREATE TABLE live.parent (id int PRIMARY KEY, n int"+at, "CREATE TABLE live.child () INHERITS (live.parent)", "INSERT INTO live.child VALUES (1, 1)",
		"CREATE TABLE live.narrow (k text, n int, PRIMARY KEY (k, n)"+at, "INSERT INTO live.narrow VALUES ('kim', 1)")
	for _, table := range []string{"cases", "prefix", "bysql"} {
		pg.Exec("CREATE TABLE live."+table+" (k text PRIMARY KEY, n int"+at, "INSERT INTO live."+table+" VALUES ('kim', 1)")
	}
	playScript(t, target, `CREATE DATABASE copy; USE copy; CREATE TABLE twins (id INT PRIMARY KEY, name TEXT, at DATETIME(6));
		CREATE TABLE cases (k VARCHAR(9) PRIMARY KEY, n INT, at DATETIME(6)); CREATE TABLE bysql LIKE cases; CREATE TABLE narrow LIKE cases;
		CREATE TABLE prefix (k VARBINARY(9), n INT, at DATETIME(6), PRIMARY KEY (k(3)));`)
	from, events, statements := postgresAt("poll", pg), mysqlAt(target.Port), sqlIntoMySQL(target)
	w := runMoray(t, pollOf("twins", from, events), pollOf("cases", from, events), pollOf("prefix", from, events), pollOf("narrow", from, events),
		pollOf("bysql", from, statements), pollOf("parent", from, statements))
	w.haltsWith("twins", "Name and name", "become one")
	for _, c := range []struct{ table, row, words string }{
		{"cases", "'KIM', 2", "another row's key"}, {"prefix", "'kimchi', 2", "another row's key"}, {"narrow", "'kim', 2", "another row's key"},
		{"bysql", "'KIM', 2", "another key"}, {"parent", "1, 2", "inherit"},
	} {
		values := "SELECT GROUP_CONCAT(n ORDER BY n) FROM copy." + c.table
		w.waitForValue(target, values, "1")
		pg.Exec("INSERT INTO live." + c.table + " VALUES (" + c.row + ")")
		w.haltsWith(c.table, c.words)
		wantValue(t, target, values, "1")
	}

	// After a halt the flow takes the row for one that the target may have: it sends an update, or a delete.
	w.stop()
	w.start()
	w.command("resume", "cases")
	w.haltsWith("cases", "another row's key")
	for _, table := range []string{"cases", "bysql"} {
		pg.Exec("DELETE FROM live."+table+" WHERE n = 2", "INSERT INTO live."+table+" VALUES ('lee', 3)")
		w.command("resume", table)
		w.waitForValue(target, "SELECT GROUP_CONCAT(k, n ORDER BY n) FROM copy."+table, "kim1,lee3")
		pg.Exec("DELETE FROM live."+table+" WHERE n = 3", "UPDATE live."+table+" SET n = 4, at = now()")
		w.waitForValue(target, "SELECT GROUP_CONCAT(k, n) FROM copy."+table, "kim4")
	}
}

func TestMorayLetsNoPostgresTriggerOrRuleActInReplicaMode(t *testing.T) {
	t.Parallel()
	source, pg := borrowServer(t), servicetest.Postgres(t)
	pg.Exec("CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
	const trigger, rule = " BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION public.nothing();", "CREATE RULE keep AS ON DELETE TO t DO INSTEAD NOTHING;"
	const replica = "CREATE TRIGGER keep" + trigger + "ALTER TABLE t ENABLE REPLICA TRIGGER keep;"
	cases := map[string]struct{ setup, halt string }{
		"always":      {"CREATE TRIGGER keep" + trigger + "ALTER TABLE t ENABLE ALWAYS TRIGGER keep", "trigger keep"},
		"both":        {replica + "CREATE TRIGGER other" + trigger, "trigger keep"},
		"dormant":     {replica, ""},
		"rule":        {rule, ""},
		"rule_always": {rule + "ALTER TABLE t ENABLE ALWAYS RULE keep", "rule keep"},
		"child_rule":  {"CREATE TABLE c (id int REFERENCES t ON DELETE CASCADE); CREATE RULE keep AS ON DELETE TO c DO INSTEAD NOTHING", "rule keep"},
	}
	var flows []object
	for name, c := range cases {
		db := "d_" + name
		playScript(t, source, "CREATE DATABASE "+db+"; USE "+db+"; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE id = 1")
		pg.Exec("CREATE SCHEMA " + db + "; SET LOCAL search_path = " + db + "; CREATE TABLE t (id int PRIMARY KEY);" + c.setup)
		flows = append(flows, bySQL(db, source, postgresAt("sql", pg)))
	}
	w := runMoray(t, flows...)
	for name, c := range cases {
		if c.halt != "" {
			w.haltsWith("d_"+name, c.halt, "triggers: fire")
			continue
		}
		w.waitPast("d_"+name, executed(t, source))
		wantPairs(t, pg, "SELECT id, id FROM d_"+name+".t", map[string]string{"2": "2"})
	}
}

func TestMorayHaltsAtAKeyThatAnSQLTargetWouldRound(t *testing.T) {
	t.Parallel()
	source, target, pg := borrowServer(t), borrowServer(t), servicetest.Postgres(t)
	var flows []object
	var copies []func() string
	for _, c := range []struct{ db, from, postgres, mysql, exact, rounded string }{
		{"times", "DATETIME(6)", "timestamp(0)", "DATETIME", "'2026-01-01 00:00:01'", "'2026-01-01 00:00:01.2'"},
		{"days", "DATETIME", "date", "DATE", "'2026-01-01'", "'2026-01-01 08:00:00'"},
		{"scales", "DECIMAL(9,3)", "numeric(9,1)", "INT", "1", "1.01"},
		{"tens", "INT", "numeric(9,-1)", "", "10", "11"},
		{"floats", "DOUBLE", "real", "FLOAT", "0.5", "0.500000001"},
		{"pads", "VARCHAR(9) COLLATE utf8mb4_0900_bin", "char(9)", "", "'a'", "'a '"},
		{"codes", "VARCHAR(9) COLLATE cp932_bin", "text", "", "x'81e0'", "x'8790'"},
	} {
		playScript(t, source, "CREATE DATABASE "+c.db+"; USE "+c.db+"; CREATE TABLE t (k "+c.from+" PRIMARY KEY, n INT);"+
			"INSERT INTO t VALUES ("+c.exact+", 1); INSERT INTO t VALUES ("+c.rounded+", 2)")
		query := " FROM " + c.db + ".t"
		pg.Exec("CREATE SCHEMA "+c.db, "CREATE TABLE "+c.db+".t (k "+c.postgres+" PRIMARY KEY, n int)")
		flows = append(flows, bySQL(c.db, source, postgresAt("sql", pg)))
		copies = append(copies, func() string { return pg.Pairs("SELECT 0, sum(n)" + query)["0"] })
		if c.mysql != "" {
			target.MustExec(t, "CREATE DATABASE "+c.db, "CREATE TABLE "+c.db+".t (k "+c.mysql+" PRIMARY KEY, n INT)")
			flows = append(flows, bySQL(c.db, source, sqlIntoMySQL(target)).with("name", c.db+"_mysql"))
			copies = append(copies, func() string { return target.MustValue(t, "SELECT SUM(n)"+query) })
		}
	}
	w := runMoray(t, flows...)
	for i, flow := range flows {
		w.haltsWith(flow["name"].(string), "column k", "become one")
		if got := copies[i](); got != "1" {
			t.Errorf("%s: the target's values add up to %s, want only the first row", flow["name"], got)
		}
	}
}

func TestMorayPollsNoPartOfARow(t *testing.T) {
	t.Parallel()
	pg, my := servicetest.Postgres(t), borrowServer(t)
	const table = "CREATE TABLE live.t (id int PRIMARY KEY, a int, b int, at timestamp DEFAULT now()); INSERT INTO live.t (id, a, b) VALUES (1, 2, 3); GRANT SELECT (id, a, at) ON live.t TO reader"
	pg.Exec("CREATE SCHEMA live", "CREATE ROLE reader LOGIN PASSWORD 'pw'", "GRANT USAGE ON SCHEMA live TO reader", table,
		"CREATE TABLE live.n (id int PRIMARY KEY, v numeric, at timestamp DEFAULT now())", "INSERT INTO live.n VALUES (1, 1.0 / 3)")
	target := startServer(t, "")
	playScript(t, target, "CREATE DATABASE live; CREATE USER reader IDENTIFIED BY 'pw';"+table)
	reading := func(name string, from object) object {
		return pollOf("t", from.with("user", "reader").with("password", "pw"), sqlIntoMySQL(my)).with("name", name).with("rename", []object{{"from": "live", "to": name}})
	}
	listed := []object{{"columns": []string{"id", "a", "at"}}}
	fromPostgres, fromMySQL := postgresAt("poll", pg), sqlIntoMySQL(target).with("type", "poll")
	w := runMoray(t, reading("pg", fromPostgres), reading("my", fromMySQL), pollOf("n", fromPostgres, sqlIntoMySQL(my)),
		reading("pg_listed", fromPostgres).with("filters", listed), reading("my_listed", fromMySQL).with("filters", listed))
	for _, name := range []string{"pg", "my"} {
		w.haltsWith(name, "every column")
		w.checkFails(name, "every column")
		w.waitForValue(my, "SELECT a FROM "+name+"_listed.t", "2")
	}
	w.waitForValue(my, "SELECT COUNT(*) FROM copy.n", "1")
	pg.Exec("INSERT INTO live.n VALUES (2, 1.0 / 3e20)")
	w.haltsWith("n", "column v", "round")
	wantValue(t, my, "SELECT COUNT(*) FROM copy.n", "1")
}

func TestMorayMakesUpNoValueForARequiredColumn(t *testing.T) {
	t.Parallel()
	source, target := borrowServer(t), borrowServer(t)
	playScript(t, source, "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, card VARCHAR(20) NOT NULL); INSERT INTO d.t VALUES (1, 'secret')")
	w := runMoray(t, flowOf("f", source, target).with("filters", []object{{"skip_columns": "card"}}))
	w.waitFor("f", executed(t, source))
	target.MustExec(t, "ALTER TABLE d.t ADD amount INT NOT NULL, ADD kind ENUM('a') NOT NULL, ADD note VARCHAR(9) NOT NULL DEFAULT '', ADD n INT NOT NULL AUTO_INCREMENT UNIQUE")
	source.MustExec(t, "UPDATE d.t SET id = 2", "INSERT INTO d.t VALUES (3, 'secret')")
	wantWords(t, w.waitForHalt("f", lastGTID(t, source)), "column amount", "no default")
	target.MustExec(t, "ALTER TABLE d.t ALTER amount SET DEFAULT 7")
	w.command("resume", "f")
	w.waitPast("f", executed(t, source))
	wantValue(t, target, "SELECT GROUP_CONCAT(id, card, amount ORDER BY id) FROM d.t", "20,37")
}
