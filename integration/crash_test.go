package integration

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

func TestKillUnderLoad(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	w := configure(t, byGTID("east", east.Port), byPosition("west", west.Port))
	w.config["max_binlog_size"] = "64KiB" // so that some kills land on a rotation
	w.start()
	replicas := []*server{w.feed(borrowServer(t)), w.feedByPosition(borrowServer(t))}
	createSequenceTable(t, east, west)
	owners := map[string]*server{"east": east, "west": west}
	for db, node := range owners {
		createTable(t, node, db)
		node.MustExec(t, "CREATE DATABASE IF NOT EXISTS baton", "CREATE TABLE IF NOT EXISTS baton.t (id INT PRIMARY KEY, step INT)")
	}
	w.waitFor(executed(t, east, west))
	east.MustExec(t, lock(1, "baton", 0), "INSERT INTO baton.t VALUES (0, 0)")
	west.MustExec(t, "SET sql_log_bin = 0", "INSERT INTO baton.t VALUES (0, 0)")

	load := newBackground(t)
	for db, node := range owners {
		plain, xa := session(t, node), session(t, node)
		load.repeat(15*time.Millisecond, func(rnd *rand.Rand, n int) error {
			return execute(plain, "BEGIN",
				fmt.Sprintf("INSERT INTO %s.t VALUES (%d, REPEAT('x', %d))", db, n, 1<<rnd.IntN(15)),
				fmt.Sprintf("DELETE FROM %s.t WHERE id = %d", db, 1+rnd.IntN(n)), "COMMIT")
		})
		load.repeat(10*time.Millisecond, func(rnd *rand.Rand, n int) error {
			// Both nodes use one XID, which would clash on a replica if XA got that far.
			err := execute(xa, "XA START 'x'", fmt.Sprintf("INSERT INTO %s.t VALUES (%d, 'xa')", db, -n), "XA END 'x'", "XA PREPARE 'x'")
			if err != nil {
				return err
			}
			time.Sleep(upTo(rnd, 100*time.Millisecond))
			return execute(xa, []string{"XA COMMIT 'x'", "XA COMMIT 'x'", "XA ROLLBACK 'x'"}[rnd.IntN(3)])
		})
	}
	// A database goes back and forth without waiting for binweave, so its restarts meet locks early.
	passes, from, to := 0, east, west
	load.repeat(100*time.Millisecond, func(_ *rand.Rand, n int) error {
		if err := from.Exec(unlock(2*n, "baton")); err != nil {
			return err
		}
		passes, from, to = n, to, from
		return from.Exec(lock(2*n+1, "baton", 2*n),
			"SET sql_log_bin = 0", fmt.Sprint("UPDATE baton.t SET step = ", n-1),
			"SET sql_log_bin = 1", "UPDATE baton.t SET step = step + 1")
	})

	rnd := random(t, 0)
	for range 20 {
		time.Sleep(upTo(rnd, 600*time.Millisecond))
		w.kill()
		if rnd.IntN(3) == 0 { // and again, during recovery
			w.spawn()
			time.Sleep(upTo(rnd, 100*time.Millisecond))
			w.kill()
		}
		w.start()
		for _, replica := range replicas { // reconnect now, to be reading at the next kill
			must(t, replica.ReplicationError())
			replica.MustExec(t, "STOP REPLICA IO_THREAD", "START REPLICA IO_THREAD")
		}
	}
	load.finish()

	all := executed(t, east, west)
	w.wantExactly(all)
	wantCountTo(t, "baton.t", steps(t, w.files())["baton.t"], passes)
	for _, replica := range replicas {
		must(t, replica.WaitFor(all))
		wantSameRows(t, replica, east, "east")
		wantSameRows(t, replica, west, "west")
		wantSameRows(t, replica, from, "baton")
	}
}

func TestPreparedXASurvivesARestart(t *testing.T) {
	t.Parallel()
	forEachLink(t, func(t *testing.T, east func(*server) object) {
		node := borrowServer(t)
		w := serve(t, east(node))
		replica := w.feed(borrowServer(t))
		for db, end := range map[string]func(){"killed": w.kill, "stopped": w.stop} {
			createTable(t, node, db)
			for id, xid := range []string{"'kept'", "'undone'"} {
				node.MustExec(t, "XA START "+xid, fmt.Sprintf("INSERT INTO %s.t VALUES (%d, '')", db, id+1), "XA END "+xid, "XA PREPARE "+xid)
			}
			node.MustExec(t, "FLUSH BINARY LOGS")
			insert(t, node, db, 3, 3)
			must(t, replica.WaitFor(lastGTID(t, node)))
			wantIDs(t, replica, db, "3")
			if prepared := replica.MustQuery(t, "XA RECOVER"); len(prepared) > 0 {
				t.Fatalf("the replica holds a node's open XA: %v", prepared)
			}

			end()
			w.start()
			insert(t, node, db, 4, 4)
			node.MustExec(t, "XA COMMIT 'kept'", "XA ROLLBACK 'undone'")
			w.wantExactly(executed(t, node))
			wantSameRows(t, replica, node, db)
			wantIDs(t, replica, db, "1,3,4")
		}
	})
}

func TestNodeRotatesRestartsAndCrashes(t *testing.T) {
	t.Parallel()
	node := startServer(t, "")
	createTable(t, node, "d")
	weaves := []*weave{serve(t, byGTID("east", node.Port)), serve(t, byPosition("east", node.Port)), serve(t, byFiles("east", node.DataDir))}
	for i, disturb := range []func(){
		func() { node.MustExec(t, "FLUSH BINARY LOGS", "FLUSH BINARY LOGS") },
		func() { must(t, node.Restart()) },
		func() { node.Kill(); must(t, node.Restart()) }, // leaves a file with no closing event
		func() {},
	} {
		insert(t, node, "d", 10*i, 10*i+4)
		for _, w := range weaves {
			w.waitFor(executed(t, node))
		}
		insert(t, node, "d", 10*i+5, 10*i+9)
		disturb()
	}
	for _, w := range weaves {
		w.wantExactly(executed(t, node))
		wantSameRows(t, w.feed(borrowServer(t)), node, "d")
	}
}

func TestNodeThatLostItsTailHalts(t *testing.T) {
	t.Parallel()
	// The node comes back with five transactions of its seven, and then writes these.
	for name, ids := range map[string][2]int{"and stays behind": {1, 0}, "and reused the GTIDs": {6, 9}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachDump(t, func(t *testing.T, east func(int) object) {
				node := borrowServer(t)
				createTable(t, node, "d")
				insert(t, node, "d", 1, 5)
				merged := executed(t, node)
				w := serve(t, east(node.Port))
				w.waitFor(merged)
				w.stop()

				must(t, node.Reset())
				createTable(t, node, "d")
				insert(t, node, "d", 1, 3)
				insert(t, node, "d", ids[0], ids[1])
				w.start()
				wantWords(t, w.waitForState("east", "halted").Error, "lost")
				w.wantExactly(merged)
			})
		})
	}
}
