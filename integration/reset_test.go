package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// resetBinlog empties a node's binlog and GTID set, and keeps its data.
func resetBinlog(t *testing.T, node *server) {
	t.Helper()
	if node.Is57() {
		node.MustExec(t, "RESET MASTER")
	} else {
		node.MustExec(t, "RESET BINARY LOGS AND GTIDS")
	}
}

// resetCase is a node's binlog at a reader's start, and what the node does after its reset.
// At the start d.t has rows 1 to 5, which took seven transactions.
type resetCase struct {
	name          string
	before, after func(t *testing.T, node *server)
}

func leaveAlone(*testing.T, *server) {}

func writeMany(t *testing.T, node *server) { insert(t, node, "d", 101, 125) }

func rotateAndWrite(t *testing.T, node *server) {
	node.MustExec(t, "FLUSH BINARY LOGS")
	insert(t, node, "d", 101, 107)
	node.MustExec(t, "FLUSH BINARY LOGS", "FLUSH BINARY LOGS")
	insert(t, node, "d", 108, 110)
}

var (
	resetThenWrite  = resetCase{"more writes", leaveAlone, writeMany}
	resetOnly       = resetCase{"no write", leaveAlone, leaveAlone}
	resetThenRotate = resetCase{"rotations", leaveAlone, rotateAndWrite}
	resetOfPurged   = resetCase{"purged at the start", purge, rotateAndWrite}
	resetOfEmpty    = resetCase{"empty at the start", resetBinlog, writeMany}
)

// channelsFromNow returns each kind of channel, with a start at the end of a node's binlog.
func channelsFromNow(t *testing.T, node *server) []object {
	t.Helper()
	file, position, err := node.Position()
	must(t, err)
	here := object{"file": file, "position": position}
	channels := []object{
		byGTID("east", node.Port).with("start", here),
		byPosition("east", node.Port).with("start", here),
		byFiles("east", node.DataDir).with("start", here),
	}
	if set := executed(t, node); set != "" {
		channels = append(channels, byGTID("east", node.Port).with("start", object{"gtid_set": set}))
	}
	return channels
}

// serveEach starts a server for each channel, and returns once they all stream.
func serveEach(t *testing.T, channels []object) (servers []*weave) {
	t.Helper()
	for _, channel := range channels {
		if channel["host"] != nil {
			channel = channel.with("heartbeat", "100ms")
		}
		servers = append(servers, serve(t, channel))
	}
	for _, w := range servers {
		w.waitForState("east", "streaming")
	}
	return servers
}

// wantHaltedEmpty checks that the channel halts for a reset, and that nothing was merged.
func (w *weave) wantHaltedEmpty() {
	w.t.Helper()
	halted := w.waitForChannel("east", "halting", func(c channelStatus) bool {
		if merged := transactions(w.t, w.files()); len(merged) > 0 {
			w.t.Fatalf("channel %v merged %v", w.config["channels"], merged)
		}
		return c.State == "halted"
	})
	wantWords(w.t, halted.Error, "reset")
}

func testResetHaltsChannels(t *testing.T, node *server, c resetCase) {
	createTable(t, node, "d")
	insert(t, node, "d", 1, 5)
	c.before(t, node)
	channels := channelsFromNow(t, node)
	running, stopped := serveEach(t, channels), serveEach(t, channels)
	for _, w := range stopped {
		w.stop()
	}
	resetBinlog(t, node)
	c.after(t, node)
	for _, w := range stopped {
		w.start()
	}
	for _, w := range slices.Concat(stopped, running) {
		w.wantHaltedEmpty()
	}
}

func TestResetBeforeTheFirstTransactionHalts(t *testing.T) {
	t.Parallel()
	for _, c := range []resetCase{resetThenWrite, resetOnly, resetThenRotate, resetOfPurged, resetOfEmpty} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			testResetHaltsChannels(t, borrowServer(t), c)
		})
	}
	t.Run("without GTIDs", func(t *testing.T) {
		t.Parallel()
		testResetHaltsChannels(t, startAnonymous(t), resetOfPurged)
	})
	t.Run("on 5.7", func(t *testing.T) {
		t.Parallel()
		testResetHaltsChannels(t, startServer(t, mysqltest.V57), resetThenWrite)
	})
}

func TestResetHaltsAfterTheLastTransactionWasPurged(t *testing.T) {
	t.Parallel()
	for name, after := range map[string]func(*testing.T, *server){
		"in an earlier file": writeMany,
		"in a later file": func(t *testing.T, node *server) {
			insert(t, node, "d", 101, 103)
			node.MustExec(t, "FLUSH BINARY LOGS", "FLUSH BINARY LOGS")
			purge(t, node)
			insert(t, node, "d", 104, 110)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := borrowServer(t)
			createTable(t, node, "d")
			insert(t, node, "d", 1, 5)
			purge(t, node)
			w := serve(t, byGTID("east", node.Port).with("start", object{"gtid_set": executed(t, node)}))
			w.waitForState("east", "streaming")
			w.stop()
			resetBinlog(t, node)
			after(t, node)
			w.start()
			w.wantHaltedEmpty()
		})
	}
}

func TestTailLostBeforeTheFirstTransactionHalts(t *testing.T) {
	t.Parallel()
	node := startServer(t, "")
	createTable(t, node, "d")
	insert(t, node, "d", 1, 5)
	last := lastStart(t, node)
	w := serve(t, byGTID("east", node.Port).with("start", object{"gtid_set": executed(t, node)}))
	w.waitForState("east", "streaming")
	w.stop()

	// The node's last transaction is gone from its binlog, and another one has its GTID.
	reused := lastGTID(t, node)
	node.Kill()
	path := filepath.Join(node.DataDir, last.file)
	must(t, os.Truncate(path, last.start))
	must(t, node.Restart())
	node.MustExec(t, "SET sql_log_bin = 0", "DELETE FROM mysql.gtid_executed")
	must(t, node.Restart())
	insert(t, node, "d", 6, 6)
	if got := lastGTID(t, node); got != reused {
		t.Fatalf("the node wrote %s, and did not reuse %s", got, reused)
	}
	insert(t, node, "d", 7, 7)
	w.start()
	w.wantHaltedEmpty()
}

func TestChannelThatHasTakenNothingCarriesOn(t *testing.T) {
	t.Parallel()
	primary := startServer(t, "")
	createTable(t, primary, "d")
	standby := standbyOf(t, primary, "")
	must(t, standby.WaitFor(executed(t, primary)))
	start := executed(t, primary)
	servers := serveEach(t, channelsFromNow(t, primary))
	byGTIDs := withStandbys(byGTID("east", primary.Port), standby).with("start", object{"gtid_set": start})
	waiting := serveEach(t, []object{byGTIDs, byGTIDs})
	afterPurge, afterFailover := waiting[0], waiting[1]
	afterPurge.stop()
	afterFailover.stop()

	// A restart, rotations and a purge of the files that have been read.
	must(t, primary.Restart())
	primary.MustExec(t, "FLUSH BINARY LOGS", "FLUSH BINARY LOGS")
	file, _, err := primary.Position()
	must(t, err)
	for _, w := range servers {
		eventually(t, "reading the newest file", func() bool { return strings.Contains(w.command("status", "--json"), file) })
		w.stop()
	}
	eventually(t, "purging", func() bool {
		primary.MustExec(t, "PURGE BINARY LOGS TO '"+file+"'")
		return primary.MustQuery(t, "SHOW BINARY LOGS")[0][0] == file
	})
	insert(t, primary, "d", 1, 3)
	for _, w := range append(servers, afterPurge) {
		w.start()
		w.wantExactly(primary.UUID + ":3-5")
	}

	must(t, standby.WaitFor(executed(t, primary)))
	primary.Kill()
	must(t, standby.Promote())
	insert(t, standby, "d", 4, 4)
	afterFailover.start()
	afterFailover.wantExactly(primary.UUID + ":3-5," + lastGTID(t, standby))
}

// A replica by GTID goes on here too.
func TestResetThatKeepsTheGTIDsCarriesOn(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "d")
	node.MustExec(t, "FLUSH BINARY LOGS")
	insert(t, node, "d", 1, 3)
	kept := executed(t, node)
	east := byGTID("east", node.Port)
	servers := serveEach(t, []object{east, east.with("start", object{"gtid_set": kept})})
	servers[0].waitFor(kept)
	for _, w := range servers {
		w.stop()
	}
	resetBinlog(t, node)
	node.MustExec(t, "SET GLOBAL gtid_purged = '"+kept+"'", "FLUSH BINARY LOGS", "FLUSH BINARY LOGS")
	insert(t, node, "d", 4, 5)
	for i, want := range []string{":1-7", ":6-7"} {
		servers[i].start()
		servers[i].wantExactly(node.UUID + want)
	}
}
