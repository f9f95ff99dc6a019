package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// outcome is what a finished command left.
type outcome struct {
	stdout, stderr string
	exit           int
}

// run runs binweave to its end.
func run(t *testing.T, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	process, err := mysqltest.Spawn(cmd)
	must(t, err)
	if err := process.Wait(); cmd.ProcessState.ExitCode() < 0 {
		t.Fatalf("binweave %v: %v\n%s", args, err, &stderr)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeed runs binweave and returns its standard output.
func succeed(t *testing.T, args ...string) string {
	t.Helper()
	out := run(t, args...)
	if out.exit != 0 {
		t.Fatalf("binweave %v: exit status %d\n%s", args, out.exit, out.stderr)
	}
	return out.stdout
}

// fail runs binweave, expects exit status 1 and returns its standard error.
func fail(t *testing.T, args ...string) string {
	t.Helper()
	out := run(t, args...)
	if out.exit != 1 {
		t.Fatalf("binweave %v: exit status %d, want 1\n%s%s", args, out.exit, out.stdout, out.stderr)
	}
	return out.stderr
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in: %s", err, text)
	}
	return value
}

// object is a mapping in binweave.yaml.
type object map[string]any

// with returns a copy that has one more key.
func (o object) with(key string, value any) object {
	o = maps.Clone(o)
	o[key] = value
	return o
}

// byGTID, byPosition and byFiles are the three kinds of channel.
func byGTID(name string, port int) object {
	return object{"name": name, "host": mysqltest.Host, "port": port, "user": mysqltest.ReplUser, "password": mysqltest.ReplPassword}
}
func byPosition(name string, port int) object { return byGTID(name, port).with("auto_position", false) }
func byFiles(name, dir string) object         { return object{"name": name, "binlog_dir": dir} }

// forEachLink runs a test with each kind of channel. east makes one, of that name, for a node.
func forEachLink(t *testing.T, test func(t *testing.T, east func(*server) object)) {
	forEachDump(t, func(t *testing.T, east func(port int) object) {
		test(t, func(node *server) object { return east(node.Port) })
	})
	t.Run("direct read", func(t *testing.T) {
		t.Parallel()
		test(t, func(node *server) object { return byFiles("east", node.DataDir) })
	})
}

// forEachDump is forEachLink for the kinds that connect, perhaps through a proxy.
func forEachDump(t *testing.T, test func(t *testing.T, east func(port int) object)) {
	for name, link := range map[string]func(string, int) object{"by GTID": byGTID, "by position": byPosition} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(port int) object { return link("east", port) })
		})
	}
}

// weave is one `binweave serve` with its folder. Changes to config count from the next start.
type weave struct {
	t       *testing.T
	dir     string
	port    int
	config  object
	process *mysqltest.Process
}

// The user of every test server who may read the nodes' tables, and is no admin.
const (
	readerUser     = "reader"
	readerPassword = "reader-s3cret"
)

// configure prepares a server without starting it.
func configure(t *testing.T, channels ...object) *weave {
	t.Helper()
	port, err := mysqltest.ReservePort()
	must(t, err)
	w := &weave{t: t, dir: t.TempDir(), port: port, config: object{
		"data_dir":  "./data",
		"listen":    fmt.Sprintf("%s:%d", mysqltest.Host, port),
		"server_id": port,
		"users": []object{
			{"name": mysqltest.ReplUser, "password": mysqltest.ReplPassword, "role": "replica"},
			{"name": "admin", "password": "admin-s3cret", "role": "admin"},
			{"name": readerUser, "password": readerPassword, "role": "replica", "read_data": true},
		},
		"channels": channels,
	}}
	t.Cleanup(func() {
		if w.process == nil {
			return
		}
		w.process.Kill()
		if t.Failed() {
			lines := strings.Split(w.stderr(), "\n")
			t.Logf("the log of binweave %d ends:\n%s", port, strings.Join(lines[max(0, len(lines)-30):], "\n"))
		}
	})
	return w
}

// serve starts a server and returns once it answers.
func serve(t *testing.T, channels ...object) *weave {
	t.Helper()
	w := configure(t, channels...)
	w.start()
	return w
}

func (w *weave) configFile() string { return filepath.Join(w.dir, "binweave.yaml") }

func (w *weave) writeConfig() {
	w.t.Helper()
	text, err := json.MarshalIndent(w.config, "", "  ")
	must(w.t, err)
	must(w.t, os.WriteFile(w.configFile(), text, 0o600))
}

// spawn starts the process and does not wait for it to be ready.
func (w *weave) spawn() {
	w.t.Helper()
	w.writeConfig()
	log, err := os.OpenFile(filepath.Join(w.dir, "stderr"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(w.t, err)
	defer log.Close()
	cmd := exec.Command(program, "serve", "--config", w.configFile())
	cmd.Stderr = log
	w.process, err = mysqltest.Spawn(cmd)
	must(w.t, err)
}

func (w *weave) start() {
	w.t.Helper()
	w.spawn()
	eventually(w.t, "binweave starting", func() bool {
		w.wantAlive()
		return run(w.t, "status", "--config", w.configFile()).exit == 0
	})
}

func (w *weave) wantAlive() {
	w.t.Helper()
	if w.process.Exited() {
		w.t.Fatalf("binweave exited by itself: %v", w.process.Wait())
	}
}

// stop sends SIGTERM, and expects exit status 0.
func (w *weave) stop() {
	w.t.Helper()
	w.wantAlive()
	must(w.t, w.process.Stop(syscall.SIGTERM))
}

func (w *weave) kill() {
	w.t.Helper()
	w.wantAlive()
	w.process.Kill()
}

// stderr is all that the server has logged, over all its starts.
func (w *weave) stderr() string {
	text, err := os.ReadFile(filepath.Join(w.dir, "stderr"))
	must(w.t, err)
	return string(text)
}

// command runs another binweave command against this server.
func (w *weave) command(args ...string) string {
	w.t.Helper()
	return succeed(w.t, append(args, "--config", w.configFile())...)
}

type status struct {
	Global struct {
		File     string `json:"file"`
		Position int64  `json:"position"`
		GTIDSet  string `json:"gtid_set"`
	} `json:"global"`
	Channels []channelStatus `json:"channels"`
}

type channelStatus struct {
	Name       string `json:"name"`
	State      string `json:"state"`
	Error      string `json:"error"`
	WaitingFor string `json:"waiting_for"`
}

func (w *weave) status() status {
	w.t.Helper()
	return decode[status](w.t, w.command("status", "--json"))
}

// waitUntil polls the status, and shows the last one if it gives up.
func (w *weave) waitUntil(what string, done func(status) bool) {
	w.t.Helper()
	var last status
	if err := mysqltest.Poll(func() (bool, error) { last = w.status(); return done(last), nil }); err != nil {
		w.t.Fatalf("%s: %v; the status is %+v", what, err, last)
	}
}

// waitForChannel returns the channel's status once it is as wanted. Any other halt fails at once.
func (w *weave) waitForChannel(name, what string, done func(channelStatus) bool) (found channelStatus) {
	w.t.Helper()
	w.waitUntil("channel "+name+" "+what, func(s status) bool {
		for _, found = range s.Channels {
			if found.Name != name {
				continue
			}
			if found.State == "halted" && !done(found) {
				w.t.Fatalf("channel %s halted: %s", name, found.Error)
			}
			return done(found)
		}
		w.t.Fatalf("the status has no channel %s: %+v", name, s)
		return false
	})
	return found
}

func (w *weave) waitForState(name, state string) channelStatus {
	w.t.Helper()
	return w.waitForChannel(name, state, func(c channelStatus) bool { return c.State == state })
}

// waitForRetry returns the error of a channel that cannot connect and keeps trying.
func (w *weave) waitForRetry(name string) string {
	w.t.Helper()
	return w.waitForChannel(name, "retrying", func(c channelStatus) bool { return c.State == "connecting" && c.Error != "" }).Error
}

// waitFor returns once the global log has the GTID set. A halted channel fails the test.
func (w *weave) waitFor(gtidSet string) {
	w.t.Helper()
	w.waitUntil("merging "+gtidSet, func(s status) bool {
		if contains(w.t, s.Global.GTIDSet, gtidSet) {
			return true
		}
		for _, c := range s.Channels {
			if c.State == "halted" {
				w.t.Fatalf("channel %s halted: %s", c.Name, c.Error)
			}
		}
		return false
	})
}

// wantUnmerged checks that the global log lacks a transaction.
func (w *weave) wantUnmerged(gtid string) {
	w.t.Helper()
	if set := w.status().Global.GTIDSet; contains(w.t, set, gtid) {
		w.t.Fatalf("%s was merged: the global log has %s", gtid, set)
	}
}

// feed makes the server a replica of the global log, by GTID, and returns it.
func (w *weave) feed(replica *server) *server {
	w.t.Helper()
	must(w.t, replica.Follow(mysqltest.Source{Port: w.port}))
	return replica
}

// feedByPosition is feed, by file and position from the start of the log.
func (w *weave) feedByPosition(replica *server) *server {
	w.t.Helper()
	must(w.t, replica.Follow(mysqltest.Source{Port: w.port, File: "global-bin.000001", Position: 4}))
	return replica
}

// files lists the global log's files, oldest first.
func (w *weave) files() []string {
	w.t.Helper()
	return glob(w.t, filepath.Join(w.dir, "data", "binlog"), "global-bin.[0-9]*")
}

// wantExactly waits for the GTID set, and checks that the files hold each of its
// transactions once and no other. A replica would hide a repeat, by skipping it.
func (w *weave) wantExactly(gtidSet string) {
	w.t.Helper()
	w.waitFor(gtidSet)
	wantEachOnce(w.t, transactions(w.t, w.files()), gtidSet)
}

func (o object) json(t *testing.T) []byte {
	text, err := json.MarshalIndent(o, "", "  ")
	must(t, err)
	return text
}
