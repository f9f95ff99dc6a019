package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func TestEventsLargerThanAPacket(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	w := serve(t, byGTID("east", node.Port))
	replica := w.feed(borrowServer(t))
	createTable(t, node, "d")
	write := func(size int64) int64 {
		// A prime period, so that bytes lost or repeated at a packet's edge shift the rest.
		node.MustExec(t, fmt.Sprintf("INSERT INTO d.t VALUES (%d, LEFT(REPEAT('0123456789abc', %[1]d DIV 13 + 1), %[1]d))", size))
		all := events(t, node)
		rows := all[len(all)-2] // the last is the commit
		return rows.end - rows.start
	}
	overhead := write(40_000_000) - 40_000_000

	// A packet holds 2^24-1 bytes, of which the first is not the event's.
	const fullPacket = 1<<24 - 2
	for size := int64(fullPacket - 2); size <= fullPacket+2; size++ {
		if got := write(size - overhead); got != size {
			t.Fatalf("made an event of %d bytes, meaning %d", got, size)
		}
	}
	write(16777100)
	write(16777220)

	must(t, replica.WaitFor(executed(t, node)))
	const digest = "SELECT GROUP_CONCAT(id, ' ', SHA2(v, 256) ORDER BY id) FROM d.t"
	wantValue(t, replica, digest, node.MustValue(t, digest))
}

func TestTwoCutsInOneTransaction(t *testing.T) {
	t.Parallel()
	forEachDump(t, func(t *testing.T, east func(int) object) {
		node := borrowServer(t)
		link := proxyTo(t, node.Port)
		w := serve(t, east(link.Port))
		replica := w.feed(borrowServer(t))
		createTable(t, node, "d")
		must(t, replica.WaitFor(executed(t, node)))

		link.HoldAfter(2 << 20)
		node.MustExec(t, insertMany("d", 100_000)) // 7 MB
		for range 2 {
			eventually(t, "the stream reaching the transaction's middle", link.Holding)
			w.wantUnmerged(lastGTID(t, node))
			wantIDs(t, replica, "d", "")
			link.Cut()
			link.HoldAfter(4 << 20)
		}
		link.Release()
		wantSameRows(t, replica, node, "d")
		wantValue(t, replica, "SELECT COUNT(*) FROM d.t", "100000")
		w.wantExactly(executed(t, node))
	})
}

func TestKillInsideATransaction(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		statements []string
		lastSeen   func(event) bool
	}{
		"after the table map":  {[]string{insertMany("d", 5000)}, func(e event) bool { return e.kind == "Table_map" }},
		"after the first rows": {[]string{insertMany("d", 50_000)}, func(e event) bool { return e.kind == "Write_rows" }},
		"after a savepoint": {
			[]string{"BEGIN", "INSERT INTO d.t VALUES (1, '')", "SAVEPOINT s", "INSERT INTO d.t VALUES (2, '')", "COMMIT"},
			func(e event) bool { return strings.HasPrefix(e.info, "SAVEPOINT") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachDump(t, func(t *testing.T, east func(int) object) {
				node := borrowServer(t)
				link := proxyTo(t, node.Port)
				w := serve(t, east(link.Port).with("heartbeat", "1m")) // no heartbeat upsets the count of bytes
				createTable(t, node, "d")
				w.waitFor(executed(t, node))

				// A whole transaction arrives with the half, so progress is saved while the half is in hand.
				link.Hold()
				sent := len(events(t, node))
				node.MustExec(t, "CREATE TABLE d.whole (id INT)")
				whole := lastGTID(t, node)
				node.MustExec(t, c.statements...)
				unsent := events(t, node)[sent:]
				var size int64
				for _, e := range unsent[:slices.IndexFunc(unsent, c.lastSeen)+1] {
					size += 5 + e.end - e.start // a packet's header, a zero byte and the event
				}
				link.HoldAfter(size)
				w.waitFor(whole)
				w.wantUnmerged(lastGTID(t, node))

				w.kill()
				link.Release()
				w.start()
				w.wantExactly(executed(t, node))
				wantSameRows(t, w.feed(borrowServer(t)), node, "d")
			})
		})
	}
}

// MySQL prints a line break between the UUIDs of a set.
func TestForeignGTIDKeepsItsGap(t *testing.T) {
	t.Parallel()
	const foreign = "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:7"
	node := borrowServer(t)
	createTable(t, node, "d")
	node.MustExec(t, "SET gtid_next = '"+foreign+"'", "BEGIN", "COMMIT")
	w := serve(t, byGTID("east", node.Port))
	w.waitFor(executed(t, node))
	w.stop()
	w.start()
	insert(t, node, "d", 1, 1)
	want := node.UUID + ":1-3," + foreign
	w.wantExactly(want)
	wantSameGTIDs(t, w.status().Global.GTIDSet, want)
}

func TestTaggedGTIDs(t *testing.T) {
	t.Parallel()
	mysqltest.Require(t, mysqltest.V84)
	forEachLink(t, func(t *testing.T, east func(*server) object) {
		node := borrowServer(t)
		w := configure(t, east(node))
		w.config["max_binlog_size"] = "4KiB" // the tag must also pass through Previous_gtids
		w.start()
		replica := w.feed(borrowServer(t))
		createTable(t, node, "d")
		for id := 1; id <= 2; id++ {
			node.MustExec(t, "SET gtid_next = 'AUTOMATIC:ops'", fmt.Sprintf("INSERT INTO d.t VALUES (%d, REPEAT('x', 3000))", id),
				"SET gtid_next = AUTOMATIC", "FLUSH BINARY LOGS")
			must(t, replica.WaitFor(executed(t, node)))
			w.kill()
			w.start()
		}
		insert(t, node, "d", 3, 3)
		want := node.UUID + ":1-3:ops:1-2"
		w.wantExactly(want)
		wantSameRows(t, replica, node, "d")
		wantSameGTIDs(t, w.status().Global.GTIDSet, want)
		wantSameGTIDs(t, executed(t, replica), want)
	})
}

func TestSilentLinkIsReplaced(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	link := proxyTo(t, node.Port)
	w := serve(t, byGTID("east", link.Port).with("heartbeat", "300ms"))
	replica := w.feed(borrowServer(t))
	createTable(t, node, "d")
	w.waitFor(executed(t, node))
	link.Stall()
	insert(t, node, "d", 1, 1)
	wantSameRows(t, replica, node, "d")
}

func TestReplicaAcceptsHeartbeatsOfAnIdleServer(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	w := serve(t, byGTID("east", node.Port))
	link := proxyTo(t, w.port)
	replica := startServer(t, "", "--performance-schema=ON")
	must(t, replica.Follow(mysqltest.Source{Port: link.Port, Options: "SOURCE_HEARTBEAT_PERIOD=1"}))
	waitForHeartbeats := func(n int64) {
		const count = "SELECT count_received_heartbeats FROM performance_schema.replication_connection_status"
		n += number(t, replica.MustValue(t, count))
		eventually(t, "heartbeats reaching the replica", func() bool {
			must(t, replica.ReplicationError())
			return number(t, replica.MustValue(t, count)) >= n
		})
	}
	waitForHeartbeats(5) // before the log has any transaction
	createTable(t, node, "d")
	must(t, replica.WaitFor(executed(t, node)))
	waitForHeartbeats(5)
	insert(t, node, "d", 1, 1)
	wantSameRows(t, replica, node, "d")
	if n := link.Accepted(); n != 1 {
		t.Errorf("the replica connected %d times", n)
	}
}

func TestReplicaCutInsideATransaction(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "d")
	node.MustExec(t, insertMany("d", 50_000))
	w := serve(t, byGTID("east", node.Port))
	for _, file := range []string{"", "global-bin.000001"} { // by GTID, and by position
		link, replica := proxyTo(t, w.port), borrowServer(t)
		link.CutAfter(1 << 20)
		must(t, replica.Follow(mysqltest.Source{Port: link.Port, File: file, Position: 4}))
		wantSameRows(t, replica, node, "d")
		if link.Cuts() != 1 {
			t.Fatal("the replica's link was never cut")
		}
	}
}

func TestReplicaIsSentOnlyWhatItLacks(t *testing.T) {
	t.Parallel()
	node, replica := borrowServer(t), borrowServer(t)
	createTable(t, node, "d")
	insert(t, node, "d", 3, 10) // each row's id is its GTID's number
	replica.MustExec(t, "SET sql_log_bin = 0", "CREATE DATABASE d", "CREATE TABLE d.t (id INT PRIMARY KEY, v LONGBLOB)",
		"SET GLOBAL gtid_purged = '"+node.UUID+":1-3:6-8'")
	serve(t, byGTID("east", node.Port)).feed(replica)
	must(t, replica.WaitFor(executed(t, node)))
	wantIDs(t, replica, "d", "4,5,9,10")
	eventually(t, "the replica noting what it received", func() bool {
		status, err := replica.ReplicaStatus("")
		must(t, err)
		if !strings.HasSuffix(status["Retrieved_Gtid_Set"], "10") {
			return false
		}
		wantSameGTIDs(t, status["Retrieved_Gtid_Set"], node.UUID+":4-5:9-10")
		return true
	})
}
