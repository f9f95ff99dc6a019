package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// backUp copies the log as docs/storage.md says, and returns what restores it on the stopped server.
func (w *weave) backUp() (restore func()) {
	w.t.Helper()
	backup := w.t.TempDir()
	w.stop()
	for _, dir := range []string{"binlog", "index"} {
		must(w.t, os.CopyFS(filepath.Join(backup, dir), os.DirFS(filepath.Join(w.dataDir(), dir))))
	}
	w.start()
	return func() {
		for _, name := range []string{"binlog", "index", "relay", "server.json"} {
			must(w.t, os.RemoveAll(filepath.Join(w.dataDir(), name)))
		}
		must(w.t, os.CopyFS(w.dataDir(), os.DirFS(backup)))
	}
}

// wantSoundLog checks that the log has each transaction once and gives a new replica the nodes' rows, and no fence.
func (m *managed) wantSoundLog(databases []string, replicas ...*server) {
	m.t.Helper()
	fresh := m.feed(borrowServer(m.t))
	m.converge(databases, append(replicas, fresh)...)
	m.wantExactly(executed(m.t, m.nodes...))
	wantValue(m.t, fresh, "SELECT COUNT(*) FROM information_schema.triggers WHERE trigger_schema <> 'sys'", "0")
	m.stop()
	if report := m.fsck(); len(report.Findings) > 0 {
		m.t.Fatalf("%+v", report)
	}
}

func TestARestoredLogCarriesOn(t *testing.T) {
	t.Parallel()
	for late := range 2 {
		t.Run(channelOf(late)+" is read last", func(t *testing.T) {
			t.Parallel()
			a, b := borrowServer(t), borrowServer(t)
			m := manage(t, a, b)
			replica := m.feed(borrowServer(t))
			createShop(t, a)
			m.command("handoff", "shop", "--to", "rw1")
			restore := m.backUp()

			m.command("handoff", "shop.t", "--to", "rw2")
			insert(t, b, "shop", 1, 2)
			m.command("handoff", "shop.t", "--to", "rw1")
			insert(t, a, "shop", 3, 4)
			// Only the nodes' copies of each other's transactions order these.
			for i, db := range []string{"crm", "pay"} {
				createTable(t, m.nodes[i], db)
				m.command("handoff", db, "--to", channelOf(1-i))
				insert(t, m.nodes[1-i], db, 1, 2)
			}
			databases := []string{"shop", "crm", "pay"}
			m.converge(databases, replica)

			m.command("channel", "stop", channelOf(late))
			m.stop()
			restore()
			m.start()
			m.waitForState(channelOf(1-late), "waiting")
			// The fences are looked at each second, and the subscriptions connect again as often.
			time.Sleep(2500 * time.Millisecond)
			m.wantWriters("shop.t", "rw1")
			m.wantWriters("crm.t", "rw2")
			m.command("channel", "start", channelOf(late))

			m.command("handoff", "shop.t", "--to", "rw2")
			m.wantWriters("shop.t", "rw2")
			m.wantWriters("shop.u", "rw1")
			m.wantWriters("pay.t", "rw1")
			insert(t, b, "shop", 5, 6)
			m.wantSoundLog(databases, replica)
		})
	}
}

func TestARestoredLogPassesAForcedTakeover(t *testing.T) {
	t.Parallel()
	a, b := startServer(t, ""), borrowServer(t)
	m := manage(t, a, b)
	createShop(t, a)
	m.command("handoff", "shop", "--to", "rw1")
	insert(t, a, "shop", 1, 2)
	m.converge([]string{"shop"})
	restore := m.backUp()
	a.Kill()
	m.command("handoff", "shop", "--to", "rw2", "--force")
	insert(t, b, "shop", 3, 4)

	m.stop()
	restore()
	m.start()
	m.waitFor(executed(t, b))
	wantOwners(m.weave, "shop rw2")
	must(t, a.Restart())
	m.command("handoff", "shop.t", "--to", "rw1")
	insert(t, a, "shop", 5, 6)
	m.wantSoundLog([]string{"shop"})
}

func TestARestoredLogRefusesAPositionPastTheBackup(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "shop")
	w := serve(t, byGTID("east", node.Port))
	w.waitFor(executed(t, node))
	restore := w.backUp()
	insert(t, node, "shop", 1, 5)
	w.waitFor(executed(t, node))
	lost := w.status().Global
	w.stop()
	restore()
	w.start()
	w.waitFor(executed(t, node))

	ahead := borrowServer(t)
	must(t, ahead.Follow(mysqltest.Source{Port: w.port, File: lost.File, Position: lost.Position}))
	wantReceiverStopped(t, ahead, "position")
	wantSameRows(t, w.feedByPosition(borrowServer(t)), node, "shop")
}

func TestAMergeOfTheNodesFilesLeavesFenceTriggersOut(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := manage(t, a, b)
	createShop(t, a)
	m.command("handoff", "shop", "--to", "rw1")
	// rw2 logs the triggers before rw1 logs the empty transactions of the same GTIDs.
	subscribe := unsubscribe(t, a)
	m.command("handoff", "shop.t", "--to", "rw2")
	subscribe()
	m.converge([]string{"shop"})
	out := filepath.Join(t.TempDir(), "merged")
	succeed(t, "merge", "--out", out, "rw1="+a.DataDir, "rw2="+b.DataDir)
	files := glob(t, out, "global-bin.*")
	wantEachOnce(t, transactions(t, files), executed(t, a, b))
	if strings.Contains(mysqlbinlog(t, "", files...), "TRIGGER") {
		t.Fatal("a fence trigger was merged")
	}
}
