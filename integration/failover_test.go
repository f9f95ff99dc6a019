package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// withStandbys gives a channel standbys, and a heartbeat that finds a silent host soon.
func withStandbys(channel object, standbys ...*server) object {
	var addresses []string
	for _, s := range standbys {
		addresses = append(addresses, s.Addr())
	}
	return channel.with("standbys", addresses).with("heartbeat", "200ms")
}

// standbyOf starts a read-only replica of a node.
func standbyOf(t *testing.T, primary *server, version string, flags ...string) *server {
	t.Helper()
	s := startServer(t, version, append(flags, "--read-only")...)
	must(t, s.Follow(mysqltest.Source{Port: primary.Port}))
	return s
}

// hostView is what the status says of the hosts being read.
type hostView struct {
	Channels []struct{ Name, State, Source, Error string }
	Alarms   []struct{ Name, Subject, Message string }
}

func (w *weave) awaitHostView(what string, done func(hostView) bool) {
	w.t.Helper()
	var last hostView
	if err := mysqltest.Poll(func() (bool, error) {
		last = decode[hostView](w.t, w.command("status", "--json"))
		return done(last), nil
	}); err != nil {
		w.t.Fatalf("%s: %v; the status is %+v", what, err, last)
	}
}

// awaitHost returns once the first channel streams from an address.
func (w *weave) awaitHost(address string) {
	w.t.Helper()
	w.awaitHostView("reading "+address, func(v hostView) bool {
		c := v.Channels[0]
		if c.State == "halted" {
			w.t.Fatalf("the channel halted: %s", c.Error)
		}
		return c.State == "streaming" && c.Source == address
	})
}

// awaitChannelAlarm waits for an alarm that says some text or, without one, for it to clear.
func (w *weave) awaitChannelAlarm(name, text string) {
	w.t.Helper()
	w.awaitHostView(fmt.Sprintf("alarm %s saying %q", name, text), func(v hostView) bool {
		for _, a := range v.Alarms {
			if a.Name == name {
				return text != "" && strings.Contains(a.Message, text)
			}
		}
		return text == ""
	})
}

func (w *weave) awaitRefusal(channel, text string) {
	w.t.Helper()
	w.waitForChannel(channel, "saying "+text, func(c channelStatus) bool { return c.State == "connecting" && strings.Contains(c.Error, text) })
}

func preparing(xid string, id int) []string {
	return []string{"XA START " + xid, fmt.Sprintf("INSERT INTO d.t VALUES (%d, '')", id), "XA END " + xid, "XA PREPARE " + xid}
}

func TestFailoverToAStandbyAndPastAStalePrimary(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V84, mysqltest.V57} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			primary := startServer(t, version)
			standby := standbyOf(t, primary, version)
			link := proxyTo(t, primary.Port)
			w := serve(t, withStandbys(byGTID("east", link.Port), standby))
			replica := w.feed(borrowServer(t))
			createTable(t, primary, "d")
			insert(t, primary, "d", 1, 3)
			w.waitFor(executed(t, primary))

			// The primary goes silent and comes back, and no one is promoted.
			link.Hold()
			insert(t, primary, "d", 4, 5)
			w.waitFor(executed(t, primary))
			w.awaitHost(standby.Addr())
			w.awaitChannelAlarm("failover", "not promoted")
			link.Release()
			w.awaitHost(fmt.Sprint(mysqltest.Host, ":", link.Port))
			w.awaitChannelAlarm("failover", "")

			// The standby is behind, and is waited for.
			must(t, standby.StopReplica())
			primary.MustExec(t, preparing("'open'", 6)...)
			insert(t, primary, "d", 7, 7)
			w.waitFor(lastGTID(t, primary))
			link.Hold()
			w.awaitRefusal("east", standby.Addr()+": it lacks "+primary.UUID)
			must(t, standby.StartReplica())
			w.awaitHost(standby.Addr())

			// The primary writes what no one gets, and the standby is promoted.
			must(t, standby.Promote())
			insert(t, primary, "d", 99, 99)
			w.awaitChannelAlarm("failover", "which is promoted")
			primary.Kill()
			link.Release()

			// The prepared rows are lost with the relay, and fetched again from the standby.
			w.kill()
			must(t, os.RemoveAll(filepath.Join(w.dir, "data", "relay")))
			w.start()
			standby.MustExec(t, "FLUSH BINARY LOGS", "XA COMMIT 'open'")
			insert(t, standby, "d", 8, 8)
			w.waitFor(executed(t, standby))

			must(t, primary.Restart())
			w.awaitChannelAlarm("stray_writes", lastGTID(t, primary))
			w.stop()
			standby.MustExec(t, "FLUSH BINARY LOGS", "FLUSH BINARY LOGS")
			insert(t, standby, "d", 9, 9)
			w.start()
			w.wantExactly(executed(t, standby))
			wantSameRows(t, replica, standby, "d")
			wantIDs(t, replica, "d", "1,2,3,4,5,6,7,8,9")

			standby.Kill()
			w.awaitRefusal("east", "it lacks "+standby.UUID)
			w.wantUnmerged(lastGTID(t, primary))
			w.command("channel", "stop", "east")
			w.awaitChannelAlarm("failover", "")
		})
	}
}

// failoverPair is a channel whose primary and standby both have d.t with rows 1 to 3.
func failoverPair(t *testing.T) (w *weave, primary, standby *server) {
	primary = startServer(t, "")
	standby = standbyOf(t, primary, "")
	w = serve(t, withStandbys(byGTID("east", primary.Port), standby))
	createTable(t, primary, "d")
	insert(t, primary, "d", 1, 3)
	must(t, standby.WaitFor(executed(t, primary)))
	w.waitFor(executed(t, primary))
	return w, primary, standby
}

func TestFailoverNeverMergesADivergedHost(t *testing.T) {
	t.Parallel()
	t.Run("promoted without what was taken", func(t *testing.T) {
		t.Parallel()
		w, primary, standby := failoverPair(t)
		must(t, standby.StopReplica())
		insert(t, primary, "d", 4, 4)
		merged, missing := executed(t, primary), lastGTID(t, primary)
		w.waitFor(merged)
		primary.Kill()
		must(t, standby.Promote())
		insert(t, standby, "d", 5, 5)
		wantWords(t, w.waitForState("east", "halted").Error, "promoted", "lacks "+missing)
		w.wantExactly(merged)
	})
	t.Run("two primaries", func(t *testing.T) {
		t.Parallel()
		w, primary, standby := failoverPair(t)
		merged := executed(t, primary)
		w.stop()
		must(t, standby.Promote())
		insert(t, primary, "d", 4, 4)
		insert(t, standby, "d", 5, 5)
		w.start()
		wantWords(t, w.waitForState("east", "halted").Error, "both take writes")
		w.wantExactly(merged)

		primary.MustExec(t, "SET GLOBAL super_read_only = ON")
		w.command("channel", "start", "east")
		w.wantExactly(executed(t, standby))
		w.awaitChannelAlarm("stray_writes", lastGTID(t, primary))
	})
	t.Run("a stale primary before the standby has written", func(t *testing.T) {
		t.Parallel()
		w, primary, standby := failoverPair(t)
		merged := executed(t, primary)
		primary.Kill()
		must(t, standby.Promote())
		w.awaitChannelAlarm("failover", "which is promoted")
		w.awaitHost(standby.Addr())
		must(t, primary.Restart())
		insert(t, primary, "d", 4, 4)
		w.awaitChannelAlarm("stray_writes", lastGTID(t, primary))
		standby.Kill()
		w.awaitRefusal("east", "stale primary")
		w.wantExactly(merged)
	})
	t.Run("a stale primary that has caught up", func(t *testing.T) {
		t.Parallel()
		primary := startServer(t, "")
		standby, link := standbyOf(t, primary, ""), proxyTo(t, primary.Port)
		w := serve(t, withStandbys(asRoot("east", link.Port), standby))
		w.command("setup")
		createTable(t, primary, "d")
		must(t, standby.WaitFor(executed(t, primary)))
		w.waitFor(executed(t, primary))
		link.Hold()
		must(t, standby.Promote())
		w.awaitHost(standby.Addr())
		insert(t, primary, "d", 1, 1)
		stray := lastGTID(t, primary)
		insert(t, standby, "d", 2, 2)
		merged := executed(t, standby)
		must(t, primary.WaitFor(merged))
		primary.MustExec(t, "SET GLOBAL super_read_only = ON")
		link.Release()
		standby.Kill()
		w.awaitRefusal("east", "stray "+stray)
		must(t, standby.Restart("--read-only=OFF"))
		w.awaitHost(standby.Addr())
		w.wantExactly(merged)
	})
	t.Run("a standby's own old write", func(t *testing.T) {
		t.Parallel()
		w, primary, standby := failoverPair(t)
		insert(t, standby, "d", 9, 9)
		insert(t, primary, "d", 4, 4)
		merged := executed(t, primary)
		must(t, standby.WaitFor(merged))
		w.waitFor(merged)
		primary.Kill()
		w.awaitRefusal("east", "stray "+lastGTID(t, standby))
		w.wantExactly(merged)
	})
	t.Run("a GTID reused that was taken from the standby", func(t *testing.T) {
		t.Parallel()
		w, primary, standby := failoverPair(t)
		// The standby alone has the primary's sixth transaction, as if that had lost its tail.
		primary.Kill()
		standby.MustExec(t, "SET gtid_next = '"+primary.UUID+":6'", "INSERT INTO d.t VALUES (4, '')")
		merged := executed(t, standby)
		w.waitFor(merged)
		w.stop()
		must(t, primary.Restart())
		insert(t, primary, "d", 5, 6)
		w.start()
		wantWords(t, w.waitForState("east", "halted").Error, primary.UUID+":6", "reused")
		w.wantExactly(merged)
	})
}

func TestStandbysNeedGTIDs(t *testing.T) {
	t.Parallel()
	primary, standby := startAnonymous(t), borrowServer(t)
	createTable(t, primary, "d")
	w := serve(t, withStandbys(byGTID("east", primary.Port), standby))
	w.wantCount("east", 2)
	w.awaitChannelAlarm("standbys", "gtid_mode")
	primary.Kill()
	w.awaitRefusal("east", "standbys need GTIDs")

	w.command("channel", "stop", "east")
	wantWords(t, w.refused("channel", "change", "east", "--auto-position=false"), "standbys", "auto_position is off")
	wantWords(t, w.refused("channel", "add", "west", "--user", "u", "--host", mysqltest.Host, "--port", fmt.Sprint(standby.Port)), "same node")
	w.command("channel", "change", "east", "--auto-position=false", "--standbys", "")
}

func TestSetupAdoptsAPromotedStandby(t *testing.T) {
	t.Parallel()
	primary, other := startServer(t, ""), borrowServer(t)
	standby := standbyOf(t, primary, "")
	m := &managed{serve(t, withStandbys(asRoot("rw1", primary.Port), standby), asRoot("rw2", other.Port)), []*server{primary, other}}
	m.command("setup")
	createTable(t, other, "d")
	other.MustExec(t, "CREATE TABLE d.u LIKE d.t", "CREATE TABLE d.theirs LIKE d.t")
	createTable(t, other, "far")
	m.converge([]string{"d", "far"})
	// The triggers on d.t reach the standby by replication, and their removal does not.
	for _, move := range [][2]string{{"far", "rw2"}, {"d", "rw2"}, {"d.u", "rw1"}, {"d.t", "rw1"}} {
		m.command("handoff", move[0], "--to", move[1])
	}
	primary.MustExec(t, preparing("'kept'", 1)...)
	primary.MustExec(t, preparing("'undone', 'b', 7", 2)...)
	primary.MustExec(t, preparing("'open'", 3)...)
	must(t, standby.WaitFor(executed(t, primary)))

	// The log has more than the standby, which is not touched before its promotion.
	must(t, standby.StopReplica())
	m.command("channel", "stop", "rw1")
	must(t, primary.Stop())
	m.command("channel", "start", "rw1")
	m.awaitHost(standby.Addr())
	wantWords(t, m.refused("handoff", "d.t", "--to", "rw2"), "not promoted")
	wantWords(t, m.refused("setup"), "not promoted")
	wantValue(t, standby, "SELECT COUNT(*) FROM information_schema.schemata_extensions WHERE options LIKE '%READ ONLY%'", "0")
	must(t, primary.Restart())
	m.awaitHost(primary.Addr())
	primary.MustExec(t, "XA COMMIT 'kept'", "XA ROLLBACK 'undone', 'b', 7")
	insert(t, primary, "d", 4, 4)
	m.waitFor(lastGTID(t, primary))
	primary.Kill()
	must(t, standby.Promote())
	m.awaitRefusal("rw1", "it lacks")

	_, topics := m.findings()
	if !slices.ContainsFunc(topics, func(topic string) bool { return strings.Contains(topic, "xa") }) {
		t.Errorf("the check does not name the resolved XA transactions: %v", topics)
	}
	wantWords(t, m.command("setup", "--print"), "XA ROLLBACK X'6b657074',X'',1")
	wantWords(t, m.refused("setup"), "end X'6f70656e',X'',1 there")
	m.nodes[0] = standby
	m.awaitHost(standby.Addr())
	standby.MustExec(t, "XA COMMIT 'open'")
	m.command("setup")
	for table, writer := range map[string]string{"d.t": "rw1", "d.u": "rw1", "d.theirs": "rw2", "far.t": "rw2"} {
		m.wantWriters(table, writer)
	}
	wantWords(t, m.command("owners", "--json"), fmt.Sprint(standby.Port))

	insert(t, standby, "d", 5, 5)
	m.command("handoff", "far", "--to", "rw1")
	m.command("handoff", "d.t", "--to", "rw2")
	insert(t, other, "d", 6, 6)
	insert(t, standby, "far", 1, 1)
	m.converge([]string{"d", "far"}, m.feed(borrowServer(t)))
	wantIDs(t, standby, "d", "1,3,4,5,6")
	m.wantExactly(executed(t, standby, other))
}

func TestAPrepareThatThePromotedStandbyLacksIsGivenUp(t *testing.T) {
	t.Parallel()
	primary := startServer(t, "")
	standby := standbyOf(t, primary, "")
	w := serve(t, withStandbys(asRoot("east", primary.Port), standby))
	createTable(t, primary, "d")
	must(t, standby.WaitFor(executed(t, primary)))
	must(t, standby.StopReplica())
	primary.MustExec(t, preparing("'x'", 1)...)
	prepare := lastGTID(t, primary)
	insert(t, primary, "d", 2, 2)
	w.waitFor(lastGTID(t, primary))
	primary.Kill()
	must(t, standby.Promote())
	wantWords(t, w.refused("setup"), "lacks the XA PREPARE", prepare)

	// As docs/failover.md says.
	standby.MustExec(t, append([]string{"SET gtid_next = '" + prepare + "'"}, preparing("'x'", -1)...)...)
	w.command("setup")
	standby.MustExec(t, "XA ROLLBACK 'x'")
	insert(t, standby, "d", 3, 3)
	w.wantExactly(executed(t, standby))
	wantSameRows(t, w.feed(borrowServer(t)), standby, "d")
	wantIDs(t, standby, "d", "2,3")
}

func TestSetupCatchesUpAStandbyUnderSemiSync(t *testing.T) {
	t.Parallel()
	primary := startServer(t, "", semiSyncFlags("source")...)
	standby := standbyOf(t, primary, "", semiSyncFlags("source")[0])
	w := serve(t, withStandbys(asRoot("east", primary.Port), standby).with("semi_sync", true))
	createTable(t, primary, "d")
	must(t, standby.WaitFor(executed(t, primary)))
	must(t, standby.StopReplica())
	insert(t, primary, "d", 1, 3)
	primary.Kill()
	must(t, standby.Promote())
	standby.MustExec(t, "SET GLOBAL rpl_semi_sync_source_timeout = 1000000, GLOBAL rpl_semi_sync_source_enabled = ON")
	w.command("setup")
	wantValue(t, standby, "SELECT @@GLOBAL.rpl_semi_sync_source_enabled", "1")
	insert(t, standby, "d", 4, 4)
	wantIDs(t, standby, "d", "1,2,3,4")
	w.wantExactly(executed(t, standby))
}
