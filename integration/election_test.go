package integration

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// elected starts servers with etcd, for nodes rw1 and rw2, of which rw1 owns shop.
func elected(t *testing.T, size int) (e *electorate, leader *weave, nodes []*server) {
	nodes = []*server{borrowServer(t), borrowServer(t)}
	e = configureElectorate(t, size, asRoot("rw1", nodes[0].Port), asRoot("rw2", nodes[1].Port))
	leader = e.start()
	e.other(leader).command("setup") // which passes it on
	createTable(t, nodes[0], "shop")
	leader.command("handoff", "shop", "--to", "rw1")
	return e, leader, nodes
}

func (e *electorate) wantAgreement(nodes []*server, replicas ...*server) {
	e.t.Helper()
	leader := e.settled()
	(&managed{leader, nodes}).converge([]string{"shop"}, replicas...)
	wantEachOnce(e.t, transactions(e.t, leader.logFiles()), executed(e.t, nodes...))
	for _, w := range e.servers {
		w.wantCopyOf(leader)
	}
}

func TestClientsCarryOnFromEachNewLeader(t *testing.T) {
	t.Parallel()
	e, leader, nodes := elected(t, 3)
	replicas := followBothWays(t, e.proxy.Port, borrowServer(t), borrowServer(t))
	load := newBackground(t)
	load.count(nodes[0], "shop")
	for range 3 {
		leader.kill()
		killed, next := time.Now(), e.leader(leader)
		end := next.standing().Global
		next.awaitStanding("serving more", func(s standing) bool { return s.Global != end })
		t.Logf("the log went on %v after its leader was killed", time.Since(killed).Round(10*time.Millisecond))
		leader.start()
		leader = e.settled()
	}
	next := e.other(leader)
	wantWords(t, next.command("promote", "--json"), `"complete": true`)
	if leader = e.settled(); leader != next {
		t.Fatalf("%d was promoted, and %d leads", next.port, leader.port)
	}
	leader.stop()
	e.leader(leader)
	leader.start()
	load.finish()
	e.settled().command("handoff", "shop", "--to", "rw2")
	(&managed{nodes: nodes, weave: leader}).wantWriters("shop.t", "rw2")
	e.wantAgreement(nodes, replicas...)
}

func TestDeposedLeaderNeitherPublishesNorHandsOff(t *testing.T) {
	t.Parallel()
	e, old, nodes := elected(t, 2)
	old.waitFor(executed(t, nodes...))
	i := slices.Index(e.servers, old)
	before := old.status().Global

	// It still has its nodes and its clients, and hears nothing from etcd.
	e.toEtcd[i].Hold()
	old.signal(syscall.SIGSTOP)
	next := e.leader(old)
	next.command("channel", "stop", "rw1") // so that the old one's dump is not evicted
	old.signal(syscall.SIGCONT)
	insert(t, nodes[0], "shop", 1, 5)
	wantWords(t, old.awaitAlarmNamed("publishing"), "nothing new is served")
	if s := old.standing(); s.Role != "active" || s.Global != before {
		t.Fatalf("the deposed leader has gone from %+v to %+v", before, s)
	}
	wantWords(t, old.refused("handoff", "shop", "--to", "rw2"), "lease")
	(&managed{next, nodes}).wantWriters("shop.t", "rw1")

	// The new leader puts something else where the old one has its unconfirmed commit.
	createTable(t, nodes[1], "blog")
	next.waitFor(lastGTID(t, nodes[1]))
	next.command("channel", "start", "rw1")
	e.toEtcd[i].Release()
	e.wantAgreement(nodes)
}

func TestEtcdThatIsDownOrLostCostsNothing(t *testing.T) {
	t.Parallel()
	e, leader, nodes := elected(t, 2)
	e.etcd.process.Kill()
	wantWords(t, leader.awaitAlarmNamed("etcd"), loopback(e.toEtcd[slices.Index(e.servers, leader)].Port))
	insert(t, nodes[0], "shop", 1, 10)
	e.other(leader).waitFor(executed(t, nodes[0]))

	must(t, os.RemoveAll(filepath.Join(e.etcd.dir, "data")))
	e.etcd.start()
	leader.awaitCalm()
	eventually(t, "a handoff", func() bool {
		return run(t, "handoff", "shop", "--to", "rw2", "--config", leader.configFile()).exit == 0
	})
	leader.kill()
	insert(t, nodes[1], "shop", 11, 20)
	e.leader(leader).waitFor(executed(t, nodes[1]))
	leader.start()
	e.wantAgreement(nodes)
}

func TestMirrorThatIsBehindIsNotElected(t *testing.T) {
	t.Parallel()
	e, leader, nodes := elected(t, 2)
	behind := e.other(leader)
	behind.kill()
	insert(t, nodes[0], "shop", 1, 10)
	leader.waitFor(executed(t, nodes[0]))
	wantWords(t, leader.awaitAlarmNamed("no_mirror"), "this disk alone")
	leader.kill()
	behind.start()
	wantWords(t, behind.awaitAlarmNamed("no_leader"), "promote --force")
	wantWords(t, behind.refused("promote"), "not in sync")

	leader.start()
	e.wantAgreement(nodes)

	behind.kill()
	insert(t, nodes[0], "shop", 11, 20)
	leader.waitFor(executed(t, nodes[0]))
	leader.kill()
	behind.start()
	behind.awaitAlarmNamed("no_leader")
	behind.command("promote", "--force")
	behind.wantExactly(executed(t, nodes...))
}

func TestLeastMirrorsHoldsPublishingBack(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	e := configureElectorate(t, 2, byGTID("east", node.Port))
	for _, w := range e.servers {
		w.config["etcd"].(object)["min_mirrors"] = 1
	}
	leader := e.start()
	mirror := e.other(leader)
	mirror.stop()
	createTable(t, node, "shop")
	wantWords(t, leader.awaitAlarmNamed("publishing"), "min_mirrors")
	leader.wantUnmerged(node.UUID + ":1")
	for range 2 {
		leader.stop()
		leader.start()
		leader.awaitAlarmNamed("publishing")
		leader.wantUnmerged(node.UUID + ":1")
	}
	mirror.start()
	mirror.wantExactly(executed(t, node))
}

func TestEtcdWithTLSAndAnAccount(t *testing.T) {
	t.Parallel()
	e := startEtcd(t)
	port, err := mysqltest.ReservePort()
	must(t, err)
	cert, key := servicetest.SelfSigned(t)
	e.process.Kill()
	e.flags = []string{"--listen-client-urls", "http://" + loopback(e.port) + ",https://" + loopback(port), "--cert-file", cert, "--key-file", key}
	e.start()
	for _, command := range []string{"user add root:etcd-s3cret", "user grant-role root root", "auth enable"} {
		args := append([]string{"--endpoints", loopback(e.port)}, strings.Fields(command)...)
		if out, err := exec.Command(mysqltest.RequireProgram(t, "etcdctl", "etcd"), args...).CombinedOutput(); err != nil {
			t.Fatalf("etcdctl %s: %v\n%s", command, err, out)
		}
	}
	w := configure(t)
	right := object{"endpoints": " HTTPS://" + loopback(port) + "/ ", "tls": object{"ca": cert}, "user": "root", "password": "etcd-s3cret"}
	for words, wrong := range map[string]object{"authentication failed": right.with("password", "wr0ng-s3cret"), "certificate": right.with("tls", nil)} {
		w.config["etcd"] = wrong
		w.start()
		wantWords(t, w.awaitAlarmNamed("etcd"), words)
		w.stop()
	}
	w.config["etcd"] = right
	w.start()
	w.awaitStanding("an election", func(s standing) bool { return s.Role == "active" })

	// etcd forgets its tokens when it restarts.
	e.process.Kill()
	w.awaitAlarmNamed("etcd")
	e.start()
	w.awaitStanding("logging in again", func(s standing) bool { return s.Role == "active" && s.alarm("etcd") == "" })
	if strings.Contains(w.stderr(), "s3cret") {
		t.Fatalf("a password is in the log:\n%s", w.stderr())
	}
}

func TestEtcdJoinsARunningLog(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "shop")
	e := configureElectorate(t, 2, byGTID("east", node.Port))
	first, second := e.servers[0], e.servers[1]
	withEtcd := maps.Clone(first.config)
	delete(first.config, "etcd")
	first.start()
	first.waitFor(executed(t, node))
	first.stop()
	first.config = withEtcd
	first.start()
	e.leader()
	second.start()
	e.settled()

	// The first misses a term, and etcd then loses all: it must not go on from where it was.
	first.kill()
	insert(t, node, "shop", 1, 10)
	second.waitFor(executed(t, node))
	second.stop()
	e.etcd.process.Kill()
	must(t, os.RemoveAll(filepath.Join(e.etcd.dir, "data")))
	e.etcd.start()
	for _, w := range e.servers {
		w.start()
		wantWords(t, w.awaitAlarmNamed("no_leader"), "lost its keys")
	}
	second.command("promote", "--force")
	first.wantCopyOf(e.settled())
	first.wantExactly(executed(t, node))
}
