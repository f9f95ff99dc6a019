package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestMorayForgetsASkipWhenAFlowBeginsAnew(t *testing.T) {
	t.Parallel()
	emptyTarget := func(t *testing.T, to *server) { to.MustExec(t, "DROP DATABASE shop", "DROP DATABASE moray") }
	for name, c := range map[string]struct {
		progress  string
		beginAnew func(t *testing.T, w *worker, flow object, to *server)
	}{
		"taken out and put back": {"target", func(t *testing.T, w *worker, flow object, to *server) {
			w.config["flows"] = []object{}
			w.writeConfig()
			w.poll("the flow going", func(flows []flowStatus) bool { return len(flows) == 0 })
			emptyTarget(t, to)
			w.setFlows(flow)
		}},
		"progress dropped": {"target", func(t *testing.T, w *worker, _ object, to *server) {
			w.stop()
			emptyTarget(t, to)
			w.start()
		}},
		"target restored": {"store", func(t *testing.T, w *worker, _ object, to *server) {
			w.stop()
			emptyTarget(t, to)
			w.start()
			w.waitForHaltWith("shop", "has lost")
			w.command("rewind", "shop", "--to", "start")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			from, to := borrowServer(t), borrowServer(t)
			createTable(t, from, "shop")
			flow := flowOf("shop", from, to).with("progress", c.progress)
			w := runMoray(t, flow)
			w.wantCarried("shop", from, to, "shop")
			insert(t, to, "shop", 1, 1)
			insert(t, from, "shop", 1, 1)
			w.waitForHalt("shop", lastGTID(t, from))
			w.command("skip", "shop")
			insert(t, from, "shop", 2, 2)
			w.waitPast("shop", executed(t, from))

			c.beginAnew(t, w, flow, to)
			insert(t, from, "shop", 3, 3)
			w.waitPast("shop", executed(t, from))
			wantIDs(t, to, "shop", "1,2,3")
			if status := w.command("status", "--json"); strings.Contains(status, `"skip"`) {
				t.Errorf("the status still has the order: %s", status)
			}
		})
	}
}

func TestMoraySkipsOnlyTheRedisCommandsThatItHasShown(t *testing.T) {
	t.Parallel()
	primary, target := startRedis(t, "repl-ping-replica-period 3600"), startRedis(t)
	replica := replicaOf(t, startRedis, primary)
	primary.Do("SET a 1", "WAIT 1 0")
	sentinel := servicetest.Sentinel(t, primary, "sentinel down-after-milliseconds main 600000")
	w := runMoray(t, redisFlow(0, target.Port).with("source", object{"type": "redis", "sentinel": object{"addresses": sentinel.Addr(), "master": "main"}}))
	w.waitForEqualKeys(primary, target)
	w.stop()

	// The flow halts at a transaction that the replica never gets. After the failover another has its number.
	eventually(t, "the replica catching up", func() bool { return replica.Info("master_repl_offset") == primary.Info("master_repl_offset") })
	replica.Do("REPLICAOF NO ONE", "SET later 1")
	sentinel.Do("SENTINEL REMOVE main", fmt.Sprint("SENTINEL MONITOR main ", mysqltest.Host, " ", primary.Port, " 1"))
	target.Do("RPUSH n list")
	primary.Do("MULTI", "INCR n", "INCR m", "INCR m", "EXEC")
	w.start()
	f := w.waitForHaltWith("cache", "WRONGTYPE")
	series, _, _ := strings.Cut(f.HaltedAt, ":")
	wantWords(t, f.Error, "leaves out 2 more commands")
	wantWords(t, fail(t, w.args("skip", "cache", series+":999")...), "only the transaction that it has halted at")
	w.stop()
	w.command("skip", "cache")
	target.Do("DEL n")
	sentinel.Do("SENTINEL REMOVE main", fmt.Sprint("SENTINEL MONITOR main ", mysqltest.Host, " ", replica.Port, " 1"))
	w.start()
	w.waitForEqualKeys(replica, target)
}
