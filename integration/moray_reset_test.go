package integration

import (
	"strings"
	"testing"
)

// snapshotFlow copies d under another name, so that several flows can share a target.
func snapshotFlow(name string, from, to *server, autoPosition bool) object {
	return flowOf(name, from, to).with("snapshot", true).with("rename", []object{{"from": "d", "to": name}}).
		withSource("auto_position", autoPosition).withSource("heartbeat", "100ms")
}

// wantHaltedForReset checks that a flow halts, and that its target has only the rows of the snapshot.
func (w *worker) wantHaltedForReset(name string, to *server) {
	w.t.Helper()
	halted := w.waitForFlow(name, "halting", func(f flowStatus) bool {
		wantIDs(w.t, to, name, "1,2,3,4,5")
		return f.State == "halted"
	})
	wantWords(w.t, halted.Error, "reset")
	wantIDs(w.t, to, name, "1,2,3,4,5")
}

func testResetHaltsFlows(t *testing.T, from *server, c resetCase) {
	to := borrowServer(t)
	createTable(t, from, "d")
	insert(t, from, "d", 1, 5)
	c.before(t, from)
	workers := map[string]*worker{}
	for _, state := range []string{"running", "stopped"} {
		workers[state] = runMoray(t, snapshotFlow(state+"_gtid", from, to, true), snapshotFlow(state+"_position", from, to, false))
	}
	for _, w := range workers {
		w.waitUnhalted("streaming", func(flows []flowStatus) bool {
			return len(flows) == 2 && flows[0].State == "streaming" && flows[1].State == "streaming"
		})
	}
	workers["stopped"].stop()
	resetBinlog(t, from)
	c.after(t, from)
	workers["stopped"].start()
	for state, w := range workers {
		w.wantHaltedForReset(state+"_gtid", to)
		w.wantHaltedForReset(state+"_position", to)
	}
}

func TestMorayHaltsAtAResetAfterItsSnapshot(t *testing.T) {
	t.Parallel()
	for _, c := range []resetCase{resetThenWrite, resetOnly, resetOfPurged, resetOfEmpty} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			testResetHaltsFlows(t, borrowServer(t), c)
		})
	}
	t.Run("without GTIDs", func(t *testing.T) {
		t.Parallel()
		testResetHaltsFlows(t, startAnonymous(t), resetThenWrite)
	})
}

func TestMorayHaltsAtAResetDuringItsSnapshot(t *testing.T) {
	t.Parallel()
	for name, killed := range map[string]bool{"while it copies": false, "while it is down": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := borrowServer(t), borrowServer(t)
			createTable(t, from, "d")
			from.MustExec(t, insertMany("d", 30_000), "DELETE FROM d.t WHERE id = 1")
			link := proxyTo(t, from.Port)
			link.HoldAfter(500 << 10)
			w := runMoray(t, flowOf("f", from, to).with("snapshot", true).withSource("port", link.Port))
			w.waitUnhalted("copying", func([]flowStatus) bool { return link.Holding() })
			if strings.Contains(w.stderr(), "the snapshot is complete") {
				t.Fatal("the copy ended before the reset")
			}
			if killed {
				w.kill()
				link.Cut()
			}
			resetBinlog(t, from)
			insert(t, from, "d", 30_001, 30_010)
			link.Release()
			if killed {
				w.start()
			}
			halted := w.waitForFlow("f", "halting", func(f flowStatus) bool {
				if f.State == "streaming" && contains(t, f.Position, executed(t, from)) {
					t.Fatalf("the flow went on to %s", f.Position)
				}
				return f.State == "halted"
			})
			wantWords(t, halted.Error, "reset")
			wantValue(t, to, "SELECT COUNT(*) FROM d.t WHERE id > 30000", "0")
		})
	}
}
