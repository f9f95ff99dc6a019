package integration

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// chaos is three nodes, three servers with etcd, and two replicas. The first
// server suffers all but death, so that a leak would show in it.
type chaos struct {
	*electorate
	nodes     []*server
	disks     []smallDisk
	rnd       *rand.Rand
	failovers []time.Duration
}

func (c *chaos) linger() { time.Sleep(500*time.Millisecond + upTo(c.rnd, 3*time.Second)) }

func (c *chaos) faults() map[string]func() {
	return map[string]func(){
		"kill the leader": func() {
			leader := c.settled()
			for leader == c.servers[0] {
				run(c.t, "promote", "--config", c.servers[1+c.rnd.IntN(2)].configFile()) // a bad link may foil it
				leader = c.settled()
			}
			leader.kill()
			killed := time.Now()
			// A bad link may have put both mirrors out of sync just now, and then only the dead one can lead.
			for time.Since(killed) < 15*time.Second && !slices.ContainsFunc(c.servers, func(w *weave) bool { return w.standing().Role == "active" }) {
				time.Sleep(20 * time.Millisecond)
			}
			c.failovers = append(c.failovers, time.Since(killed).Round(10*time.Millisecond))
			leader.start()
		},
		"kill two servers": func() {
			c.servers[1].kill()
			c.servers[2].kill()
			c.linger()
			c.servers[2].start()
			c.servers[1].start()
		},
		"kill a node": func() {
			node := c.nodes[c.rnd.IntN(len(c.nodes))]
			node.Kill()
			must(c.t, node.Restart())
		},
		"kill etcd": func() {
			c.etcd.process.Kill()
			c.linger()
			c.etcd.start()
		},
		"freeze the leader": func() {
			leader := c.leader()
			leader.signal(syscall.SIGSTOP)
			time.Sleep(time.Second)
			c.linger()
			leader.signal(syscall.SIGCONT)
		},
		"part the leader from etcd": func() {
			link := c.toEtcd[slices.Index(c.servers, c.leader())]
			link.Hold()
			time.Sleep(time.Second)
			c.linger()
			link.Release()
		},
		"fill the leader's disk": func() { c.fill(slices.Index(c.servers, c.leader())) },
		"fill any disk":          func() { c.fill(c.rnd.IntN(len(c.servers))) },
	}
}

func (c *chaos) fill(i int) {
	c.disks[i].fill()
	c.servers[i].awaitAlarmNamed("disk")
	c.linger()
	c.disks[i].clear()
}

// usage is what a server holds.
type usage struct{ kibibytes, goroutines, descriptors int }

var residentAnon = regexp.MustCompile(`RssAnon:\s*(\d+)`)

func (w *weave) usage() usage {
	dir := fmt.Sprint("/proc/", w.process.Pid())
	open, err := os.ReadDir(dir + "/fd")
	must(w.t, err)
	return usage{int(number(w.t, string(residentAnon.FindSubmatch(readFile(w.t, dir+"/status"))[1]))), w.standing().Process.Goroutines, len(open)}
}

// atRest is the least that the first server holds while it leads and nothing goes wrong.
func (c *chaos) atRest() usage {
	for c.settled() != c.servers[0] {
		run(c.t, "promote", "--config", c.servers[0].configFile())
	}
	least := c.servers[0].usage()
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		now := c.servers[0].usage()
		least = usage{min(least.kibibytes, now.kibibytes), min(least.goroutines, now.goroutines), min(least.descriptors, now.descriptors)}
	}
	return least
}

// BINWEAVE_CHAOS is how long it goes on after each fault has struck once.
func TestChaos(t *testing.T) {
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("BINWEAVE_CHAOS"), "0s"))
	must(t, err)
	c := &chaos{rnd: random(t, 0)}
	var channels []object
	var links []*mysqltest.Proxy
	for i := range 3 {
		c.nodes = append(c.nodes, startServer(t, "", "--relay-log-recovery=ON"))
		links = append(links, proxyTo(t, c.nodes[i].Port))
		channels = append(channels, asRoot(channelOf(i), links[i].Port))
	}
	c.electorate = configureElectorate(t, 3, channels...)
	for _, w := range c.servers {
		w.config["max_binlog_size"] = "1MiB"
		c.disks = append(c.disks, onSmallDisk(w, 100+int64(15*duration.Minutes())))
	}
	m := &managed{c.start(), c.nodes}
	m.command("setup")
	toReplicas := proxyTo(t, c.proxy.Port)
	replicas := followBothWays(t, toReplicas.Port, startServer(t, "", "--replica-net-timeout=4"), startServer(t, "", "--replica-net-timeout=4"))
	databases, tables := []string{"north", "south"}, []string{"north.a", "north.b", "south.a", "south.b"}
	for i, db := range databases {
		c.nodes[i].MustExec(t, slices.Concat([]string{"CREATE DATABASE " + db}, bank.Open(db+".a"), bank.Open(db+".b"))...)
		m.command("handoff", db, "--to", channelOf(i))
	}
	m.converge(databases, replicas...)
	first := c.atRest()

	load := newBackground(t)
	receipts := startBank(load, c.nodes, tables)
	audits, handoffs, linkFaults := 0, 0, 0
	load.repeat(100*time.Millisecond, func(rnd *rand.Rand, n int) error {
		table, replica := tables[rnd.IntN(len(tables))], replicas[n%2]
		if sound, err := replica.Value(bank.Audit(table)); err != nil || sound != "1" {
			return fmt.Errorf("%s does not add up on a replica: %s, %w", table, sound, err)
		}
		audits++
		return replica.ReplicationError()
	})
	load.repeat(100*time.Millisecond, func(rnd *rand.Rand, _ int) error { return oneWriter(c.nodes, tables[rnd.IntN(len(tables))], rnd) })
	load.repeat(3*time.Second, func(rnd *rand.Rand, _ int) error {
		unit := databases[rnd.IntN(2)] + []string{"", ".a"}[rnd.IntN(2)]
		config := c.servers[0].configFile() // the others' are written anew at each start
		if run(t, "handoff", unit, "--to", channelOf(rnd.IntN(3)), "--timeout", "3s", "--config", config).exit == 0 {
			handoffs++
		}
		return nil
	})
	links = slices.Concat(links, c.toPeers, []*mysqltest.Proxy{toReplicas})
	load.repeat(4*time.Second, func(rnd *rand.Rand, n int) error {
		switch link := links[rnd.IntN(len(links))]; n % 4 {
		case 0:
			link.Cut()
			c.toEtcd[rnd.IntN(3)].Cut()
		case 1:
			link.Stall() // half open
		case 2:
			link.CutAfter(rnd.Int64N(4096))
		case 3:
			link.Hold()
			time.Sleep(upTo(rnd, 3*time.Second))
			link.Release()
		}
		linkFaults++
		return nil
	})

	faults, struck := c.faults(), map[string]int{}
	for began, logged := time.Now(), time.Now(); !t.Failed() && (len(struck) == 0 || time.Since(began) < duration); {
		names := slices.Sorted(maps.Keys(faults))
		for _, i := range c.rnd.Perm(len(names)) {
			time.Sleep(upTo(c.rnd, 3*time.Second))
			faults[names[i]]()
			struck[names[i]]++
			for _, w := range c.servers {
				must(t, w.haltedChannel())
			}
		}
		if time.Since(logged) > 2*time.Minute {
			logged = time.Now()
			t.Logf("after %v the first server is %s, and holds %+v", time.Since(began).Round(time.Second), c.servers[0].standing().Role, c.servers[0].usage())
		}
	}
	load.finish()
	for _, link := range links {
		link.Release()
		link.Cut()
	}

	m.weave = c.settled()
	for _, db := range databases { // which also ends any that is unfinished
		eventually(t, "a last handoff", func() bool { return run(t, "handoff", db, "--to", "rw3", "--config", m.configFile()).exit == 0 })
	}
	m.converge(databases, replicas...)
	var transfers int64
	for i, table := range tables {
		made := receipts[i].Load()
		for _, replica := range replicas {
			wantValue(t, replica, "SELECT CONCAT(COUNT(*), ' ', MAX(id)) FROM "+table, fmt.Sprint(bank.Accounts+made, bank.Accounts+made))
			wantValue(t, replica, bank.Audit(table), "1")
		}
		transfers += made
	}
	for _, replica := range replicas {
		m.command("verify", "--target", target(replica))
	}
	for _, w := range c.servers {
		w.wantCopyOf(m.weave)
	}
	wantEachOnce(t, transactions(t, m.logFiles()), executed(t, c.nodes...))

	// The slack is for the clients, which the door gives to any server, and for the garbage collector.
	last := c.atRest()
	if last.goroutines > first.goroutines+25 || last.descriptors > first.descriptors+20 || last.kibibytes > first.kibibytes+64<<10 {
		t.Errorf("the first server has grown")
	}
	slices.Sort(c.failovers)
	t.Logf("%d transfers, %d audits, %d handoffs, %d faults of links, and %v", transfers, audits, handoffs, linkFaults, struck)
	t.Logf("at rest the first server held %+v before, and %+v after; a killed leader was replaced in %v", first, last, c.failovers)
}
