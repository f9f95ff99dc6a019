package flow

import (
	"testing"
	"time"

	"github.com/binweave/binweave/moray/internal/store"
)

func TestOnlyRoutineCheckpointsAreHeldBack(t *testing.T) {
	values := store.InFolder(t.TempDir())
	l := open(t, values, Commands{})
	l.pacer.gap = time.Hour
	wantStored := func(n int) {
		t.Helper()
		open(t, values, Commands{}).wantAt(t, n)
	}
	l.pass(t, true, 1, 2)
	wantStored(1)
	l.pass(t, false, 3, 4, 5)
	wantStored(3)
	must(t, l.flush(t.Context()))
	wantStored(5)
	l.pass(t, false, 70, 71) // the history gets a point
	wantStored(70)
}
