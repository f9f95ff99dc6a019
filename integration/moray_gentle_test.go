package integration

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// repeatUnblocked runs a statement again and again until the returned function is called. The server
// itself fails the statement if a lock or a flush holds it up for two seconds.
func repeatUnblocked(t *testing.T, s *server, statement string) (stop func()) {
	conn, err := s.Connect()
	must(t, err)
	_, err = conn.Execute("SET lock_wait_timeout = 2")
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		defer conn.Close()
		for ctx.Err() == nil {
			if _, err := conn.Execute(statement); err != nil {
				t.Errorf("%s: %v", statement, err)
				return
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestNoSnapshotBlocksATableBehindALongSelect(t *testing.T) {
	t.Parallel()
	for _, busy := range []bool{false, true} {
		t.Run(fmt.Sprint("with commits ", busy), func(t *testing.T) {
			t.Parallel()
			// Under this delay a commit is nearly always under way, so no snapshot can do without a lock.
			source, target := startServer(t, "", "--sync-binlog=1", "--binlog-group-commit-sync-delay=20000"), borrowServer(t)
			createTable(t, source, "d")
			insert(t, source, "d", 1, 3)
			source.MustExec(t, "CREATE TABLE d.counter (id INT PRIMARY KEY, n INT)", "INSERT INTO d.counter VALUES (1, 0), (2, 0), (3, 0)")
			server := serve(t, asRoot("east", source.Port))
			stops := []func(){repeatUnblocked(t, source, "SELECT SLEEP(0.05), (SELECT COUNT(*) FROM d.t)")}
			for id := 1; busy && id <= 3; id++ {
				stops = append(stops, repeatUnblocked(t, source, fmt.Sprint("UPDATE d.counter SET n = n + 1 WHERE id = ", id)))
			}
			var long sync.WaitGroup
			long.Go(func() { _, _ = source.Query("SELECT SLEEP(2) FROM d.t") })
			time.Sleep(300 * time.Millisecond)
			w := runMoray(t, flowOf("f", source, target).with("snapshot", true))
			server.command("snapshot", "--out", t.TempDir()+"/seed.sql")
			long.Wait()
			w.waitForFlow("f", "streaming", func(f flowStatus) bool { return f.State == "streaming" })
			for _, stop := range stops {
				stop()
			}
			w.wantCarried("f", source, target, "d")
		})
	}
}

func TestMoraySnapshotLetsGoOfATableWhileItsTargetStalls(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ columns, engine, statement string }{
		"a write to MyISAM":        {"(id INT PRIMARY KEY, v LONGTEXT)", "MyISAM", "UPDATE d.t SET v = 'new' WHERE id = 1"},
		"DDL on a table in a read": {"(id INT, v LONGTEXT)", "InnoDB", "ALTER TABLE d.t COMMENT 'new'"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, target := borrowServer(t), borrowServer(t)
			source.MustExec(t, "SET sql_log_bin = 0", "CREATE DATABASE d", "CREATE TABLE d.t "+c.columns+" ENGINE="+c.engine)
			target.MustExec(t, "CREATE DATABASE d", "CREATE TABLE d.t "+c.columns)
			source.MustExec(t, "SET sql_log_bin = 0",
				"INSERT INTO d.t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900) SELECT i, REPEAT('x', 100000) FROM n")
			stall, err := target.Connect()
			must(t, err)
			defer stall.Close()
			for _, statement := range []string{"BEGIN", "SELECT * FROM d.t FOR UPDATE"} {
				_, err = stall.Execute(statement)
				must(t, err)
			}
			w := runMoray(t, flowOf("f", source, target).with("snapshot", true).with("ddl", "ignore"))
			eventually(t, "the copy waiting for the target", func() bool {
				return target.MustQuery(t, "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'")[0][1] != "0"
			})
			source.MustExec(t, "SET lock_wait_timeout = 2", c.statement)
			must(t, stall.Rollback())
			w.wantCarried("f", source, target, "d")
		})
	}
}

func TestManyFlowsLeaveATargetItsConnections(t *testing.T) {
	t.Parallel()
	const flows, maxConnections = 30, 40
	source, target := borrowServer(t), startServer(t, "", fmt.Sprint("--max-connections=", maxConnections))
	var all []object
	var dbs []string
	for i := range flows {
		db := fmt.Sprint("d", i)
		createTable(t, source, db)
		source.MustExec(t, "SET cte_max_recursion_depth = 5000", "INSERT INTO "+db+".t (id) WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500) SELECT i FROM n",
			"INSERT INTO "+db+".t (id) SELECT id + 2500 FROM "+db+".t")
		all, dbs = append(all, object{"name": db, "source": mysqlAt(source.Port), "sink": mysqlAt(target.Port), "include": db}), append(dbs, db)
	}
	status := func(name string) int64 {
		return number(t, target.MustQuery(t, "SHOW GLOBAL STATUS LIKE '"+name+"'")[0][1])
	}
	w := runMoray(t, all...)
	carried := func() {
		set := executed(t, source)
		w.waitUnhalted("all flows catching up", func(states []flowStatus) bool {
			return len(states) == flows && !slices.ContainsFunc(states, func(f flowStatus) bool { return !contains(t, f.Position, set) })
		})
		wantEqualRows(t, source, target, dbs...)
	}
	carried()
	if most := status("Max_used_connections"); most > maxConnections/2 {
		t.Errorf("the target has had %d connections of %d", most, maxConnections)
	}
	must(t, mysqltest.Poll(func() (bool, error) { return status("Threads_connected") <= 3, nil })) // the monitor, the checkpoints' and this one
	for _, db := range dbs {
		source.MustExec(t, "DELETE FROM "+db+".t WHERE id > 10", "ALTER TABLE "+db+".t ADD extra INT")
	}
	carried()
}
