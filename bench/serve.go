package main

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// servingCost has readers take the first node's transactions from that node, and from a binweave that has merged only those.
func (b *bench) servingCost(from *backlog) error {
	node := from.nodes[0]
	transactions := from.transactions / int64(len(from.nodes))
	serve := func(cost, speed *samples, readers, port, pid int) func() error {
		return func() error {
			var all errgroup.Group
			var bytes atomic.Int64
			began := time.Now()
			seconds, err := cpuOf(func() error {
				for id := range readers {
					all.Go(func() error {
						r, err := dump(port, id, "", 256<<10)
						if err == nil {
							err = r.each(transactions, func(event) {})
							bytes.Add(r.bytes)
						}
						return err
					})
				}
				return all.Wait()
			}, pid)
			cost.add(seconds / (float64(bytes.Load()) / 1e9))
			speed.add(float64(bytes.Load()) / 1e6 / time.Since(began).Seconds())
			return err
		}
	}
	return b.serving(from.dumped()[:1], func(w *weave) error {
		for _, c := range []struct {
			readers int
			target  float64
		}{{1, 0.4}, {16, 0.5}} {
			var ours, theirs, ourSpeed, theirSpeed samples
			if err := errors.Join(w.await(transactions), b.repeat(
				serve(&ours, &ourSpeed, c.readers, w.port, w.process.Pid()), serve(&theirs, &theirSpeed, c.readers, node.Port, node.Pid()))); err != nil {
				return err
			}
			b.add(figure{measure: fmt.Sprintf("Serving CPU, one-row, readers: %d, against mysqld", c.readers), unit: "s/GB", ours: ours, theirs: theirs, atMost: c.target},
				figure{measure: fmt.Sprintf("Serving rate, one-row, readers: %d, against mysqld", c.readers), unit: "MB/s", ours: ourSpeed, theirs: theirSpeed})
		}
		return nil
	})
}

// seek times the first event for a reader that lacks only a node's last transaction.
func (b *bench) seek(w *weave, from *backlog) error {
	node := from.nodes[0]
	last, err := node.Executed()
	if err != nil {
		return err
	}
	n, err := countGTIDs(last)
	if err != nil {
		return err
	}
	have := from.gtids.String()
	have = strings.Replace(have, fmt.Sprintf("%s:1-%d", node.UUID, n), fmt.Sprintf("%s:1-%d", node.UUID, n-1), 1)
	var ours, theirs samples
	first := func(times *samples, port int) func() error {
		return func() error {
			r, err := dump(port, 0, have, 64<<10)
			if err != nil {
				return err
			}
			var got int64
			if err = r.each(1, func(e event) { got = e.number(); times.add(time.Since(r.asked).Seconds() * 1e3) }); err == nil && got != n {
				return fmt.Errorf("port %d sent transaction %d, not %d", port, got, n)
			}
			return err
		}
	}
	if err = b.repeat(first(&ours, w.port), first(&theirs, node.Port)); err == nil {
		b.add(figure{measure: "First event near the end of a file: against mysqld", unit: "ms", ours: ours, theirs: theirs, atMost: 0.05})
	}
	return err
}
