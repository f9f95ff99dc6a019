package integration

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"
)

func TestAlarmBeforeANodePurgesWhatIsUnread(t *testing.T) {
	t.Parallel()
	node := startServer(t, "", "--binlog-expire-logs-seconds=2")
	link := proxyTo(t, node.Port)
	w := serve(t, byGTID("east", link.Port).with("heartbeat", "100ms"))
	createTable(t, node, "d")
	w.waitFor(executed(t, node))

	link.Hold()
	w.awaitChannelAlarm("node_purge", "keeps binlogs for 2s")
	w.stop()
	w.start() // the node cannot be asked now
	w.awaitChannelAlarm("node_purge", "keeps binlogs for 2s")
	link.Release()
	w.awaitChannelAlarm("node_purge", "")

	must(t, node.Reset())
	link.Cut() // an idle dump outlives a reset
	w.waitForState("east", "halted")
	w.awaitChannelAlarm("node_purge", "keeps binlogs for 2s")
	node.MustExec(t, "SET GLOBAL binlog_expire_logs_seconds = 86400")
	w.awaitChannelAlarm("node_purge", "")
}

func TestRelayQuotaBoundsTheDisk(t *testing.T) {
	t.Parallel()
	const quota, rowSize, rows = 4 << 20, 100_000, 600
	east, west := borrowServer(t), borrowServer(t)
	w := configure(t, byGTID("east", east.Port).with("heartbeat", "100ms"), byGTID("west", west.Port))
	w.config["relay_quota"] = "4MiB"
	w.start()
	createSequenceTable(t, east, west)
	createTable(t, east, "d")
	west.MustExec(t, lock(1, "baton", 0))
	east.MustExec(t, lock(3, "baton", 2))
	var statements []string
	for id := range rows {
		// Every tenth is large enough for a spool.
		statements = append(statements, fmt.Sprintf("INSERT INTO d.t VALUES (%d, REPEAT('x', %d))", id, rowSize*(1+3*(id%10/9))))
	}
	east.MustExec(t, statements...)
	w.awaitChannelAlarm("relay_quota", "stopped reading")

	w.stop() // which writes out all that the queue holds
	var used int64
	must(t, filepath.Walk(filepath.Join(w.dir, "data", "relay"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			used += info.Size()
		}
		return err
	}))
	if used < quota/2 || used > 2*quota {
		t.Fatalf("the relay takes %d bytes, under a quota of %d", used, quota)
	}
	w.start()
	w.awaitChannelAlarm("relay_quota", "stopped reading")
	west.MustExec(t, unlock(2, "baton"))
	w.awaitChannelAlarm("relay_quota", "")
	wantSameRows(t, w.feed(borrowServer(t)), east, "d")
}

func TestResetOfAConnectedNodeHaltsItsChannel(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	w := serve(t, byGTID("east", node.Port))
	createTable(t, node, "d")
	merged := executed(t, node)
	w.waitFor(merged)
	must(t, node.Reset())
	createTable(t, node, "other")
	insert(t, node, "other", 1, 10)
	w.waitForState("east", "halted")
	w.wantExactly(merged)
}
