package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// With the node's applier alone able to add triggers under READ ONLY, the other
// tables are fenced at every moment, also if binweave dies as it lifts that.
func TestTakingATableOpensNoOther(t *testing.T) {
	t.Parallel()
	m, wire, _, _ := wired(t)
	wire.arm(true, func(_ *server, s string) bool { return strings.Contains(s, "READ ONLY = 0") }, func(*server) { m.process.Kill() })
	m.refused("handoff", "shop.t", "--to", "rw2")
	m.wantWriters("shop.u", "rw1")
	m.start()
	eventually(t, "the handoff resuming", func() bool { return m.writers("shop.t") == "rw2" })
	m.wantWriters("shop.u", "rw1")
}

func TestASlowNewOwnerGivesTheUnitBack(t *testing.T) {
	t.Parallel()
	var wire tripwire // it holds up all that passes through it while it looks at a statement
	a, b := borrowServer(t), borrowServer(t)
	m := &managed{serve(t, asRoot("rw1", wire.before(t, a)), asRoot("rw2", b.Port)), []*server{a, b}}
	m.command("setup")
	createShop(t, a)
	m.command("handoff", "shop", "--to", "rw1")
	var second outcome
	wire.arm(false, func(_ *server, s string) bool {
		if handoffSteps["unlock"].MatchString(s) {
			second = run(t, "handoff", "shop.t", "--to", "rw2", "--config", m.configFile())
			unsubscribe(t, b)
		}
		return false
	}, nil)
	wantWords(t, m.refused("handoff", "shop", "--to", "rw2"), "aborted", "rw2", "stopped")
	wire.arm(false, nil, nil)
	wantWords(t, second.stderr, "another handoff", "in progress")
	m.wantWriters("shop.t", "rw1")
	wantOwners(m.weave, "shop rw1")
	m.command("setup")
	m.command("handoff", "shop", "--to", "rw2")
	m.wantWriters("shop.t", "rw2")
}

func TestForcedTakeover(t *testing.T) {
	t.Parallel()
	a, b := startServer(t, ""), borrowServer(t)
	link := proxyTo(t, a.Port)
	m := &managed{serve(t, asRoot("rw1", link.Port), asRoot("rw2", b.Port)), []*server{a, b}}
	m.command("setup")
	createShop(t, a)
	m.command("handoff", "shop", "--to", "rw1")
	insert(t, a, "shop", 1, 1)
	m.waitFor(executed(t, a))
	link.Hold()
	insert(t, a, "shop", 2, 2)
	lost := lastGTID(t, a)
	a.Kill()
	link.Cut()
	link.Release()

	wantWords(t, m.refused("handoff", "shop", "--to", "rw2"), "rw1", "--force")
	wantWords(t, m.command("handoff", "shop", "--to", "rw2", "--force"), "by force")
	insert(t, b, "shop", 3, 3)
	if events := decode[[]struct{ Forced bool }](t, m.command("owners", "--history", "--json")); fmt.Sprint(events) != "[{false} {true} {false}]" {
		t.Errorf("forced: %v", events)
	}

	must(t, a.Restart())
	wantWords(t, m.waitForState("rw1", "halted").Error, lost, "shop.t")
	eventually(t, "the old owner being fenced", func() bool { return m.writers("shop.t") == "rw2" })
	m.command("resolve", "rw1", "--skip")
	m.waitFor(executed(t, a, b))
	must(t, b.WaitFor(lost))
	wantIDs(t, b, "shop", "1,3")

	// The old owner still has the row, so it must neither seed nor own.
	wantIDs(t, m.seed(borrowServer(t)), "shop", "1,3")
	wantWords(t, m.refused("check"), "rw1", "quarantined")
	wantWords(t, m.refused("handoff", "shop", "--to", "rw1"), "quarantined", "skipped")
	must(t, os.RemoveAll(filepath.Join(m.dir, "data", "skipped", "rw1")))
	m.command("handoff", "shop", "--to", "rw1")
}

// wired is two nodes behind a tripwire, of which the first owns shop.
func wired(t *testing.T) (m *managed, wire *tripwire, a, b *server) {
	wire, a, b = &tripwire{}, borrowServer(t), borrowServer(t)
	m = &managed{serve(t, asRoot("rw1", wire.before(t, a)), asRoot("rw2", wire.before(t, b))), []*server{a, b}}
	m.command("setup")
	createShop(t, a)
	m.command("handoff", "shop", "--to", "rw1")
	return m, wire, a, b
}

func TestAReaderOnTheNewOwnerSendsTheUnitBack(t *testing.T) {
	t.Parallel()
	m, wire, _, b := wired(t)
	reader := session(t, b)
	wire.watch("'lock'", func() { _ = execute(reader, "BEGIN", "SELECT * FROM shop.t") })
	wantWords(t, m.refused("handoff", "shop", "--to", "rw2", "--max-pause", "2s"), "aborted", "rw1 owns it again", fmt.Sprint("KILL ", reader.GetConnectionID()))
	m.wantWriters("shop.t", "rw1")
	wantOwners(m.weave, "shop rw1")
}

// The old owner has taken the unit back, but the log shows it as released.
func TestForceFencesANodeThatTookItsUnitBack(t *testing.T) {
	t.Parallel()
	m, wire, _, b := wired(t)
	wire.arm(false, func(_ *server, s string) bool {
		if strings.Contains(s, "'unlock'") {
			unsubscribe(t, b)
		} else if strings.Contains(s, "handoff aborted") {
			m.command("channel", "stop", "rw1")
		}
		return false
	}, nil)
	wantWords(t, m.refused("handoff", "shop", "--to", "rw2"), "unfinished")
	wire.arm(false, nil, nil)
	m.wantWriters("shop.t", "rw1")
	wantWords(t, m.command("status"), "handoff of shop", "unfinished", "channel start rw1")
	b.MustExec(t, "START REPLICA")
	wantWords(t, m.refused("handoff", "shop", "--to", "rw2"), "unfinished", "--force")

	during := "the lock was not seen"
	wire.watch("forced, without", func() { during = m.writers("shop.t") })
	wantWords(t, m.command("handoff", "shop", "--to", "rw2", "--force"), "by force")
	wire.arm(false, nil, nil)
	if during != "" {
		t.Errorf("as the lock was written, these took writes: %s", during)
	}
	m.wantWriters("shop.t", "rw2")
	wantWords(t, m.command("owners", "--history"), "forced, without rw1")
}

func TestFencesAreKeptWhileAHandoffWaits(t *testing.T) {
	t.Parallel()
	m, wire, a, b := wired(t)
	a.MustExec(t, "XA START 'stuck'", "INSERT INTO shop.u (id) VALUES (1)", "XA END 'stuck'", "XA PREPARE 'stuck'")
	planning := make(chan struct{})
	wire.watch("referential_constraints", func() { close(planning) })
	handoff, err := mysqltest.Spawn(exec.Command(program, "handoff", "shop", "--to", "rw2", "--timeout", "10m", "--config", m.configFile()))
	must(t, err)
	defer handoff.Kill()
	<-planning
	b.MustExec(t, "SET sql_log_bin = 0", "ALTER SCHEMA shop READ ONLY = 0")
	eventually(t, "the fence coming back", func() bool { return m.writers("shop.t") == "rw1" })
	a.MustExec(t, "XA COMMIT 'stuck'")
	must(t, handoff.Wait())
	m.wantWriters("shop.t", "rw2")
}
