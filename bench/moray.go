package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

const morayMemoryTarget = 512 // MiB

// Moray's loads leave their rows behind, so that the target can be compared with the node.
var (
	morayOLTP = load{name: "OLTP", engine: "InnoDB", size: 1750, target: 3, preloaded: 100_000, transaction: "START TRANSACTION; " +
		"SET @a = 1 + FLOOR(RAND() * 100000), @b = 1 + FLOOR(RAND() * 100000), @c = 1 + FLOOR(RAND() * 100000); " +
		"UPDATE t SET k = k + 1 WHERE id = @a; UPDATE t SET c = RPAD(i, 119, 'd') WHERE id = @b; " +
		"DELETE FROM t WHERE id = @c; INSERT INTO t VALUES " + row("@c") + "; COMMIT"}
	morayInserts = load{name: "inserts", engine: "InnoDB", size: oneRow.size, target: 6, transaction: oneRow.transaction}
	morayBulk    = load{name: "bulk", engine: "InnoDB", size: bulk.size, target: 1, transaction: bulk.transaction}
)

// carriage is what Moray's runs on one backlog took.
type carriage struct {
	rate, cpu, peakRSS samples
	// last is how long the latest run took.
	last time.Duration
}

// morayRate races Moray against MySQL's own applier, each into a durable server.
func (b *bench) morayRate(l load) error {
	from, err := makeBacklog(1, l, b.size/5)
	if err != nil {
		return err
	}
	defer from.close()
	var ours carriage
	var theirs samples
	err = b.repeat(
		func() error {
			return b.carry(from, &ours, nil, from.sameRows)
		},
		func() error {
			r, _, err := receive(from, from.ports()...)
			if err != nil {
				return err
			}
			defer r.Close()
			rate, err := r.apply("InnoDB", durable, 16, max(b.applyTime(), ours.last))
			theirs.add(rate)
			return err
		})
	if err == nil {
		b.add(
			figure{measure: "Moray, " + l.name + ": against MySQL's applier", unit: "k txn/s", ours: ours.rate, theirs: theirs, atLeast: l.target},
			figure{measure: "Moray's CPU, " + l.name, unit: "µs/txn", ours: ours.cpu},
			figure{measure: "Moray's peak memory, " + l.name, unit: "MiB", ours: ours.peakRSS.worst(), atMost: morayMemoryTarget},
		)
	}
	return err
}

func (b *backlog) sameRows(target replica) error {
	want, errWant := b.nodes[0].Checksums(nodeName(0))
	got, err := target.Checksums(nodeName(0))
	if err = errors.Join(errWant, err); err == nil && !maps.Equal(got, want) {
		return fmt.Errorf("the target has %v, and the node %v", got, want)
	}
	return err
}

// morayLarge carries one transaction of twice a backlog's size.
func (b *bench) morayLarge() error {
	from, err := startNodes(1, bulk)
	if err != nil {
		return err
	}
	defer from.close()
	statements := 2 * b.size / bulk.size
	whole := bulk
	whole.transaction = fmt.Sprintf("IF i = 1 THEN START TRANSACTION; END IF; %s; IF i = %d THEN COMMIT; END IF", bulk.transaction, statements)
	if err := from.fill(func(int) error { return whole.write(from.nodes[0], 0, 2*b.size) }); err != nil {
		return err
	} else if from.transactions != 1 {
		return fmt.Errorf("the node has logged %d transactions", from.transactions)
	}
	var ours carriage
	err = b.carry(from, &ours, nil, func(target replica) error {
		got, err := target.Value("SELECT CONCAT_WS(' ', COUNT(*), MIN(id), MAX(id)) FROM " + nodeName(0) + ".t WHERE k = id DIV 1000 % 1000")
		if want := fmt.Sprint(1000*statements, 1000, 1000*statements+999); err == nil && got != want {
			return fmt.Errorf("the target's count and range of rows are %s, not %s", got, want)
		}
		return err
	})
	if err == nil {
		b.add(figure{measure: fmt.Sprintf("Moray's peak memory, a transaction of %s GB", short(float64(from.bytes)/1e9)), unit: "MiB", ours: ours.peakRSS, atMost: morayMemoryTarget})
	}
	return err
}

// moray is a flow with a folder of its own.
type moray struct {
	*mysqltest.Process
	program, dir string
	log          bytes.Buffer
}

func (b *bench) newMoray(source, sink object) (m *moray, err error) {
	m = &moray{program: b.program}
	if m.dir, err = os.MkdirTemp("", "binweave-bench-"); err != nil {
		return nil, err
	}
	text, err := json.Marshal(object{"flows": []object{{"name": "bench", "source": source, "sink": sink}}})
	return m, errors.Join(err, os.WriteFile(filepath.Join(m.dir, "moray.yaml"), text, 0o600),
		os.WriteFile(filepath.Join(m.dir, "schema.sql"), []byte("CREATE TABLE t "+columns), 0o600))
}

func (m *moray) start() (err error) {
	cmd := exec.Command(m.program, "moray", "run", "--config", filepath.Join(m.dir, "moray.yaml"))
	cmd.Stderr = &m.log
	m.Process, err = mysqltest.Spawn(cmd)
	return err
}

// end kills the process, and adds its last words to an error.
func (m *moray) end(err error) error {
	if m.Process != nil {
		m.Kill()
	}
	if err != nil {
		return fmt.Errorf("%w; Moray's log ends:\n%s", err, m.log.Bytes()[max(m.log.Len()-1000, 0):])
	}
	return nil
}

// carry has a new Moray, with default settings, bring a backlog to a new server. It is timed from the start of the process.
// by, if set, returns the sink that leads to the server's.
func (b *bench) carry(from *backlog, into *carriage, by func(sink object) (object, error), check func(target replica) error) error {
	target, err := startReplica(from)
	if err != nil {
		return err
	}
	defer target.Close()
	at := func(s *mysqltest.Server) object {
		return object{"type": "mysql", "host": mysqltest.Host, "port": s.Port, "user": "root", "password": ""}
	}
	source, sink := at(from.nodes[0]), at(target.Server)
	source["schema"] = "schema.sql"
	if by != nil {
		if sink, err = by(sink); err != nil {
			return err
		}
	}
	m, err := b.newMoray(source, sink)
	if err = errors.Join(err, target.prepare("InnoDB", durable)); err != nil {
		return err
	}
	syscall.Sync()

	began := time.Now()
	if err := m.start(); err != nil {
		return err
	}
	err = awaitCarried(target, m.Process)
	into.last = time.Since(began)
	used, errUsed := usageOf(m.Pid())
	if err := m.end(errors.Join(err, errUsed)); err != nil {
		return err
	}
	into.rate.add(float64(from.transactions) / 1e3 / into.last.Seconds())
	into.cpu.add(used.ticks / ticksPerSecond * 1e6 / float64(from.transactions))
	into.peakRSS.add(used.peakRSS)
	return check(target)
}

// awaitCarried returns once the target has committed the progress rows of a whole backlog.
func awaitCarried(target replica, moray *mysqltest.Process) error {
	conn, err := target.Connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	var applied int64
	for progressed := time.Now(); applied < target.backlog.transactions; time.Sleep(50 * time.Millisecond) {
		if moray.Exited() || time.Since(progressed) > 5*mysqltest.WaitLimit {
			return errors.New("the flow is stuck")
		}
		result, err := conn.Execute("SELECT applied FROM moray.progress WHERE applied <> ''")
		if err != nil { // the table is not there yet
			continue
		}
		var sets [][]byte
		for _, row := range result.Values {
			sets = append(sets, row[0].AsString())
		}
		n, err := countGTIDs(string(bytes.Join(sets, []byte(","))))
		if err != nil {
			return err
		} else if n > applied {
			applied, progressed = n, time.Now()
		}
	}
	return nil
}
