package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func createShop(t *testing.T, node *server) {
	createTable(t, node, "shop")
	node.MustExec(t, "CREATE TABLE shop.u LIKE shop.t")
}

func TestDatabasesAndTablesMove(t *testing.T) {
	t.Parallel()
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			a, b := startServer(t, version), startServer(t, version)
			m := manage(t, a, b)
			replica := m.feed(startServer(t, version))
			createShop(t, a)
			row := 0
			move := func(unit, to, ofT, ofU string) {
				t.Helper()
				m.command("handoff", unit, "--to", to)
				m.wantWriters("shop.t", ofT)
				m.wantWriters("shop.u", ofU)
				row++
				insert(t, map[string]*server{"rw1": a, "rw2": b}[ofT], "shop", row, row)
			}
			move("shop", "rw1", "rw1", "rw1")
			move("shop", "RW2", "rw2", "rw2")
			move("shop.t", "rw1", "rw1", "rw2")
			wantOwners(m.weave, "shop rw2", "shop.t rw1")
			move("shop", "rw1", "rw1", "rw1")
			move("shop", "rw2", "rw1", "rw2")
			move("`shop`.`t`", "rw2", "rw2", "rw2")
			wantOwners(m.weave, "shop rw2")
			m.kill()
			m.start()
			move("shop", "rw1", "rw1", "rw1")

			m.converge([]string{"shop"}, replica)
			wantIDs(t, replica, "shop", "1,2,3,4,5,6,7")
			wantValue(t, replica, "SELECT COUNT(*) FROM information_schema.triggers WHERE trigger_schema = 'shop'", "0")
			for i, e := range decode[[]sequenceRow](t, m.command("owners", "--history", "--json")) {
				if want := []string{"lock", "unlock"}[i%2]; e.Seq != i+1 || e.Action != want {
					t.Errorf("event %d is %+v, want a %s", i+1, e, want)
				}
			}
		})
	}
}

func TestNamesStayText(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := manage(t, a, b)
	const db, table = "`it's a.\"db\\``; --店`", "`t'); DROP%s``\\`"
	a.MustExec(t, "CREATE DATABASE "+db, "CREATE TABLE "+db+"."+table+" (id INT PRIMARY KEY)", "CREATE TABLE "+db+".u (id INT PRIMARY KEY)")
	m.command("handoff", db, "--to", "rw1")
	m.command("handoff", db+"."+table, "--to", "rw2")
	m.wantWriters(db+"."+table, "rw2")
	m.wantWriters(db+".u", "rw1")
	b.MustExec(t, "INSERT INTO "+db+"."+table+" VALUES (7)")
	replica := m.feed(m.seed(borrowServer(t)))
	wantValue(t, replica, "SELECT id FROM "+db+"."+table, "7")
	m.command("verify", "--target", target(replica))
	wantWords(t, m.refused("handoff", `x'"; DROP DATABASE y`, "--to", "rw2"), "has no database")
}

func TestRefusedHandoffsLeaveTheOwnerWritable(t *testing.T) {
	t.Parallel()
	a, b := startServer(t, "", "--performance-schema=ON"), startServer(t, "")
	m := manage(t, a, b)
	createShop(t, a)
	createTable(t, a, "other")
	m.command("handoff", "shop", "--to", "rw1")
	refuses := func(args []string, words ...string) {
		t.Helper()
		wantWords(t, m.refused(append([]string{"handoff"}, args...)...), words...)
		m.wantWriters("shop.t", "rw1")
	}
	blocks := func(unit string, words ...string) {
		t.Helper()
		refuses([]string{unit, "--to", "rw2", "--dry-run"}, words...)
		refuses([]string{unit, "--to", "rw2", "--timeout", "3s"}, words...)
	}
	refuses([]string{"nowhere", "--to", "rw2"}, "no database", "nowhere")
	refuses([]string{"shop.none", "--to", "rw2"}, "no table", "none")
	refuses([]string{"shop.none", "--to", "rw1"}, "no table", "none")
	a.MustExec(t, "SET sql_log_bin = 0", "CREATE TABLE shop.unlogged (id INT)")
	refuses([]string{"shop", "--to", "rw2"}, "unlogged", "without logging")
	wantWords(t, m.refused("snapshot", "--from", "rw2", "--out", filepath.Join(m.dir, "out.sql")), "shop.unlogged", "without logging")
	a.MustExec(t, "SET sql_log_bin = 0", "DROP TABLE shop.unlogged")
	refuses([]string{"shop", "--to", "rw9"}, "no channel", "rw1, rw2")
	refuses([]string{"mysql", "--to", "rw2"}, "your own databases")
	refuses([]string{"shop.", "--to", "rw2"}, "DB.TABLE")
	wantWords(t, m.command("handoff", "shop", "--to", "rw1"), "already")

	for _, node := range m.nodes {
		reader := session(t, node)
		must(t, execute(reader, "BEGIN", "SELECT * FROM shop.t"))
		blocks("shop", "long transaction", fmt.Sprint("KILL ", reader.GetConnectionID()))
		must(t, execute(reader, "ROLLBACK"))
	}
	a.MustExec(t, "XA START 'stuck'", "INSERT INTO shop.u (id) VALUES (1)", "XA END 'stuck'", "XA PREPARE 'stuck'")
	blocks("shop", "XA transaction", fmt.Sprintf("%x", "stuck"))
	a.MustExec(t, "XA COMMIT 'stuck'")

	again := unsubscribe(t, b)
	blocks("shop", "rw2", "stopped")
	again()
	holder := session(t, b)
	must(t, b.WaitFor(executed(t, a)))
	must(t, execute(holder, "BEGIN", "SELECT * FROM other.t FOR SHARE"))
	insert(t, a, "other", 1, 1)
	blocks("shop", "rw2", "lags")
	must(t, execute(holder, "ROLLBACK"))

	a.MustExec(t, "CREATE TABLE shop.child (id INT PRIMARY KEY, CONSTRAINT of_t FOREIGN KEY (id) REFERENCES shop.t (id))")
	blocks("shop.t", "foreign key of_t", "shop.child")

	// What is open in another database does not count.
	must(t, execute(session(t, a), "BEGIN", "SELECT * FROM other.t"))
	wantWords(t, m.command("handoff", "shop", "--to", "rw2", "--dry-run"), "can go to rw2")
	m.wantWriters("shop.t", "rw1")

	b.MustExec(t, "SET sql_log_bin = 0", "REVOKE ALTER ON *.* FROM CURRENT_USER()")
	blocks("shop", "rw2", "GRANT ALTER ON *.*")
	wantOwners(m.weave, "other rw1", "shop rw1")
	if events := decode[[]sequenceRow](t, m.command("owners", "--history", "--json")); len(events) != 1 {
		t.Errorf("refused handoffs wrote events: %+v", events)
	}
}

func TestPreparedXABlocksAHandoffOn57(t *testing.T) {
	t.Parallel()
	var wire tripwire
	a, b := startServer(t, mysqltest.V57), startServer(t, mysqltest.V57)
	m := &managed{serve(t, asRoot("rw1", wire.before(t, a)), asRoot("rw2", b.Port)), []*server{a, b}}
	m.command("setup")
	createShop(t, a)
	m.command("handoff", "shop", "--to", "rw1")
	// It is prepared after the look for blockers, and its client is gone: no trigger waits for it.
	prepared := false
	wire.arm(false, func(_ *server, s string) bool {
		if strings.Contains(s, "CREATE DEFINER") && !prepared {
			prepared = a.Exec("XA START 'late'", "INSERT INTO shop.t (id) VALUES (1)", "XA END 'late'", "XA PREPARE 'late'") == nil
		}
		return false
	}, nil)
	wantWords(t, m.refused("handoff", "shop", "--to", "rw2", "--timeout", "3s"), "XA transaction")
	m.wantWriters("shop.t", "rw1")
	a.MustExec(t, "XA COMMIT 'late'")
	m.command("handoff", "shop", "--to", "rw2")
	wantIDs(t, b, "shop", "1")
}

func TestFencesArePutBackAndAWritePastOneHalts(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := manage(t, a, b)
	replica := m.feed(borrowServer(t))
	createShop(t, a)
	m.command("handoff", "shop", "--to", "rw1")
	fenced := func(table, owner string) {
		t.Helper()
		must(t, b.WaitFor(executed(t, a)))
		eventually(t, table+" being fenced", func() bool { return m.writers(table) == owner })
	}
	a.MustExec(t, "DROP DATABASE shop")
	createShop(t, a)
	fenced("shop.t", "rw1")
	m.command("handoff", "shop.u", "--to", "rw2")
	a.MustExec(t, "CREATE TABLE shop.next LIKE shop.t", "RENAME TABLE shop.t TO shop.old, shop.next TO shop.t")
	fenced("shop.t", "rw1")
	m.command("handoff", "shop.u", "--to", "rw1")
	// No trigger is left beneath READ ONLY, to stop the applier here.
	a.MustExec(t, "CREATE DATABASE attic", "RENAME TABLE shop.old TO attic.old")
	must(t, b.WaitFor(executed(t, a)))
	// The applier has made and dropped them, which it must not do in the isolation level that it keeps for rows.
	text := mysqlbinlog(t, "", glob(t, filepath.Join(m.dataDir(), "binlog"), "global-bin.0*")...)
	own := regexp.MustCompile(fmt.Sprintf(`server id %d .*rbr_only=(\w+)`, m.port)).FindAllStringSubmatch(text, -1)
	if len(own) == 0 || slices.ContainsFunc(own, func(line []string) bool { return line[1] != "no" }) {
		t.Errorf("binweave's own transactions must allow statements: %q", own)
	}
	// In a large database some are left for a while, and binweave gets the applier past them.
	a.MustExec(t, "CREATE TABLE shop.stale LIKE shop.t")
	must(t, b.WaitFor(executed(t, a)))
	eventually(t, "a trigger being put beneath READ ONLY", func() bool {
		return b.Exec("SET sql_log_bin = 0", "ALTER SCHEMA shop READ ONLY = 0",
			"CREATE TRIGGER IF NOT EXISTS shop."+sqltext.FenceTriggerPrefix+"left BEFORE INSERT ON shop.stale FOR EACH ROW DO 0", "ALTER SCHEMA shop READ ONLY = 1") == nil
	})
	a.MustExec(t, "RENAME TABLE shop.stale TO attic.stale")
	eventually(t, "the applier passing the RENAME", func() bool { return b.Exec("SELECT * FROM attic.stale") == nil })
	fenced("shop.t", "rw1")

	eventually(t, "a write getting past the fence", func() bool {
		return b.Exec("SET sql_log_bin = 0", "ALTER SCHEMA shop READ ONLY = 0", "SET sql_log_bin = 1", "INSERT INTO shop.t (id) VALUES (9)") == nil
	})
	m.waitForState("rw2", "halted")
	wantWords(t, m.command("status"), "rw2", lastGTID(t, b), "shop.t")
	m.wantUnmerged(lastGTID(t, b))
	insert(t, a, "shop", 1, 1)
	wantSameRows(t, replica, a, "shop")
	eventually(t, "the fence coming back", func() bool { return m.writers("shop.t") == "rw1" })
}

func TestFenceTriggersInARestoredDumpStayOnTheirNode(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := manage(t, a, b)
	replica := m.feed(borrowServer(t))
	createTable(t, a, "copy")
	const name = sqltext.FenceTriggerPrefix + "dumped"
	a.MustExec(t, "USE copy", // as mysqldump and mydumper spell it
		"/*!50003 CREATE*/ /*!50017 DEFINER=`root`@`%`*/ /*!50003 TRIGGER `"+name+"1` BEFORE INSERT ON `t` FOR EACH ROW SIGNAL SQLSTATE '45000' */",
		"CREATE TRIGGER "+name+"2 BEFORE UPDATE ON t FOR EACH ROW SIGNAL SQLSTATE '45000'",
		"CREATE TRIGGER mine BEFORE DELETE ON t FOR EACH ROW SET @a = '"+name+"'", "drop trigger "+name+"2")
	for _, s := range []*server{b, replica} {
		must(t, s.WaitFor(executed(t, a)))
		wantValue(t, s, "SELECT GROUP_CONCAT(trigger_name) FROM information_schema.triggers WHERE trigger_schema = 'copy'", "mine")
	}
	wantWords(t, run(t, "check", "--config", m.configFile()).stdout, "fenced from what it owns in copy")
	m.command("handoff", "copy", "--to", "rw1")
	insert(t, a, "copy", 1, 1)
	wantSameRows(t, replica, a, "copy")
}

func TestHookRunsAfterEachMove(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := &managed{configure(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port)), []*server{a, b}}
	script := "#!/bin/sh\necho \"$BINWEAVE_DB|$BINWEAVE_TABLE|$BINWEAVE_FROM|$BINWEAVE_TO|$BINWEAVE_PORT|$BINWEAVE_SEQ\" >> \"$0.log\"\n" +
		"[ -z \"$BINWEAVE_TABLE\" ] || { echo no route; exit 3; }\n"
	must(t, os.WriteFile(filepath.Join(m.dir, "hook"), []byte(script), 0o700))
	m.config["handoff_hook"] = "hook"
	m.start()
	m.command("setup")
	createTable(t, a, "`$(id)`")
	m.command("handoff", "$(id)", "--to", "rw1")
	out := run(t, "handoff", "$(id).t", "--to", "rw2", "--config", m.configFile())
	wantWords(t, fmt.Sprint(out.exit, " ", out.stderr), "0 ", "hook failed", "no route")
	calls, err := os.ReadFile(filepath.Join(m.dir, "hook.log"))
	must(t, err)
	if want := fmt.Sprintf("$(id)|||rw1|%d|1\n$(id)|t|rw1|rw2|%d|3\n", a.Port, b.Port); string(calls) != want {
		t.Errorf("the hook got\n%swant\n%s", calls, want)
	}
}

func TestANodeJoinsAndAnotherRetires(t *testing.T) {
	t.Parallel()
	a, b, c := startServer(t, ""), borrowServer(t), borrowServer(t)
	m := manageAllBut(t, []string{"unowned"}, a, b)
	createShop(t, a)
	m.command("handoff", "shop", "--to", "rw1")
	insert(t, a, "shop", 1, 2)
	m.seed(c)
	insert(t, a, "shop", 3, 3)
	m.command("channel", "add", "rw3", "--host", mysqltest.Host, "--port", fmt.Sprint(c.Port), "--user", "root")
	m.command("setup")
	m.nodes = append(m.nodes, c)
	m.wantWriters("shop.t", "rw1")

	createTable(t, a, "dropped")
	m.command("handoff", "dropped", "--to", "rw1")
	a.MustExec(t, "DROP DATABASE dropped")
	wantWords(t, m.refused("retire", "rw1"), "still owns dropped, shop")
	m.command("handoff", "dropped", "--to", "rw2")
	m.command("handoff", "shop", "--to", "rw3")
	createTable(t, a, "unowned")
	insert(t, a, "unowned", 1, 1)
	m.command("retire", "rw1")
	wantWords(t, fmt.Sprint(a.Exec("INSERT INTO unowned.t (id) VALUES (2)")), "read-only")
	if rows := a.MustQuery(t, "SHOW REPLICA STATUS"); len(rows) > 0 {
		t.Errorf("the retired node still subscribes: %v", rows)
	}

	// The others' copies of its transactions are neither merged again nor missed.
	m.nodes = m.nodes[1:]
	m.converge([]string{"shop", "unowned"})
	purge(t, b)
	m.kill()
	m.start()
	insert(t, c, "shop", 4, 4)
	m.command("handoff", "shop", "--to", "rw2")
	wantIDs(t, b, "shop", "1,2,3,4")
	m.wantExactly(executed(t, b, c))
}
