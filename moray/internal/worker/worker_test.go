package worker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap/zaptest"

	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/roster"
	"github.com/binweave/binweave/moray/internal/store"
)

// stage is a worker whose engines connect to nothing, and do as the test says.
type stage struct {
	t       *testing.T
	file    string
	store   *store.Store
	engines atomic.Int32
	// Each flow that runs takes what it is to do from the channel of its name.
	cues map[string]chan func() error
}

type actor struct {
	*stage
	status atomic.Pointer[flow.Status]
}

func (a *actor) Run(ctx context.Context, cfg config.Flow, _ flow.Commands) error {
	a.status.Store(&flow.Status{State: flow.Streaming, Position: string(cfg.Source.MySQL.Password)})
	select {
	case <-ctx.Done():
		return nil
	case cue := <-a.cues[cfg.Name]:
		return cue()
	}
}

func (a *actor) Status() flow.Status { return *a.status.Load() }

func flowText(name, password string) string {
	return fmt.Sprintf("  - {name: %s, source: {type: mysql, host: 127.0.0.1, port: 1, user: u, %s}, sink: {type: mysql, host: 127.0.0.1, port: 2, user: u}}\n", name, password)
}

var twoFlows = "flows:\n" + flowText("a", "password: one") + flowText("b", "password: one")

func newStage(t *testing.T, text string) *stage {
	s := &stage{t: t, file: filepath.Join(t.TempDir(), "moray.yaml"), cues: map[string]chan func() error{"a": make(chan func() error, 2)}}
	s.write(s.file, text)
	cfg, err := config.LoadMorayStore(s.file)
	s.must(err)
	s.store = store.Open(cfg.Store, cfg.DataDir)
	t.Cleanup(s.store.Close)
	return s
}

func (s *stage) write(path, text string) { s.must(os.WriteFile(path, []byte(text), 0o600)) }

func (s *stage) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *stage) start() (stop func()) {
	cfg, err := config.LoadMoray(s.file)
	s.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		defer close(done)
		done <- Run(ctx, Options{s.file, cfg, zaptest.NewLogger(s.t), func(flow.Options) Engine {
			a := &actor{stage: s}
			a.status.Store(&flow.Status{})
			s.engines.Add(1)
			return a
		}})
	}()
	stop = func() { cancel(); s.must(<-done) }
	s.t.Cleanup(stop)
	return stop
}

func (s *stage) await(what string, done func(*roster.Roster) bool) (r *roster.Roster) {
	s.t.Helper()
	if err := mysqltest.Poll(func() (_ bool, err error) {
		r, err = roster.Read(s.t.Context(), s.store)
		return err == nil && done(r), err
	}); err != nil {
		s.t.Fatalf("%s: %v", what, err)
	}
	return r
}

// want waits for a flow's state, position and error, in that order, to have the words.
func (s *stage) want(name string, words ...string) *roster.Roster {
	s.t.Helper()
	return s.await(fmt.Sprint(name, words), func(r *roster.Roster) bool {
		e := r.Entry(name)
		all := fmt.Sprint(e.Status().State, " ", e.Status().Position, " ", e.Status().Error)
		for _, word := range words {
			if !strings.Contains(all, word) {
				return false
			}
		}
		return e.Holder == nil || e.Holder.CommandsDigest == roster.Digest(e.Commands)
	})
}

func (s *stage) give(name string, order any) {
	s.must(roster.PutCommand(s.t.Context(), s.store, name, order))
}

func (s *stage) wantEngines(n int32) {
	s.t.Helper()
	if got := s.engines.Load(); got != n {
		s.t.Fatalf("%d engines were made, want %d", got, n)
	}
}

func TestPanicHaltsOneFlow(t *testing.T) { synctest.Test(t, testPanicHaltsOneFlow) }

func testPanicHaltsOneFlow(t *testing.T) {
	s := newStage(t, twoFlows)
	s.start()
	s.cues["a"] <- func() error { panic("an invariant") }
	s.want("a", "halted", "an invariant", "moray resume a")
	s.want("b", "streaming")
	s.give("a", roster.Run{Given: time.Now()})
	s.want("a", "streaming")
	s.wantEngines(3)
}

func TestDeposedFlowWaitsForAnOperator(t *testing.T) {
	play := func(t *testing.T, store string, retakes int32) {
		s := newStage(t, "flows:\n"+flowText("a", "password: one")+store)
		for range 1 + retakes {
			s.cues["a"] <- func() error { return change.ErrDeposed }
		}
		s.start()
		s.want("a", "halted", "another process")
		s.give("a", flow.Rewind{Given: time.Now()})
		s.want("a", "halted", "another process")
		s.wantEngines(1 + retakes)
		s.give("a", roster.Run{Given: time.Now()})
		s.want("a", "streaming")
		s.wantEngines(2 + retakes)
	}
	t.Run(config.TypeFile, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { play(t, "", 0) }) })
	t.Run(config.TypeEtcd, func(t *testing.T) {
		play(t, fmt.Sprintf("store: {type: etcd, lease: 30s, endpoints: ['127.0.0.1:%d']}\n", servicetest.Etcd(t).Port), 1)
	})
}

func TestStoreFollowsTheFile(t *testing.T) { synctest.Test(t, testStoreFollowsTheFile) }

func testStoreFollowsTheFile(t *testing.T) {
	s := newStage(t, twoFlows)
	stop := s.start()
	s.want("b", "streaming one")

	s.write(s.file, twoFlows+"    lisp: x\n")
	s.await("the fault shown", func(r *roster.Roster) bool { return strings.Contains(r.Workers["only"].Error, "moray.yaml:4") })
	s.want("a", "streaming one")

	secret := filepath.Join(filepath.Dir(s.file), "secret")
	s.write(secret, "two\n")
	s.write(s.file, "flows:\n"+flowText("a", "password_file: secret")+flowText("c", "password: one"))
	s.want("b", "stopped one")
	r := s.want("a", "streaming two")
	if d := string(r.Flows["a"].Definition); strings.Contains(d, "two") || r.Workers["only"].Error != "" || fmt.Sprint(r.Defined()) != "[a c]" {
		t.Errorf("the store has %v and %v, with %s", r.Workers, r.Defined(), d)
	}
	s.write(secret, "three\n")
	s.want("a", "streaming three")
	s.wantEngines(3)

	stop()
	s.write(s.file, "log_level: info\n")
	s.must(os.Remove(secret))
	stop = s.start()
	s.want("c", "streaming one")
	s.want("a", "halted", secret)

	stop()
	s.write(s.file, "flows:\n"+flowText("b", "password: one"))
	s.start()
	if r := s.want("b", "streaming"); fmt.Sprint(r.Defined()) != "[b]" {
		t.Errorf("flows that left the file while no worker ran are still defined: %v", r.Defined())
	}
}

func TestFileThatIsBeingWrittenIsNotTaken(t *testing.T) {
	s := newStage(t, twoFlows)
	cfg, err := config.LoadMoray(s.file)
	s.must(err)
	f, err := newConfigFile(t.Context(), Options{File: s.file, Config: cfg, Logger: zaptest.NewLogger(t)})
	s.must(err)
	half := "flows:\n" + flowText("a", "password: one")
	for i, step := range []struct {
		text  string
		flows int
	}{{half, 2}, {twoFlows, 2}, {half, 2}, {half, 1}} {
		s.write(s.file, step.text)
		f.due = time.Time{}
		f.reload()
		if len(f.defined) != step.flows {
			t.Fatalf("reading %d leaves %d flows", i, len(f.defined))
		}
	}
}

func TestNewerFormatsHaltOneFlow(t *testing.T) { synctest.Test(t, testNewerFormatsHaltOneFlow) }

func testNewerFormatsHaltOneFlow(t *testing.T) {
	s := newStage(t, twoFlows+flowText("c", "password: one"))
	newer := statefile.Encode(99, "?")
	s.must(s.store.Put(t.Context(), "flows/a", newer))
	s.must(s.store.Put(t.Context(), "orders/b:dance", statefile.Encode(1, true)))
	s.start()
	s.want("b", "halted", "newer binweave")
	s.want("c", "streaming")
	if r := s.want("a", "halted", "newer binweave"); string(r.Flows["a"].Definition) != string(newer) {
		t.Error("the newer definition is overwritten")
	}
	s.wantEngines(1)
}
