package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func TestMirrorServesAndTakesOverFromADeadSource(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	createSequenceTable(t, east, west)
	east.MustExec(t, lock(1, "shop", 0))
	createTable(t, east, "shop")
	createTable(t, west, "blog")
	source := configure(t, byGTID("east", east.Port))
	source.config["max_binlog_size"] = "4KiB"
	source.start()
	source.command("channel", "add", "west", "--host", mysqltest.Host, "--port", fmt.Sprint(west.Port), "--user", "root")
	link := proxyTo(t, source.port)
	mirror := mirrorOf(t, link.Port)
	mirror.start()
	replicas := followBothWays(t, mirror.port, borrowServer(t), borrowServer(t))

	insert(t, east, "shop", 1, 30)
	link.CutAfter(3000)
	east.MustExec(t, "XA START 'open'", "INSERT INTO shop.t VALUES (1000, 'prepared')", "XA END 'open'", "XA PREPARE 'open'")
	insert(t, east, "shop", 31, 60)
	source.waitFor(lastGTID(t, east))
	mirror.kill()
	insert(t, west, "blog", 1, 20)
	mirror.start()
	source.waitFor(executed(t, west))
	mirror.wantCopyOf(source)
	if owners := mirror.owners(); owners["shop"] != "east" {
		t.Fatalf("the mirror knows the owners %v", owners)
	}
	wantWords(t, mirror.refused("flush"), "mirror of", loopback(link.Port), "promote")
	wantWords(t, source.command("status"), loopback(mirror.port))

	// The source serves a tail that the mirror never gets, across a rotation.
	link.Hold()
	insert(t, east, "shop", 61, 70)
	source.waitFor(lastGTID(t, east))
	lost := source.status().Global
	source.kill()
	link.Close()
	wantWords(t, mirror.awaitAlarmNamed("source"), loopback(link.Port))
	out := run(t, "promote", "--config", mirror.configFile())
	wantWords(t, out.stderr, "may have served more")
	if out.exit != 0 {
		t.Fatalf("promote: %+v", out)
	}
	east.MustExec(t, "XA COMMIT 'open'", unlock(2, "shop"))
	insert(t, west, "blog", 21, 40)
	mirror.wantExactly(executed(t, east, west))
	for _, replica := range replicas {
		wantSameRows(t, replica, east, "shop")
		wantSameRows(t, replica, west, "blog")
	}
	ahead := borrowServer(t)
	must(t, ahead.Follow(mysqltest.Source{Port: mirror.port, File: lost.File, Position: lost.Position}))
	eventually(t, "refusing a position of the lost tail", func() bool { return ahead.ReplicationError() != nil })
	wantWords(t, ahead.ReplicationError().Error(), "1236")

	// It stays the active one, though its configuration still names a source.
	mirror.stop()
	insert(t, west, "blog", 41, 50)
	mirror.start()
	mirror.wantExactly(executed(t, east, west))
	wantWords(t, mirror.command("promote"), "already")

	// The former source has served what this log has elsewhere, so it must begin anew.
	delete(source.config, "channels")
	source.config["mirror"] = mirrorOf(t, mirror.port).config["mirror"]
	source.start()
	wantWords(t, source.awaitAlarmNamed("source"), "differ", "move its binlog and index")
	source.stop()
	source.deleteLog()
	source.start()
	source.wantCopyOf(mirror)

	// A copy does not become active by losing its configuration's source.
	source.stop()
	mirror.stop()
	delete(source.config, "mirror")
	source.start()
	wantWords(t, source.awaitAlarmNamed("no_leader"), "is a copy", "promote")
	source.command("promote")
	insert(t, west, "blog", 51, 60)
	source.wantExactly(executed(t, east, west))
}

func TestPromotionBesideALiveSourceSwapsRoles(t *testing.T) {
	t.Parallel()
	nodes := []*server{borrowServer(t), borrowServer(t)}
	first := configure(t, asRoot("rw1", nodes[0].Port), asRoot("rw2", nodes[1].Port))
	second, moved := mirrorOf(t, first.port), proxyTo(t, nodes[1].Port)
	first.config["advertise"] = loopback(first.port)
	first.start()
	second.start()
	m := &managed{first, nodes}
	m.command("setup")
	createTable(t, nodes[0], "shop")
	m.command("handoff", "shop", "--to", "rw1")
	replicas := followBothWays(t, first.port, borrowServer(t), borrowServer(t))
	load := newBackground(t)
	load.count(nodes[0], "shop")

	// What was done to the configured channels holds there and back.
	m.command("channel", "stop", "rw2")
	m.command("channel", "change", "rw2", "--port", fmt.Sprint(moved.Port))
	for _, next := range []*weave{second, first, second} {
		wantWords(t, next.command("promote", "--json"), `"complete": true`)
		wantWords(t, next.command("channel", "list"), "stopped", loopback(moved.Port))
	}
	second.command("channel", "start", "rw2")
	load.finish()
	// The nodes subscribe to what is now a mirror, which must pass errands on.
	m = &managed{second, nodes}
	nodes[0].MustExec(t, "CREATE TABLE shop.u (id INT PRIMARY KEY)")
	m.command("handoff", "shop.u", "--to", "rw2")
	m.wantWriters("shop.u", "rw2")
	m.wantWriters("shop.t", "rw1")

	first.stop()
	first.start()
	m.converge([]string{"shop"}, replicas...)
	first.wantCopyOf(second)
	if s := first.standing(); s.Role != "mirror" || s.Source != loopback(second.port) {
		t.Fatalf("the former source is %+v", s)
	}
}

func TestMirrorSaysWhyItCannotCopy(t *testing.T) {
	t.Parallel()
	source := serve(t)
	mirror := mirrorOf(t, source.port)
	right := mirror.config["mirror"].(object)
	for words, wrong := range map[string]object{
		"refused user admin": right.with("password", "wr0ng-s3cret"),
		"role: admin":        right.with("user", mysqltest.ReplUser).with("password", mysqltest.ReplPassword),
	} {
		mirror.config["mirror"] = wrong
		mirror.start()
		wantWords(t, mirror.awaitAlarmNamed("source"), words)
		wantWords(t, mirror.refused("promote"), "copied nothing")
		mirror.stop()
	}
	if strings.Contains(mirror.stderr(), "s3cret") {
		t.Fatalf("a password is in the log:\n%s", mirror.stderr())
	}

	// A source that refuses is alive, and would be a second active server.
	mirror.config["mirror"] = right
	mirror.start()
	mirror.wantCopyOf(source)
	mirror.stop()
	for words, wrong := range map[string]object{
		"refused user admin": right.with("password", "wrong"),
		"certificate":        right.with("tls", object{"mode": "verify_identity"}),
	} {
		mirror.config["mirror"] = wrong
		mirror.start()
		wantWords(t, mirror.refused("promote"), words, "--force")
		mirror.stop()
	}

	mirror.config["mirror"] = right.with("port", serve(t).port)
	mirror.start()
	wantWords(t, mirror.awaitAlarmNamed("source"), "differ")
	if info, err := os.Stat(filepath.Join(mirror.dataDir(), "channels.json")); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the copied channels: %v, %v", info, err)
	}
}
