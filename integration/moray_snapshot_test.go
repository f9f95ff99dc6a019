package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func load(t *testing.T, s *server, script string) {
	t.Helper()
	file, err := os.Open("testdata/" + script)
	must(t, err)
	defer file.Close()
	must(t, s.Script(file))
}

func wantSameAnswers(t *testing.T, from, to *server, queries ...string) {
	t.Helper()
	for _, query := range queries {
		if got, want := to.MustQuery(t, query), from.MustQuery(t, query); len(want) == 0 || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
}

func TestMoraySnapshotKeepsEveryValueAndObject(t *testing.T) {
	t.Parallel()
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			from, to := startServer(t, version), startServer(t, version, "--default-time-zone=+08:00")
			load(t, from, "snapshot.sql")
			load(t, from, "moray_snapshot_values.sql")
			from.MustExec(t, "SET GLOBAL time_zone = '-03:00'")
			purge(t, from)
			w := configureMoray(t, flowOf("f", from, to).with("snapshot", true))
			w.env = []string{"TZ=Europe/Berlin"}
			w.start()
			w.waitFor("f", executed(t, from))

			// A keyless row is found by all its values, and on 5.7 by a document's very bytes. Triggers fire here, and not again.
			from.MustExec(t, fmt.Sprint("UPDATE zoo.docs SET n = n + 1 WHERE n < 5 OR NOT ", from.Is57()), "UPDATE zoo.kinds SET z = 5", "INSERT INTO zoo.a_child VALUES (0)", "INSERT INTO zoo.old VALUES (3)")
			w.waitFor("f", executed(t, from))
			for _, s := range []*server{from, to} {
				s.MustExec(t, "SET GLOBAL time_zone = '+00:00'", "SET sql_log_bin = 0", "INSERT INTO zoo.moods (id, e, s) VALUES (7, 3, 2)", "INSERT INTO zoo.moods (id) VALUES (8)")
			}
			wantEqualRows(t, from, to, "zoo")
			wantSameAnswers(t, from, to,
				"SELECT f + 0e0, HEX(sj), e + 0 FROM zoo.kinds ORDER BY id", "SELECT * FROM zoo.a_view", "SELECT zoo.twice(2)",
				"SELECT HEX(e), HEX(s), HEX(d), HEX(plain), HEX(b) FROM zoo.moods ORDER BY id",
				"SELECT JSON_TYPE(j->'$[0]'), JSON_TYPE(j->'$[1]'), JSON_TYPE(j->'$[2]') FROM zoo.docs ORDER BY n",
				"SELECT trigger_name, action_order, sql_mode, action_statement FROM information_schema.triggers WHERE trigger_schema = 'zoo' ORDER BY 1",
				"SELECT routine_name, routine_definition, sql_mode FROM information_schema.routines WHERE routine_schema = 'zoo' ORDER BY 1",
				"SHOW CREATE DATABASE zoo", "SELECT event_definition, starts FROM information_schema.events")
			wantValue(t, to, "SELECT status LIKE '%_SIDE_DISABLED' OR status = 'SLAVESIDE_DISABLED' FROM information_schema.events", "1")
			if !from.Is57() {
				wantSameAnswers(t, from, to, "SELECT my_row_id, unseen, HEX(smile), HEX(accent) FROM zoo.modern ORDER BY 1")
			}
		})
	}
}

// killWhileCopying ends a worker again and again, each time after it has read some more through the proxy.
// Halfway to each kill it calls meanwhile. It returns with a worker that streams.
func (w *worker) killWhileCopying(p *mysqltest.Proxy, least int, meanwhile func(n int) error) {
	w.t.Helper()
	rnd := random(w.t, 99)
	complete := func() bool { return strings.Contains(w.stderr(), "the snapshot is complete") }
	kills := 0
	for ; ; kills++ {
		disturbed := make(chan error, 1)
		for half := range 2 {
			p.Release()
			p.HoldAfter(1<<20 + rnd.Int64N(int64(kills+2)<<19))
			if half == 0 {
				w.start()
			} else {
				go func() { disturbed <- meanwhile(kills) }() // it may wait for a read that is held
			}
			w.waitUnhalted("copying", func([]flowStatus) bool { return p.Holding() || complete() })
		}
		time.Sleep(upTo(rnd, 200*time.Millisecond))
		done := complete()
		if !done {
			w.kill()
			p.Cut()
		}
		p.Release()
		must(w.t, <-disturbed)
		if done {
			break
		}
	}
	if kills < least {
		w.t.Errorf("the copy ended after only %d kills", kills)
	}
}

// shopWrite changes a few rows of testdata/moray_snapshot_shop.sql.
func shopWrite(rnd *rand.Rand, n int) string {
	id := 1 + rnd.IntN(10_000)
	return []string{
		fmt.Sprintf("UPDATE shop.parent SET v = v + 1 WHERE id %% 1000 = %d", id%1000),
		fmt.Sprintf("UPDATE IGNORE shop.parent SET id = -id WHERE id = %d", id),
		fmt.Sprintf("DELETE FROM shop.parent WHERE id = %d", id),
		fmt.Sprintf("INSERT IGNORE INTO shop.child SELECT %d, id, '' FROM shop.parent WHERE id = %d", 20_000+n, id),
		fmt.Sprintf("UPDATE IGNORE shop.child SET id = 30000 - id WHERE id = %d", id),
		fmt.Sprintf("UPDATE IGNORE shop.named SET name = CONCAT('%c', v) WHERE v = %d", []rune("aÉZ")[n%3], id),
		fmt.Sprintf("DELETE FROM shop.tree WHERE id = %d", 50+id%450),
		fmt.Sprintf("DELETE FROM shop.heap WHERE n = %d LIMIT 1", id%100),
		"INSERT INTO shop.old VALUES (1)",
	}[rnd.IntN(9)]
}

func TestMoraySnapshotUnderWritesDDLAndKills(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	load(t, from, "moray_snapshot_shop.sql")
	purge(t, from)
	work := newBackground(t)
	work.repeat(30*time.Millisecond, func(rnd *rand.Rand, n int) error { return from.Exec("SET NAMES utf8mb4", shopWrite(rnd, n)) })
	p := proxyTo(t, from.Port)
	to.MustExec(t, "CREATE DATABASE test_swap")
	w := configureMoray(t, flowOf("f", from, to).withSource("port", p.Port).with("snapshot", true).with("snapshot_workers", 2).with("include", "shop.*"))
	w.killWhileCopying(p, 4, func(n int) error {
		return from.Exec([][]string{
			{fmt.Sprintf("ALTER TABLE shop.named ADD c%d INT DEFAULT %[1]d", n)},
			{fmt.Sprintf("CREATE TABLE shop.new%d SELECT id FROM shop.left_one LIMIT 3", n)},
			{"RENAME TABLE shop.left_one TO test_swap.t, shop.right_one TO shop.left_one, test_swap.t TO shop.right_one", "DELETE FROM shop.left_one LIMIT 1"},
			{fmt.Sprintf("ALTER TABLE shop.parent ADD c%d INT DEFAULT %[1]d AFTER id", n)},
		}[n%4]...)
	})
	work.finish()
	w.wantCarried("f", from, to, "shop")
	if log := w.stderr(); strings.Count(log, "a snapshot begins") != 1 {
		t.Errorf("the snapshot began anew:\n%s", log)
	}
}

// through is a flow that copies and follows the nodes behind a binweave server.
func through(port int, to *server) object {
	source := mysqlAt(port).with("user", readerUser).with("password", readerPassword)
	return object{"name": "f", "source": source, "snapshot": true, "snapshot_workers": 2, "sink": mysqlAt(to.Port).with("workers", 4)}
}

func TestMoraySnapshotThroughAFanIn(t *testing.T) {
	t.Parallel()
	a, b, to := borrowServer(t), borrowServer(t), borrowServer(t)
	work := newBackground(t)
	for i, node := range []*server{a, b} {
		// Each is a shard of one table, and has a database of its own.
		own := channelOf(i)
		createTable(t, node, own)
		node.MustExec(t, insertMany(own, 10_000), "SET sql_log_bin = 0", "CREATE DATABASE shards", "CREATE TABLE shards.t (id INT PRIMARY KEY, v INT, pad TEXT)",
			fmt.Sprintf("INSERT INTO shards.t SELECT 2 * id + %d, 0, REPEAT(v, 10) FROM %s.t", i, own))
		work.repeat(20*time.Millisecond, func(rnd *rand.Rand, n int) error {
			return node.Exec(fmt.Sprintf("UPDATE shards.t SET v = v + 1 WHERE id %% 2000 = %d", rnd.IntN(2000)), fmt.Sprintf("DELETE FROM %s.t WHERE id = %d", own, n))
		})
	}
	weave := serve(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port))
	p := proxyTo(t, weave.port)
	w := configureMoray(t, through(p.Port, to))
	w.killWhileCopying(p, 2, func(n int) error { return a.Exec(fmt.Sprintf("ALTER TABLE rw1.t ADD c%d INT DEFAULT 1", n)) })
	work.finish()
	w.waitFor("f", executed(t, a, b))
	for i, node := range []*server{a, b} {
		wantEqualRows(t, node, to, channelOf(i))
		wantSameAnswers(t, node, to, fmt.Sprint("SELECT COUNT(*), SUM(CRC32(CONCAT_WS(',', id, v, pad))) FROM shards.t WHERE id % 2 = ", i))
	}
}

func TestMoraySnapshotThroughHandoffs(t *testing.T) {
	t.Parallel()
	a, b, to := borrowServer(t), borrowServer(t), borrowServer(t)
	m := manage(t, a, b)
	a.MustExec(t, slices.Concat([]string{"CREATE DATABASE north"}, bank.Open("north.a"))...)
	createTable(t, b, "big")
	b.MustExec(t, insertMany("big", 20_000), "CREATE TABLE big.pad (id INT PRIMARY KEY, pad TEXT) SELECT id, REPEAT(v, 8) AS pad FROM big.t")
	m.command("handoff", "north", "--to", "rw1")
	work := newBackground(t)
	c := &bank.Client{Nodes: m.nodes, Random: random(t, 10)}
	defer c.Close()
	work.repeat(20*time.Millisecond, func(rnd *rand.Rand, n int) error {
		return errors.Join(c.Transfer(context.WithoutCancel(work.ctx), "north.a", int64(bank.Accounts+n), n%5 == 0),
			b.Exec(fmt.Sprintf("UPDATE big.pad SET pad = %d WHERE id = %d", n, rnd.IntN(20_000))))
	})
	p := proxyTo(t, m.port)
	w := configureMoray(t, through(p.Port, to))
	w.killWhileCopying(p, 2, func(n int) error {
		if out := run(t, "handoff", "north", "--to", channelOf(1-n%2), "--config", m.configFile()); out.exit != 0 {
			return fmt.Errorf("%s", out.stderr)
		}
		return nil
	})
	wantValue(t, to, bank.Audit("north.a"), "1")
	work.finish()
	m.converge([]string{"north", "big"})
	w.waitForEqualRows(a, to, "north", "big")
	wantValue(t, to, "SELECT COUNT(*) FROM information_schema.triggers WHERE trigger_schema = 'north'", "0")
}

func TestMoraySnapshotTakesWhatItIsToldAndAllowed(t *testing.T) {
	t.Parallel()
	from, to := startServer(t, ""), borrowServer(t)
	for _, db := range []string{"shop", "other"} {
		createTable(t, from, db)
		insert(t, from, db, 1, 3)
	}
	from.MustExec(t, "USE shop", "CREATE TABLE secret LIKE t", "CREATE TRIGGER hush BEFORE INSERT ON secret FOR EACH ROW SET NEW.v = ''", "INSERT INTO secret VALUES (1, 'x')",
		"CREATE TABLE answers (a ENUM('y', 'n', '?') CHARSET utf8mb4)", "CREATE VIEW peek AS SELECT * FROM secret",
		"CREATE VIEW other.broken AS SELECT * FROM other.t", "DROP TABLE other.t", "CREATE USER copier", "GRANT REPLICATION SLAVE ON *.* TO copier")
	flow := flowOf("f", from, to).withSource("user", "copier").with("snapshot", true).with("include", "shop.*").with("exclude", "shop.secret")
	w := runMoray(t, flow)
	halt := func(words ...string) flowStatus {
		t.Helper()
		status := w.waitForFlow("f", "halting with "+words[0], func(f flowStatus) bool { return f.State == "halted" && strings.Contains(f.Error, words[0]) })
		wantWords(t, status.Error, words...)
		return status
	}
	const privileges = "EVENT, PROCESS, RELOAD, REPLICATION CLIENT, SELECT, SHOW VIEW, TRIGGER"
	halt("GRANT " + privileges + " ON *.* TO `copier`")
	from.MustExec(t, "GRANT "+privileges+" ON *.* TO copier")
	w.command("resume", "f")
	halt("shop.answers", "GRANT CREATE TEMPORARY TABLES")
	from.MustExec(t, "GRANT CREATE TEMPORARY TABLES ON *.* TO copier")
	w.command("resume", "f")
	w.command("skip", "f", halt("shop.peek", "skip").HaltedAt)
	w.waitPast("f", executed(t, from))
	insert(t, from, "shop", 4, 5)
	from.MustExec(t, "DROP TRIGGER shop.hush")
	w.wantCarried("f", from, to, "shop.t")
	wantValue(t, to, "SELECT GROUP_CONCAT(table_name ORDER BY table_name) FROM information_schema.tables WHERE table_schema IN ('shop', 'other')", "answers,t")
}
