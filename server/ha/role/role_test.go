package role

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"pgregory.net/rapid"

	"github.com/binweave/binweave/server/ha/election"
)

var (
	errDisk  = errors.New("no space left")
	errOther = errors.New("bad file")
)

// driver stands for the server "self", whose address is its name.
type driver struct {
	state State
	facts Event
	lines []string
	// reopenFails is the result of the next Reopening, which the driver ends at once.
	reopenFails error
}

func newDriver(lease time.Duration) *driver {
	return &driver{state: State{Self: Self{Name: "self", Address: "self", Lease: lease}}, facts: Event{Now: time.Unix(1e9, 0)}}
}

func (d *driver) next(kind Kind, err error) (actions []Action) {
	e := d.facts
	e.Kind, e.Err, e.DiskFault = kind, err, errors.Is(err, errDisk)
	d.state, actions = Next(d.state, e)
	return actions
}

// report notes the machine's answer to an event.
func (d *driver) report(kind Kind, err error) {
	actions := d.next(kind, err)
	line := string(d.state.Role)
	if d.state.Source != "" {
		line += " of " + d.state.Source
	}
	if d.state.Role == Stopped && d.state.Fault != nil {
		line += " with " + d.state.Fault.Error()
	}
	for _, a := range actions {
		line += ", " + string(a)
	}
	d.lines = append(d.lines, line)
	switch d.state.Role {
	case Reopening:
		err, d.reopenFails = d.reopenFails, nil
		d.report(TaskEnded, err)
	case Active:
		d.facts.Elected = false
	}
}

// TestTranscripts plays testdata, and `go test -rewrite` updates it. The commands are:
//
//	start [etcd] [mirror=SOURCE] [commits=N] [copy] [joined] [error=…]  a new process, with a lease of 2s
//	etcd [leader=NAME] [held] [in-sync=(NAME,…)] [commit=N]             its keys change
//	wait DURATION
//	ready, promote, yield                                               those events
//	end [error=disk|other] [reopen=disk] [elected] [promoted] [superseded] [shutdown]  the task ends
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var d *driver
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			fault := func(key string) error {
				var name string
				data.MaybeScanArgs(t, key, &name)
				return map[string]error{"disk": errDisk, "other": errOther}[name]
			}
			switch data.Cmd {
			case "start":
				d = newDriver(0)
				if data.HasArg("etcd") {
					d.state.Lease = 2 * time.Second
				}
				d.facts.Saved = Saved{Copy: data.HasArg("copy"), JoinedElections: data.HasArg("joined")}
				data.MaybeScanArgs(t, "mirror", &d.facts.Saved.Follows)
				data.MaybeScanArgs(t, "commits", &d.facts.Commits)
				d.report(Started, fault("error"))
			case "etcd":
				keys := &election.State{Held: data.HasArg("held"), Since: d.facts.Now}
				data.MaybeScanArgs(t, "leader", &keys.Leader)
				data.MaybeScanArgs(t, "in-sync", &keys.InSync)
				data.MaybeScanArgs(t, "commit", &keys.Commit)
				keys.Address, d.facts.Etcd = keys.Leader, keys
				d.report(Tick, nil)
			case "wait":
				length, err := time.ParseDuration(data.CmdArgs[0].Key)
				if err != nil {
					t.Fatal(err)
				}
				d.facts.Now = d.facts.Now.Add(length)
				d.report(Tick, nil)
			case "end":
				if data.HasArg("promoted") {
					d.facts.Saved.Promote(true, d.state.hasEtcd())
				}
				if data.HasArg("superseded") {
					d.facts.Saved.Superseded = "another is active"
				}
				d.facts.Elected = d.facts.Elected || data.HasArg("elected")
				d.facts.ShuttingDown, d.reopenFails = data.HasArg("shutdown"), fault("reopen")
				d.report(TaskEnded, fault("error"))
			case "ready", "promote", "yield":
				d.report(Kind(data.Cmd), nil)
			default:
				t.Fatalf("unknown command %s", data.Cmd)
			}
			lines := d.lines
			d.lines = nil
			for _, cause := range []error{d.state.DiskAlarm, d.state.NoLeaderAlarm, d.facts.Saved.TwoActiveAlarm()} {
				if cause != nil {
					condition, _, _ := strings.Cut(cause.Error(), ";")
					lines = append(lines, "alarm: "+condition)
				}
			}
			return strings.Join(lines, "\n")
		})
	})
}

// Whatever happens, one task runs at a time, each request gets its turn, and nobody leads or stands who may not.
func TestInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := newDriver(rapid.SampledFrom([]time.Duration{0, time.Second}).Draw(t, "lease"))
		name, result := rapid.SampledFrom([]string{"", "self", "other"}), rapid.SampledFrom([]error{nil, nil, nil, errDisk, errOther})
		var requested Role
		opened := false
		for kind := Started; d.state.Role != Stopped; kind = rapid.SampledFrom([]Kind{Tick, TaskReady, TaskEnded, TaskEnded, PromoteRequested, YieldRequested}).Draw(t, "event") {
			if role, is := map[Kind]Role{PromoteRequested: Promoting, YieldRequested: Yielding}[kind]; is && d.state.Requested != "" {
				continue
			} else if is {
				requested = role
			}
			f, was := &d.facts, d.state.Role
			f.Now, f.ShuttingDown = f.Now.Add(time.Duration(rapid.IntRange(0, 6).Draw(t, "seconds"))*time.Second), rapid.IntRange(0, 30).Draw(t, "shutdown") == 30
			f.Saved = Saved{Follows: name.Draw(t, "follows"), Copy: rapid.Bool().Draw(t, "copy"), JoinedElections: rapid.Bool().Draw(t, "joined")}
			f.Saved.Superseded = rapid.SampledFrom([]string{"", "", "another is active"}).Draw(t, "superseded")
			f.Commits, f.Elected = rapid.Int64Range(0, 2).Draw(t, "commits"), kind == TaskEnded && rapid.Bool().Draw(t, "elected")
			leader := name.Draw(t, "leader")
			f.Etcd = &election.State{Held: rapid.Bool().Draw(t, "held"), Record: election.Record{Leader: leader, Address: leader, InSync: []string{name.Draw(t, "in sync")}, Commit: 1}}
			actions := d.next(kind, result.Draw(t, "result"))

			s, starts := d.state, slices.Contains(actions, StartTask)
			check := func(ok bool, what string) {
				if !ok {
					t.Fatalf("%s: %s from %s gave %+v, %v", what, kind, was, s, actions)
				}
			}
			check(starts == ((kind == Started || kind == TaskEnded) && s.Role != Stopped), "a task starts just when none runs")
			check(!opened || !slices.Contains(actions, OpenPort), "the port opens once")
			opened = opened || slices.Contains(actions, OpenPort)
			if kind != Started && kind != TaskEnded {
				check(s.Role == was, "the role lasts as long as its task")
				continue
			}
			check(requested == "" || s.Role == requested, "a request comes next")
			requested = ""
			check(was == Reopening || !slices.Contains([]Role{Mirror, Candidate, Active}, s.Role), "the log is reopened before it is written")
			switch {
			case s.Role == Active && s.hasEtcd():
				check(f.Elected, "only a winner leads")
			case s.Role == Active:
				check(f.Saved.Follows == "" && (!f.Saved.Copy || f.Commits == 0), "a copy leads only after a promotion")
				check(f.Saved.Superseded == "", "so does a server that has stepped down")
			case s.Role == Candidate && leader == "":
				check(f.Saved == Saved{}, "only a server that has never followed another is the first leader")
			case s.Role == Candidate:
				check(f.Etcd.Lists("self") && f.Commits > 0 && (!f.Etcd.Held || leader == "self"), "only a server in sync stands, once the lease has ended")
			}
		}
	})
}

func TestSaved(t *testing.T) {
	var s Saved
	for _, step := range []struct {
		what   string
		change func()
		want   Saved
	}{
		{"a restored log", func() { s.Start("", "d1", true) }, Saved{Disk: "d1", MayLackEnd: true}},
		{"a new source", func() { s.Start("a", "d2", true) }, Saved{Disk: "d1", Follows: "a", Configured: "a", MayLackEnd: true}},
		{"copying", s.BeginCopy, Saved{Disk: "d1", Follows: "a", Configured: "a", Copy: true}},
		{"a promotion with etcd", func() { s.Promote(true, true) }, Saved{Disk: "d1", Follows: "a", Configured: "a", Copy: true}},
		{"one without the source", func() { s.Promote(false, false) }, Saved{Disk: "d1", Configured: "a", MayLackEnd: true, Promoted: true}},
		{"a second one before the term", func() { s.Promote(true, false) }, Saved{Disk: "d1", Configured: "a", MayLackEnd: true, Promoted: true}},
		{"the term", func() { s.BeginTerm(false) }, Saved{Disk: "d1", Configured: "a"}},
		{"a restart", func() { s.Start("a", "d3", true) }, Saved{Disk: "d1", Configured: "a"}},
		{"an edited source", func() { s.Start("b", "d4", true) }, Saved{Disk: "d1", Follows: "b", Configured: "b"}},
	} {
		step.change()
		if s != step.want {
			t.Fatalf("after %s: %+v, want %+v", step.what, s, step.want)
		}
	}
}

func TestSavedKeepsItsFormat(t *testing.T) {
	text, err := json.Marshal(Saved{"d", "a", "b", true, 7, true, true, "h", true, true, "s"})
	if want := `{"disk":"d","follows":"a","configured":"b","copy":true,"source_file":7,"usurps":true,"elects":true,` +
		`"head":"h","promoted":true,"witnessed":true,"superseded":"s"}`; string(text) != want || err != nil {
		t.Errorf("got %s, %v", text, err)
	}
}
