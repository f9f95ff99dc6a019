package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// wiredPair is two nodes of their own behind a tripwire. The channels' account is that of docs/cluster.md.
func wiredPair(t *testing.T, version string, flags ...string) (*managed, *tripwire) {
	wire, nodes := &tripwire{}, []*server{startServer(t, version, flags...), startServer(t, version, flags...)}
	var channels []object
	for i, node := range nodes {
		node.MustExec(t, "SET sql_log_bin = 0", "CREATE USER binweave", `GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT, INSERT, CREATE, ALTER, TRIGGER,
			CREATE TEMPORARY TABLES, LOCK TABLES, SHOW VIEW, EVENT, PROCESS, RELOAD, SUPER ON *.* TO binweave`)
		channels = append(channels, asRoot(channelOf(i), wire.before(t, node)).with("user", "binweave"))
	}
	m := &managed{serve(t, channels...), nodes}
	m.command("setup")
	return m, wire
}

// crashAt kills the server at a statement of a command, and starts it again.
func (m *managed) crashAt(wire *tripwire, matches func(node *server, statement string) bool, args ...string) {
	m.t.Helper()
	wire.arm(false, matches, func(*server) { m.process.Kill() })
	wantWords(m.t, m.refused(args...), "lost the connection")
	m.start()
}

func statementWith(text string) func(*server, string) bool {
	return func(_ *server, statement string) bool { return strings.Contains(statement, text) }
}

func (m *managed) awaitNoHandoff() {
	m.t.Helper()
	eventually(m.t, "the handoff ending", func() bool {
		return len(decode[struct{ Handoffs []any }](m.t, m.command("status", "--json")).Handoffs) == 0
	})
}

// problems has what check says on a topic.
func (m *managed) problems(topic string) (text string) {
	m.t.Helper()
	all, _ := m.findings()
	for _, f := range all {
		if f.Topic == topic {
			text += f.Channel + ": " + f.Problem + "\n"
		}
	}
	return text
}

func TestHandoffsLeaveTheApplicationWorking(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			m, wire := wiredPair(t, version, "--event-scheduler=ON")
			dependenciesMoveTogether(t, m)
			missingGrantsBlock(t, m)
			eventsMove(t, m, wire)
			manyTablesMove(t, m, wire)
		})
	}
}

func dependenciesMoveTogether(t *testing.T, m *managed) {
	a, b := m.nodes[0], m.nodes[1]
	createShop(t, a)
	createTable(t, a, "audit")
	a.MustExec(t,
		`CREATE PROCEDURE audit.note(n INT) BEGIN SET @x = 'it''s'; INSERT INTO t (id) VALUES (n); END`,
		"CREATE TRIGGER shop.noted AFTER INSERT ON shop.t FOR EACH ROW CALL audit.note(NEW.id)",
		"CREATE VIEW audit.seen AS SELECT id FROM shop.u",
		"CREATE FUNCTION shop.notes() RETURNS INT RETURN (SELECT COUNT(*) FROM audit.t)",
		"CREATE TABLE audit.child (id INT PRIMARY KEY, CONSTRAINT of_u FOREIGN KEY (id) REFERENCES shop.u (id))")
	m.command("handoff", "shop", "audit", "--to", "rw1")
	spanning := []string{"trigger noted of shop.t uses audit.t", "view audit.seen uses shop.u", "function shop.notes uses audit.t", "foreign key of_u"}
	wantWords(t, m.refused("handoff", "shop", "--to", "rw2"), spanning...)
	wantWords(t, m.refused("handoff", "audit", "--to", "rw2", "--dry-run"), spanning...)
	wantWords(t, m.refused("handoff", "shop.t", "--to", "rw2"), spanning[0])

	type result struct {
		DB, From string
		Pause    float64 `json:"pause_seconds"`
	}
	planned := decode[[]result](t, m.command("handoff", "shop", "audit", "--to", "rw2", "--dry-run", "--json"))
	if len(planned) != 2 || planned[0].DB != "audit" || planned[1].From != "rw1" || planned[0].Pause <= 0 {
		t.Errorf("the dry run gives %+v", planned)
	}
	wantWords(t, m.refused("handoff", "shop", "audit", "--to", "rw2", "--max-pause", "1ms"), "would pause for about", "--max-pause")
	m.command("handoff", "shop", "audit", "shop.t", "--to", "rw2")
	m.wantWriters("shop.t", "rw2")
	insert(t, b, "shop", 1, 1)
	wantWords(t, m.command("drain", "rw2", "--to", "rw1"), "audit went to rw1", "shop went to rw1")
	wantWords(t, m.command("drain", "rw2", "--to", "rw1"), "owns nothing")
	insert(t, a, "shop", 2, 2)
	m.converge([]string{"shop", "audit"})
	wantIDs(t, b, "audit", "1,2")
	if found := m.problems("dependency"); found != "" {
		t.Errorf("check finds %s", found)
	}

	// What is made later on another owner is found, and a view leaves the table's owner free to alter it.
	createTable(t, b, "report")
	m.command("handoff", "report", "--to", "rw2")
	b.MustExec(t, "CREATE VIEW report.v AS SELECT id FROM shop.t", "CREATE TABLE report.u LIKE report.t",
		"CREATE TRIGGER report.late AFTER INSERT ON report.u FOR EACH ROW DELETE FROM shop.u")
	must(t, a.WaitFor(executed(t, b)))
	wantWords(t, m.problems("dependency"), "rw2: view report.v uses shop.t, which rw1 owns", "rw2: trigger late of report.u uses shop.u")
	eventually(t, "the ALTER passing", func() bool { return a.Exec("ALTER TABLE shop.t ADD note INT") == nil })
	m.wantWriters("report.t", "rw2")
	m.converge([]string{"shop", "report"})
	b.MustExec(t, "DROP VIEW report.v", "DROP TABLE report.u")
	must(t, a.WaitFor(executed(t, b)))
	if !a.Is57() {
		eventually(t, "READ ONLY coming back", func() bool { return fenceTriggers(t, a, "report") == "0" })
	}
	m.wantWriters("report.t", "rw2")
}

func fenceTriggers(t *testing.T, node *server, db string) string {
	return node.MustValue(t, "SELECT COUNT(*) FROM information_schema.triggers WHERE event_object_schema = '"+db+"' AND trigger_name LIKE 'binweave_fence_%'")
}

func missingGrantsBlock(t *testing.T, m *managed) {
	a, b := m.nodes[0], m.nodes[1]
	createTable(t, a, "crm")
	m.command("handoff", "crm", "--to", "rw1")
	a.MustExec(t, "SET sql_log_bin = 0", "CREATE USER app", "GRANT SELECT, INSERT ON crm.* TO app", "GRANT UPDATE (v) ON crm.t TO app")
	wantWords(t, m.refused("handoff", "crm", "--to", "rw2"), "rw2", "'app'@'%'", "create the account")
	b.MustExec(t, "SET sql_log_bin = 0", "CREATE USER app", "GRANT SELECT ON `crm%`.* TO app")
	m.command("handoff", "crm", "--to", "rw2", "--dry-run", "--ignore-grants")
	refusal := m.refused("handoff", "crm", "--to", "rw2")
	wantWords(t, refusal, "GRANT INSERT ON `crm`.* TO 'app'@'%'")
	m.wantWriters("crm.t", "rw1")
	_, remedy, _ := strings.Cut(strings.TrimSuffix(refusal, ";\n"), "run there: ")
	b.MustExec(t, append([]string{"SET sql_log_bin = 0"}, strings.Split(remedy, "; ")...)...)
	m.command("handoff", "crm", "--to", "rw2")
}

func eventsMove(t *testing.T, m *managed, wire *tripwire) {
	a, b := m.nodes[0], m.nodes[1]
	a.MustExec(t, "CREATE DATABASE cron", "CREATE TABLE cron.t (id INT PRIMARY KEY AUTO_INCREMENT, node BIGINT)",
		"CREATE DEFINER = root@localhost EVENT cron.tick ON SCHEDULE EVERY 1 SECOND DO INSERT INTO cron.t (node) VALUES (@@server_id)",
		"CREATE EVENT cron.off ON SCHEDULE EVERY 1 SECOND DISABLE DO INSERT INTO cron.t (node) VALUES (0)")
	must(t, b.WaitFor(executed(t, a)))
	runsOn := func(owner *server) {
		t.Helper()
		m.awaitNoHandoff()
		for _, node := range m.nodes {
			want := map[bool]string{true: "off DISABLED root@%,tick ENABLED root@localhost", false: "off SIDE_DISABLED root@%,tick SIDE_DISABLED root@localhost"}[node == owner]
			wantValue(t, node, `SELECT GROUP_CONCAT(event_name, ' ', REPLACE(REPLACE(status, 'REPLICA_', ''), 'SLAVE', ''), ' ', definer ORDER BY event_name)
				FROM information_schema.events WHERE event_schema = 'cron'`, want)
		}
	}
	if !a.Is57() {
		wantWords(t, m.refused("handoff", "cron", "--to", "rw2"), "of the definer root@", "SYSTEM_USER")
		for _, node := range m.nodes {
			node.MustExec(t, "SET sql_log_bin = 0", "GRANT SYSTEM_USER ON *.* TO binweave")
		}
	}
	b.MustExec(t, "SET GLOBAL event_scheduler = OFF")
	wantWords(t, m.refused("handoff", "cron", "--to", "rw2"), "cron.tick", "event_scheduler")
	b.MustExec(t, "SET GLOBAL event_scheduler = ON")
	m.command("handoff", "cron", "--to", "rw2")
	runsOn(b)
	eventually(t, "the event running on rw2", func() bool {
		return a.MustValue(t, fmt.Sprint("SELECT COUNT(*) FROM cron.t WHERE node = ", b.ServerID)) != "0"
	})
	m.crashAt(wire, statementWith("'unlock'"), "handoff", "cron", "--to", "rw1")
	runsOn(b)
	m.crashAt(wire, statementWith("`tick` ENABLE"), "handoff", "cron", "--to", "rw1")
	runsOn(a)

	// Without the owner, the events are as binweave last saw them there.
	eventually(t, "the events being noted", func() bool {
		noted := decode[struct {
			State struct {
				Events map[string][]struct{ Node string }
			}
		}](t, string(readFile(t, m.dataDir()+"/handoffs.json")))
		return slices.Contains(noted.State.Events["cron"], struct{ Node string }{"rw1"})
	})
	a.MustExec(t, "SET GLOBAL event_scheduler = OFF")
	eventually(t, "the last run ending", func() bool {
		return a.MustValue(t, "SELECT COUNT(*) FROM information_schema.processlist WHERE db = 'cron' OR user = 'event_scheduler'") == "0"
	})
	m.converge([]string{"cron"})
	m.command("channel", "stop", "rw1")
	wantWords(t, m.command("handoff", "cron", "--to", "rw2", "--force"), "by force")
	m.command("channel", "start", "rw1")
	eventually(t, "the old owner being fenced", func() bool { return m.writers("cron.t") == "rw2" })
	runsOn(b)

	b.MustExec(t, "SET sql_log_bin = 0", "ALTER EVENT cron.tick DISABLE ON SLAVE")
	wantWords(t, m.problems("event"), "cron.tick", "runs nowhere")
	m.converge([]string{"cron"})
	wantValue(t, a, "SELECT COUNT(*) FROM cron.t WHERE node = 0", "0")
}

// createTables makes DB.t0 and so on, as createTable would.
func createTables(t *testing.T, node *server, db string, n int) {
	statements := []string{"CREATE DATABASE " + db}
	for i := range n {
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s.t%d (id INT PRIMARY KEY, v LONGBLOB)", db, i))
	}
	node.MustExec(t, statements...)
}

// With more than a few tables, a switch opens and closes them, and their triggers change outside the pause.
func manyTablesMove(t *testing.T, m *managed, wire *tripwire) {
	a, b := m.nodes[0], m.nodes[1]
	const tables = 10
	createTables(t, a, "big", tables)
	m.command("handoff", "big", "--to", "rw1")
	wantOwnersOf := func(rest string) {
		t.Helper()
		m.wantWriters("big.t0", "rw2")
		for i := 1; i < tables; i++ {
			m.wantWriters(fmt.Sprint("big.t", i), rest)
		}
	}
	m.command("handoff", "big.t0", "--to", "rw2")
	wantOwnersOf("rw1")
	// One table has the triggers that the first release made.
	statements := []string{"SET sql_log_bin = 0"}
	for _, event := range []string{"INSERT", "UPDATE", "DELETE"} {
		statements = append(statements, "CREATE TRIGGER big.binweave_fence_old"+event+" BEFORE "+event+" ON big.t1 FOR EACH ROW SIGNAL SQLSTATE '45000'")
	}
	b.MustExec(t, statements...)

	var locked bool
	var inPause []string
	refused := session(t, b)
	wire.arm(false, func(_ *server, s string) bool {
		switch {
		case strings.Contains(s, "'unlock'"):
			// A client that was refused, and has not rolled back, does not keep the switch from opening.
			locked = execute(refused, "BEGIN", "INSERT INTO big.t2 (id) VALUES (1)") != nil
		case locked && strings.Contains(s, "INSERT IGNORE INTO binweave.fence_switches"):
			locked, inPause = false, append(inPause, "switch")
		case locked && strings.Contains(s, "TRIGGER") && strings.Contains(s, "`big`."):
			inPause = append(inPause, s)
		}
		return false
	}, nil)
	m.command("handoff", "big", "--to", "rw2")
	wire.arm(false, nil, nil)
	must(t, execute(refused, "ROLLBACK"))
	if fmt.Sprint(inPause) != "[switch]" {
		t.Errorf("the pause ran %q", inPause)
	}
	wantOwnersOf("rw2")
	eventually(t, "the triggers being dropped", func() bool { return fenceTriggers(t, b, "big") == "0" })

	// rw2 keeps a table, so it closes its switch, and that waits for a write which is open.
	writer := session(t, b)
	wire.watch("fence_switches SELECT", func() { must(t, execute(writer, "BEGIN", "INSERT INTO big.t3 (id) VALUES (1)")) })
	ended := make(chan outcome)
	go func() {
		ended <- run(t, "handoff", "big", "--to", "rw1", "--timeout", "2m", "--config", m.configFile())
	}()
	eventually(t, "the switch waiting", func() bool {
		return b.MustValue(t, "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'INSERT IGNORE INTO binweave.fence_switches SELECT%'") != "0"
	})
	must(t, writer.Commit())
	if out := <-ended; out.exit != 0 {
		t.Fatal(out.stderr)
	}
	wantValue(t, a, "SELECT id FROM big.t3", "1")
	wantOwnersOf("rw1")

	m.crashAt(wire, statementWith("'unlock'"), "drain", "rw1", "--to", "rw2")
	m.awaitNoHandoff()
	wantOwnersOf("rw1")
	m.converge([]string{"big", "shop"})
	if found := m.problems("fence"); found != "" {
		t.Errorf("check finds %s", found)
	}
}

func TestUnitsOfSeveralOwnersMoveAllOrNone(t *testing.T) {
	t.Parallel()
	var wire tripwire
	var nodes []*server
	var channels []object
	for i := range 3 {
		nodes = append(nodes, borrowServer(t))
		channels = append(channels, asRoot(channelOf(i), wire.before(t, nodes[i])))
	}
	m := &managed{serve(t, channels...), nodes}
	m.command("setup")
	createShop(t, nodes[0])
	createTable(t, nodes[0], "crm")
	m.command("handoff", "shop", "--to", "rw1")
	m.command("handoff", "shop.t", "--to", "rw2")
	all := []string{"handoff", "shop", "shop.t", "crm", "--to", "rw3"}

	// The new owner stalls, and each unit goes back to where it was.
	wire.watch("'unlock'", func() { unsubscribe(t, nodes[2]) })
	wantWords(t, m.refused(all...), "aborted")
	m.wantWriters("shop.u", "rw1")
	m.wantWriters("shop.t", "rw2")
	insert(t, nodes[0], "crm", 1, 1)
	insert(t, nodes[1], "shop", 1, 1)
	m.command("setup")

	// A fence that waits for a write is cut off at --max-pause, so a new session is the one to look for the cause.
	writer := session(t, nodes[0])
	must(t, execute(writer, "BEGIN", "INSERT INTO shop.u (id) VALUES (1)"))
	timeout := time.Second / 2 // on a slow machine it takes longer to get as far as the fence
	eventually(t, "the fence being cut off", func() bool {
		timeout *= 2
		var fencing, cutOff bool
		wire.arm(false, func(node *server, s string) bool {
			if node == nodes[0] {
				cutOff = cutOff || fencing && strings.Contains(s, "IS_USED_LOCK")
				fencing = strings.Contains(s, "`shop` READ ONLY = 1") || fencing && !strings.Contains(s, "innodb_trx")
			}
			return false
		}, nil)
		m.refused(append(all, "--max-pause", "800ms", "--timeout", timeout.String())...)
		wire.arm(false, nil, nil)
		return cutOff
	})
	m.awaitNoHandoff()
	must(t, execute(writer, "ROLLBACK"))
	m.wantWriters("shop.u", "rw1")
	m.wantWriters("shop.t", "rw2")

	// The server dies between the two old owners' unlocks.
	m.crashAt(&wire, func(node *server, s string) bool { return node == nodes[1] && strings.Contains(s, "'unlock'") }, all...)
	m.awaitNoHandoff()
	wantOwners(m.weave, "crm rw3", "shop rw3")
	for _, table := range []string{"shop.t", "shop.u", "crm.t"} {
		m.wantWriters(table, "rw3")
	}
	insert(t, nodes[2], "shop", 2, 2)
	m.converge([]string{"shop", "crm"})
	wantIDs(t, nodes[0], "shop", "1,2")
}
