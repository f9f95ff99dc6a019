package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// seed gives the replica an empty DB.t and says that it has executed the GTID set.
func seed(t *testing.T, replica *server, db, gtidSet string) *server {
	t.Helper()
	replica.MustExec(t, "SET sql_log_bin = 0", "CREATE DATABASE "+db, "CREATE TABLE "+db+".t (id INT PRIMARY KEY, v LONGBLOB)",
		"SET GLOBAL gtid_purged = '"+gtidSet+"'")
	return replica
}

// wantRefused checks that an empty replica is told that what it needs is gone.
func wantRefused(w *weave) {
	w.t.Helper()
	replica := w.feed(borrowServer(w.t))
	eventually(w.t, "the replica being refused", func() bool { return replica.ReplicationError() != nil })
	wantWords(w.t, replica.ReplicationError().Error(), "receiver", "1236", "purged")
	wantValue(w.t, replica, "SELECT @@GLOBAL.gtid_executed", "")
}

func TestStartAfterTheNodePurged(t *testing.T) {
	t.Parallel()
	forEachLink(t, func(t *testing.T, east func(*server) object) {
		node := borrowServer(t)
		createTable(t, node, "d")
		purge(t, node)
		insert(t, node, "d", 1, 3)

		w := serve(t, east(node))
		w.wantExactly(node.UUID + ":3-5")
		wantSameGTIDs(t, w.status().Global.GTIDSet, executed(t, node))
		wantRefused(w)
		wantSameRows(t, w.feed(seed(t, borrowServer(t), "d", node.UUID+":1-2")), node, "d")
	})
}

func TestStartAtAGivenGTIDSet(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "d")
	insert(t, node, "d", 3, 60)
	for name, set := range map[string]string{
		"plain":                  "U:1-50",
		"with a covered part":    "U:1-50,U:9",
		"with a repeated UUID":   "U:1-5,U:8-9",
		"as MySQL would wrap it": " U:1-5,\r\nU:8-9\n",
	} {
		t.Run(name, func(t *testing.T) {
			set := strings.ReplaceAll(set, "U", strings.ToUpper(node.UUID))
			w := serve(t, byGTID("east", node.Port).with("start", object{"gtid_set": set}))
			rest := node.MustValue(t, "SELECT GTID_SUBTRACT(@@GLOBAL.gtid_executed, '"+set+"')")
			w.wantExactly(rest)
			wantSameGTIDs(t, w.status().Global.GTIDSet, executed(t, node))
			wantRefused(w)

			replica := w.feed(seed(t, borrowServer(t), "d", set))
			must(t, replica.WaitFor(rest))
			wantIDs(t, replica, "d", node.MustValue(t,
				"SELECT GROUP_CONCAT(id ORDER BY id) FROM d.t WHERE GTID_SUBSET(CONCAT(@@server_uuid, ':', id), '"+rest+"')"))
		})
	}
}

func TestStartAtAGivenPosition(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "d")
	node.MustExec(t, "FLUSH BINARY LOGS")
	insert(t, node, "d", 3, 5)
	file, position, err := node.Position()
	must(t, err)
	insert(t, node, "d", 6, 8)
	forEachLink(t, func(t *testing.T, east func(*server) object) {
		w := serve(t, east(node).with("start", object{"file": file, "position": position}))
		w.wantExactly(node.UUID + ":6-8")
		wantSameGTIDs(t, w.status().Global.GTIDSet, executed(t, node))
		w.kill() // a restart resumes, and does not begin again
		w.start()
		replica := w.feed(seed(t, borrowServer(t), "d", node.UUID+":1-5"))
		must(t, replica.WaitFor(executed(t, node)))
		wantIDs(t, replica, "d", "6,7,8")
		w.wantExactly(node.UUID + ":6-8")
	})
}

// West's lock follows an unlock that east has purged.
func TestUnlockFromBeforeTheStart(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	createSequenceTable(t, east, west)
	east.MustExec(t, lock(1, "shop", 0), unlock(42, "shop"))
	purge(t, east)
	west.MustExec(t, lock(50, "shop", 42))
	locked := lastGTID(t, west)
	createTable(t, west, "shop")
	insert(t, west, "shop", 1, 1)
	wantMerged := func(w *weave) {
		w.wantExactly(executed(w.t, west))
		wantSameRows(w.t, w.feed(seed(w.t, borrowServer(w.t), "other", executed(w.t, east))), west, "shop")
	}

	t.Run("is proved from the node's table", func(t *testing.T) {
		wantMerged(serve(t, byGTID("east", east.Port), byGTID("west", west.Port)))
	})
	t.Run("is awaited until the user vouches for it", func(t *testing.T) {
		w := serve(t, byFiles("east", east.DataDir), byGTID("west", west.Port)) // files have no table to ask
		wantWords(t, w.waitForState("west", "waiting").WaitingFor, "42")
		w.wantUnmerged(locked)
		w.stop()
		w.config["unlocks_before_start"] = []int{42}
		w.start()
		wantMerged(w)
	})
	t.Run("is an error offline until the user vouches for it", func(t *testing.T) {
		inputs := []string{"east=" + east.DataDir, "west=" + west.DataDir}
		wantWords(t, fail(t, append([]string{"merge", "--out", t.TempDir()}, inputs...)...), "west", "unlock", "42", "--unlocks-before-start")
		merged := mergeOffline(t, append(inputs, "--unlocks-before-start", "42")...)
		wantEachOnce(t, transactions(t, merged), executed(t, west))
	})
}

// The node's table has the unlock, but so has the part of its binlog that is still to come.
func TestUnlockAfterTheStartIsNeverAssumed(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	createSequenceTable(t, east, west)
	for _, node := range []*server{east, west} {
		node.MustExec(t, "SET sql_log_bin = 0", "CREATE DATABASE shop", "CREATE TABLE shop.t (id INT PRIMARY KEY, step INT)")
	}
	east.MustExec(t, lock(1, "shop", 0), "INSERT INTO shop.t VALUES (0, 0)")
	purge(t, east)
	const writes = 3000
	updates := make([]string, writes)
	for i := range updates {
		updates[i] = "UPDATE shop.t SET step = step + 1"
	}
	east.MustExec(t, append(updates, unlock(2, "shop"))...)
	west.MustExec(t, "SET sql_log_bin = 0", fmt.Sprintf("INSERT INTO shop.t VALUES (0, %d)", writes))
	west.MustExec(t, lock(3, "shop", 2), updates[0])

	link := proxyTo(t, east.Port)
	link.Delay(50 * time.Millisecond) // queries get through long before the backlog does
	w := serve(t, byGTID("east", link.Port), byGTID("west", west.Port))
	w.waitFor(executed(t, east, west))
	wantCountTo(t, "shop.t", steps(t, w.files())["shop.t"], writes+1)
}

func TestWaitForAChannelThatNeverConnectedHasARemedy(t *testing.T) {
	t.Parallel()
	const foreign = "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:7"
	node := borrowServer(t)
	createTable(t, node, "d")
	own := executed(t, node)
	node.MustExec(t, "SET gtid_next = '"+foreign+"'", "BEGIN", "COMMIT")
	w := serve(t, byGTID("west", node.Port), byFiles("north", t.TempDir()))
	wantWords(t, w.waitForState("west", "waiting").WaitingFor, "get north connected", "stop and remove it")
	w.wantExactly(own)
	w.command("channel", "stop", "north")
	w.command("channel", "remove", "north")
	w.wantExactly(executed(t, node))
}
