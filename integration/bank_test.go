package integration

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// crash is a place in a handoff, and who dies there.
type crash struct {
	step        string
	after, node bool
}

// handoffSteps holds the statement of each step. The catch-up is the one that follows the unlock.
var handoffSteps = map[string]*regexp.Regexp{
	"fence":    regexp.MustCompile(`READ ONLY = 1|CREATE DEFINER`),
	"unlock":   regexp.MustCompile(`INSERT INTO binweave.*'unlock'`),
	"catch up": regexp.MustCompile(`WAIT_FOR_EXECUTED_GTID_SET`),
	"lock":     regexp.MustCompile(`INSERT INTO binweave.*'lock'`),
	"lift":     regexp.MustCompile(`READ ONLY = 0|DROP TRIGGER`),
}

func everyCrash() (all []crash) {
	for _, step := range []string{"fence", "unlock", "catch up", "lock", "lift"} {
		all = append(all, crash{step, false, false}, crash{step, true, false}, crash{step, false, true}, crash{step, true, true})
	}
	return all
}

// Clients try a random node first, so a missing fence is found at once: the
// write halts a channel, or makes the nodes differ.
func TestBankSurvivesHandoffsAndCrashes(t *testing.T) {
	t.Parallel()
	handoffs := int(number(t, cmp.Or(os.Getenv("BINWEAVE_HANDOFFS"), "25")))
	var wire tripwire
	var nodes []*server
	var channels []object
	for i := range 3 {
		nodes = append(nodes, startServer(t, "", "--relay-log-recovery=ON"))
		channels = append(channels, asRoot(channelOf(i), wire.before(t, nodes[i])))
	}
	m := &managed{serve(t, channels...), nodes}
	m.command("setup")
	replica := m.feed(startServer(t, "", "--replica-parallel-workers=8"))
	databases := []string{"north", "south"}
	var tables []string
	for i, db := range databases {
		nodes[i].MustExec(t, slices.Concat([]string{"CREATE DATABASE " + db}, bank.Open(db+".a"), bank.Open(db+".b"), bank.Open(db+".c"))...)
		m.command("handoff", db, "--to", channelOf(i))
		tables = append(tables, db+".a", db+".b", db+".c")
	}
	m.converge(databases, replica)

	load := newBackground(t)
	receipts := startBank(load, nodes, tables)
	audits := 0
	load.repeat(50*time.Millisecond, func(rnd *rand.Rand, _ int) error {
		table := tables[rnd.IntN(len(tables))]
		if sound, err := replica.Value(bank.Audit(table)); err != nil || sound != "1" {
			return fmt.Errorf("%s does not add up on the replica: %s, %w", table, sound, err)
		}
		audits++
		return nil
	})
	load.repeat(30*time.Millisecond, func(rnd *rand.Rand, _ int) error { return oneWriter(nodes, tables[rnd.IntN(len(tables))], rnd) })

	rnd, crashes, deaths := random(t, 0), []crash(nil), 0
	for n := 0; n < handoffs && !t.Failed(); n++ {
		unit := databases[rnd.IntN(2)] + []string{"", "", ".a", ".b"}[rnd.IntN(4)] // c moves only with its database
		owners := m.owners()
		from := slices.Index([]string{"rw1", "rw2", "rw3"}, cmp.Or(owners[unit], owners[strings.Split(unit, ".")[0]]))
		to := (from + 1 + rnd.IntN(2)) % 3
		args := []string{"handoff", unit, "--to", channelOf(to), "--config", m.configFile()}
		if deaths < len(everyCrash()) || n%5 != 4 {
			if len(crashes) == 0 {
				crashes = everyCrash()
				rnd.Shuffle(len(crashes), func(i, j int) { crashes[i], crashes[j] = crashes[j], crashes[i] })
			}
			if m.crashDuring(&wire, crashes[0], nodes[from], args) {
				crashes, deaths = crashes[1:], deaths+1
			}
		}
		var last outcome
		if err := mysqltest.Poll(func() (bool, error) { last = run(t, args...); return last.exit == 0, m.haltedChannel() }); err != nil {
			t.Fatalf("handoff %d, of %s to %s: %v; it last said: %s", n, unit, channelOf(to), err, last.stderr)
		}
		if owners = m.owners(); cmp.Or(owners[unit], owners[strings.Split(unit, ".")[0]]) != channelOf(to) {
			t.Fatalf("%s went to %s, and the owners are %v", unit, channelOf(to), owners)
		}
	}
	load.finish()
	if deaths < min(handoffs*3/4, len(everyCrash())) {
		t.Errorf("only %d of %d handoffs met their crash", deaths, handoffs)
	}

	m.converge(databases, replica)
	var transfers int64
	for i, table := range tables {
		// Receipts are numbered without gaps, and each was acknowledged.
		made := receipts[i].Load()
		wantValue(t, replica, "SELECT CONCAT(COUNT(*), ' ', MAX(id)) FROM "+table, fmt.Sprint(bank.Accounts+made, bank.Accounts+made))
		wantValue(t, replica, bank.Audit(table), "1")
		transfers += made
	}
	wantValue(t, replica, "SELECT COUNT(*) FROM information_schema.triggers WHERE trigger_schema <> 'sys'", "0")
	m.command("verify", "--target", target(replica))
	t.Logf("%d handoffs, %d crashes, %d transfers, %d audits", handoffs, deaths, transfers, audits)
}

// startBank starts transfers, some of them XA, and DDL. It returns the count of receipts by table.
func startBank(load *background, nodes []*server, tables []string) []atomic.Int64 {
	receipts := make([]atomic.Int64, len(tables))
	act := func(pace time.Duration, step func(ctx context.Context, c *bank.Client, table, n int) error) {
		c := &bank.Client{Nodes: nodes}
		load.t.Cleanup(func() { _ = load.group.Wait(); c.Close() })
		load.repeat(pace, func(rnd *rand.Rand, n int) error {
			ctx, cancel := context.WithTimeout(load.t.Context(), mysqltest.WaitLimit)
			defer cancel()
			c.Random, c.Node = rnd, rnd.IntN(len(nodes))
			return step(ctx, c, rnd.IntN(len(tables)), n)
		})
	}
	for range 4 {
		act(40*time.Millisecond, func(ctx context.Context, c *bank.Client, table, _ int) error {
			return c.Transfer(ctx, tables[table], bank.Accounts+receipts[table].Add(1), c.Random.IntN(4) == 0)
		})
	}
	act(time.Second, func(ctx context.Context, c *bank.Client, table, n int) error {
		if err := c.Alter(ctx, tables[table], fmt.Sprintf("ADD c%d INT NOT NULL DEFAULT %[1]d", n)); err != nil || n%20 == 0 {
			return err
		}
		return c.Alter(ctx, tables[table], fmt.Sprint("DROP c", n))
	})
	return receipts
}

// oneWriter writes a table on every node, in transactions that stay open. No
// fence can pass an open one, so two that succeed were writable at the same instant.
func oneWriter(nodes []*server, table string, rnd *rand.Rand) error {
	var open []*bank.Client
	for _, node := range rnd.Perm(len(nodes)) {
		c := &bank.Client{Nodes: nodes, Node: node}
		defer c.Close()
		if err := c.Exec("BEGIN", "INSERT INTO "+table+" (id) VALUES (-1)"); err == nil {
			open = append(open, c)
		} else if !bank.Retryable(err) {
			return err
		}
	}
	if len(open) > 1 && open[0].Exec("DO 1") == nil { // the first has not died meanwhile
		return fmt.Errorf("%s takes writes on %s and on %s", table, channelOf(open[0].Node), channelOf(open[1].Node))
	}
	return nil
}

// crashDuring runs a handoff until it meets a crash, starts the victim again, and reports whether it did.
func (m *managed) crashDuring(wire *tripwire, c crash, from *server, args []string) bool {
	var victim atomic.Pointer[server]
	var unlocked bool
	died := make(chan struct{})
	wire.arm(c.after, func(node *server, statement string) bool {
		unlocked = unlocked || handoffSteps["unlock"].MatchString(statement)
		if !handoffSteps[c.step].MatchString(statement) || c.step == "fence" && node != from || c.step == "catch up" && !unlocked {
			return false
		}
		victim.Store(node)
		return true
	}, func(node *server) {
		defer close(died)
		if c.node {
			node.Kill()
		} else {
			m.process.Kill()
		}
	})
	out := run(m.t, args...)
	wire.arm(false, nil, nil)
	if victim.Load() == nil {
		m.t.Logf("%v did not reach %+v: %s%s", args[:4], c, out.stdout, out.stderr)
		return false
	}
	<-died
	if c.node {
		must(m.t, victim.Load().Restart())
	} else {
		m.start()
	}
	return true
}

func (w *weave) haltedChannel() error {
	for _, c := range w.status().Channels {
		if c.State == "halted" {
			return fmt.Errorf("channel %s halted: %s", c.Name, c.Error)
		}
	}
	return nil
}
