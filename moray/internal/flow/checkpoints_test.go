package flow

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/store"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func minute(n int) time.Time { return epoch.Add(time.Duration(n) * time.Minute) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open is what an attempt does first.
func open(t *testing.T, values store.Values, commands Commands) *checkpointStore {
	t.Helper()
	l := &checkpointStore{values: values, folder: "progress/f"}
	must(t, l.load(t.Context(), commands))
	must(t, l.confirm(t.Context()))
	return l
}

// pass stores checkpoints whose positions are their minutes.
func (l *checkpointStore) pass(t *testing.T, copying bool, minutes ...int) {
	t.Helper()
	for _, n := range minutes {
		must(t, l.advance(t.Context(), resumePoint{Position: fmt.Append(nil, n), Time: minute(n), Copying: copying}))
	}
}

func (l *checkpointStore) wantAt(t *testing.T, n int) {
	t.Helper()
	if got := string(l.last.Position); got != fmt.Sprint(n) {
		t.Fatalf("the flow is at minute %s, want %d", got, n)
	}
}

func rewind(order int, to time.Time) Commands {
	return Commands{Rewind: Rewind{Given: minute(order), To: to}}
}

func TestRewindGoesToTheLastPointBeforeATime(t *testing.T) {
	for to, want := range map[time.Time]int{{}: 2, minute(1): 2, minute(70): 2, minute(71): 70, minute(139): 70, minute(145): 140, minute(999): 150} {
		values := store.InFolder(t.TempDir())
		l := open(t, values, Commands{})
		l.pass(t, true, 1, 2)
		l.pass(t, false, 10, 70, 100, 140, 150)
		open(t, values, rewind(1, to)).wantAt(t, want)
	}
}

func TestRewindIsFollowedOnceAndCanBeTakenBackUntilTheFlowMoves(t *testing.T) {
	values := store.InFolder(t.TempDir())
	open(t, values, Commands{}).pass(t, false, 0, 70, 140, 150)
	open(t, values, rewind(1, minute(80))).wantAt(t, 70)
	open(t, values, rewind(2, minute(999))).wantAt(t, 150)

	open(t, values, rewind(3, minute(80))).pass(t, false, 75)
	open(t, values, rewind(3, minute(80))).wantAt(t, 75)
	open(t, values, rewind(4, minute(999))).wantAt(t, 75)
}

func TestRewindLeavesASnapshotAlone(t *testing.T) {
	values := store.InFolder(t.TempDir())
	open(t, values, Commands{}).pass(t, true, 1, 2)
	open(t, values, rewind(1, time.Time{})).wantAt(t, 2)
}

func TestTrailKeepsItsStartAndTheLastWeeks(t *testing.T) {
	const day = 24 * 60
	values := store.InFolder(t.TempDir())
	open(t, values, Commands{}).pass(t, false, 0, day, 10*day, 40*day)
	open(t, values, rewind(1, minute(11*day))).wantAt(t, 10*day)
	open(t, values, rewind(2, minute(2*day))).wantAt(t, 0)
}

func TestNewerCheckpointHalts(t *testing.T) {
	l := &checkpointStore{values: store.InFolder(t.TempDir()), folder: "progress/f"}
	must(t, l.values.Put(t.Context(), "progress/f/checkpoint", statefile.Encode(checkpointVersion+1, checkpoint{})))
	if err := l.load(t.Context(), Commands{}); !change.IsHalt(err) || !errors.Is(err, statefile.ErrNewer) {
		t.Fatalf("got %v", err)
	}
}

func TestOnlyRoutineCheckpointsAreHeldBack(t *testing.T) {
	values := store.InFolder(t.TempDir())
	l := open(t, values, Commands{})
	l.gap = time.Hour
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
