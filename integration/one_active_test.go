package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// snapshotDisk returns a copy of a running server's data directory, as of one moment.
func (w *weave) snapshotDisk() (dir string) {
	eventually(w.t, "copying the data directory", func() bool { // a thread may rename a file before it stops
		w.signal(syscall.SIGSTOP)
		defer w.signal(syscall.SIGCONT)
		dir = filepath.Join(w.t.TempDir(), "data")
		return os.CopyFS(dir, os.DirFS(w.dataDir())) == nil
	})
	return dir
}

func (w *weave) wantSteppedDown(words ...string) {
	w.t.Helper()
	wantWords(w.t, w.awaitAlarmNamed("two_active"), append(words, "stepped down")...)
	if s := w.standing(); s.Role != "idle" {
		w.t.Fatalf("the older server is %+v", s)
	}
	wantWords(w.t, w.refused("handoff", "shop", "--to", "rw2"), "stepped down")
}

func TestAFormerSourceStepsDown(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := manage(t, a, b)
	former, next := m.weave, mirrorOf(t, m.port)
	next.start()
	createTable(t, a, "shop")
	m.command("handoff", "shop", "--to", "rw1")
	m.converge([]string{"shop"})
	next.wantCopyOf(former)
	former.kill()
	next.command("promote")

	// The nodes remember the successor while that is down, and the former source commits nothing.
	next.stop()
	insert(t, a, "shop", 1, 5)
	former.start()
	former.wantSteppedDown(loopback(next.port))
	former.wantUnmerged(lastGTID(t, a))
	m.wantWriters("shop.t", "rw1")

	// Restored from a backup, it does not take the log from a server that runs.
	next.start()
	next.waitFor(executed(t, a))
	former.stop()
	must(t, os.Remove(filepath.Join(former.dataDir(), "server.json")))
	former.start()
	former.wantSteppedDown("another active server")

	// As a mirror, it passes the successor's log on to the nodes.
	former.stop()
	delete(former.config, "channels")
	former.config["mirror"] = mirrorOf(t, next.port).config["mirror"]
	former.start()
	former.awaitCalm()
	m.weave = next
	m.command("handoff", "shop", "--to", "rw2")
	insert(t, b, "shop", 6, 10)
	m.converge([]string{"shop"})
	former.wantCopyOf(next)
}

// The channel's account may write nothing.
func TestPromotionAtTheEndOfAChain(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "shop")
	head := serve(t, byGTID("east", node.Port))
	middle := mirrorOf(t, head.port)
	end := mirrorOf(t, middle.port)
	middle.start()
	end.start()
	head.waitFor(executed(t, node))
	end.wantCopyOf(head)
	wantWords(t, end.refused("promote"), "itself a mirror")
	middle.kill()
	end.kill()
	end.start()
	wantWords(t, end.refused("promote"), loopback(head.port), "is active", "--force")

	end.command("promote", "--force")
	head.wantSteppedDown("node east")
	insert(t, node, "shop", 1, 5)
	end.wantExactly(executed(t, node))
	head.stop()
	head.start()
	head.wantSteppedDown("node east")
	head.wantUnmerged(lastGTID(t, node))
	wantWords(t, head.refused("promote"), "another active server", "--force")
	middle.start()
	wantWords(t, middle.refused("promote"), "stepped down")

	// Once the successor is gone for good, the head may go on.
	end.kill()
	head.command("promote")
	head.wantExactly(executed(t, node))
	wantSameRows(t, head.feed(borrowServer(t)), node, "shop")
	head.awaitCalm()
}

// recordedCommit is the number of the last commit that etcd knows to be served.
func (e *electorate) recordedCommit() int64 {
	out, err := exec.Command(mysqltest.RequireProgram(e.t, "etcdctl", "etcd"), "--endpoints", loopback(e.etcd.port), "get", "--print-value-only", "/binweave/record").Output()
	if err != nil {
		return -1
	}
	return decode[struct{ Commit int64 }](e.t, string(out)).Commit
}

func (w *weave) commits() int64 {
	admin := w.logIn("admin", "admin-s3cret")
	result, err := admin.Execute("BINWEAVE 'commits' '{}'")
	must(w.t, err)
	return decode[int64](w.t, string(result.Values[0][0].AsString()))
}

func TestALeaderRestoredFromASnapshotIsNotElected(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "shop")
	e := configureElectorate(t, 2, byGTID("east", node.Port))
	leader := e.start()
	mirror := e.other(leader)
	replica := mirror.feedByPosition(borrowServer(t))
	leader.waitFor(executed(t, node))

	// etcd hears nothing of the last commits, so only the mirror knows of them.
	e.etcd.process.Kill()
	snapshot := leader.snapshotDisk()
	insert(t, node, "shop", 1, 5)
	mirror.waitFor(executed(t, node))
	leader.kill()
	leader.config["data_dir"] = snapshot
	toEtcd := e.toEtcd[slices.Index(e.servers, mirror)]
	toEtcd.Hold()
	e.etcd.start()
	leader.start()
	eventually(t, "the restored server standing back", func() bool { return strings.Contains(leader.stderr(), "does not stand") })
	toEtcd.Release()
	insert(t, node, "shop", 6, 10)
	leader = e.settled()
	leader.wantExactly(executed(t, node))
	e.other(leader).wantCopyOf(leader)
	wantSameRows(t, replica, node, "shop")

	// Without a mirror to ask, etcd knows how far the log went.
	e.other(leader).stop()
	snapshot = leader.snapshotDisk()
	insert(t, node, "shop", 11, 15)
	leader.waitFor(executed(t, node))
	last := leader.commits()
	eventually(t, "etcd learning of the last commit", func() bool { return e.recordedCommit() >= last })
	leader.kill()
	leader.config["data_dir"] = snapshot
	leader.start()
	wantWords(t, leader.awaitAlarmNamed("no_leader"), "may lack what was served")
	wantWords(t, leader.refused("promote"), "not in sync")
	leader.wantUnmerged(lastGTID(t, node))
}
