package integration

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// mysqlAt is a source or a sink, entered as root.
func mysqlAt(port int) object {
	return object{"type": "mysql", "host": mysqltest.Host, "port": port, "user": "root", "password": ""}
}

// flowOf carries all that one server has in its binlog to another.
func flowOf(name string, from, to *server) object {
	return object{"name": name, "source": mysqlAt(from.Port), "sink": mysqlAt(to.Port).with("workers", 4)}
}

// withSink returns a copy of a flow whose sink has one more key, and withSource likewise.
func (o object) withSink(key string, value any) object {
	return o.with("sink", o["sink"].(object).with(key, value))
}

func (o object) withSource(key string, value any) object {
	return o.with("source", o["source"].(object).with(key, value))
}

// worker is one `binweave moray run` with its folder.
type worker struct {
	t       *testing.T
	program string
	dir     string
	config  object
	env     []string
	process *mysqltest.Process
}

// configureMoray prepares a worker without starting it.
func configureMoray(t *testing.T, flows ...object) *worker {
	t.Helper()
	w := &worker{t: t, program: program, dir: t.TempDir(), config: object{"data_dir": "./data", "flows": flows}}
	t.Cleanup(func() {
		if w.process == nil {
			return
		}
		w.process.Kill()
		if t.Failed() {
			lines := strings.Split(w.stderr(), "\n")
			t.Logf("the log of Moray ends:\n%s", strings.Join(lines[max(0, len(lines)-30):], "\n"))
		}
	})
	return w
}

func runMoray(t *testing.T, flows ...object) *worker {
	t.Helper()
	w := configureMoray(t, flows...)
	w.start()
	return w
}

func (w *worker) configFile() string { return filepath.Join(w.dir, "moray.yaml") }

// writeFile replaces a file beside the configuration in one step, as a running worker may read it.
func (w *worker) writeFile(name, text string) {
	w.t.Helper()
	path := filepath.Join(w.dir, name)
	must(w.t, os.WriteFile(path+".new", []byte(text), 0o600))
	must(w.t, os.Rename(path+".new", path))
}

func (w *worker) writeConfig() {
	w.t.Helper()
	w.writeFile("moray.yaml", string(w.config.json(w.t)))
}

// setFlows changes the configuration, also of a running worker.
func (w *worker) setFlows(flows ...object) {
	w.t.Helper()
	w.config["flows"] = flows
	w.writeConfig()
}

// start does not wait for the process to be ready.
func (w *worker) start() {
	w.t.Helper()
	w.writeConfig()
	log, err := os.OpenFile(filepath.Join(w.dir, "stderr"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(w.t, err)
	defer log.Close()
	cmd := exec.Command(w.program, "moray", "run", "--config", w.configFile())
	cmd.Stderr, cmd.Env = log, append(os.Environ(), w.env...)
	w.process, err = mysqltest.Spawn(cmd)
	must(w.t, err)
}

func (w *worker) wantAlive() {
	w.t.Helper()
	if w.process.Exited() {
		w.t.Fatalf("Moray exited by itself: %v", w.process.Wait())
	}
}

// stop sends SIGTERM, and expects exit status 0.
func (w *worker) stop() {
	w.t.Helper()
	w.wantAlive()
	must(w.t, w.process.Stop(syscall.SIGTERM))
}

func (w *worker) kill() {
	w.t.Helper()
	w.wantAlive()
	w.process.Kill()
}

// stderr is all that the worker has logged, over all its starts.
func (w *worker) stderr() string {
	text, err := os.ReadFile(filepath.Join(w.dir, "stderr"))
	must(w.t, err)
	return string(text)
}

// args is the command line of another `binweave moray` command with this configuration.
func (w *worker) args(args ...string) []string {
	return slices.Concat([]string{"moray"}, args, []string{"--config", w.configFile()})
}

func (w *worker) command(args ...string) string {
	w.t.Helper()
	return succeed(w.t, w.args(args...)...)
}

type flowStatus struct {
	Name         string  `json:"name"`
	Worker       string  `json:"worker"`
	State        string  `json:"state"`
	Error        string  `json:"error"`
	HaltedAt     string  `json:"halted_at"`
	Position     string  `json:"position"`
	LagSeconds   float64 `json:"lag_seconds"`
	Transactions int64   `json:"transactions"`
	Rows         int64   `json:"rows"`
	Conflicts    int64   `json:"conflicts"`
	Echoes       int64   `json:"echoes"`
}

// flows is empty until the worker has told the store of them.
func (w *worker) flows() []flowStatus {
	w.t.Helper()
	out := run(w.t, w.args("status", "--json")...)
	if out.stdout == "" {
		return nil
	}
	return decode[struct{ Flows []flowStatus }](w.t, out.stdout).Flows
}

// poll fails the test if the worker dies, and shows the status if it gives up.
func (w *worker) poll(what string, done func(flows []flowStatus) bool) {
	w.t.Helper()
	var last []flowStatus
	if err := mysqltest.Poll(func() (bool, error) {
		w.wantAlive()
		if last = w.flows(); done(last) {
			return true, nil
		}
		time.Sleep(100 * time.Millisecond) // each look is a process
		return false, nil
	}); err != nil {
		w.t.Fatalf("%s: %v; the status is %+v", what, err, last)
	}
}

// waitForFlow returns a flow's status once it is as wanted.
func (w *worker) waitForFlow(name, what string, done func(flowStatus) bool) (found flowStatus) {
	w.t.Helper()
	w.poll("flow "+name+" "+what, func(flows []flowStatus) bool {
		return slices.ContainsFunc(flows, func(f flowStatus) bool { found = f; return f.Name == name && done(f) })
	})
	return found
}

// waitForHalt returns the error of a flow that is halted at a transaction.
func (w *worker) waitForHalt(name, gtid string) string {
	w.t.Helper()
	return w.waitForFlow(name, "halting at "+gtid, func(f flowStatus) bool { return f.State == "halted" && f.HaltedAt == gtid }).Error
}

// haltsWith waits for a halt that has some words, and returns the flow's status.
func (w *worker) haltsWith(name string, words ...string) flowStatus {
	w.t.Helper()
	status := w.waitForFlow(name, "halting", func(f flowStatus) bool { return f.State == "halted" })
	wantWords(w.t, status.Error, words...)
	return status
}

// checkFails expects `moray check` to find an error that has some words.
func (w *worker) checkFails(name string, words ...string) {
	w.t.Helper()
	out := run(w.t, w.args("check", name)...)
	if out.exit != 1 {
		w.t.Errorf("moray check passes %s: %s", name, out.stdout)
	}
	wantWords(w.t, out.stdout, words...)
}

// waitPast returns once a flow is no longer halted, and its checkpoint has a GTID set.
func (w *worker) waitPast(name, gtidSet string) {
	w.t.Helper()
	w.waitForFlow(name, "passing "+gtidSet, func(f flowStatus) bool { return f.State != "halted" && contains(w.t, f.Position, gtidSet) })
}

// waitUnhalted is poll, for a wait that any halt fails.
func (w *worker) waitUnhalted(what string, done func(flows []flowStatus) bool) {
	w.t.Helper()
	w.poll(what, func(flows []flowStatus) bool {
		for _, f := range flows {
			if f.State == "halted" {
				w.t.Fatalf("%s: flow %s halted: %s", what, f.Name, f.Error)
			}
		}
		return done(flows)
	})
}

// waitFor returns once a flow's checkpoint has a GTID set. Any halt fails the test.
func (w *worker) waitFor(name, gtidSet string) {
	w.t.Helper()
	w.waitUnhalted("applying "+gtidSet, func(flows []flowStatus) bool {
		return slices.ContainsFunc(flows, func(f flowStatus) bool {
			return f.Name == name && f.State == "streaming" && contains(w.t, f.Position, gtidSet)
		})
	})
}

// wantCarried waits until a flow has applied all that the source has, and compares the rows of databases or tables.
func (w *worker) wantCarried(name string, from, to *server, names ...string) {
	w.t.Helper()
	w.waitFor(name, executed(w.t, from))
	wantEqualRows(w.t, from, to, names...)
}

// waitForEqualRows is for a source whose GTIDs do not tell when a flow is done.
func (w *worker) waitForEqualRows(from, to *server, names ...string) {
	w.t.Helper()
	w.waitUnhalted(fmt.Sprint("the rows of ", names, " arriving"), func([]flowStatus) bool {
		got, err := to.Checksums(names...)
		want, failed := from.Checksums(names...)
		return err == nil && failed == nil && len(want) > 0 && maps.Equal(got, want)
	})
}

func wantEqualRows(t *testing.T, from, to *server, names ...string) {
	t.Helper()
	got, want := checksums(t, to, names...), checksums(t, from, names...)
	for table, sum := range want {
		if got[table] == sum {
			delete(got, table)
			delete(want, table)
		}
	}
	if len(got)+len(want) > 0 {
		t.Fatalf("the target's rows differ\ntarget: %v\nsource: %v", got, want)
	}
}
