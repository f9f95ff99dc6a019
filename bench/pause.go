package main

import (
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/bank"
	"github.com/binweave/binweave/internal/rig"
)

const (
	pauseTarget = 50 * time.Millisecond
	writers     = 4
	writerPace  = 10 * time.Millisecond
)

// measurePause moves a database and a table around under load, and reports the
// longest gap between two commits that the clients saw during each move.
func measurePause(program string, handoffs int) error {
	log.Printf("write pause: starting three nodes and a replica")
	r, err := rig.Start(program, 3)
	if err != nil {
		return err
	}
	defer r.Close()
	if _, err := r.Run("setup"); err != nil {
		return err
	}
	fmt.Printf("\nWrite pause of a handoff: %d writers, 3 durable nodes of MySQL %s; %d handoffs each\n", writers, r.Replica.Version, handoffs)
	for _, c := range []struct{ name, db, unit string }{{"database", "one", "one"}, {"table", "two", "two.accounts"}} {
		table := c.db + ".accounts"
		if err := r.Nodes[0].Exec(slices.Concat([]string{"CREATE DATABASE " + c.db}, bank.Open(table), bank.Open(c.db+".others"))...); err != nil {
			return err
		}
		if _, err := r.Run("handoff", c.db, "--to", rig.Channel(0)); err != nil {
			return err
		}
		gaps, rate, err := moveAround(r, table, c.unit, handoffs)
		if err != nil {
			return err
		}
		slices.Sort(gaps)
		median := gaps[len(gaps)/2]
		fmt.Printf("%-8s   median %s, longest %s, at %.0f transactions/s; target %s\n",
			c.name, median.Round(time.Millisecond), gaps[len(gaps)-1].Round(time.Millisecond), rate, pauseTarget)
		if median > pauseTarget {
			return fmt.Errorf("moving a %s pauses writes for %s; the target is %s", c.name, median, pauseTarget)
		}
	}
	_, err = r.Run(r.Verify()...)
	return err
}

func moveAround(r *rig.Rig, table, unit string, handoffs int) (gaps []time.Duration, rate float64, err error) {
	load, began := r.StartLoad(table, writers, writerPace), time.Now()
	for i := range handoffs {
		time.Sleep(300 * time.Millisecond)
		load.LongestGap()
		if _, err := r.Run("handoff", unit, "--to", rig.Channel((i+1)%len(r.Nodes))); err != nil {
			return nil, 0, err
		}
		time.Sleep(200 * time.Millisecond) // for the clients to find the new owner
		gaps = append(gaps, load.LongestGap())
	}
	transfers, err := load.Stop()
	return gaps, float64(transfers) / time.Since(began).Seconds(), err
}
