package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// awaitWriters waits until every node has all transactions, and a table takes writes on just these.
func (m *managed) awaitWriters(table, want string) {
	m.t.Helper()
	all := executed(m.t, m.nodes...)
	for _, node := range m.nodes {
		eventually(m.t, "a node applying "+all, func() bool { return contains(m.t, executed(m.t, node), all) })
	}
	eventually(m.t, table+" taking writes on "+want, func() bool { return m.writers(table) == want })
}

// stopApplier is unsubscribe for any version.
func stopApplier(t *testing.T, node *server) (again func()) {
	if !node.Is57() {
		return unsubscribe(t, node)
	}
	node.MustExec(t, "STOP SLAVE SQL_THREAD")
	return func() { node.MustExec(t, "START SLAVE") }
}

func TestEveryDatabaseHasAnOwner(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	createTable(t, b, "purged")
	purge(t, b)
	createTable(t, a, "old")
	for _, node := range []*server{a, b} {
		node.MustExec(t, "SET sql_log_bin = 0", "CREATE DATABASE twin")
	}
	m := &managed{configure(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port)), []*server{a, b}}
	m.config["unmanaged"] = []string{"shared_*"}
	m.start()
	a.MustExec(t, "SET GLOBAL gtid_purged = '+"+executed(t, b)+"'")
	wantWords(t, m.command("setup"), "rw1 owns old", "rw2 owns purged", "Which node writes twin?")
	m.wantWriters("old.t", "rw1")
	mirror := mirrorOf(t, m.port)
	mirror.start()

	// Both nodes create a database before either has heard of the other's.
	again := stopApplier(t, b)
	createTable(t, a, "app")
	insert(t, a, "app", 1, 1)
	m.waitFor(executed(t, a))
	b.MustExec(t, "CREATE DATABASE app")
	again()
	m.awaitWriters("app.t", "rw1")

	// The nodes write an unmanaged table in turn, and a replica that is behind applies that in parallel.
	createTable(t, a, "shared_1")
	for id := range 20 {
		insert(t, a, "shared_1", id, id)
		must(t, b.WaitFor(lastGTID(t, a)))
		b.MustExec(t, fmt.Sprintf("UPDATE shared_1.t SET v = 'b' WHERE id = %d", id))
	}
	replica := borrowServer(t)
	replica.MustExec(t, "SET GLOBAL gtid_purged = '"+b.UUID+":1-2'")
	m.converge([]string{"old", "app", "shared_1"}, m.feed(replica))
	_, topics := m.findings()
	wantTopics(t, slices.DeleteFunc(topics, func(topic string) bool { return strings.HasSuffix(topic, "durability") }), "rw1 owner", "rw1 unmanaged")
	owners := []string{"old rw1", "purged rw2", "app rw1", "shared_* ", "shared_1 "}
	m.kill()
	m.start()
	wantOwners(m.weave, owners...)
	eventually(t, "the mirror knowing the owners", func() bool { return mirror.owners()["app"] == "rw1" })

	// An implicit owner yields to a first claim, by handoff or by hand, and ends with its database.
	wantWords(t, m.command("handoff", "app", "--to", "rw2"), "first claim")
	m.wantWriters("app.t", "rw2")
	b.MustExec(t, lock(100, "old", 0))
	m.awaitWriters("old.t", "rw1 rw2")
	createTable(t, a, "brief")
	m.awaitWriters("brief.t", "rw1")
	a.MustExec(t, "DROP DATABASE brief")
	must(t, b.WaitFor(executed(t, a)))
	createTable(t, b, "brief")
	m.awaitWriters("brief.t", "rw2")

	// It also ends once its database is listed as unmanaged.
	m.stop()
	m.config["unmanaged"] = []string{"shared_*", "brief"}
	m.start()
	m.awaitWriters("brief.t", "rw1 rw2")

	// A write that comes before the fence halts.
	createTable(t, a, "racy")
	must(t, b.WaitFor(executed(t, a)))
	eventually(t, "a write getting past the fence", func() bool {
		return b.Exec("SET sql_log_bin = 0", "ALTER SCHEMA racy READ ONLY = 0", "SET sql_log_bin = 1", "INSERT INTO racy.t (id) VALUES (9)") == nil
	})
	wantWords(t, m.waitForState("rw2", "halted").Error, lastGTID(t, b), "racy.t", "rw1", "unmanaged")
	m.wantUnmerged(lastGTID(t, b))
}

// A cluster that an earlier release has set up has subscriptions, and no members.
func TestNodesThatSubscribeByThemselvesKeepTheirDatabases(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := &managed{serve(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port)), []*server{a, b}}
	createTable(t, a, "east")
	createTable(t, b, "west")
	m.waitFor(executed(t, a, b))
	wantOwners(m.weave)
	mirror := mirrorOf(t, m.port)
	mirror.start()
	mirror.wantCopyOf(m.weave)
	m.stop()
	mirror.feed(b)
	m.start()
	m.feed(a)
	m.awaitWriters("east.t", "rw1")
	m.awaitWriters("west.t", "rw2")
	wantOwners(m.weave, "east rw1", "west rw2")
}

func TestDDLAcrossOwners(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			var flags []string
			if version == mysqltest.V57 {
				flags = []string{"--lower-case-table-names=1"}
			}
			newServer := func() *server {
				if flags == nil {
					return borrowServer(t)
				}
				return startServer(t, version, flags...)
			}
			a, b := newServer(), newServer()
			m := &managed{configure(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port)), []*server{a, b}}
			web := freePort(t)
			m.config["http"] = web
			m.config["users"] = append(m.config["users"].([]object), object{"name": "guest", "password": consolePassword, "role": "replica"})
			m.start()
			m.command("setup")
			createTable(t, a, "a")
			createTable(t, b, "b")
			m.awaitWriters("a.t", "rw1")
			m.aStaleDefinitionHalts()
			m.ownersFollowRenames()
			if flags != nil {
				wantWords(t, awaitSite(t, web).want(http.StatusOK, "guest", "GET /api/owners/A/Moved", ""), `"channel":"rw2"`)
				wantWords(t, m.shell("SELECT channel FROM binweave.owners WHERE db = 'A' AND tbl = 'Moved'"), "channel: rw2")
			}
			m.aLateClashRaisesAnAlarm()
		})
	}
}

func (m *managed) aStaleDefinitionHalts() {
	t, a, b := m.t, m.nodes[0], m.nodes[1]
	a.MustExec(t, "ALTER TABLE a.t ADD amount INT")
	must(t, b.WaitFor(executed(t, a)))
	b.MustExec(t, "CREATE TABLE b.copy LIKE a.t")
	m.converge([]string{"a", "b"})

	// The node has applied the ALTER by the time that binweave asks, but after its own statement.
	m.command("channel", "stop", "rw2")
	again := stopApplier(t, b)
	a.MustExec(t, "ALTER TABLE a.t ADD discount INT AFTER id")
	alter := lastGTID(t, a)
	b.MustExec(t, "CREATE TABLE b.archive LIKE a.t")
	like := lastGTID(t, b)
	b.MustExec(t, "INSERT INTO b.archive (id, amount) VALUES (1, 500)")
	again()
	must(t, b.WaitFor(alter))
	m.kill()
	m.start()
	m.command("channel", "start", "rw2")
	wantWords(t, m.waitForState("rw2", "halted").Error, like, alter, "b.archive", "a.t", "--skip --all")
	m.wantUnmerged(like)

	m.command("resolve", "rw2", "--skip")
	wantWords(t, m.waitForState("rw2", "halted").Error, lastGTID(t, b), "b.archive", "quarantined")
	m.command("resolve", "rw2", "--skip")
	b.MustExec(t, "DROP TABLE b.archive", "CREATE TABLE b.archive LIKE a.t", "INSERT INTO b.archive (id, amount) VALUES (1, 500)")
	must(t, os.RemoveAll(filepath.Join(m.dataDir(), "skipped", "rw2")))
	m.converge([]string{"a", "b"})
	wantValue(t, a, "SELECT amount FROM b.archive", "500")
}

func (m *managed) ownersFollowRenames() {
	t, a, b := m.t, m.nodes[0], m.nodes[1]
	a.MustExec(t, "CREATE TABLE a.apart LIKE a.t", "CREATE TABLE a.old LIKE a.t", "CREATE DATABASE attic")
	m.command("handoff", "a.apart", "--to", "rw2")
	b.MustExec(t, "RENAME TABLE a.apart TO a.moved")
	m.awaitWriters("a.moved", "rw2")
	b.MustExec(t, "INSERT INTO a.moved (id) VALUES (1)")
	a.MustExec(t, "CREATE TABLE a.apart LIKE a.t")
	m.awaitWriters("a.apart", "rw1")

	// rw2 has fence triggers on the table, with which MySQL would not move it.
	a.MustExec(t, "RENAME TABLE a.old TO attic.old", "INSERT INTO attic.old (id) VALUES (1)")
	m.awaitWriters("attic.old", "rw1")
	m.converge([]string{"a", "attic"})
	wantOwners(m.weave, "a rw1", "a.moved rw2", "attic rw1", "b rw2")
}

func (m *managed) aLateClashRaisesAnAlarm() {
	t, a, b := m.t, m.nodes[0], m.nodes[1]
	again := stopApplier(t, a)
	b.MustExec(t, "CREATE TABLE b.late LIKE a.t")
	m.waitFor(lastGTID(t, b))
	a.MustExec(t, "ALTER TABLE a.t DROP discount")
	m.waitFor(lastGTID(t, a))
	again()
	wantWords(t, m.awaitAlarmNamed("ddl_clash"), "rw1", "b.late", "a.t", lastGTID(t, a))
	wantWords(t, m.refused("handoff", "b", "--to", "rw1"), "b.late")
	must(t, os.Remove(glob(t, filepath.Join(m.dataDir(), "skipped", "rw1"), "*")[0]))
	m.awaitChannelAlarm("ddl_clash", "")
}
