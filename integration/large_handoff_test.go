//go:build large

package integration

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// longest keeps the longest of some durations.
type longest struct{ atomic.Int64 }

func (l *longest) since(began time.Time) { l.Store(max(l.Load(), int64(time.Since(began)))) }
func (l *longest) take() time.Duration   { return time.Duration(l.Swap(0)).Round(time.Millisecond) }

// TestLargeDatabaseMoves logs the pause that writers see, and the delay of another database's replication.
// BINWEAVE_TABLES sets the number of tables, and BINWEAVE_MYSQL the version.
func TestLargeDatabaseMoves(t *testing.T) {
	tables, version := int(number(t, cmp.Or(os.Getenv("BINWEAVE_TABLES"), "10000"))), os.Getenv("BINWEAVE_MYSQL")
	flags := []string{"--innodb-file-per-table=OFF", "--innodb-buffer-pool-size=512M"}
	a, b := startServer(t, version, flags...), startServer(t, version, flags...)
	m := manage(t, a, b)
	createTables(t, a, "big", tables)
	createTable(t, a, "east")
	for last := lastGTID(t, a); b.WaitFor(last) != nil; {
		must(t, b.ReplicationError())
	}
	createTable(t, b, "west")
	m.command("handoff", "big", "east", "--to", "rw1")
	m.command("handoff", "west", "--to", "rw2")

	load := newBackground(t)
	var pauses, delays [2]longest
	var written [2]atomic.Int64
	for i, node := range m.nodes {
		load.repeat(100*time.Millisecond, func(_ *rand.Rand, n int) error {
			defer pauses[i].since(time.Now())
			return mysqltest.Poll(func() (bool, error) {
				for _, node := range m.nodes {
					if err := node.Exec(fmt.Sprintf("INSERT INTO big.t%d (id) VALUES (%d)", i, n)); err == nil || !bank.Retryable(err) {
						written[i].Add(1)
						return true, err
					}
				}
				return false, nil
			})
		})
		load.repeat(300*time.Millisecond, func(_ *rand.Rand, n int) error {
			db := []string{"east", "west"}[i]
			if err := node.Exec(fmt.Sprintf("INSERT INTO %s.t (id) VALUES (%d)", db, n)); err != nil {
				return err
			}
			defer delays[i].since(time.Now())
			return mysqltest.Poll(func() (bool, error) {
				count, err := m.nodes[1-i].Value(fmt.Sprintf("SELECT COUNT(*) FROM %s.t WHERE id = %d", db, n))
				return count == "1", err
			})
		})
	}
	for _, move := range [][2]string{{"big.t0", "rw2"}, {"big", "rw2"}, {"big", "rw1"}} {
		t.Log(m.command("handoff", move[0], "--to", move[1], "--dry-run"))
		began := time.Now()
		var stdout, stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), program, "handoff", move[0], "--to", move[1], "--config", m.configFile()) // run would not wait that long
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		if err := cmd.Run(); err != nil {
			t.Fatalf("%v: %s", err, &stderr)
		}
		took := time.Since(began)
		if move[0] == "big.t0" && took > 10*time.Second {
			wantWords(t, stderr.String(), "Preparing the fence triggers of big on rw2")
		}
		for owner, left := m.nodes[map[string]int{"rw1": 0, "rw2": 1}[move[1]]], tables; move[0] == "big" && left > 3; {
			was := left
			eventually(t, "triggers being dropped", func() bool {
				time.Sleep(time.Second) // the count is no light query
				left = int(number(t, fenceTriggers(t, owner, "big")))
				return left != was
			})
		}
		m.waitFor(executed(t, a, b))
		t.Logf("%sIt took %s, and %s with the clean-up. Writers waited %s at most, and other databases were %s late.", &stdout,
			took.Round(time.Millisecond), time.Since(began).Round(time.Second), max(pauses[0].take(), pauses[1].take()), max(delays[0].take(), delays[1].take()))
	}
	load.finish()
	m.converge([]string{"big.t0", "big.t1", "east", "west"})
	for i := range written {
		wantValue(t, a, fmt.Sprint("SELECT COUNT(*) FROM big.t", i), fmt.Sprint(written[i].Load()))
	}
	m.wantWriters("big.t0", "rw2")
	m.wantWriters(fmt.Sprint("big.t", tables-1), "rw1")
}
