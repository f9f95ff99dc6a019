package integration

import (
	"path/filepath"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// semiSyncFlags make a node wait for an acknowledgement for as long as a test lasts. role is the plugin's: master or source.
func semiSyncFlags(role string) []string {
	return []string{"--plugin-load-add=semisync_" + role + ".so", "--rpl-semi-sync-" + role + "-enabled=ON", "--rpl-semi-sync-" + role + "-timeout=100000"}
}

func semiSyncStatus(t *testing.T, node *server, name string) string {
	t.Helper()
	return node.MustQuery(t, "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_%_"+name+"'")[0][1]
}

// wantCommitWaits checks that a commit waits until release is called.
func wantCommitWaits(t *testing.T, node *server, statement string, release func()) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- node.Exec(statement) }()
	eventually(t, "the commit waiting", func() bool { return semiSyncStatus(t, node, "wait_sessions") == "1" || len(done) > 0 })
	if len(done) > 0 {
		t.Fatalf("the commit did not wait: %v", <-done)
	}
	release()
	must(t, <-done)
}

func TestSemiSyncCommitsWaitForTheChannel(t *testing.T) {
	t.Parallel()
	for version, role := range map[string]string{mysqltest.V57: "master", mysqltest.V80: "master", mysqltest.V84: "source", mysqltest.V96: "source"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			flags := semiSyncFlags(role)
			if inst := mysqltest.Require(t, version); inst.Is57() { // this build does not know where its plugins are
				flags = append(flags, "--plugin-dir="+filepath.Join(inst.Tool("mysqld"), "../../lib/plugin"))
			}
			node := startServer(t, version, flags...)
			link := proxyTo(t, node.Port)
			east := byGTID("east", link.Port).with("semi_sync", true)
			if version == mysqltest.V84 {
				east = east.with("tls", object{"mode": "required"})
			}
			w := serve(t, east)
			createTable(t, node, "d")
			insert(t, node, "d", 1, 300) // more packets than their sequence number counts

			link.Hold()
			wantCommitWaits(t, node, "INSERT INTO d.t VALUES (301, '')", link.Release)
			link.Hold()
			wantCommitWaits(t, node, "INSERT INTO d.t VALUES (302, '')", func() { link.Cut(); link.Release() })
			w.kill()
			purge(t, node) // the channel's file is gone, and nothing that it needs
			wantCommitWaits(t, node, "INSERT INTO d.t VALUES (303, REPEAT('x', 20000000))", w.start)

			w.wantExactly(executed(t, node))
			if missed := semiSyncStatus(t, node, "no_tx"); missed != "0" {
				t.Fatalf("%s commits went without an acknowledgement", missed)
			}
		})
	}
}

func TestANewChannelAcknowledgesDDLThatLocksTheSequenceTable(t *testing.T) {
	t.Parallel()
	node := startServer(t, "", semiSyncFlags("source")...)
	w := configure(t, byGTID("east", node.Port).with("semi_sync", true))
	wantCommitWaits(t, node, "CREATE DATABASE binweave", w.start)
	if timeouts := semiSyncStatus(t, node, "no_times"); timeouts != "0" {
		t.Errorf("the node has given up waiting %s times", timeouts)
	}
}

func TestAcknowledgedTransactionsOutliveBinweaveAndTheNode(t *testing.T) {
	t.Parallel()
	for name, last := range map[string]string{"small": "''", "spooled": "REPEAT('x', 3000000)"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node, west := startServer(t, "", semiSyncFlags("source")...), borrowServer(t)
			w := serve(t, byGTID("east", node.Port).with("semi_sync", true), byGTID("west", west.Port))
			createSequenceTable(t, node, west)
			createTable(t, node, "d")
			// The channel waits for an unlock, so all that follows is in the relay alone.
			west.MustExec(t, lock(1, "baton", 0))
			node.MustExec(t, lock(3, "baton", 2))
			w.waitForState("east", "waiting")
			insert(t, node, "d", 1, 20)
			node.MustExec(t, "INSERT INTO d.t VALUES (21, "+last+")")
			w.kill()
			written, want := executed(t, node), checksums(t, node, "d")
			node.Close()

			w.start()
			west.MustExec(t, unlock(2, "baton"))
			w.wantExactly(written + "," + executed(t, west))
			replica := w.feed(borrowServer(t))
			must(t, replica.WaitFor(written))
			if got := checksums(t, replica, "d"); got["d.t"] != want["d.t"] {
				t.Fatalf("got %v, want %v", got, want)
			}
		})
	}
}

func TestAcknowledgedPrepareOutlivesBinweaveAndThePrimary(t *testing.T) {
	t.Parallel()
	primary := startServer(t, "", semiSyncFlags("source")...)
	standby := standbyOf(t, primary, "", semiSyncFlags("source")[0])
	w := serve(t, withStandbys(byGTID("east", primary.Port), standby).with("semi_sync", true))
	createTable(t, primary, "d")
	primary.MustExec(t, preparing("'x'", 1)...)
	w.kill()
	must(t, standby.WaitFor(executed(t, primary)))
	primary.Close()
	must(t, standby.Promote())
	purge(t, standby) // only the relay has the prepared rows now
	standby.MustExec(t, "SET GLOBAL rpl_semi_sync_source_timeout = 100000, GLOBAL rpl_semi_sync_source_enabled = ON")

	wantCommitWaits(t, standby, "XA COMMIT 'x'", w.start)
	insert(t, standby, "d", 2, 2)
	w.wantExactly(executed(t, standby))
	wantSameRows(t, w.feed(borrowServer(t)), standby, "d")
	if missed := semiSyncStatus(t, standby, "no_tx"); missed != "0" {
		t.Fatalf("%s commits went without an acknowledgement", missed)
	}
}

func TestSemiSyncAlarmFollowsThePlugin(t *testing.T) {
	t.Parallel()
	node := startServer(t, "")
	w := serve(t, byGTID("east", node.Port).with("semi_sync", true).with("heartbeat", "100ms"))
	createTable(t, node, "d")
	w.waitFor(executed(t, node))
	w.awaitChannelAlarm("semi_sync", "INSTALL PLUGIN rpl_semi_sync_source")
	node.MustExec(t, "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
	w.awaitChannelAlarm("semi_sync", "to ON")
	node.MustExec(t, "SET GLOBAL rpl_semi_sync_source_timeout = 100000, GLOBAL rpl_semi_sync_source_enabled = ON")
	w.awaitChannelAlarm("semi_sync", "")
	insert(t, node, "d", 1, 1)
	if acknowledged := semiSyncStatus(t, node, "yes_tx"); acknowledged != "1" {
		t.Fatalf("%s commits were acknowledged, want 1", acknowledged)
	}
}

// MySQL takes a transaction that it leaves out of a dump for acknowledged, with all before it.
func TestACopyAcknowledgesNoCommitBeforeIt(t *testing.T) {
	t.Parallel()
	node, west := startServer(t, "", semiSyncFlags("source")...), borrowServer(t)
	link := proxyTo(t, node.Port)
	w := serve(t, byGTID("east", link.Port).with("semi_sync", true).with("heartbeat", "1m"), byGTID("west", west.Port))
	w.feed(node)
	createTable(t, node, "d")
	createTable(t, west, "far")
	must(t, node.WaitFor(executed(t, west)))
	w.stop()
	w.start()
	insert(t, node, "d", 1, 1)

	link.Hold()
	wantCommitWaits(t, node, "INSERT INTO d.t VALUES (2, '')", func() {
		file, before, err := node.Position()
		must(t, err)
		insert(t, west, "far", 1, 1)
		eventually(t, "the dump passing the copy", func() bool {
			now, after, err := node.Position()
			must(t, err)
			return (now != file || after > before) &&
				node.MustValue(t, "SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE '%has sent all binlog%'") != "0"
		})
		wantIDs(t, node, "d", "1")
		link.Release()
	})
	w.wantExactly(executed(t, node, west))
}
