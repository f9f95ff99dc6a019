package handoff

import (
	"fmt"
	"os"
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
	must(reopen().begin(batch{mv}, 6))
	if got := reopen().read().Moves["shop"]; got.Unlock != 7 || got.Lock != 8 || got.kind() != transfer {
		t.Errorf("after begin: %+v", got)
	}

	mv.To = mv.From
	must(reopen().update(batch{mv}))
	if got := reopen().read().Moves["shop"]; got.kind() != giveBack || got.lock().After != 7 {
		t.Errorf("after turning back: %+v", got)
	}

	// Undoing a database's first move leaves its fences unkept, and its numbers used.
	must(reopen().end(batch{mv}, true))
	if got := reopen().read(); len(got.Moves) != 0 || got.Kept["shop"] || got.Seq != 8 {
		t.Errorf("after end: %+v", got)
	}
}

func TestABatchIsJournalledBesideAMoveOfTheFirstRelease(t *testing.T) {
	path := filepath.Join(t.TempDir(), "handoffs.json")
	old := `{"version": 1, "state": {"seq": 4, "kept": {"crm": true}, "moves": {"crm": {"db": "crm", "table": "t", "from": "east", "to": "west", "unlock": 3, "lock": 4}}}}`
	j := &journal{share: func() error { return nil }}
	if err := os.WriteFile(path, []byte(old), 0o600); err != nil {
		t.Fatal(err)
	} else if err := j.load(path); err != nil {
		t.Fatal(err)
	}
	b := batch{
		{Unit: seqevent.Unit{DB: "shop"}, From: "east", To: "west"},
		{Unit: seqevent.Unit{DB: "shop", Table: "t"}, From: "north", To: "west", Abandoned: []string{"north"}},
		{Unit: seqevent.Unit{DB: "stats"}, To: "west"},
	}
	if err := j.begin(b, 0); err != nil {
		t.Fatal(err)
	} else if err := j.load(path); err != nil {
		t.Fatal(err)
	}
	got := map[uint64][]string{}
	for id, b := range j.read().batches() {
		got[id] = collect(b, func(mv *move) string { return fmt.Sprint(mv.Unit, " ", mv.Unlock, mv.Lock) })
	}
	// A forced unlock must be above every number in the log, and so comes first.
	if want := "map[4:[crm.t 3 4] 7:[shop 6 7 shop.t 5 8 stats 0 9]]"; fmt.Sprint(got) != want {
		t.Errorf("the batches are %v, want %s", got, want)
	}
}
