package integration

import (
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// keptFile is a row of `inspect files`.
type keptFile struct {
	File, Location, Object string
	Size                   int64
}

func (w *weave) keptFiles() []keptFile {
	w.t.Helper()
	return decode[[]keptFile](w.t, w.command("inspect", "files", "--json"))
}

func (w *weave) awaitFiles(what string, done func([]keptFile) bool) (last []keptFile) {
	w.t.Helper()
	if err := mysqltest.Poll(func() (bool, error) { last = w.keptFiles(); return done(last), nil }); err != nil {
		w.t.Fatalf("%s: %v; the files are %+v, and the alarms %+v", what, err, last, w.standing().Alarms)
	}
	return last
}

func sizeOnDisk(files []keptFile) (size int64) {
	for _, f := range files {
		if f.Location != "archive" {
			size += f.Size
		}
	}
	return size
}

func (w *weave) awaitSize(most int64) {
	w.t.Helper()
	w.awaitFiles("shrinking", func(files []keptFile) bool { return sizeOnDisk(files) <= most && len(w.logFiles()) <= len(files) })
}

// logMegabytes logs about so many, and leaves one row changed.
func logMegabytes(t *testing.T, node *server, n int) {
	node.MustExec(t, slices.Repeat([]string{"UPDATE shop.t SET v = REPEAT(RANDOM_BYTES(1000), 250) WHERE id = 1"}, 2*n)...)
}

func wantReceiverStopped(t *testing.T, replica *server, words ...string) {
	t.Helper()
	var err error
	eventually(t, "the replica stopping", func() bool { err = replica.ReplicationError(); return err != nil })
	wantWords(t, err.Error(), append(words, "1236")...)
}

func TestRetentionSparesAStalledReaderUpToItsGrace(t *testing.T) {
	t.Parallel()
	node, replica := borrowServer(t), borrowServer(t)
	createTable(t, node, "shop")
	insert(t, node, "shop", 1, 5)
	w := configure(t, byGTID("east", node.Port))
	w.config["max_binlog_size"] = "1MiB"
	w.config["retention"] = object{"max_size": "2MiB", "grace_size": "22MiB", "grace_reconnect": "0s"}
	w.start()
	link := proxyTo(t, w.port)
	must(t, replica.Follow(mysqltest.Source{Port: link.Port}))
	wantSameRows(t, replica, node, "shop")

	link.Hold()
	logMegabytes(t, node, 20) // more than the sockets hold
	w.waitFor(executed(t, node))
	wantWords(t, w.awaitAlarmNamed("retention_held"), "connection", mysqltest.ReplUser, "needs global-bin.0000")
	link.Release()
	wantSameRows(t, replica, node, "shop")
	w.awaitSize(2 << 20)
	w.awaitCalm()

	link.Hold()
	logMegabytes(t, node, 44)
	w.waitFor(executed(t, node))
	w.awaitSize(2 << 20) // as it is lost, it holds nothing
	wantWords(t, w.stderr(), "its grace is used up")
	link.Release()
	wantReceiverStopped(t, replica, "purged required binary logs")
	w.awaitCalm()
}

func TestRetentionByAgeSparesAMirrorAndWaitsAfterAStart(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "shop")
	w := configure(t, byGTID("east", node.Port))
	w.config["retention"] = object{"max_age": "1s", "grace_reconnect": "0s"}
	w.start()
	w.waitFor(executed(t, node))
	mirror := mirrorOf(t, w.port)
	mirror.start()
	mirror.wantCopyOf(w)
	mirror.stop()
	for id := range 3 {
		insert(t, node, "shop", id, id)
		w.waitFor(executed(t, node))
		w.command("flush")
	}
	wantWords(t, w.awaitAlarmNamed("retention_held"), "mirror "+loopback(mirror.port), "global-bin.000001")

	// A server that starts knows none of its readers yet.
	w.kill()
	w.config["retention"] = object{"max_age": "1s", "grace_reconnect": "1h"}
	w.start()
	mirror.start()
	mirror.wantCopyOf(w)
	mirror.wantExactly(executed(t, node))
	w.wantExactly(executed(t, node))

	for _, s := range []*weave{w, mirror} {
		s.stop()
		s.config["retention"] = object{"max_age": "1s", "grace_reconnect": "100ms"}
		s.start()
		s.awaitFiles("purging", func(files []keptFile) bool { return len(files) == 1 && len(s.files()) == 1 })
	}
	insert(t, node, "shop", 3, 3)
	mirror.waitFor(executed(t, node))
	wantReceiverStopped(t, mirror.feedByPosition(borrowServer(t)), "global-bin.000001", "is purged")
}

func TestRetentionMakesRoomOnAFullDisk(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "shop")
	insert(t, node, "shop", 1, 1)
	w := configure(t, byGTID("east", node.Port))
	w.config["max_binlog_size"] = "1MiB"
	onSmallDisk(w, 64)
	w.start()
	logMegabytes(t, node, 52)
	w.awaitAlarmNamed("disk")
	w.kill()
	w.config["retention"] = object{"max_size": "2MiB"}
	w.start()
	w.waitFor(executed(t, node))
	w.awaitSize(5 << 19)
	w.awaitCalm()
}
