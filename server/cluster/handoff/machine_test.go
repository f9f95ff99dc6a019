package handoff

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
)

// TestTranscripts plays the files in testdata. Each case is "move KIND [may-hand-back]", and then one event a line.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(_ *testing.T, data *datadriven.TestData) string {
			s := state{phase: journalled, kind: moveKind(data.CmdArgs[0].Key), mayHandBack: data.HasArg("may-hand-back")}
			var out strings.Builder
			for e := range strings.FieldsSeq(data.Input) {
				var actions []action
				s, actions = next(s, event(e))
				fmt.Fprintf(&out, "%-9s -> %s", e, s.phase)
				separator := ": "
				for _, a := range actions {
					out.WriteString(separator + string(a))
					separator = ", "
				}
				out.WriteString("\n")
			}
			return out.String()
		})
	})
}

// The nodes of a model.
const (
	oldOwner = iota
	newOwner
)

// model is all that outlives a crash: the nodes, the log and the journal.
type model struct {
	kind                         moveKind // as the journal has it
	ended, unlocked, newOwnerSaw bool
	lockMerged                   bool
	locked, writable             [2]bool
}

// apply returns the model after an action has taken effect, and the event that reports it.
func (m model) apply(a action, s state) (model, event) {
	to := newOwner
	if s.kind == giveBack {
		to = oldOwner
	}
	switch a {
	case raiseFences:
		m.writable[oldOwner] = false
	case writeUnlock:
		m.unlocked = true
	case catchUp:
		m.newOwnerSaw = !m.writable[oldOwner] && (m.unlocked || m.kind == claim)
	case writeLock:
		m.locked[to] = true
	case awaitLock:
		m.lockMerged = m.locked[to]
	case liftFence:
		m.writable[to] = true
	case restoreFences:
		m.writable[oldOwner] = true
	case journalTurnBack:
		m.kind = giveBack
	case journalUndone, journalEnd:
		m.ended = true
	case findUnlock, findLock:
		if a == findLock && !m.locked[to] || a != findLock && !m.unlocked {
			return m, notFound
		}
	}
	return m, succeeded
}

func (m model) violation() string {
	switch {
	case m.locked[oldOwner] && m.locked[newOwner]:
		return "both nodes have locked"
	case m.locked[newOwner] && !m.newOwnerSaw:
		return "the new owner has locked without the old one's writes"
	case m.writable[newOwner] && (!m.lockMerged || m.writable[oldOwner]):
		return "the new owner takes writes too early"
	case m.writable[oldOwner] && (m.unlocked || m.locked[newOwner]) && !m.locked[oldOwner]:
		return "the old owner takes writes after it has given the unit up"
	case m.ended && !m.writable[oldOwner] && !m.writable[newOwner]:
		return "the move has ended without a writable owner"
	}
	return ""
}

// Every action may succeed, or fail before or after its effect. The server may crash at any of them, any number of times.
func TestNoFailureOrCrashMakesTwoWriters(t *testing.T) {
	type visit struct {
		model
		state
		event
	}
	for _, kind := range []moveKind{transfer, claim, takeover} {
		seen, ends := map[visit]bool{}, map[phase]bool{}
		var explore func(v visit, path string)
		explore = func(v visit, path string) {
			if seen[v] {
				return
			}
			seen[v] = true
			if problem := v.violation(); problem != "" {
				t.Fatalf("%s: %s, after%s", kind, problem, path)
			}
			if !v.ended {
				explore(visit{v.model, state{phase: journalled, kind: v.model.kind}, resumed}, path+" crash")
			}
			s, actions := next(v.state, v.event)
			if len(actions) == 0 {
				ends[s.phase] = true
				if s.phase != unfinished && (!v.ended || v.writable[newOwner] != (s.phase == done)) {
					t.Fatalf("%s: it is %s with %+v, after%s", kind, s.phase, v.model, path)
				}
				return
			}
			m, outcome := v.model, succeeded
			for i := 0; i < len(actions) && outcome == succeeded; i++ {
				path += " [" + string(actions[i]) + "]"
				explore(visit{m, s, failed}, path+" failed")
				m, outcome = m.apply(actions[i], s)
				explore(visit{m, s, failed}, path+" lost its answer")
			}
			explore(visit{m, s, outcome}, path)
		}
		explore(visit{model{kind: kind, writable: [2]bool{oldOwner: true}}, state{phase: journalled, kind: kind}, requested}, "")
		if !ends[done] || !ends[aborted] || !ends[unfinished] {
			t.Errorf("%s reaches only %v", kind, ends)
		}
	}
}
