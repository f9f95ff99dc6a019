package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// The six commands of the manual make a cluster with a verified replica.
func TestNodesWithDataBecomeAClusterInSixCommands(t *testing.T) {
	t.Parallel()
	versions := []string{mysqltest.V84}
	if os.Getenv("BINWEAVE_ALL_VERSIONS") != "" {
		versions = mysqltest.Versions
	}
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			testSixCommands(t, version)
		})
	}
}

func testSixCommands(t *testing.T, version string) {
	databases := []string{"shop", "crm", "billing"}
	var nodes []*server
	for i, db := range databases {
		node := startServer(t, version, "--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1")
		nodes = append(nodes, node)
		createTable(t, node, db)
		insert(t, node, db, 1, 3)
		node.MustExec(t, "CREATE TABLE "+db+".docs (id INT PRIMARY KEY, doc JSON)", "INSERT INTO "+db+".docs VALUES (1, JSON_OBJECT('day', DATE '2020-02-03'))",
			"CREATE VIEW "+db+".v AS SELECT id FROM "+db+".t", "CREATE TRIGGER "+db+".mark BEFORE INSERT ON "+db+".t FOR EACH ROW SET NEW.v = 'new'",
			"CREATE DATABASE percona", "CREATE TABLE percona.checksums (db CHAR(64), chunk INT, crc INT, PRIMARY KEY (db, chunk))",
			fmt.Sprintf("INSERT INTO percona.checksums VALUES ('%s', 1, %d), ('mysql', 1, 7)", db, i),
			"CREATE USER app IDENTIFIED BY 'hush'", "GRANT SELECT, INSERT ON *.* TO app")
		purge(t, node)
		insert(t, node, db, 4, 4)
	}
	replica := startServer(t, version)
	if !replica.Is57() { // as it is installed
		replica.MustExec(t, "SET GLOBAL gtid_mode = ON_PERMISSIVE", "SET GLOBAL gtid_mode = OFF_PERMISSIVE", "SET GLOBAL gtid_mode = OFF", "SET GLOBAL server_id = 1")
	}
	m := &managed{configure(t), nodes}

	m.command("init", "--advertise", fmt.Sprint(mysqltest.Host, ":", m.port), "--http", fmt.Sprint(mysqltest.Host, ":", freePort(t)),
		"--node", target(nodes[0]), "--node", target(nodes[1]), "--node", target(nodes[2]))
	wantWords(t, m.command("check"), "setup will copy", "percona.checksums")
	m.serveAsConfigured()
	load := newBackground(t)
	load.repeat(20*time.Millisecond, func(_ *rand.Rand, n int) error {
		return nodes[n%3].Exec(fmt.Sprintf("INSERT INTO %s.t (id) VALUES (%d)", databases[n%3], 100+n))
	})
	wantWords(t, m.command("setup"), "rw1 owns shop", "rw2 owns crm", "rw3 owns billing")
	m.command("snapshot", "--accounts", "--target", target(replica))
	wantWords(t, m.command("verify", "--target", target(replica)), "equals", "7 tables")
	load.finish()

	converge := func() {
		for _, s := range append(slices.Clone(nodes), replica) {
			for _, node := range nodes {
				must(t, s.WaitFor(executed(t, node)))
			}
			wantSameRows(t, s, nodes[0], append(slices.Clone(databases), "percona")...)
		}
	}
	converge()
	wantValue(t, replica, "SELECT COUNT(*) FROM percona.checksums", "4")
	wantValue(t, replica, "SELECT COUNT(*) FROM crm.v WHERE id < 100", "4")
	wantValue(t, replica, "SELECT JSON_TYPE(doc->'$.day') FROM crm.docs", "DATE")
	wantValue(t, replica, "SELECT COUNT(*) FROM mysql.user WHERE user = 'app'", "1")
	for i, db := range databases {
		m.wantWriters(db+".t", channelOf(i))
		insert(t, nodes[i], db, 5, 5)
		nodes[i].MustExec(t, "UPDATE percona.checksums SET crc = 9 WHERE db = '"+db+"'")
	}
	m.command("handoff", "shop", "--to", "rw3")
	insert(t, nodes[2], "shop", 6, 6)
	converge()
	wantValue(t, replica, "SELECT v FROM shop.t WHERE id = 6", "new")
	m.command("check")
	wantWords(t, m.refused("snapshot", "--target", target(replica)), "not empty")
}

// serveAsConfigured is start for a configuration that the test has not written.
func (w *weave) serveAsConfigured() {
	w.t.Helper()
	log, err := os.Create(filepath.Join(w.dir, "stderr"))
	must(w.t, err)
	defer log.Close()
	cmd := exec.Command(program, "serve", "--config", w.configFile())
	cmd.Stderr = log
	w.process, err = mysqltest.Spawn(cmd)
	must(w.t, err)
	eventually(w.t, "binweave starting", func() bool {
		w.wantAlive()
		return run(w.t, "status", "--config", w.configFile()).exit == 0
	})
}

// Both nodes have logged the creation of one database, in which one table is the same and one is not.
func TestSetupOverwritesNothingAndCheckHasTheRemedy(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	for i, node := range []*server{a, b} {
		createTable(t, node, "app")
		insert(t, node, "app", i, i)
		node.MustExec(t, "CREATE TABLE app.same (id INT PRIMARY KEY)", "INSERT INTO app.same VALUES (1)")
	}
	createTable(t, a, "east")
	insert(t, a, "east", 1, 2)
	var wire tripwire
	m := &managed{serve(t, asRoot("rw1", a.Port), asRoot("rw2", wire.before(t, b))), []*server{a, b}}
	fix := func(problem string) {
		t.Helper()
		all, _ := m.findings()
		all = slices.DeleteFunc(all, func(f finding) bool { return f.Topic != "data" || f.Level != "error" })
		if len(all) == 0 {
			t.Fatalf("check does not report %q", problem)
		}
		for _, f := range all {
			wantWords(t, f.Problem, problem)
			must(t, map[string]*server{"rw1": a, "rw2": b}[f.Channel].Script(strings.NewReader(f.Fix)))
		}
	}
	wantWords(t, m.refused("setup"), "nothing was changed", "app.t", "different rows")
	wantIDs(t, a, "app", "0")
	wantIDs(t, b, "app", "1")
	fix("table app.t is on rw1 and rw2")

	wire.arm(false, func(_ *server, s string) bool { return strings.Contains(s, "INSERT INTO `east`") }, func(*server) {})
	wantWords(t, m.refused("setup"), "from rw1 to rw2")
	wire.arm(false, nil, nil)
	wantWords(t, m.refused("setup"), "interrupted")
	fix("interrupted")

	wantWords(t, m.command("setup"), "rw1 owns east", "Which node writes app?")
	m.converge([]string{"app", "east"})
	wantIDs(t, b, "east", "1,2")
	wantIDs(t, b, "app", "0")
	wantValue(t, a, "SELECT id FROM app.t_rw2", "1")
}
