package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

type finding struct{ Channel, Level, Topic, Problem, Fix string }

func (w *weave) findings(args ...string) (all []finding, topics []string) {
	w.t.Helper()
	out := run(w.t, append([]string{"check", "--json", "--config", w.configFile()}, args...)...)
	all = decode[[]finding](w.t, out.stdout)
	for _, f := range all {
		topics = append(topics, f.Channel+" "+f.Topic)
	}
	if failed := slices.ContainsFunc(all, func(f finding) bool { return f.Level == "error" }); failed != (out.exit == 1) {
		w.t.Fatalf("exit status %d for %+v", out.exit, all)
	}
	slices.Sort(topics)
	return all, slices.Compact(topics)
}

func wantTopics(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("the findings are about %q, want %q", got, want)
	}
}

// The SQL that check prints takes plain servers to where a handoff works.
func TestCheckSaysHowToFixEachFinding(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			a := startServer(t, version, "--binlog-format=MIXED", "--log-bin-trust-function-creators=OFF", "--loose-binlog-expire-logs-seconds=600")
			b := mysqltest.Start(t, mysqltest.Config{Version: version, ServerID: a.ServerID, Flags: []string{"--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"}})
			m := &managed{configure(t, byGTID("rw1", a.Port), byGTID("rw2", b.Port)), []*server{a, b}}
			m.writeConfig()
			fix := func(all []finding) {
				for _, f := range all {
					must(t, map[string]*server{"rw1": a, "rw2": b}[f.Channel].Script(strings.NewReader(f.Fix)))
				}
			}
			all, topics := m.findings()
			want := []string{"rw1 durability", "rw1 format", "rw1 privileges", "rw1 retention", "rw2 durability", "rw2 gtid", "rw2 ids", "rw2 privileges"}
			wantTopics(t, topics, slices.DeleteFunc(want, func(topic string) bool { return a.Is57() && topic == "rw1 retention" })...)
			wantWords(t, m.refused("setup"), "rw1", "rw2", "GRANT")
			fix(all)
			_, topics = m.findings("--fan-in")
			wantTopics(t, topics)
			_, topics = m.findings()
			wantTopics(t, topics, "rw1 setup", "rw2 setup")

			printed := m.command("setup", "--print")
			wantWords(t, printed, "-- on rw2", "CREATE TABLE", "AUTO_POSITION = 1")
			if strings.Contains(printed, mysqltest.ReplPassword) {
				t.Errorf("it shows the password:\n%s", printed)
			}
			wantValue(t, a, "SELECT COUNT(*) FROM information_schema.schemata WHERE schema_name = 'binweave'", "0")
			m.command("setup")
			m.start()
			m.command("setup")
			wantWords(t, m.command("setup"), "rw1 was set up already", "rw2 was set up already")
			wantWords(t, m.command("check"), "are ok")

			// What was granted is enough for every command.
			createShop(t, a)
			m.command("handoff", "shop", "--to", "rw1")
			m.command("handoff", "shop.t", "--to", "rw2")
			m.wantWriters("shop.t", "rw2")
			m.command("verify", "--target", target(m.feed(m.seed(startServer(t, version)))))

			if a.Is57() {
				return
			}
			a.MustExec(t, "SET sql_log_bin = 0", "ALTER SCHEMA shop READ ONLY = 1")
			unsubscribe(t, b)
			all, topics = m.findings()
			wantTopics(t, topics, "rw1 fence", "rw2 subscription")
			fix(all)
			m.command("handoff", "shop", "--to", "rw1")
			m.wantWriters("shop.u", "rw1")
			wantWords(t, m.command("check"), "are ok")
		})
	}
}

func TestCheckComparesTheNodes(t *testing.T) {
	t.Parallel()
	a := borrowServer(t)
	b := mysqltest.Start(t, mysqltest.Config{Version: mysqltest.V57, UUID: a.UUID, Flags: []string{"--lower-case-table-names=1", "--binlog-ignore-db=x", "--log-slave-updates=OFF"}})
	gone, err := mysqltest.ReservePort()
	must(t, err)
	w := configure(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port), asRoot("rw3", gone))
	w.writeConfig()
	_, topics := w.findings()
	wantTopics(t, topics, "rw1 durability", "rw1 setup", "rw2 case", "rw2 durability", "rw2 filters", "rw2 format", "rw2 ids", "rw2 setup", "rw3 connection")
}

// withOldData is a node that wrote a database before it had GTIDs.
func withOldData(t *testing.T, db string) *server {
	node := startServer(t, "", "--gtid-mode=OFF", "--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1")
	createTable(t, node, db)
	insert(t, node, db, 1, 1)
	must(t, node.Restart("--gtid-mode=ON"))
	return node
}

func TestNodesWithOldDataExchangeSnapshots(t *testing.T) {
	t.Parallel()
	a, b := withOldData(t, "east"), withOldData(t, "west")
	m := &managed{configure(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port)), []*server{a, b}}
	m.writeConfig()
	wantWords(t, m.command("check"), "before gtid_mode=ON", "PURGE BINARY LOGS")
	purge(t, a)
	purge(t, b)
	m.start()
	insert(t, a, "east", 2, 2)
	for i := range m.nodes {
		m.command("snapshot", "--without", channelOf(i), "--out", filepath.Join(m.dir, channelOf(i)))
	}
	insert(t, a, "east", 3, 3)
	for i, node := range m.nodes {
		file, err := os.Open(filepath.Join(m.dir, channelOf(i)))
		must(t, err)
		must(t, node.Script(file))
		must(t, file.Close())
	}
	m.command("setup")
	m.command("handoff", "east", "--to", "rw2")
	wantIDs(t, b, "east", "1,2,3")
	m.kill()
	m.start()
	m.command("handoff", "west", "--to", "rw1")
	m.converge([]string{"east", "west"})
}

func TestANodeIsToldTheGTIDsOfItsOldData(t *testing.T) {
	t.Parallel()
	a, b := withOldData(t, "shop"), borrowServer(t)
	m := &managed{serve(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port)), []*server{a, b}}
	wantWords(t, m.refused("setup"), "rw1", "ON_PERMISSIVE")
	a.MustExec(t, "SET GLOBAL gtid_mode = ON_PERMISSIVE")
	m.command("channel", "start", "rw1")
	waitForSameRows(t, b, a, "shop")
	a.MustExec(t, "SET GLOBAL gtid_mode = ON")
	wantWords(t, m.refused("setup"), "rw1", "binweave check")
	all, _ := m.findings()
	a.MustExec(t, all[slices.IndexFunc(all, func(f finding) bool { return f.Topic == "gtid" })].Fix)
	m.command("setup")
	m.command("handoff", "shop", "--to", "rw2")
	m.kill()
	m.start()
	m.command("handoff", "shop", "--to", "rw1")
	wantIDs(t, m.feed(m.seed(borrowServer(t))), "shop", "1")
}
