package integration

import (
	"path/filepath"
	"testing"
)

func startAnonymous(t *testing.T, flags ...string) *server {
	t.Helper()
	return startServer(t, "", append(flags, "--gtid-mode=OFF", "--enforce-gtid-consistency=OFF")...)
}

// copyBinlogs copies a node's binlog files, and nothing else, to a folder that it returns.
func copyBinlogs(t *testing.T, node *server, dir string) string {
	t.Helper()
	for _, file := range glob(t, node.DataDir, "binlog.[0-9]*") {
		placeFile(t, filepath.Join(dir, filepath.Base(file)), readFile(t, file))
	}
	return dir
}

// wantCount waits until a channel streams and the global log holds so many
// transactions, and checks that it holds no more.
func (w *weave) wantCount(channel string, want int) {
	w.t.Helper()
	w.waitForChannel(channel, "merging", func(c channelStatus) bool {
		return c.State == "streaming" && len(transactions(w.t, w.files())) >= want
	})
	if got := transactions(w.t, w.files()); len(got) != want {
		w.t.Fatalf("the global log holds %d transactions, want %d: %v", len(got), want, got)
	}
}

func TestNodeWithoutGTIDsIsMergedOnce(t *testing.T) {
	t.Parallel()
	node, twin := startAnonymous(t, "--server-id=77"), startAnonymous(t, "--server-id=77")
	createTable(t, twin, "twin")
	createSequenceTable(t, node)
	node.MustExec(t, lock(1, "d", 0), "FLUSH BINARY LOGS")
	createTable(t, node, "d")
	rows := 0
	// write returns how many transactions the node has after one more.
	write := func(t *testing.T) int {
		rows++
		insert(t, node, "d", rows, rows)
		return 5 + rows
	}
	restart := func(w *weave, channels ...object) {
		w.stop()
		w.config["channels"] = channels
		w.start()
	}

	t.Run("under another name", func(t *testing.T) {
		count := write(t)
		w := serve(t, byGTID("old", node.Port))
		w.wantCount("old", count)
		restart(w, byGTID("Old", node.Port).with("start", object{"file": "binlog.000001"}))
		wantWords(t, w.waitForState("Old", "halted").Error, "merged twice", "take the start away")
		for _, name := range []string{"Old", "old"} {
			restart(w, byGTID(name, node.Port))
			w.wantCount(name, write(t))
			wantOwners(w, "d "+name)
		}
	})
	t.Run("from a folder with no auto.cnf", func(t *testing.T) {
		count := write(t)
		dir := copyBinlogs(t, node, t.TempDir())
		w := serve(t, byFiles("a", dir))
		w.wantCount("a", count)
		w.command("channel", "stop", "a")
		w.command("channel", "remove", "a")
		count = write(t)
		w.command("channel", "add", "b", "--binlog-dir", copyBinlogs(t, node, dir))
		w.wantCount("b", count)

		restart(w, byGTID("again", node.Port))
		wantWords(t, w.waitForState("again", "halted").Error, "channel b", "merged twice")
		w.command("channel", "add", "a", "--binlog-dir", copyBinlogs(t, twin, t.TempDir()))
		w.wantCount("a", count+2)
	})
	t.Run("offline", func(t *testing.T) {
		count := write(t)
		dir := copyBinlogs(t, node, t.TempDir())
		files := glob(t, dir, "binlog.*")
		for _, file := range files[len(files)-2:] {
			wantWords(t, fail(t, "merge", "--out", t.TempDir(), "a="+dir, "b="+file), "merged twice")
		}
		if got := transactions(t, mergeOffline(t, "a="+dir, "b="+copyBinlogs(t, twin, t.TempDir()))); len(got) != count+2 {
			t.Errorf("two nodes with one server_id gave %d transactions, want %d", len(got), count+2)
		}
	})
}
