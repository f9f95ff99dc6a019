package integration

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// mergeWarnings merges one node's files, and returns what is logged.
func mergeWarnings(t *testing.T, path string) string {
	t.Helper()
	out := run(t, "merge", "--out", t.TempDir(), "east="+path)
	if out.exit != 0 {
		t.Fatalf("exit status %d\n%s", out.exit, out.stderr)
	}
	return out.stderr
}

// lastStart is where the node's newest transaction begins.
func lastStart(t *testing.T, node *server) event {
	t.Helper()
	all := slices.DeleteFunc(events(t, node), func(e event) bool { return !strings.HasSuffix(e.kind, "Gtid") })
	return all[len(all)-1]
}

func TestFileCutBetweenTransactions(t *testing.T) {
	t.Parallel()
	node := startAnonymous(t)
	createTable(t, node, "d")
	insert(t, node, "d", 1, 1)
	cut := lastStart(t, node)
	node.MustExec(t, "FLUSH BINARY LOGS")
	insert(t, node, "d", 2, 2)
	file, at := filepath.Join(node.DataDir, cut.file), fmt.Sprint(cut.file, ":", cut.start)
	if logged := mergeWarnings(t, file); strings.Contains(logged, "cut short") {
		t.Errorf("a whole file is doubted: %s", logged)
	}

	must(t, os.Truncate(file, cut.start))
	wantWords(t, mergeWarnings(t, file), "cut short", at)
	wantWords(t, fail(t, "merge", "--out", t.TempDir(), "east="+node.DataDir), "east", "cut short", at)
	wantWords(t, serve(t, byFiles("east", node.DataDir)).waitForState("east", "halted").Error, "cut short", at)
	wantWords(t, serve(t, byPosition("east", node.Port)).waitForState("east", "halted").Error, "cut short", at)
}

func TestFilesEndedByAStopOrACrashAreWhole(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.Versions[0], ""} {
		node := startServer(t, version)
		createTable(t, node, "d")
		must(t, node.Restart())
		insert(t, node, "d", 1, 1)
		if logged := mergeWarnings(t, node.DataDir); strings.Contains(logged, "cut short") {
			t.Errorf("a file that ends in a stop is doubted: %s", logged)
		}
		w := serve(t, byGTID("east", node.Port))
		w.waitFor(executed(t, node))
		w.stop()
		node.Kill()
		must(t, node.Restart())
		insert(t, node, "d", 2, 2)

		wantWords(t, mergeWarnings(t, node.DataDir), "crashed")
		w.start()
		w.wantExactly(executed(t, node))
		serve(t, byPosition("east", node.Port)).wantExactly(executed(t, node))
	}
}

func TestDamagedLengthIsNoUnfinishedTail(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "d")
	insert(t, node, "d", 1, 1)
	last, dir := lastStart(t, node), t.TempDir()
	good, file := readFile(t, filepath.Join(node.DataDir, last.file)), filepath.Join(dir, last.file)

	placeFile(t, file, good[:last.start+30])
	wantWords(t, mergeWarnings(t, dir), "unfinished")

	// A filtered copy keeps the positions of the file that it was taken from.
	previous := 4 + int64(binary.LittleEndian.Uint32(good[4+9:]))
	first := previous + int64(binary.LittleEndian.Uint32(good[previous+9:]))
	placeFile(t, file, slices.Concat(good[:first], good[last.start:len(good)-5]))
	wantWords(t, mergeWarnings(t, dir), "unfinished")

	good[last.start+11]++
	placeFile(t, file, good)
	words := []string{"east", "gives a length", fmt.Sprint(last.file, ":", last.start), "restore"}
	wantWords(t, fail(t, "merge", "--out", t.TempDir(), "east="+dir), words...)
	wantWords(t, serve(t, byFiles("east", dir)).waitForState("east", "halted").Error, words...)
}

func TestDumpByGTIDOfACutFile(t *testing.T) {
	t.Parallel()
	node := startServer(t, "")
	createTable(t, node, "d")
	w := serve(t, byGTID("east", node.Port))
	w.waitFor(executed(t, node))
	w.stop()
	insert(t, node, "d", 1, 1)
	cut, lost := lastStart(t, node), lastGTID(t, node)
	node.MustExec(t, "FLUSH BINARY LOGS")
	insert(t, node, "d", 2, 2)
	must(t, os.Truncate(filepath.Join(node.DataDir, cut.file), cut.start))
	w.start()
	wantWords(t, w.waitForChannel("east", "halting", func(c channelStatus) bool {
		w.wantUnmerged(lastGTID(t, node))
		return c.State == "halted"
	}).Error, lost, "restore")
}
