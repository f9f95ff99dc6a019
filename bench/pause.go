package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/testcluster"
)

const (
	pauseTarget = 50 // ms
	writers     = 4
	writerPace  = 10 * time.Millisecond
)

// pause moves a database and a table around under load, and reports the
// longest gap between two commits that the clients saw during each move.
func (b *bench) pause() error {
	r, err := testcluster.Start(b.program, b.handoffNodes)
	if err != nil {
		return err
	}
	defer r.Close()
	if _, err := r.Run("setup"); err != nil {
		return err
	}
	for _, c := range []struct{ name, db, unit string }{{"database", "one", "one"}, {"table", "two", "two.accounts"}} {
		table := c.db + ".accounts"
		if err := r.Nodes[0].Exec(slices.Concat([]string{"CREATE DATABASE " + c.db}, bank.Open(table), bank.Open(c.db+".others"))...); err != nil {
			return err
		}
		if _, err := r.Run("handoff", c.db, "--to", testcluster.Channel(0)); err != nil {
			return err
		}
		moving, resting, rate, err := moveAround(r, table, c.unit, b.handoffs)
		if err != nil {
			return err
		}
		b.add(figure{measure: fmt.Sprintf("Write pause of moving a %s, at %.0f txn/s", c.name, rate), unit: "ms", ours: moving, atMost: pauseTarget},
			figure{measure: "The longest gap between those moves", unit: "ms", ours: resting})
	}
	if err = r.AddReplica(); err == nil {
		_, err = r.Run(r.Verify()...)
	}
	return err
}

// moveAround returns the longest gap during each move, and during the rest before it.
func moveAround(r *testcluster.Cluster, table, unit string, handoffs int) (moving, resting samples, rate float64, err error) {
	load, began := r.StartLoad(table, writers, writerPace), time.Now()
	for i := range handoffs {
		time.Sleep(300 * time.Millisecond)
		resting.add(load.LongestGap().Seconds() * 1e3)
		if _, err := r.Run("handoff", unit, "--to", testcluster.Channel((i+1)%len(r.Nodes))); err != nil {
			return nil, nil, 0, err
		}
		time.Sleep(200 * time.Millisecond) // for the clients to find the new owner
		moving.add(load.LongestGap().Seconds() * 1e3)
	}
	transfers, err := load.Stop()
	return moving, resting, float64(transfers) / time.Since(began).Seconds(), err
}
