package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

var durableFlags = []string{"--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1", "--innodb-flush-method=fsync"}

// follow has a node commit inserts at a steady rate for ten seconds, while a
// reader follows each port. It returns for each reader how many milliseconds after
// its commit each transaction came, and the rate that the node reached.
func follow(node *mysqltest.Server, perSecond int, ports ...int) (delays []samples, rate float64, err error) {
	const seconds = 10
	have, err := node.Executed()
	if err != nil {
		return nil, 0, err
	}
	first, err := countGTIDs(have)
	if err != nil {
		return nil, 0, err
	}
	delays = make([]samples, len(ports))
	var readers errgroup.Group
	for i, port := range ports {
		r, err := dump(port, i, have, 32<<10)
		if err != nil {
			return nil, 0, err
		}
		defer r.conn.Close()
		readers.Go(func() error {
			return r.each(int64(seconds*perSecond), func(e event) { delays[i].add(time.Since(e.committed()).Seconds() * 1e3) })
		})
	}
	began := time.Now().Add(time.Second) // for the readers to reach the end
	var writing errgroup.Group
	for writer := range writers {
		writing.Go(func() error {
			conn, err := node.Connect()
			if err != nil {
				return err
			}
			defer conn.Close()
			for i := writer; i < seconds*perSecond && err == nil; i += writers {
				time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
				_, err = conn.Execute(fmt.Sprintf("INSERT INTO rw1.t VALUES (%d, 1, REPEAT('c', 119), REPEAT('p', 59))", first+int64(i)))
			}
			return err
		})
	}
	if err := writing.Wait(); err != nil {
		return nil, 0, err
	}
	rate = float64(seconds*perSecond) / time.Since(began).Seconds()
	return delays, rate, readers.Wait()
}

func (b *bench) tail() error {
	const readers, perSecond = 256, 1000
	live, err := startNodes(1, load{engine: "InnoDB"})
	if err != nil {
		return err
	}
	defer live.close()
	var behind, rates samples
	err = b.serving(live.dumped(), func(w *weave) error {
		return b.repeat(func() error {
			delays, rate, err := follow(live.nodes[0], perSecond, slices.Repeat([]int{w.port}, readers)...)
			if err == nil {
				behind.add(slices.Max(slices.Concat(delays...)))
				rates.add(rate)
			}
			return err
		})
	})
	if err == nil {
		b.add(figure{measure: "256 readers at the tail: the furthest that any was behind", unit: "ms", ours: behind.worst(), atMost: 1000},
			figure{measure: "256 readers at the tail: the node's rate", unit: "txn/s", ours: rates, atLeast: 0.99 * perSecond})
	}
	return err
}

// delay measures how much later a transaction reaches a reader through binweave,
// or through a durable replica, than a reader of the node itself.
func (b *bench) delay() error {
	live, err := startNodes(1, load{engine: "InnoDB"}, durableFlags...)
	if err != nil {
		return err
	}
	defer live.close()
	native, err := startNodes(1, load{engine: "InnoDB"}, durableFlags...)
	if err != nil {
		return err
	}
	defer native.close()
	node, replica := live.nodes[0], native.nodes[0]
	var medians, tails [2]samples
	through := func(contender, port int) error {
		delays, _, err := follow(node, 300, node.Port, port)
		if err != nil {
			return err
		}
		added := delays[1]
		for i, direct := range delays[0] {
			added[i] -= direct
		}
		medians[contender].add(added.median())
		tails[contender].add(added.quantile(0.99))
		return nil
	}
	err = b.repeat(
		func() error { return b.serving(live.dumped(), func(w *weave) error { return through(0, w.port) }) },
		func() error {
			have, err := node.Executed()
			if err = errors.Join(err, replica.Follow(mysqltest.Source{Port: node.Port, Options: "REQUIRE_ROW_FORMAT=1, GTID_ONLY=1"})); err != nil {
				return err
			}
			return errors.Join(replica.WaitFor(have), through(1, replica.Port), replica.Exec("STOP REPLICA"))
		})
	if err == nil {
		b.add(figure{measure: "Delay added, median: against a durable replica", unit: "ms", ours: medians[0], theirs: medians[1], atMost: 0.7},
			figure{measure: "Delay added, p99: against a durable replica", unit: "ms", ours: tails[0], theirs: tails[1], atMost: 1})
	}
	return err
}
