package main

import (
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/mysqltest"
)

const nodeCount = 2

// load is a kind of transaction. Each node runs it in a database of its own.
type load struct {
	name        string
	schema      []string
	transaction string // a stored procedure's statement, in which i counts from 1
}

// The tables are BLACKHOLE. That logs the same events as InnoDB, fills the backlog
// sooner, and leaves a native replica nothing to do but merge.
var loads = []load{{
	name:        "one-row transactions",
	schema:      []string{"CREATE TABLE t (id INT PRIMARY KEY, k INT, c CHAR(120), pad CHAR(60)) ENGINE = BLACKHOLE"},
	transaction: "INSERT INTO t VALUES (i, i % 1000, REPEAT('c', 119), REPEAT('p', 59))",
}}

// backlog is running nodes whose binlogs no one has read yet.
type backlog struct {
	nodes []*mysqltest.Server
	census
}

func nodeName(i int) string { return "rw" + strconv.Itoa(i+1) }

func makeBacklog(l load, transactions int) (_ *backlog, err error) {
	b := &backlog{}
	defer func() {
		if err != nil {
			b.close()
		}
	}()
	for range nodeCount {
		node, err := mysqltest.Launch(mysqltest.Config{})
		if err != nil {
			return nil, err
		}
		b.nodes = append(b.nodes, node)
	}
	var writers errgroup.Group
	for i, node := range b.nodes {
		writers.Go(func() error { return l.write(node, nodeName(i), transactions/nodeCount) })
	}
	if err := writers.Wait(); err != nil {
		return nil, err
	}
	var binlogs []string
	for _, node := range b.nodes {
		binlogs = append(binlogs, filepath.Join(node.DataDir, "binlog.[0-9]*"))
	}
	if b.census, err = takeCensus(binlogs...); err != nil {
		return nil, err
	}
	syscall.Sync() // or the first contender would pay for writing the backlog out
	return b, nil
}

func (l load) write(node *mysqltest.Server, db string, n int) error {
	statements := append([]string{"CREATE DATABASE " + db, "USE " + db}, l.schema...)
	return node.Exec(append(statements,
		"SET sql_log_bin = 0",
		fmt.Sprintf("CREATE PROCEDURE fill() BEGIN DECLARE i INT DEFAULT 1; WHILE i <= %d DO %s; SET i = i + 1; END WHILE; END", n, l.transaction),
		"SET sql_log_bin = 1",
		"CALL fill()")...)
}

func (b *backlog) close() {
	for _, node := range b.nodes {
		node.Close()
	}
}

func count(set mysql.MysqlGTIDSet) (n int64) {
	for _, tags := range set {
		for _, intervals := range tags {
			for _, interval := range intervals {
				n += interval.Stop - interval.Start
			}
		}
	}
	return n
}
