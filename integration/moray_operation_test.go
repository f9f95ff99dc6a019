package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// openDiary makes DB.diary, which has no key, so that a row applied twice shows.
func openDiary(t *testing.T, s *server, db string) {
	t.Helper()
	s.MustExec(t, "CREATE DATABASE "+db, "CREATE TABLE "+db+".diary (n INT)", "INSERT INTO "+db+".diary VALUES (0)")
}

func (b *background) keepDiary(s *server, db string) {
	b.repeat(30*time.Millisecond, func(_ *rand.Rand, n int) error {
		return s.Exec(fmt.Sprintf("INSERT INTO %s.diary VALUES (%d)", db, n))
	})
}

func flowOfDB(db string, from, to *server) object {
	return flowOf(db, from, to).with("include", []string{db})
}

func (w *worker) wantState(state string) flowStatus {
	const name = "shop"
	w.t.Helper()
	flows := decode[struct{ Flows []flowStatus }](w.t, w.command("status", name, "--json")).Flows
	if len(flows) != 1 || flows[0].State != state {
		w.t.Fatalf("flow %s is not %s: %+v", name, state, flows)
	}
	return flows[0]
}

func TestMorayPausesAndRewindsOneFlow(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	openDiary(t, from, "shop")
	openDiary(t, from, "blog")
	w := configureMoray(t, flowOfDB("shop", from, to), flowOfDB("blog", from, to))
	w.writeConfig()
	wantWords(t, w.command("check"), "shop: source: ok", "blog: sink: warning: innodb_flush_log_at_trx_commit is 2")
	wantValue(t, to, "SELECT @@GLOBAL.gtid_executed", "")
	w.wantState("stopped")
	w.start()
	w.wantCarried("shop", from, to, "shop")
	wantWords(t, fail(t, w.args("run")...), "another binweave", "data_dir")
	wantWords(t, fail(t, w.args("pause", "shpo")...), "no flow", "blog, shop")

	load := newBackground(t)
	load.keepDiary(from, "shop")
	load.keepDiary(from, "blog")
	w.waitPast("shop", executed(t, from))
	wantWords(t, w.command("pause", "SHOP"), "flow shop is paused")
	const count = "SELECT COUNT(*) FROM shop.diary"
	paused := to.MustValue(t, count)
	w.kill()
	w.start()
	from.MustExec(t, "INSERT INTO shop.diary VALUES (-1)")
	w.waitFor("blog", executed(t, from))
	load.finish()
	wantValue(t, to, count, paused)
	if s := w.wantState("paused"); s.Position == "" || contains(t, s.Position, executed(t, from)) {
		t.Errorf("the paused flow is at %q", s.Position)
	}

	w.stop()
	wantWords(t, w.command("resume", "shop"), "once a worker runs it")
	w.start()
	w.wantCarried("shop", from, to, "shop")

	from.MustExec(t, "ALTER TABLE shop.diary ADD note TEXT", "INSERT INTO shop.diary VALUES (-2, 'wider')")
	w.wantCarried("shop", from, to, "shop")
	for _, target := range []string{"start", time.Now().Add(-time.Minute).Format(time.RFC3339)} {
		w.command("pause", "shop")
		w.stop()
		w.setFlows(flowOfDB("shop", from, to))
		wantWords(t, w.command("rewind", "shop", "--to", target), "once it is resumed")
		w.command("resume", "shop")
		from.MustExec(t, "INSERT INTO shop.diary VALUES (-3, 'later')")
		w.start()
		w.wantCarried("shop", from, to, "shop")
		if s := w.wantState("streaming"); s.Rows != 1 {
			t.Errorf("after a rewind to %s, the flow has applied %d rows", target, s.Rows)
		}
	}
	wantWords(t, fail(t, w.args("rewind", "shop", "--to", "2999-01-01")...), "future")
	for _, args := range [][]string{{"rewind", "shop"}, {"rewind", "shop", "--to", "01/02/2026"}, {"skip", "shop", "23"}, {"skip", "shop", "--undo"}, {"pause"}} {
		if out := run(t, w.args(args...)...); out.exit != 2 {
			t.Errorf("%v: exit status %d: %s", args, out.exit, out.stderr)
		}
	}

	wantWords(t, fail(t, w.args("remove", "shop")...), "take it out of the file")
	wantWords(t, w.command("remove", "blog"), "removed")
	wantWords(t, fail(t, w.args("status", "blog")...), "no flow")
}

// A checkpoint that is kept elsewhere outlives a restore of the target.
func TestMorayRewindRefillsARestoredTarget(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	openDiary(t, from, "shop")
	w := runMoray(t, flowOf("shop", from, to).with("progress", "store"))
	w.wantCarried("shop", from, to, "shop")
	to.MustExec(t, "CREATE DATABASE backup", "CREATE TABLE backup.progress LIKE moray.progress", "INSERT INTO backup.progress SELECT * FROM moray.progress")
	from.MustExec(t, "INSERT INTO shop.diary VALUES (1)", "ALTER TABLE shop.diary ADD note TEXT FIRST", "INSERT INTO shop.diary VALUES ('wider', 2)")
	w.wantCarried("shop", from, to, "shop")
	w.stop()
	to.MustExec(t, "DELETE FROM shop.diary WHERE n > 0", "ALTER TABLE shop.diary DROP note", "REPLACE INTO moray.progress SELECT * FROM backup.progress")
	w.start()
	wantWords(t, w.waitForHalt("shop", ""), "has lost", "rewind")
	w.command("rewind", "shop", "--to", "start")
	w.wantCarried("shop", from, to, "shop")
}

func TestMorayHaltsOneFlowUntilItIsMendedOrSkipped(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	createTable(t, from, "shop")
	openDiary(t, from, "blog")
	shop, blog := flowOfDB("shop", from, to).with("lua", "shop.lua"), flowOfDB("blog", from, to)
	w := configureMoray(t, shop, blog)
	w.writeFile("shop.lua", "function transform(c) assert(c.after.id ~= 2, 'not two') return c end")
	w.start()
	insert(t, from, "shop", 1, 2)
	second := lastGTID(t, from)
	insert(t, from, "shop", 3, 3)
	wantWords(t, w.waitForHalt("shop", second), "shop.t", "not two")
	from.MustExec(t, "INSERT INTO blog.diary VALUES (1)")
	w.waitPast("blog", executed(t, from))
	wantEqualRows(t, from, to, "blog")
	wantWords(t, fail(t, w.args("skip", "blog")...), "has not halted")
	wantWords(t, fail(t, w.args("skip", "blog", second)...), "past")

	w.setFlows(shop.with("lau", "x"), blog)
	eventually(t, "the typo being shown", func() bool { return strings.Contains(w.command("status"), `unknown key "lau"`) })
	w.writeFile("shop.lua", "function transform(c) return c end")
	w.setFlows(shop, blog)
	w.waitPast("shop", executed(t, from))
	wantEqualRows(t, from, to, "shop")

	// conflict has the source insert a row that the target has, and waits for the halt.
	conflict := func(id int) (gtid string) {
		to.MustExec(t, fmt.Sprintf("INSERT INTO shop.t VALUES (%d, 'mine')", id))
		from.MustExec(t, fmt.Sprintf("INSERT INTO shop.t VALUES (%d, 'theirs')", id))
		gtid = lastGTID(t, from)
		w.waitForHalt("shop", gtid)
		return gtid
	}
	halt := conflict(4)
	var later []string
	for id := 5; id <= 6; id++ {
		insert(t, from, "shop", id, id)
		later = append(later, lastGTID(t, from))
		w.command("skip", "shop", strings.ToUpper(lastGTID(t, from)))
	}
	w.command("skip", "shop", later[1], "--undo")
	w.waitForHalt("shop", halt)
	wantWords(t, w.command("skip", "shop"), "skips "+halt)
	w.waitPast("shop", executed(t, from))

	halt = conflict(7)
	w.kill()
	wantWords(t, w.wantState("stopped").Error, halt)
	wantWords(t, w.command("skip", "shop"), halt, "once a worker runs it")
	w.start()
	w.waitPast("shop", executed(t, from))
	wantWords(t, w.command("conflicts", "shop"), halt, "insert shop.t", `v="theirs"`)
	if logged := decode[[]struct{ GTID string }](t, w.command("conflicts", "shop", "--json")); len(logged) < 2 || logged[len(logged)-1].GTID != halt {
		t.Errorf("the conflict log has %v", logged)
	}

	wantWords(t, fail(t, w.args("skip", "shop", later[0], "--undo")...), "past")
	w.command("rewind", "shop", "--to", "start")
	insert(t, from, "shop", 8, 8)
	w.wantCarried("shop", from, to, "blog")
	wantValue(t, to, "SELECT GROUP_CONCAT(id, IF(v = 'mine', '!', '') ORDER BY id) FROM shop.t", "1,2,3,4!,6,7!,8")
}

func TestMorayRetriesWhatMayBeHalfDoneOnlyWhenTold(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	from.MustExec(t, "CREATE DATABASE shop", "CREATE TABLE shop.t (id INT PRIMARY KEY) ENGINE=MyISAM", "INSERT INTO shop.t VALUES (1)")
	w := runMoray(t, flowOf("shop", from, to))
	w.wantCarried("shop", from, to, "shop")

	blocker, err := to.Connect()
	must(t, err)
	defer blocker.Close()
	_, err = blocker.Execute("LOCK TABLES shop.t READ")
	must(t, err)
	from.MustExec(t, "INSERT INTO shop.t VALUES (2)")
	var waiting [][]string
	eventually(t, "the insert waiting", func() bool {
		waiting = to.MustQuery(t, "SELECT id FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'")
		return len(waiting) > 0
	})
	w.kill()
	_ = to.Exec("KILL " + waiting[0][0]) // it may have seen its client go
	eventually(t, "the insert ending", func() bool {
		return len(to.MustQuery(t, "SELECT 1 FROM information_schema.processlist WHERE id = "+waiting[0][0])) == 0
	})
	must(t, blocker.Close())

	w.start()
	wantWords(t, w.waitForHalt("shop", lastGTID(t, from)), "--retry")
	w.command("resume", "shop")
	w.waitForHalt("shop", lastGTID(t, from))
	wantWords(t, w.command("resume", "shop", "--retry"), lastGTID(t, from))
	w.waitPast("shop", executed(t, from))
	wantEqualRows(t, from, to, "shop")
}

func TestMorayCheckFailsAndShowsNoPassword(t *testing.T) {
	t.Parallel()
	s := borrowServer(t)
	port, err := mysqltest.ReservePort()
	must(t, err)
	w := configureMoray(t, flowOf("f", s, s).withSink("port", port).withSource("password", "s3cret").with("lua", "bad.lua"))
	w.writeFile("bad.lua", "function transform(")
	w.writeConfig()
	out := run(t, w.args("check")...)
	wantWords(t, out.stdout, "f: source: error", "f: lua: error", "f: sink: error", loopback(port))
	w.start()
	w.waitForFlow("f", "retrying", func(f flowStatus) bool { return f.State == "connecting" && f.Error != "" })
	if all := out.stdout + out.stderr + w.command("status") + w.stderr(); out.exit != 1 || strings.Contains(all, "s3cret") {
		t.Errorf("exit status %d:\n%s", out.exit, all)
	}
}
