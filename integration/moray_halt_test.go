package integration

import (
	"strings"
	"testing"
)

func TestMorayHaltsAtBadInputAndGoesOnOnceMended(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	createTable(t, from, "d")
	flow := flowOf("f", from, to).with("exclude", "d.private").withSource("schema", "schema.sql")
	w := configureMoray(t, flow)
	w.writeFile("schema.sql", "CREATE DATABASE unused;")
	w.start()
	w.waitFor("f", executed(t, from))

	// fault has the source commit a row, the statements and another row. Only the first may arrive until fix has run.
	id := 0
	fault := func(statements []string, fix func(), words ...string) {
		t.Helper()
		id += 2
		insert(t, from, "d", id-1, id-1)
		from.MustExec(t, statements...)
		gtid := lastGTID(t, from)
		insert(t, from, "d", id, id)
		wantWords(t, w.waitForHalt("f", gtid), append(words, gtid)...)
		wantValue(t, to, "SELECT MAX(id) + 1 FROM d.t", from.MustValue(t, "SELECT MAX(id) FROM d.t"))
		fix()
		w.command("resume", "f")
		w.waitPast("f", executed(t, from))
		wantEqualRows(t, from, to, "d.t")
	}
	onTarget := func(statements ...string) func() { return func() { to.MustExec(t, statements...) } }
	skip := func() { w.command("skip", "f") }

	const old = "CREATE TABLE d.old (id INT UNSIGNED PRIMARY KEY, name VARCHAR(9) CHARSET latin1)"
	from.MustExec(t, "SET sql_log_bin = 0", old)
	to.MustExec(t, old)
	fault([]string{"INSERT INTO d.old VALUES (4294967295, x'80')"}, func() {
		w.writeFile("schema.sql", "\ufeff-- a dump\r\n"+old+";\r\n")
		w.waitPast("f", executed(t, from))
	}, "d.old", "schema")

	to.MustExec(t, "ALTER TABLE d.old MODIFY name VARCHAR(2) CHARSET utf8mb4 NOT NULL")
	fault([]string{"INSERT INTO d.old VALUES (1, 'long')"}, onTarget("ALTER TABLE d.old MODIFY name VARCHAR(9) CHARSET utf8mb4 NOT NULL"), "d.old", "name", "refuses")
	fault([]string{"INSERT INTO d.old VALUES (2, NULL)"}, onTarget("ALTER TABLE d.old MODIFY name VARCHAR(9) CHARSET utf8mb4"), "d.old", "name", "NULL")
	to.MustExec(t, "DELETE FROM d.old WHERE id = 1")
	fault([]string{"UPDATE d.old SET name = 'new' WHERE id = 1"}, onTarget("INSERT INTO d.old VALUES (1, 'long')"), "d.old", "not there")
	to.MustExec(t, "ALTER TABLE d.old ADD CONSTRAINT polite CHECK (name <> 'rude')")
	fault([]string{"INSERT INTO d.old VALUES (3, 'rude')"}, onTarget("ALTER TABLE d.old DROP CHECK polite"), "d.old", "polite")
	to.MustExec(t, "RENAME TABLE d.old TO d.aside")
	fault([]string{"INSERT INTO d.old VALUES (4, '')"}, onTarget("RENAME TABLE d.aside TO d.old"), "d.old", "create the table")
	to.MustExec(t, "ALTER TABLE d.old ADD n INT")
	fault([]string{"ALTER TABLE d.old ADD n INT"}, skip, "d.old", "Duplicate column")
	fault([]string{"SET binlog_format = STATEMENT", "UPDATE d.old SET n = id % 7"}, func() {
		to.MustExec(t, "UPDATE d.old SET n = id % 7")
		skip()
	}, "d.old", "statement format")
	wantSameAnswers(t, from, to, "SELECT id, HEX(CONVERT(name USING utf8mb4)), n FROM d.old")

	from.MustExec(t, "SET binlog_format = STATEMENT", "CREATE TABLE d.private (n INT)", "INSERT INTO d.private VALUES (1)")
	w.waitFor("f", executed(t, from))
	fault([]string{
		"CREATE TRIGGER d.leak AFTER INSERT ON d.private FOR EACH ROW INSERT INTO d.old (id) VALUES (NEW.n)",
		"SET binlog_format = STATEMENT", "INSERT INTO d.private VALUES (9)",
	}, skip, "d.private has a trigger", "statement format")
}

func TestMorayKeepsTwoFlowsOfOneNameApart(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	for _, db := range []string{"ex", "hr"} {
		openDiary(t, from, db)
	}
	ex := flowOfDB("ex", from, to)
	first := runMoray(t, ex)
	first.wantCarried("ex", from, to, "ex")

	// With a start and a checkpoint of its own, it would still share the applied GTIDs.
	other := runMoray(t, ex.with("include", "hr").with("progress", "store").withSource("start", object{"gtid_set": executed(t, from)}))
	other.haltsWith("ex", "include [ex.*]", "another name")
	wantWords(t, run(t, other.args("check")...).stdout, "ex: sink: error", "include [ex.*]")
	from.MustExec(t, "INSERT INTO ex.diary VALUES (1)")
	first.wantCarried("ex", from, to, "ex")
	other.stop()

	first.stop()
	ex = ex.with("include", "ex,late")
	first.setFlows(ex)
	first.start()
	openDiary(t, from, "late")
	first.wantCarried("ex", from, to, "ex", "late")
	first.stop()

	cold := configureMoray(t, ex.with("include", "late,ex"))
	cold.writeConfig()
	wantWords(t, cold.command("check"), "would take it over")
	cold.start()
	from.MustExec(t, "INSERT INTO ex.diary VALUES (2)")
	cold.wantCarried("ex", from, to, "ex", "late")
}

func TestMorayWritesNothingOntoWhatItReads(t *testing.T) {
	t.Parallel()
	s := borrowServer(t)
	openDiary(t, s, "me")
	own := func(name string) object { return flowOfDB("me", s, s).with("name", name) }
	w := configureMoray(t, own("alias").withSink("host", "::ffff:127.0.0.1"),
		own("script").with("lua", "pass.lua").with("snapshot", true).with("ddl", "ignore"),
		own("copy").with("rename", []object{{"from": "me", "to": "twin"}}))
	w.writeFile("pass.lua", "function transform(c) return c end")
	w.start()
	w.haltsWith("alias", "me.diary", s.UUID)
	w.haltsWith("script", "me.diary", s.UUID)
	wantWords(t, run(t, w.args("check", "alias")...).stdout, "alias: sink: error", "onto itself")
	w.waitForFlow("copy", "copying the row", func(f flowStatus) bool { return f.Rows == 1 })
	wantValue(t, s, "SELECT CONCAT((SELECT COUNT(*) FROM me.diary), (SELECT COUNT(*) FROM twin.diary))", "11")
}

func TestMorayAsksForAStartIfTheTargetHasADump(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	const table = "CREATE TABLE cl.diary (n INT)"
	openDiary(t, from, "cl")
	dumped := executed(t, from)
	to.MustExec(t, "SET sql_log_bin = 0", "CREATE DATABASE cl", table, "INSERT INTO cl.diary VALUES (0)", "SET GLOBAL gtid_purged = '"+dumped+"'")
	from.MustExec(t, "INSERT INTO cl.diary VALUES (1)")
	flow := flowOf("f", from, to).withSource("schema", "schema.sql")
	w := configureMoray(t, flow)
	w.writeFile("schema.sql", table)
	w.start()
	start := `start: {gtid_set: "` + dumped + `"}`
	w.haltsWith("f", start)
	wantWords(t, run(t, w.args("check")...).stdout, "f: sink: error", start)
	w.setFlows(flow.withSource("start", object{"gtid_set": dumped}))
	w.waitPast("f", executed(t, from))
	wantValue(t, to, "SELECT GROUP_CONCAT(n ORDER BY n) FROM cl.diary", "0,1")
	wantWords(t, run(t, w.args("skip", "f", to.UUID+":1")...).stderr, "no transaction of server "+to.UUID)
}

func TestMorayDropsNoTableThatItHasNotBrought(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	for _, db := range []string{"alone", "mixed"} {
		createTable(t, from, db)
	}
	w := runMoray(t, flowOf("f", from, to).with("include", "*.t"))
	w.waitFor("f", executed(t, from))
	to.MustExec(t, "CREATE TABLE mixed.local (n INT)")
	from.MustExec(t, "DROP DATABASE alone", "DROP DATABASE mixed")
	wantWords(t, w.waitForHalt("f", lastGTID(t, from)), "mixed.local", "skip")
	wantValue(t, to, "SELECT GROUP_CONCAT(table_schema, '.', table_name ORDER BY table_name) FROM information_schema.tables WHERE table_schema IN ('alone', 'mixed')", "mixed.local,mixed.t")
}

func TestMorayWorksWithWhatCheckSaysToGrant(t *testing.T) {
	t.Parallel()
	from, to := startServer(t, ""), startServer(t, "", "--read-only")
	for _, s := range []*server{from, to} {
		s.MustExec(t, "SET sql_log_bin = 0", "CREATE USER sync IDENTIFIED BY 's3cret'")
	}
	load(t, from, "snapshot.sql")
	w := configureMoray(t, flowOf("f", from, to).with("snapshot", true).
		withSource("user", "sync").withSource("password", "s3cret").withSink("user", "sync").withSink("password", "s3cret"))
	w.writeConfig()
	for round := 0; ; round++ {
		out := run(t, w.args("check", "--json")...)
		granted := false
		for _, finding := range decode[[]struct{ Part, Message string }](t, out.stdout) {
			if at := strings.Index(finding.Message, "GRANT "); at >= 0 {
				grant, _, _ := strings.Cut(finding.Message[at:], ";")
				map[string]*server{"source": from, "sink": to}[finding.Part].MustExec(t, "SET sql_log_bin = 0", grant)
				granted = true
			}
		}
		if round == 0 && out.exit == 0 || !granted && out.exit != 0 || round > 3 {
			t.Fatalf("in round %d, check says:\n%s", round, out.stdout)
		} else if !granted {
			break
		}
	}
	w.start()
	w.waitFor("f", executed(t, from))
	exercise(t, from, "d")
	w.wantCarried("f", from, to, "zoo", "d")
}
