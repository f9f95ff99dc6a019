package main

import (
	"fmt"
	"log"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// load is a kind of transaction. Each node runs it on the table t, in a database of its own.
type load struct {
	name string
	// engine is the nodes'. BLACKHOLE logs inserts as InnoDB does, and sooner, but no update or delete.
	engine      string
	transaction string // statements of a stored procedure, in which i counts from 1
	size        int64  // of one in the binlog, at least
	// target is the wanted ratio to native replication, and ofReceivers that to its receivers alone.
	target, ofReceivers float64
	// preloaded is how many rows the table has beforehand, on nodes and replicas alike.
	preloaded int
}

const columns = "(id INT PRIMARY KEY, k INT, c CHAR(120), pad CHAR(60))"

func fields(id string) string { return id + ", i % 1000, REPEAT('c', 119), REPEAT('p', 59)" }
func row(id string) string    { return "(" + fields(id) + ")" }

var (
	oneRow = load{"one-row", "BLACKHOLE", "INSERT INTO t VALUES " + row("i"), 480, 15, 1.5, 0}
	oltp   = load{"OLTP", "InnoDB", "START TRANSACTION; INSERT INTO t VALUES " + row("i") + "; UPDATE t SET k = k + 1 WHERE id = i; " +
		"UPDATE t SET c = REPEAT('d', 119) WHERE id = i; DELETE FROM t WHERE id = i; COMMIT", 1750, 15, 1.5, 0}
	bulk = load{"bulk", "BLACKHOLE", "INSERT INTO t VALUES " + thousandRows(), 190_000, 4, 0, 0}
)

func thousandRows() string {
	rows := make([]string, 1000)
	for n := range rows {
		rows[n] = row("1000 * i + " + strconv.Itoa(n))
	}
	return strings.Join(rows, ", ")
}

// backlog is running nodes whose binlogs no one has read yet.
type backlog struct {
	load
	nodes []*mysqltest.Server
	census
}

func nodeName(i int) string { return "rw" + strconv.Itoa(i+1) }

// createTable makes the table of one node anew, without logging.
func (l load) createTable(s *mysqltest.Server, node int, engine string) error {
	db := nodeName(node)
	return s.Exec("SET sql_log_bin = 0, cte_max_recursion_depth = 10000000", "DROP DATABASE IF EXISTS "+db, "CREATE DATABASE "+db,
		"CREATE TABLE "+db+".t "+columns+" ENGINE = "+engine,
		fmt.Sprintf("INSERT INTO %s.t WITH RECURSIVE r (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < %d) SELECT %s FROM r WHERE i <= %[2]d",
			db, l.preloaded, fields("i")))
}

func startNodes(count int, l load, flags ...string) (*backlog, error) {
	b := &backlog{load: l}
	for i := range count {
		node, err := mysqltest.Launch(mysqltest.Config{Flags: append([]string{"--innodb-flush-log-at-trx-commit=0"}, flags...)})
		if err == nil {
			b.nodes = append(b.nodes, node)
			err = l.createTable(node, i, l.engine)
		}
		if err != nil {
			b.close()
			return nil, err
		}
	}
	return b, nil
}

func makeBacklog(nodes int, l load, size int64) (*backlog, error) {
	b, err := startNodes(nodes, l)
	if err != nil {
		return nil, err
	}
	if err = b.fill(func(i int) error { return l.write(b.nodes[i], i, size/int64(nodes)) }); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

// fill has each node write, and counts what they have.
func (b *backlog) fill(write func(node int) error) (err error) {
	var writers errgroup.Group
	var binlogs []string
	for i, node := range b.nodes {
		writers.Go(func() error { return write(i) })
		binlogs = append(binlogs, filepath.Join(node.DataDir, "binlog.[0-9]*"))
	}
	if err = writers.Wait(); err == nil {
		b.census, err = takeCensus(binlogs...)
	}
	syscall.Sync() // or the first contender would pay for writing the backlog out
	log.Printf("%s: %d transactions, %d MB, on %d nodes of MySQL %s", b.name, b.transactions, b.bytes/1e6, len(b.nodes), b.nodes[0].Version)
	return err
}

func (l load) write(s *mysqltest.Server, node int, size int64) error {
	return s.Exec("USE "+nodeName(node), "SET sql_log_bin = 0", "DROP PROCEDURE IF EXISTS fill",
		fmt.Sprintf("CREATE PROCEDURE fill() BEGIN DECLARE i INT DEFAULT 1; WHILE i <= %d DO %s; SET i = i + 1; END WHILE; END", size/l.size, l.transaction),
		"SET sql_log_bin = 1", "CALL fill()")
}

func (b *backlog) pids() (pids []int) {
	for _, node := range b.nodes {
		pids = append(pids, node.Pid())
	}
	return pids
}

func (b *backlog) close() {
	for _, node := range b.nodes {
		node.Close()
	}
}
