package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// heldUp is a server whose channel east waits for an unlock from west. Its relay
// alone has east's rows 1 to 5 of d.t, which it has acknowledged by semi-sync.
type heldUp struct {
	*weave
	east, west *server
	// written and rows are east's.
	written string
	rows    map[string]string
}

// holdUp also returns a mirror, which has copied all that is merged.
func holdUp(t *testing.T) (h *heldUp, mirror *weave) {
	h = &heldUp{east: startServer(t, "", semiSyncFlags("source")...), west: borrowServer(t)}
	h.weave = configure(t, byGTID("east", h.east.Port).with("semi_sync", true), byGTID("west", h.west.Port))
	h.config["advertise"] = loopback(h.port)
	h.start()
	mirror = mirrorOf(t, h.port)
	mirror.start()
	createSequenceTable(t, h.east, h.west)
	createTable(t, h.east, "d")
	h.west.MustExec(t, lock(1, "baton", 0))
	h.east.MustExec(t, lock(3, "baton", 2))
	h.waitForState("east", "waiting")
	insert(t, h.east, "d", 1, 4)
	h.east.MustExec(t, "INSERT INTO d.t VALUES (5, REPEAT('x', 3000000))")
	h.written, h.rows = executed(t, h.east), checksums(t, h.east, "d")
	mirror.wantCopyOf(h.weave)
	return h, mirror
}

// wantAllMergedBy releases the channel, and checks that a server then has each of east's commits once.
func (h *heldUp) wantAllMergedBy(w *weave) {
	h.t.Helper()
	h.west.MustExec(h.t, unlock(2, "baton"))
	w.wantExactly(h.written + "," + executed(h.t, h.west))
	replica := w.feed(borrowServer(h.t))
	must(h.t, replica.WaitFor(h.written))
	wantChecksums(h.t, replica, h.rows, "d")
}

func TestAFormerActiveServerKeepsTheOnlyCopy(t *testing.T) {
	t.Parallel()
	h, mirror := holdUp(t)
	h.east.Close()
	mirror.command("promote")
	h.kill()
	h.start()
	h.wantCopyOf(mirror)
	wantWords(t, h.awaitAlarmNamed("unmerged"), h.east.UUID, "binweave promote")
	h.command("promote")
	h.wantAllMergedBy(h.weave)
	h.awaitCalm()
}

func TestAKeptRelayGoesOnWhereAnotherServerStopped(t *testing.T) {
	t.Parallel()
	h, mirror := holdUp(t)
	// A second lock holds up the rest, so the other server merges only a part before the node is lost.
	h.east.MustExec(t, unlock(4, "baton"), lock(7, "baton", 6))
	part := executed(t, h.east)
	insert(t, h.east, "d", 6, 8)
	h.written, h.rows = executed(t, h.east), checksums(t, h.east, "d")
	mirror.command("promote")
	h.west.MustExec(t, unlock(2, "baton"), lock(5, "baton", 4))
	mirror.waitFor(executed(t, h.west))
	h.east.Close()
	h.command("promote")
	h.wantUnmerged(part)

	h.west.MustExec(t, unlock(6, "baton"))
	h.wantExactly(h.written + "," + executed(t, h.west))
	replica := h.feed(borrowServer(t))
	must(t, replica.WaitFor(h.written))
	wantChecksums(t, replica, h.rows, "d")

	// The other server had queued the same, and now needs it no more.
	eventually(t, "the mirror deleting its relay", func() bool {
		_, err := os.Stat(filepath.Join(mirror.dataDir(), "relay"))
		return os.IsNotExist(err)
	})
	mirror.awaitCalm()
}

func TestAKeptRelayThatFitsNoChannelIsSavedAsBinlogs(t *testing.T) {
	t.Parallel()
	h, mirror := holdUp(t)
	h.east.Close()
	mirror.command("promote")
	mirror.command("channel", "stop", "east")
	mirror.command("channel", "remove", "east")
	h.command("promote")
	wantWords(t, h.awaitAlarmNamed("unmerged"), "only copy")

	replica := h.feed(borrowServer(t))
	must(t, replica.WaitFor(h.status().Global.GTIDSet))
	replayOn(t, replica, glob(t, filepath.Join(h.dataDir(), "unmerged", "east"), "*")...)
	wantChecksums(t, replica, h.rows, "d")
	must(t, os.RemoveAll(filepath.Join(h.dataDir(), "unmerged")))
	h.awaitCalm()
}

func TestNoCommandDiscardsTheOnlyCopy(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *server){
		"lost node":      func(_ *testing.T, node *server) { node.Close() },
		"purged binlogs": purge,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, _ := holdUp(t)
			h.command("channel", "stop", "east")
			lose(t, h.east)
			wantWords(t, h.refused("channel", "reset", "east"), "only copy", "--force")
			wantWords(t, h.refused("channel", "remove", "east"), "only copy", "--force")
			for _, statement := range []string{"RESET REPLICA FOR CHANNEL 'east'", "RESET REPLICA ALL FOR CHANNEL 'east'"} {
				_, err := h.logIn("admin", "admin-s3cret").Execute(statement)
				wantWords(t, fmt.Sprint(err), "only copy")
			}
			h.command("channel", "start", "east")
			h.wantAllMergedBy(h.weave)
		})
	}
	t.Run("renamed channel", func(t *testing.T) {
		t.Parallel()
		h, _ := holdUp(t)
		h.stop()
		purge(t, h.east)
		channels := h.config["channels"].([]object)
		h.config["channels"] = []object{channels[0].with("name", "orient"), channels[1]}
		h.start()
		wantWords(t, h.waitForState("orient", "halted").Error, "only copy", "former name")
		h.stop()
		h.config["channels"] = channels
		h.start()
		h.wantAllMergedBy(h.weave)
	})
	t.Run("with force", func(t *testing.T) {
		t.Parallel()
		h, _ := holdUp(t)
		h.command("channel", "stop", "east")
		h.east.Close()
		h.command("channel", "remove", "east", "--force")
		if channels := h.status().Channels; len(channels) != 1 {
			t.Fatalf("the channels are %+v", channels)
		}
	})
}

func TestFsckReportsAnyDamageToARelay(t *testing.T) {
	t.Parallel()
	h, _ := holdUp(t)
	h.stop()
	if report := h.fsck(); len(report.Findings) > 0 {
		t.Fatalf("%+v", report)
	}
	dir := filepath.Join(h.dataDir(), "relay")
	flip := func(path string, data []byte) {
		data[len(data)-1-min(len(data)/2, 30)] ^= 1
		placeFile(t, path, data)
	}
	remove := func(path string, _ []byte) { must(t, os.Remove(path)) }
	for _, c := range []struct {
		pattern string
		damage  func(path string, data []byte)
	}{{"*.blob", flip}, {"*.sst", flip}, {"MANIFEST-*", flip}, {"*.blob", remove}, {"*.sst", remove}, {"MANIFEST-*", remove}, {"marker.manifest.*", remove}} {
		paths := glob(t, dir, c.pattern)
		path := paths[len(paths)-1]
		sound := readFile(t, path)
		c.damage(path, readFile(t, path))
		if report := h.fsck(); !report.Damaged {
			t.Errorf("with %s damaged: %+v", filepath.Base(path), report)
		}
		placeFile(t, path, sound)
	}
	h.east.Close()
	h.start()
	h.wantAllMergedBy(h.weave)
}

func TestAStartDeletesNothingOfADamagedRelay(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"000011.blob", "MANIFEST-000006"} {
		w := openKept(t, filepath.Join(keptFolders, "v1"))
		w.rewrite("relay/"+name, func(b []byte) []byte { b[len(b)-30] ^= 1; return b })
		pages := readFile(t, filepath.Join(w.dataDir(), "relay", "000011.blob"))
		kept := filepath.Join(w.dataDir(), "relay")
		if filepath.Ext(name) == ".blob" {
			wantWords(t, w.refused("serve"), "cannot read the relay", "move the relay folder away")
		} else { // Pebble takes it for a torn write
			w.start()
			w.awaitAlarmNamed("unmerged")
			kept = glob(t, filepath.Join(w.dataDir(), "unmerged"), "relay-*")[0]
		}
		if !bytes.Equal(readFile(t, filepath.Join(kept, "000011.blob")), pages) {
			t.Errorf("with %s damaged, the pages have changed", name)
		}
	}
}
