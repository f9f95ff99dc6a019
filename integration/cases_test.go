package integration

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// TestCases plays each folder of testdata/cases on two nodes that replicate from
// each other. Each file runs in the database shop, once the one before has reached both:
//
//	schema.sql  on east, and is merged
//	east.sql    on east, whose link to binweave is held
//	west.sql    on west, so that binweave sees it before east.sql
//	error.txt   only if a channel must halt: words of its message, one phrase a line
//
// Without error.txt, a replica of the global log must end with the nodes' rows.
func TestCases(t *testing.T) {
	t.Parallel()
	for _, dir := range glob(t, "testdata/cases", "*") {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			playCase(t, dir)
		})
	}
}

func playCase(t *testing.T, dir string) {
	east, west := borrowServer(t), borrowServer(t)
	link := proxyTo(t, east.Port)
	w := serve(t, byGTID("east", link.Port), byGTID("west", west.Port))
	w.waitForState("east", "streaming")
	w.waitForState("west", "streaming")
	must(t, east.Follow(mysqltest.Source{Port: west.Port}))
	must(t, west.Follow(mysqltest.Source{Port: east.Port}))
	play := func(file string, node, peer *server) {
		must(t, node.Script(bytes.NewReader(readFile(t, filepath.Join(dir, file))), "shop"))
		must(t, peer.WaitFor(executed(t, node)))
	}
	createSequenceTable(t, east)
	east.MustExec(t, "CREATE DATABASE shop")
	play("schema.sql", east, west)
	w.waitFor(executed(t, east))

	link.Hold()
	play("east.sql", east, west)
	play("west.sql", west, east)
	westsLast := lastGTID(t, west)
	w.waitUntil("west going as far as it may", func(s status) bool {
		return contains(t, s.Global.GTIDSet, westsLast) || s.Channels[1].State == "waiting" || s.Channels[1].State == "halted"
	})
	link.Release()

	phrases, err := os.ReadFile(filepath.Join(dir, "error.txt"))
	if errors.Is(err, fs.ErrNotExist) {
		w.wantExactly(executed(t, east, west))
		wantSameRows(t, w.feed(borrowServer(t)), west, userDatabases(t, west)...)
		return
	}
	must(t, err)
	w.waitUntil("a channel halting", func(s status) bool {
		i := slices.IndexFunc(s.Channels, func(c channelStatus) bool { return c.State == "halted" })
		if i >= 0 {
			wantWords(t, s.Channels[i].Error, strings.Split(strings.TrimSpace(string(phrases)), "\n")...)
		}
		return i >= 0
	})
}
