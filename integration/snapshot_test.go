package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// seed loads a snapshot into an empty server, and returns that.
func (w *weave) seed(s *server) *server {
	w.t.Helper()
	path := filepath.Join(w.t.TempDir(), "snapshot.sql")
	w.command("snapshot", "--out", path)
	file, err := os.Open(path)
	must(w.t, err)
	defer file.Close()
	must(w.t, s.Script(file))
	return s
}

func TestSnapshotKeepsEveryValueAndObject(t *testing.T) {
	t.Parallel()
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			node := startServer(t, version)
			script, err := os.Open("testdata/snapshot.sql")
			must(t, err)
			defer script.Close()
			must(t, node.Script(script))
			w := serve(t, asRoot("rw1", node.Port))
			replica := w.seed(startServer(t, version, "--default-time-zone=+05:00"))
			replica.MustExec(t, "SET GLOBAL time_zone = '+00:00'")
			wantSameRows(t, replica, node, "zoo")
			for _, query := range []string{
				"SELECT f + 0e0 FROM zoo.kinds ORDER BY id", "SELECT HEX(sj), e + 0 FROM zoo.kinds ORDER BY id", "SELECT * FROM zoo.a_view", "SELECT zoo.twice(2)",
				"SELECT trigger_name, action_order, sql_mode FROM information_schema.triggers WHERE trigger_schema = 'zoo' ORDER BY 1",
				"SELECT routine_name, routine_definition FROM information_schema.routines WHERE routine_schema = 'zoo' ORDER BY 1",
			} {
				if got, want := replica.MustQuery(t, query), node.MustQuery(t, query); len(want) == 0 || fmt.Sprint(got) != fmt.Sprint(want) {
					t.Errorf("%s: got %v, want %v", query, got, want)
				}
			}
			wantValue(t, replica, "SELECT status FROM information_schema.events", "DISABLED")
			w.feed(replica)
			w.command("verify", "--target", target(replica))

			// Every kind of key names its row.
			replica.MustExec(t, "UPDATE zoo.kinds SET f = 1.2345679 WHERE id = 1", "DELETE FROM zoo.wide WHERE n = 4999",
				"UPDATE zoo.wide SET v = 0 WHERE n = 12000", "INSERT INTO zoo.heap VALUES (1), (1)")
			report := decode[verification](t, run(t, "verify", "--json", "--target", target(replica), "--config", w.configFile()).stdout)
			wantDifferences(t, report, "heap  differs", "kinds `id` = 1 differs",
				"wide `e` = 1 AND `name` = _latin1 x'e9' AND `n` = 12000 differs", "wide `e` = 2 AND `name` = 'B' AND `n` = 4999 missing")
		})
	}
}

type verification struct {
	Rows        int
	Differences []struct{ DB, Table, Key, Kind, Detail string }
}

func wantDifferences(t *testing.T, report verification, want ...string) {
	t.Helper()
	var got []string
	for _, d := range report.Differences {
		got = append(got, d.Table+" "+d.Key+" "+d.Kind)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the differences are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestSnapshotAndVerifyWhileWritesAndHandoffsGoOn(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := manageAllBut(t, []string{"big"}, a, b)
	tables := []string{"north.a", "north.b"}
	a.MustExec(t, slices.Concat([]string{"CREATE DATABASE north"}, bank.Open(tables[0]), bank.Open(tables[1]))...)
	createTable(t, b, "big")
	b.MustExec(t, insertMany("big", 30_000), "CREATE TABLE big.log (n INT)")
	m.command("handoff", "north", "--to", "rw1")
	m.command("handoff", "north.b", "--to", "rw2")

	// The writers wait for the appliers now and then. On a busy machine they would outrun them, and a handoff is refused for lag.
	keepPace := func(n int) error {
		if n%10 != 0 {
			return nil
		}
		for i, node := range m.nodes {
			set, err := m.nodes[1-i].Value("SELECT @@GLOBAL.gtid_executed")
			if err == nil {
				err = node.WaitFor(set)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	load := newBackground(t)
	for i, table := range tables {
		c := &bank.Client{Nodes: m.nodes, Random: random(t, 10+i)}
		defer c.Close()
		load.repeat(10*time.Millisecond, func(_ *rand.Rand, n int) error {
			if err := keepPace(n); err != nil {
				return err
			}
			return c.Transfer(context.WithoutCancel(load.ctx), table, int64(bank.Accounts+n), n%5 == 0)
		})
	}
	load.repeat(20*time.Millisecond, func(_ *rand.Rand, n int) error { // nobody owns these
		if err := keepPace(n); err != nil {
			return err
		}
		return b.Exec(fmt.Sprintf("UPDATE big.t SET v = %d WHERE id = 5", n), "INSERT INTO big.log VALUES (1)")
	})
	load.repeat(300*time.Millisecond, func(_ *rand.Rand, n int) error {
		if out := run(t, "handoff", "north", "--to", channelOf(n%2), "--config", m.configFile()); out.exit != 0 {
			return fmt.Errorf("%s", out.stderr)
		}
		return nil
	})
	replica := m.seed(borrowServer(t))
	for _, table := range tables {
		wantValue(t, replica, bank.Audit(table), "1")
	}
	wantValue(t, replica, "SELECT COUNT(*) FROM information_schema.triggers WHERE trigger_schema = 'north'", "0")
	wantValue(t, replica, "SELECT options FROM information_schema.schemata_extensions WHERE schema_name = 'north'", "")
	m.feed(replica)
	for range 3 {
		wantWords(t, m.command("verify", "--target", target(replica)), "equals", "4 tables")
	}

	replica.MustExec(t, "UPDATE big.t SET v = 'x' WHERE id = 2000", "DELETE FROM big.t WHERE id = 2001", "INSERT INTO big.t VALUES (99999, '')",
		"INSERT INTO north.a (id) VALUES (0)", "CREATE TABLE north.stray (id INT)")
	out := run(t, "verify", "--json", "--target", target(replica), "--config", m.configFile())
	if out.exit != 1 {
		t.Errorf("exit status %d: %s", out.exit, out.stderr)
	}
	wantDifferences(t, decode[verification](t, out.stdout),
		"t `id` = 2000 differs", "t `id` = 2001 missing", "t `id` = 99999 extra", "a `id` = 0 extra", "stray  extra")
	wantWords(t, m.refused("verify", "big.t", "--limit", "1", "--target", target(replica)), "`id` = 2000", "in v", "not compared")
	load.finish()
	m.converge([]string{"north"})
	wantSameRows(t, replica, a, "north.b")
}

func TestSnapshotOfAPlainFanIn(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	createTable(t, a, "east")
	createTable(t, b, "west")
	for i, node := range []*server{a, b} {
		node.MustExec(t, "CREATE DATABASE IF NOT EXISTS sharded", "CREATE TABLE IF NOT EXISTS sharded.t (id INT PRIMARY KEY, v LONGBLOB)")
		insert(t, node, "sharded", 1000000*i, 1000000*i)
		purge(t, node)
	}
	w := serve(t, asRoot("east", a.Port), asRoot("west", b.Port))
	load := newBackground(t)
	load.repeat(5*time.Millisecond, func(_ *rand.Rand, n int) error {
		return a.Exec(fmt.Sprintf("INSERT INTO east.t (id) VALUES (%d)", n), fmt.Sprintf("INSERT INTO sharded.t (id) VALUES (%d)", n))
	})
	load.repeat(5*time.Millisecond, func(_ *rand.Rand, n int) error { return b.Exec(fmt.Sprintf("INSERT INTO west.t (id) VALUES (%d)", n)) })
	replica := w.feed(w.seed(borrowServer(t)))
	w.command("verify", "--target", target(replica))
	load.finish()
	wantSameRows(t, replica, a, "east")
	wantSameRows(t, replica, b, "west")
	wantValue(t, replica, "SELECT COUNT(*) - 1 FROM sharded.t", a.MustValue(t, "SELECT COUNT(*) FROM sharded.t"))

	replica.MustExec(t, "DELETE FROM sharded.t WHERE id = 1000000")
	wantWords(t, w.refused("verify", "--target", target(replica)), "sharded.t", "`id` = 1000000", "missing")
	if message := w.refused("verify", "--target", "root:pa:ss@word@"+replica.Addr()); !strings.Contains(message, "refused the login") || strings.Contains(message+w.stderr(), "pa:ss") {
		t.Errorf("a wrong password gives: %s", message)
	}
}

func TestDDLDuringASnapshotMakesItStartAgain(t *testing.T) {
	t.Parallel()
	for name, ddl := range map[string]string{
		"a column is added": "ALTER TABLE shop.u ADD c INT DEFAULT 5",
		"two tables swap":   "RENAME TABLE shop.u TO shop.x, shop.t TO shop.u, shop.x TO shop.t",
		"one is truncated":  "TRUNCATE shop.u",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var wire tripwire
			node := borrowServer(t)
			createShop(t, node)
			node.MustExec(t, "INSERT INTO shop.t (id) VALUES (1)", "INSERT INTO shop.u (id) VALUES (2)")
			w := serve(t, asRoot("rw1", wire.before(t, node)))
			var errDDL error
			done := false
			wire.arm(false, func(_ *server, s string) bool {
				if strings.Contains(s, "SELECT 1 FROM `shop`.") && !done { // just before the first table is read
					done, errDDL = true, node.Exec(ddl)
				}
				return false
			}, nil)
			replica := w.feed(w.seed(borrowServer(t)))
			wire.arm(false, nil, nil)
			if !done || errDDL != nil {
				t.Fatalf("the DDL ran: %v, %v", done, errDDL)
			}
			wantSameRows(t, replica, node, "shop")
		})
	}
}

func TestVerifySeesWhatKeysAndNumbersHide(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	m := manage(t, a, b)
	createShop(t, a)
	createTable(t, a, "gone")
	a.MustExec(t, "ALTER TABLE shop.u ADD e ENUM('x', 'y')", "INSERT INTO shop.u (id, e) VALUES (1, 'x')", "INSERT INTO shop.t (id) VALUES (1)")
	m.command("handoff", "gone", "--to", "rw1")
	a.MustExec(t, "DROP DATABASE gone")
	unsubscribe(t, b) // one node is enough
	replica := m.feed(m.seed(borrowServer(t)))
	createTable(t, replica, "gone")
	createTable(t, replica, "its_own")
	replica.MustExec(t, "ALTER TABLE shop.t DROP PRIMARY KEY", "INSERT INTO shop.t (id) VALUES (1)",
		"ALTER TABLE shop.u MODIFY e ENUM('y', 'x')", "UPDATE shop.u SET e = 'y'")
	wantDifferences(t, decode[verification](t, run(t, "verify", "--json", "--target", target(replica), "--config", m.configFile()).stdout),
		"t  extra", "t `id` = 1 differs", "u  differs")

	a.MustExec(t, "CREATE VIEW shop.v AS SELECT id FROM shop.u", "DROP TABLE shop.u")
	wantWords(t, m.refused("snapshot", "--out", filepath.Join(m.dir, "out.sql")), "view shop.v", "gone")
	if left, _ := filepath.Glob(filepath.Join(m.dir, "out.sql*")); len(left) > 0 {
		t.Errorf("a failed snapshot left %v", left)
	}
}
