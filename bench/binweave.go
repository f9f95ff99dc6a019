package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// object is a mapping in binweave.yaml.
type object = map[string]any

// dumped is the channels that read the nodes over a connection.
func (b *backlog) dumped() (channels []object) {
	for i, node := range b.nodes {
		channels = append(channels, object{"name": nodeName(i), "host": mysqltest.Host, "port": node.Port, "user": mysqltest.ReplUser, "password": mysqltest.ReplPassword})
	}
	return channels
}

// direct is the channels that read the nodes' folders.
func (b *backlog) direct() (channels []object) {
	for i, node := range b.nodes {
		channels = append(channels, object{"name": nodeName(i), "binlog_dir": node.DataDir})
	}
	return channels
}

// weave is `binweave serve`, with default settings but for files of 1 GiB, as the nodes have.
type weave struct {
	program, dir string
	port         int
	started      time.Time
	process      *mysqltest.Process
	conn         *client.Conn
	log          bytes.Buffer
}

func (b *bench) configure(channels []object) (w *weave, err error) {
	w = &weave{program: b.program}
	if w.port, err = mysqltest.ReservePort(); err != nil {
		return nil, err
	}
	text, err := json.Marshal(object{
		"listen": w.port, "max_binlog_size": "1GiB", "channels": append([]object{}, channels...),
		"users": []object{{"name": mysqltest.ReplUser, "password": mysqltest.ReplPassword}},
	})
	if err != nil {
		return nil, err
	}
	if w.dir, err = os.MkdirTemp("", "binweave-bench-"); err != nil {
		return nil, err
	}
	return w, os.WriteFile(filepath.Join(w.dir, "binweave.yaml"), text, 0o600)
}

// serving runs use beside a new server.
func (b *bench) serving(channels []object, use func(*weave) error) error {
	w, err := b.configure(channels)
	if err != nil {
		return err
	}
	defer w.close()
	if err = w.start(); err == nil {
		err = use(w)
	}
	w.kill()
	if err != nil {
		return fmt.Errorf("%w; binweave's log ends:\n%s", err, w.log.Bytes()[max(w.log.Len()-1000, 0):])
	}
	return nil
}

func (w *weave) command(args ...string) *exec.Cmd {
	return exec.Command(w.program, append(args, "--config", filepath.Join(w.dir, "binweave.yaml"))...)
}

// start returns once the server answers.
func (w *weave) start() (err error) {
	cmd := w.command("serve")
	cmd.Stderr, w.started = &w.log, time.Now()
	if w.process, err = mysqltest.Spawn(cmd); err != nil {
		return err
	}
	for !w.process.Exited() && time.Since(w.started) < mysqltest.WaitLimit {
		if w.conn, err = login(w.port); err == nil {
			return nil
		}
		time.Sleep(time.Millisecond)
	}
	return errors.New("binweave does not start")
}

func login(port int) (*client.Conn, error) {
	return client.Connect(fmt.Sprintf("%s:%d", mysqltest.Host, port), mysqltest.ReplUser, mysqltest.ReplPassword, "")
}

func (w *weave) kill() {
	if w.conn != nil {
		w.conn.Close()
	}
	if w.process != nil {
		w.process.Kill()
	}
}

func (w *weave) close() {
	w.kill()
	_ = os.RemoveAll(w.dir) // a leftover temporary folder harms nothing
	syscall.Sync()          // or the next contender would pay for that
}

// await returns once the server offers so many transactions to its readers.
func (w *weave) await(transactions int64) error {
	var merged int64
	for progressed := time.Now(); merged < transactions; time.Sleep(10 * time.Millisecond) {
		n, err := countExecuted(w.conn)
		if err != nil {
			return err
		}
		if n > merged {
			merged, progressed = n, time.Now()
		} else if time.Since(progressed) > 5*mysqltest.WaitLimit {
			return fmt.Errorf("stuck after %d transactions", merged)
		}
	}
	return nil
}

// countExecuted asks binweave or MySQL how many transactions it has.
func countExecuted(conn *client.Conn) (int64, error) {
	result, err := conn.Execute("SELECT @@GLOBAL.gtid_executed")
	if err != nil {
		return 0, err
	}
	text, err := result.GetString(0, 0)
	if err != nil {
		return 0, err
	}
	return countGTIDs(text)
}

// drains is what binweave's runs on one backlog took.
type drains struct {
	rate, megabytes samples // a second: thousands of transactions, and MB
	cpu             samples // µs a transaction
	peakRSS         samples
	written         samples // for each byte merged
}

// measure waits for the whole backlog, timed from the start of the process, and checks the output.
func (d *drains) measure(w *weave, want census) error {
	if err := w.await(want.transactions); err != nil {
		return err
	}
	seconds := time.Since(w.started).Seconds()
	used, err := usageOf(w.process.Pid())
	if err != nil {
		return err
	}
	output, err := takeCensus(filepath.Join(w.dir, "data", "binlog", "global-bin.[0-9]*"))
	if err != nil {
		return err
	}
	d.rate.add(float64(want.transactions-want.sequenceEvents) / 1e3 / seconds)
	d.megabytes.add(float64(want.bytes) / 1e6 / seconds)
	d.cpu.add(used.ticks / ticksPerSecond * 1e6 / float64(want.transactions))
	d.peakRSS.add(used.peakRSS)
	d.written.add(used.written / float64(output.bytes))
	return output.sameAs(want)
}

// drain returns a contender that merges a backlog from empty.
func (b *bench) drain(into *drains, channels []object, want census) func() error {
	return func() error { return b.serving(channels, func(w *weave) error { return into.measure(w, want) }) }
}
