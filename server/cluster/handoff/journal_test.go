package handoff

import (
	"path/filepath"
	"testing"

	"github.com/binweave/binweave/seqevent"
)

func TestJournalOutlivesARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "handoffs.json")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	reopen := func() *journal {
		j := &journal{share: func() error { return nil }}
		must(j.load(path))
		return j
	}
	mv := &move{Unit: seqevent.Unit{DB: "shop"}, From: "east", To: "west"}
	must(reopen().begin(mv, 6))
	if got := reopen().read().Moves["shop"]; got.Unlock != 7 || got.Lock != 8 || got.kind() != transfer {
		t.Errorf("after begin: %+v", got)
	}

	mv.To = mv.From
	must(reopen().update(*mv))
	if got := reopen().read().Moves["shop"]; got.kind() != giveBack || got.lock().After != 7 {
		t.Errorf("after turning back: %+v", got)
	}

	// Undoing a database's first move leaves its fences unkept, and its numbers used.
	must(reopen().end(mv, true))
	if got := reopen().read(); len(got.Moves) != 0 || got.Kept["shop"] || got.Seq != 8 {
		t.Errorf("after end: %+v", got)
	}
}
