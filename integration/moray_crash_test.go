package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/testkit/bank"
)

// crowd is loops that run until it is stopped. The first error fails the test.
type crowd struct {
	t       *testing.T
	ctx     context.Context
	cancel  context.CancelFunc
	group   errgroup.Group
	streams int
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{t: t}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	t.Cleanup(func() { c.cancel(); _ = c.group.Wait() })
	return c
}

// loop gives step a session of its own on a server, and counts its calls from 0.
func (c *crowd) loop(s *server, pause time.Duration, step func(client *bank.Client, n int) error) {
	c.streams++
	client := &bank.Client{Nodes: []*server{s}, Random: random(c.t, c.streams)}
	c.group.Go(func() error {
		defer client.Close()
		for n := 0; c.ctx.Err() == nil; n++ {
			if err := step(client, n); err != nil && c.ctx.Err() == nil {
				return err
			}
			time.Sleep(pause)
		}
		return nil
	})
}

func (c *crowd) transfer(s *server, tables ...string) {
	for _, table := range tables {
		c.loop(s, 2*time.Millisecond, func(client *bank.Client, n int) error {
			return client.Transfer(c.ctx, table, int64(bank.Accounts+1+n), n%10 == 0)
		})
	}
}

// audit runs queries that must give 1, whenever the server answers.
func (c *crowd) audit(s *server, queries ...string) {
	var reads atomic.Int64
	c.t.Cleanup(func() {
		if reads.Load() < 20 {
			c.t.Errorf("the target was read only %d times", reads.Load())
		}
	})
	c.loop(s, 5*time.Millisecond, func(_ *bank.Client, n int) error {
		query := queries[n%len(queries)]
		if sound, err := s.Value(query); err == nil && sound != "1" {
			return fmt.Errorf("a read of the target does not add up: %s gives %s", query, sound)
		} else if err == nil {
			reads.Add(1)
		}
		return nil
	})
}

func (c *crowd) stop() {
	c.t.Helper()
	c.cancel()
	must(c.t, c.group.Wait())
}

// killAtRandom kills and starts workers, each time soon after they have applied something new to a target.
func killAtRandom(t *testing.T, times int, target *server, workers ...*worker) {
	t.Helper()
	dice := random(t, 0)
	for range times {
		const applied = "SELECT GROUP_CONCAT(CRC32(applied)) FROM moray.progress"
		w, before := workers[dice.IntN(len(workers))], target.MustValue(t, applied)
		w.waitUnhalted("the target getting more", func([]flowStatus) bool { return target.MustValue(t, applied) != before })
		time.Sleep(time.Duration(dice.Int64N(int64(400 * time.Millisecond))))
		w.kill()
		w.start()
	}
}

func openBank(t *testing.T, s *server, keyed, keyless string) {
	t.Helper()
	s.MustExec(t, slices.Concat(bank.Open(keyed), bank.Open(keyless), []string{"ALTER TABLE " + keyless + " DROP PRIMARY KEY, ADD KEY (id)"})...)
}

// reshape is DDL of which no step may be lost or repeated, with a row after each.
func reshape(db string) func(*bank.Client, int) error {
	return func(c *bank.Client, n int) error {
		return c.Exec("USE "+db, []string{
			"CREATE TABLE IF NOT EXISTS x (n INT)", "CREATE TABLE IF NOT EXISTS y (n INT)", "ALTER TABLE x ADD extra INT DEFAULT 1",
			"RENAME TABLE x TO z, y TO x, z TO y", "ALTER TABLE y DROP extra", "ALTER TABLE x ADD KEY (n)", "TRUNCATE y",
		}[n%7], fmt.Sprintf("INSERT INTO x (n) VALUES (%d)", n))
	}
}

func TestMorayKeepsABankThroughKills(t *testing.T) {
	t.Parallel()
	source, target := borrowServer(t), startServer(t, "", "--innodb-flush-log-at-trx-commit=1", "--sync-binlog=1")
	source.MustExec(t, "CREATE DATABASE bank")
	tables := []string{"bank.a", "bank.keyless_a", "bank.b", "bank.keyless_b"}
	openBank(t, source, tables[0], tables[1])
	openBank(t, source, tables[2], tables[3])
	w := runMoray(t, flowOf("dr", source, target))
	w.waitFor("dr", executed(t, source))

	c := newCrowd(t)
	c.transfer(source, tables...)
	c.loop(source, 30*time.Millisecond, reshape("bank"))
	c.audit(target, bank.Audit(tables[0]), bank.Audit(tables[1]), bank.Audit(tables[2]), bank.Audit(tables[3]))
	killAtRandom(t, 10, target, w)
	target.Kill()
	w.waitForFlow("dr", "missing its target", func(f flowStatus) bool { return f.State == "connecting" && f.Error != "" })
	must(t, target.Restart())
	killAtRandom(t, 5, target, w)
	c.stop()
	w.waitFor("dr", executed(t, source))
	wantSameDatabases(t, source, target, "bank")
}

func TestMorayJoinsTwoSitesThroughKills(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	newest := []object{{"tables": []string{"both.profile"}, "policy": "newest", "column": "version"}}
	workers := []*worker{
		runMoray(t, flowOf("westward", east, west).withSink("conflicts", newest)),
		runMoray(t, flowOf("eastward", west, east).withSink("conflicts", newest)),
	}
	east.MustExec(t, "CREATE DATABASE `both`", "CREATE DATABASE east", "CREATE TABLE both.profile (id INT PRIMARY KEY, version BIGINT NOT NULL, site INT)")
	openBank(t, east, "both.east", "both.east_keyless")
	west.MustExec(t, "CREATE DATABASE west")
	workers[0].waitForEqualRows(east, west, "both")
	openBank(t, west, "both.west", "both.west_keyless")
	workers[1].waitForEqualRows(west, east, "both")

	c := newCrowd(t)
	for name, site := range map[string]*server{"east": east, "west": west} {
		c.transfer(site, "both."+name, "both."+name+"_keyless")
		c.loop(site, 50*time.Millisecond, reshape(name))
		c.loop(site, 5*time.Millisecond, func(client *bank.Client, _ int) error {
			err := client.Exec(fmt.Sprintf("INSERT INTO both.profile VALUES (%d, 1, %d) ON DUPLICATE KEY UPDATE version = version + 1, site = %[2]d",
				client.Random.IntN(100), site.Port))
			if bank.Retryable(err) {
				return nil
			}
			return err
		})
	}
	c.audit(east, bank.Audit("both.west"), bank.Audit("both.west_keyless"))
	c.audit(west, bank.Audit("both.east"), bank.Audit("both.east_keyless"))
	killAtRandom(t, 6, east, workers...)
	killAtRandom(t, 6, west, workers...)
	c.stop()

	// These would wipe the row, or circle for ever, if they came back.
	east.MustExec(t, "CREATE TABLE east.last (id INT)", "TRUNCATE east.last", "CREATE TABLE IF NOT EXISTS east.last (id INT)", "INSERT INTO east.last VALUES (1)")
	for _, w := range workers {
		w.waitForEqualRows(east, west, "both", "east", "west")
	}
	var last string
	workers[0].waitUnhalted("both sites falling quiet", func([]flowStatus) bool {
		before := last
		time.Sleep(2500 * time.Millisecond) // more than two checkpoints
		last = executed(t, east) + executed(t, west)
		return last == before
	})
	wantSameDatabases(t, east, west, "both", "east", "west")
	for _, site := range []*server{east, west} {
		wantValue(t, site, "SELECT COUNT(*) FROM east.last", "1")
		if n := len(slices.DeleteFunc(events(t, site), func(e event) bool { return !strings.Contains(e.info, "TRUNCATE east.last") })); n != 1 {
			t.Errorf("a site has logged the TRUNCATE %d times", n)
		}
	}
	wantWords(t, workers[0].command("conflicts", "westward")+workers[1].command("conflicts", "eastward"), "both.profile", "kept the newer row", "overwritten")
}

func TestMorayPutsFourShardsIntoTwoThroughKills(t *testing.T) {
	t.Parallel()
	const branches, accounts = 4, 10 // of each shard, and of each branch
	targets := []*server{borrowServer(t), borrowServer(t)}
	var shards []*server
	var flows []object
	for i := range 4 {
		shard := borrowServer(t)
		shard.MustExec(t, "CREATE DATABASE bank", "USE bank",
			"CREATE TABLE accounts (id INT PRIMARY KEY, branch INT NOT NULL, balance BIGINT NOT NULL)", "CREATE TABLE entries (branch INT NOT NULL, amount INT NOT NULL)",
			"CREATE TABLE clerks (id INT PRIMARY KEY, name VARCHAR(20))", "CREATE TABLE rates (shard INT PRIMARY KEY, n INT)",
			fmt.Sprintf("INSERT INTO accounts WITH RECURSIVE r (n) AS (SELECT %d UNION ALL SELECT n + 1 FROM r WHERE n < %d) SELECT n, n DIV %d, 0 FROM r",
				i*branches*accounts, (i+1)*branches*accounts-1, accounts),
			fmt.Sprintf("INSERT INTO clerks VALUES (%d, 'Zoë')", i), fmt.Sprintf("INSERT INTO rates VALUES (%d, 0)", i))
		shards, flows = append(shards, shard), append(flows, object{
			"name": fmt.Sprint("shard", i), "source": mysqlAt(shard.Port), "ddl": "shared",
			"sinks": []object{mysqlAt(targets[0].Port).with("name", "even").with("workers", 2), mysqlAt(targets[1].Port).with("name", "odd").with("workers", 2)},
			"routes": []object{
				{"tables": []string{"bank.clerks"}, "to": []string{"even", "odd"}, "key": "name", "by": "crc32"},
				{"tables": []string{"bank.rates"}, "to": []string{"odd"}},
				{"tables": []string{"bank.*"}, "to": []string{"even", "odd"}, "key": "branch"},
			},
		})
	}
	w := runMoray(t, flows...)
	waitForShards := func() {
		for i, shard := range shards {
			w.waitFor(fmt.Sprint("shard", i), executed(t, shard))
		}
	}
	waitForShards()

	c := newCrowd(t)
	for i, shard := range shards {
		c.loop(shard, 3*time.Millisecond, func(client *bank.Client, n int) error {
			statements := []string{"BEGIN", fmt.Sprintf("UPDATE bank.clerks SET name = 'Zoë %d'", n), "UPDATE bank.rates SET n = n + 1"}
			for range 2 { // in branches that may go to different targets
				statements = append(statements, transferIn(client.Random, i*branches+client.Random.IntN(branches), accounts)...)
			}
			return client.Exec(append(statements, "COMMIT")...)
		})
	}
	for _, target := range targets {
		c.audit(target, "SELECT COUNT(*) = 0 FROM (SELECT 1 FROM bank.accounts GROUP BY branch HAVING SUM(balance) <> 0) x",
			"SELECT COUNT(*) = 0 FROM (SELECT 1 FROM bank.entries GROUP BY branch HAVING SUM(amount) <> 0) x")
	}
	killAtRandom(t, 5, targets[0], w)
	for _, shard := range shards {
		shard.MustExec(t, "ALTER TABLE bank.clerks ADD note INT")
	}
	killAtRandom(t, 5, targets[1], w)
	c.stop()
	waitForShards()

	for table, route := range map[string]string{"accounts": "branch % 2", "entries": "branch % 2", "clerks": "CRC32(name) % 2", "rates": "1"} {
		for i, target := range targets {
			if table == "rates" && i == 0 {
				wantValue(t, target, "SELECT COUNT(*) FROM information_schema.tables WHERE table_name = 'rates'", "0")
				continue
			}
			var want [][]string
			for _, shard := range shards {
				want = append(want, shard.MustQuery(t, fmt.Sprintf("SELECT * FROM bank.%s WHERE %s = %d", table, route, i))...)
			}
			got := target.MustQuery(t, "SELECT * FROM bank."+table)
			slices.SortFunc(got, slices.Compare)
			slices.SortFunc(want, slices.Compare)
			if !slices.EqualFunc(got, want, slices.Equal) {
				t.Errorf("target %d has %d rows of %s that differ from its share of %d", i, len(got), table, len(want))
			}
		}
	}
}

func transferIn(dice *rand.Rand, branch, accounts int) (statements []string) {
	amount := 1 + dice.IntN(100)
	for _, sign := range []int{1, -1} {
		statements = append(statements,
			fmt.Sprintf("UPDATE bank.accounts SET balance = balance + %d WHERE id = %d", sign*amount, branch*accounts+dice.IntN(accounts)),
			fmt.Sprintf("INSERT INTO bank.entries VALUES (%d, %d)", branch, sign*amount))
	}
	return statements
}
