//go:build interop

package interop

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// The story's tables. shop moves from east to west, and blog is only ever on west.
const (
	orders = "shop.orders"
	posts  = "blog.posts"
)

// columns are those of both tables, though only orders gets the last.
var columns = []string{"id", "label", "step", "note"}

// reader is a client under test.
type reader struct {
	name string
	// received returns all that the client has delivered, or why it will deliver no more.
	received func() ([]change, error)
	// resume, if set, is called after binweave has come back, with where its log ended before.
	resume func(point)
}

// story writes to a cluster, and remembers what its readers are to deliver.
type story struct {
	*cluster
	readers []reader
	written []change
	rows    map[string][]row // of each table, by rising id
	steps   int
	altered bool
}

// newStory returns once the global log has the empty tables. The flags go to both nodes.
func newStory(t *testing.T, flags ...string) *story {
	t.Helper()
	s := &story{cluster: newCluster(t, flags...), rows: map[string][]row{}}
	const definition = " (id INT PRIMARY KEY, label VARCHAR(3000), step BIGINT NOT NULL)"
	for _, node := range []*mysqltest.Server{s.east, s.west} {
		node.MustExec(t, "CREATE DATABASE IF NOT EXISTS binweave", mysqltest.SequenceTable)
	}
	s.sequenceEvent(s.east, 1, "lock", 0)
	s.run(s.east, "CREATE DATABASE shop", "CREATE TABLE "+orders+definition)
	s.run(s.west, "CREATE DATABASE blog", "CREATE TABLE "+posts+definition)
	s.waitForMerge()
	return s
}

// play tells the story to the readers, which have started at or before the log's end.
func (s *story) play() {
	s.t.Helper()
	eventually(s.t, "the clients starting their dumps", func() (bool, error) {
		for _, r := range s.readers {
			if _, err := r.received(); err != nil {
				return false, fmt.Errorf("%s: %w", r.name, err)
			}
		}
		return s.dumps() == len(s.readers), nil
	})
	s.write(s.east, orders)
	s.waitForMerge()
	s.write(s.west, posts)
	s.check("the first writes")

	// The new owner's writes reach binweave before the old owner's last.
	s.ask("STOP REPLICA FOR CHANNEL 'east'")
	s.write(s.east, orders)
	s.sequenceEvent(s.east, 2, "unlock", 0)
	s.sequenceEvent(s.west, 3, "lock", 2)
	s.write(s.west, orders)
	eventually(s.t, "west waiting for the unlock", func() (bool, error) {
		return strings.Contains(s.ask("SHOW REPLICA STATUS FOR CHANNEL 'west'")[0]["Replica_SQL_Running_State"], "unlock 2"), nil
	})
	s.ask("START REPLICA FOR CHANNEL 'east'")
	s.check("a handoff")

	first := s.end().file
	s.ask("FLUSH BINARY LOGS")
	s.west.MustExec(s.t, "FLUSH BINARY LOGS")
	s.write(s.west, orders)
	s.check("a rotation")
	if s.end().file == first {
		s.t.Fatalf("the global log is still in %s", first)
	}

	// From here on, only the owner's schema is right: east keeps the old one.
	s.altered = true
	s.run(s.west, "ALTER TABLE "+orders+" ADD note VARCHAR(20)")
	s.write(s.west, orders)
	s.check("a schema change")

	s.interrupt(func() { must(s.t, s.weave.Stop(syscall.SIGTERM)) })
	s.check("a restart")
	s.interrupt(s.weave.Kill)
	s.check("a crash")
}

// interrupt stops binweave and starts it again. The nodes are written meanwhile, and afterwards.
func (s *story) interrupt(stop func()) {
	s.t.Helper()
	end := s.end()
	stop()
	s.write(s.west, orders)
	s.serve()
	for _, r := range s.readers {
		if r.resume != nil {
			r.resume(end)
		}
	}
	s.write(s.west, posts)
}

// check waits until each reader has delivered all that was written, and nothing else.
func (s *story) check(after string) {
	s.t.Helper()
	s.waitForMerge()
	for _, r := range s.readers {
		var got []change
		err := mysqltest.Poll(func() (done bool, err error) {
			if got, err = r.received(); err != nil {
				return false, err
			}
			return len(got) == len(s.written), startsLike(got, s.written)
		})
		if err != nil {
			s.t.Fatalf("%s, after %s, with %d of %d changes: %v", r.name, after, len(got), len(s.written), err)
		}
	}
}

// startsLike returns an error unless got is the start, or all, of want.
func startsLike(got, want []change) error {
	for i, c := range got {
		if i == len(want) {
			return fmt.Errorf("change %d was never written: %.500s", i+1, c)
		}
		if c.String() != want[i].String() {
			return fmt.Errorf("change %d differs\ngot:  %.500s\nwant: %.500s", i+1, c, want[i])
		}
	}
	return nil
}

// write commits two transactions: one row, and then a mix of statements
// with an insert that takes several events.
func (s *story) write(node *mysqltest.Server, table string) {
	s.t.Helper()
	s.run(node, s.insert(table, "naïve 東京 🧵"))
	long := slices.Repeat([]string{strings.Repeat("long", 700)}, 8)
	s.run(node, "BEGIN", s.insert(table, append(long, "NULL", "")...), s.update(table), s.deleteNewest(table), "COMMIT")
}

func (s *story) step() string {
	s.steps++
	return fmt.Sprint(s.steps)
}

// insert, update and deleteNewest record changes, and return the statement that makes them.
func (s *story) insert(table string, labels ...string) string {
	var tuples []string
	for _, label := range labels {
		id := s.step()
		r := row{"id": id, "label": label, "step": id}
		if s.altered && table == orders {
			r["note"] = "note " + id
		}
		s.rows[table] = append(s.rows[table], r)
		s.written = append(s.written, change{"insert", table, nil, r})
		var values []string
		for _, column := range columns[:len(r)] {
			values = append(values, strings.Replace(mysqltest.Quote(r[column]), "'NULL'", "NULL", 1))
		}
		tuples = append(tuples, "("+strings.Join(values, ", ")+")")
	}
	return "INSERT INTO " + table + " VALUES " + strings.Join(tuples, ", ")
}

// update always changes the oldest row, so that both owners write the same one.
func (s *story) update(table string) string {
	before := maps.Clone(s.rows[table][0])
	if s.altered && table == orders {
		before["note"] = "NULL"
	}
	after := maps.Clone(before)
	after["step"] = s.step()
	s.rows[table][0] = after
	s.written = append(s.written, change{"update", table, before, after})
	return fmt.Sprintf("UPDATE %s SET step = %s WHERE id = %s", table, after["step"], after["id"])
}

func (s *story) deleteNewest(table string) string {
	last := len(s.rows[table]) - 1
	r := s.rows[table][last]
	s.rows[table] = s.rows[table][:last]
	s.written = append(s.written, change{"delete", table, r, nil})
	return "DELETE FROM " + table + " WHERE id = " + r["id"]
}

// run executes statements on a node. West gets east's too, unlogged, so that it can take over.
func (s *story) run(node *mysqltest.Server, statements ...string) {
	s.t.Helper()
	node.MustExec(s.t, statements...)
	if node == s.east {
		s.west.MustExec(s.t, append([]string{"SET sql_log_bin = 0"}, statements...)...)
	}
}

func (s *story) sequenceEvent(node *mysqltest.Server, seq int, action string, after int) {
	s.t.Helper()
	node.MustExec(s.t, fmt.Sprintf(
		"INSERT INTO binweave.sequence_events (seq, action, db, after_seq) VALUES (%d, '%s', 'shop', %d)", seq, action, after))
}
