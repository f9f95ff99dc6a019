package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
	"github.com/binweave/binweave/moray/internal/config"
)

// subject is a kind of store. Only at is set for one without a server.
type subject struct {
	at    func(port int) config.Store
	port  int
	crash func() error
}

func ensemble(kind string, s *servicetest.Server) subject {
	return subject{func(port int) config.Store {
		return config.Store{Type: kind, Lease: 3 * time.Second, Ensemble: common.Etcd{Endpoints: []string{fmt.Sprint(mysqltest.Host, ":", port)}, Prefix: "/test/moray"}}
	}, s.Port, func() error { s.Kill(); s.Start(); return nil }}
}

func inMySQL(s *mysqltest.Server) subject {
	return subject{func(port int) config.Store {
		link := common.DefaultChannel("")
		link.Host, link.Port, link.User = mysqltest.Host, port, "root"
		return config.Store{Type: config.TypeMySQL, Lease: 3 * time.Second, MySQL: link}
	}, s.Port, func() error { s.Kill(); return s.Restart() }}
}

func TestFolder(t *testing.T) {
	t.Parallel()
	conform(t, subject{at: func(int) config.Store { return config.Store{Type: config.TypeFile} }})
}

func TestEtcd(t *testing.T) {
	t.Parallel()
	conform(t, ensemble(config.TypeEtcd, servicetest.Etcd(t)))
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			server := mysqltest.Start(t, mysqltest.Config{Version: version, Flags: []string{"--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1"}})
			s := open(t, inMySQL(server).at(server.Port), "")
			wantLogged := func(what, want string) {
				t.Helper()
				if got := server.MustValue(t, "SELECT @@GLOBAL.gtid_executed"); got != want {
					t.Errorf("%s has taken the binlog from %q to %q", what, want, got)
				}
			}
			readAll(t, s)
			wantLogged("reading", "")

			conform(t, inMySQL(server))

			before := server.MustValue(t, "SELECT @@GLOBAL.gtid_executed")
			session := join(t, s)
			wantHold(t, session, "quiet", "1", true)
			wantHold(t, session, "quiet", "2", true)
			must(t, session.Release("quiet"))
			wantLogged("holding", before)
		})
	}
}

func TestReadingMakesNoFolder(t *testing.T) {
	dir := t.TempDir()
	readAll(t, open(t, config.Store{Type: config.TypeFile}, dir))
	if made, err := os.ReadDir(dir); len(made) > 0 || err != nil {
		t.Error(made, err)
	}
}

func readAll(t *testing.T, s *Store) {
	t.Helper()
	wantValue(t, s, "none/at/all", nil)
	wantList(t, s, "none", nil)
	wantHolders(t, s, nil)
	must(t, s.Delete(t.Context(), "none/at/all"))
}

func conform(t *testing.T, kind subject) {
	dir := t.TempDir()
	a, b := open(t, kind.at(kind.port), dir), open(t, kind.at(kind.port), dir)
	t.Run("empty", func(t *testing.T) { readAll(t, a) })
	t.Run("values", func(t *testing.T) { testValues(t, a, b) })
	t.Run("limits", func(t *testing.T) { testLimits(t, a) })
	t.Run("holds", func(t *testing.T) { testHolds(t, a, b) })
	t.Run("contest", func(t *testing.T) { testContest(t, a) })
	if kind.port == 0 {
		return
	}
	t.Run("cut off", func(t *testing.T) {
		proxy, err := mysqltest.NewProxy(kind.port)
		must(t, err)
		defer proxy.Close()
		far, near := join(t, open(t, kind.at(proxy.Port), dir)), join(t, b)
		wantHold(t, far, "cut", "far", true)
		proxy.Close()
		must(t, mysqltest.Poll(func() (bool, error) { return near.Hold("cut", []byte("near")) }))
		// MySQL sees the connection close, and lets go before the holder can know.
		if kind.at(0).Type != config.TypeMySQL && far.Context().Err() == nil {
			t.Error("another has the name while its holder's session goes on")
		}
		must(t, mysqltest.Poll(func() (bool, error) { return far.Context().Err() != nil, nil }))
		if held, _ := far.Hold("cut", nil); held {
			t.Error("a session that has ended holds a name")
		}
		wantHold(t, near, "cut", "near, for longer than a lease", true)
	})
	must(t, a.Put(t.Context(), "crash/key", []byte("kept")))
	must(t, kind.crash())
	must(t, mysqltest.Poll(func() (bool, error) {
		_, err := a.Get(t.Context(), "crash/key")
		return err == nil, nil
	}))
	wantValue(t, a, "crash/key", []byte("kept"))
}

func testValues(t *testing.T, a, b *Store) {
	want := map[string]string{}
	for i, name := range []string{"a", "A", "a ", ".", "..", "a.value", "^a", "%41", "a,b", "a.b", "it's \\ \x00\xff", "流", "zookeeper", "_", "0"} {
		want[name] = fmt.Sprint(i, "\x00\xff'")
		must(t, a.Put(t.Context(), "top/"+name, []byte("old")))
		must(t, a.Put(t.Context(), "top/"+name, []byte(want[name])))
	}
	for _, other := range []string{"top", "top0", "top.", "topmost/x", "Top/x", "top/a/deeper"} {
		must(t, a.Put(t.Context(), other, []byte(other)))
		wantValue(t, b, other, []byte(other))
	}
	wantList(t, b, "top", want)
	wantList(t, b, "top/a/", map[string]string{"deeper": "top/a/deeper"})

	must(t, b.Delete(t.Context(), "top/a"))
	must(t, b.Put(t.Context(), "top/empty", nil))
	delete(want, "a")
	want["empty"] = ""
	wantList(t, a, "top", want)
	wantValue(t, a, "top/a", nil)
	wantValue(t, a, "top/empty", []byte{})
	wantValue(t, a, "top/a/deeper", []byte("top/a/deeper"))
}

func testLimits(t *testing.T, s *Store) {
	largest, key := bytes.Repeat([]byte{0xfe}, MaxValue), strings.Repeat("k", 240)+"/"+strings.Repeat("K", 120)
	must(t, s.Put(t.Context(), key, largest))
	if err := s.Put(t.Context(), key, append(largest, 0)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a value past the limit gives %v", err)
	}
	wantValue(t, s, key, largest)
	for _, bad := range []string{"", "/a", "a//b", key + "K"} {
		if s.Put(t.Context(), bad, nil) == nil {
			t.Errorf("%q is taken for a key", bad)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.Put(ended, "late/key", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("a call after its context has ended gives %v", err)
	}
	wantValue(t, s, "late/key", nil)
}

func testHolds(t *testing.T, a, b *Store) {
	first, second := join(t, a), join(t, b)
	wantHold(t, first, "flow:x", "1", true)
	wantHold(t, first, "flow:x", "2", true)
	wantHold(t, second, "flow:x", "3", false)
	wantHold(t, second, "flow:X", "4", true)
	must(t, second.Release("flow:x"))
	wantHolders(t, b, map[string]string{"flow:x": "2", "flow:X": "4"})

	must(t, first.Release("flow:x"))
	wantHolders(t, a, map[string]string{"flow:X": "4"})
	wantHold(t, second, "flow:x", "5", true)
	second.Close()
	must(t, mysqltest.Poll(func() (bool, error) {
		held, err := a.Holders(t.Context())
		return len(held) == 0, err
	}))
	wantHold(t, first, "flow:X", "6", true)
}

func testContest(t *testing.T, s *Store) {
	var sessions []*Session
	for range 4 {
		sessions = append(sessions, join(t, s))
	}
	for round := range 10 {
		var all sync.WaitGroup
		var winners atomic.Int32
		for _, session := range sessions {
			all.Go(func() {
				if won, err := session.Hold(fmt.Sprint("prize", round), nil); err != nil {
					t.Error(err)
				} else if won {
					winners.Add(1)
				}
			})
		}
		all.Wait()
		if winners.Load() != 1 {
			t.Fatalf("%d sessions hold one name", winners.Load())
		}
	}
}

func TestFormats(t *testing.T) {
	var got string
	must(t, statefile.Decode(statefile.Encode(1, "<é>"), 2, &got))
	if got != "<é>" {
		t.Errorf("got %q", got)
	}
	if err := statefile.Decode(statefile.Encode(3, "x"), 2, &got); !errors.Is(err, statefile.ErrNewer) {
		t.Errorf("a newer version gives %v", err)
	}
	for _, damaged := range []string{"", "s3cret", `{"state":"s3cret"}`, `{"version":1,"state":["s3cret"]}`, `{"version":1,"state":"s3cret`} {
		if err := statefile.Decode([]byte(damaged), 1, &got); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s gives %v", damaged, err)
		}
	}
}

func open(t *testing.T, cfg config.Store, dir string) *Store {
	s := Open(cfg, dir)
	t.Cleanup(s.Close)
	return s
}

func join(t *testing.T, s *Store) *Session {
	t.Helper()
	session, err := s.Join(t.Context())
	must(t, err)
	t.Cleanup(session.Close)
	return session
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantValue(t *testing.T, s *Store, key string, want []byte) {
	t.Helper()
	got, err := s.Get(t.Context(), key)
	must(t, err)
	if !bytes.Equal(got, want) || (got == nil) != (want == nil) {
		t.Errorf("%.40q has %#.40v, want %#.40v", key, got, want)
	}
}

func wantList(t *testing.T, s *Store, folder string, want map[string]string) {
	t.Helper()
	got, err := s.List(t.Context(), folder)
	wantAll(t, got, err, want)
}

func wantHolders(t *testing.T, s *Store, want map[string]string) {
	t.Helper()
	got, err := s.Holders(t.Context())
	wantAll(t, got, err, want)
}

func wantAll(t *testing.T, got map[string][]byte, err error, want map[string]string) {
	t.Helper()
	must(t, err)
	if !maps.EqualFunc(got, want, func(a []byte, b string) bool { return string(a) == b }) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func wantHold(t *testing.T, s *Session, name, note string, want bool) {
	t.Helper()
	got, err := s.Hold(name, []byte(note))
	must(t, err)
	if got != want {
		t.Fatalf("holding %s with note %q gives %v", name, note, got)
	}
}
