// Package simulation runs a server's log and pipeline over a failing
// disk, in simulated time. docs/simulation.md says what it checks.
package simulation

import (
	"fmt"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const usualSchedules = 1000

// What is counted beside the faults, to show that the schedules get there.
const (
	inRecovery = "faults during recovery"
	inTables   = "faults in Pebble's tables"
	reopened   = "reopenings of the log"
	unwritable = "starts on an unwritable disk"
	survived   = "queues recovered from Pebble"
	respooled  = "prepared XA fetched again"
	spooled    = "large transactions"
	waited     = "locks seen waiting"
	purged     = "purges"
)

// notes holds the counts of all schedules, and the story of the present one.
type notes struct {
	mu     sync.Mutex
	counts map[string]int
	story  strings.Builder
}

func (n *notes) count(what string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.counts[what]++
}

func (n *notes) logf(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	fmt.Fprintf(&n.story, "%s  %s\n", time.Now().Format("04:05.000"), fmt.Sprintf(format, args...))
}

func setting(t *testing.T, name string, usual uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return usual
	}
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s must be a whole number: %v", name, err)
	}
	return value
}

func TestSimulation(t *testing.T) {
	schedules := uint64(usualSchedules)
	if testing.Short() {
		schedules = 10
	}
	first, count := setting(t, "BINWEAVE_SEED", 1), setting(t, "BINWEAVE_SCHEDULES", schedules)
	// Each start allocates megabytes of buffers, and little stays.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	debug.SetTraceback("all")
	t.Setenv("GODEBUG", "tracebacklabels=1")
	dir, notes := t.TempDir(), &notes{counts: map[string]int{}}
	var rerun string
	defer func() {
		if rerun != "" { // also when synctest panics at a goroutine that is left over
			t.Log("rerun:", rerun)
		}
	}()
	for i := range count {
		rerun = fmt.Sprintf("BINWEAVE_SEED=%d BINWEAVE_SCHEDULES=1 go test ./integration/simulation -run TestSimulation -count 100 -failfast", first+i)
		notes.story.Reset()
		// Simulated time stands still while a goroutine spins or waits for a mutex.
		stuck := "the schedule is stuck; rerun: " + rerun
		watchdog := time.AfterFunc(2*time.Minute, func() { panic(stuck) })
		var err error
		// The label puts the seed into the stacks of a panic in any other goroutine.
		pprof.SetGoroutineLabels(pprof.WithLabels(t.Context(), pprof.Labels("rerun", rerun)))
		synctest.Test(t, func(*testing.T) { err = newSchedule(first+i, notes).run(dir) })
		watchdog.Stop()
		if err != nil {
			t.Fatalf("schedule %d, seed %d: %v\n%s", i+1, first+i, err, &notes.story)
		}
	}
	rerun = ""
	var names []string
	for _, k := range kinds {
		names = append(names, k.name)
	}
	for _, name := range append(names, inRecovery, inTables, reopened, unwritable, survived, respooled, spooled, waited, purged) {
		t.Logf("%8d  %s", notes.counts[name], name)
		if notes.counts[name] == 0 && count >= usualSchedules {
			t.Errorf("never happened in %d schedules: %s", count, name)
		}
	}
}
