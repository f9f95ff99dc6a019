package main

import (
	"errors"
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
func measurePause(program string, nodes, handoffs int) error {
	log.Printf("write pause: starting %d nodes", nodes)
	r, err := rig.Start(program, nodes)
	if err != nil {
		return err
	}
	defer r.Close()
	if _, err := r.Run("setup"); err != nil {
		return err
	}
	fmt.Printf("\nWrite pause: %d writers, %d durable nodes of MySQL %s, %d handoffs each; the target is a median of %s\n", writers, nodes, r.Nodes[0].Version, handoffs, pauseTarget)
	var missed error
	for _, c := range []struct{ name, db, unit string }{{"database", "one", "one"}, {"table", "two", "two.accounts"}} {
		table := c.db + ".accounts"
		if err := r.Nodes[0].Exec(slices.Concat([]string{"CREATE DATABASE " + c.db}, bank.Open(table), bank.Open(c.db+".others"))...); err != nil {
			return err
		}
		if _, err := r.Run("handoff", c.db, "--to", rig.Channel(0)); err != nil {
			return err
		}
		moving, resting, rate, err := moveAround(r, table, c.unit, handoffs)
		if err != nil {
			return err
		}
		fmt.Printf("%-8s   median %s, longest %s; between handoffs %s; %.0f transactions/s\n",
			c.name, median(moving), slices.Max(moving).Round(time.Millisecond), median(resting), rate)
		if median(moving) > pauseTarget {
			missed = errors.Join(missed, fmt.Errorf("moving a %s pauses writes for %s; the target is %s", c.name, median(moving), pauseTarget))
		}
	}
	if err = r.AddReplica(); err == nil {
		_, err = r.Run(r.Verify()...)
	}
	return errors.Join(missed, err)
}

func median(gaps []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(gaps))[len(gaps)/2].Round(time.Millisecond)
}

// moveAround returns the longest gap during each move, and during the rest before it.
func moveAround(r *rig.Rig, table, unit string, handoffs int) (moving, resting []time.Duration, rate float64, err error) {
	load, began := r.StartLoad(table, writers, writerPace), time.Now()
	for i := range handoffs {
		time.Sleep(300 * time.Millisecond)
		resting = append(resting, load.LongestGap())
		if _, err := r.Run("handoff", unit, "--to", rig.Channel((i+1)%len(r.Nodes))); err != nil {
			return nil, nil, 0, err
		}
		time.Sleep(200 * time.Millisecond) // for the clients to find the new owner
		moving = append(moving, load.LongestGap())
	}
	transfers, err := load.Stop()
	return moving, resting, float64(transfers) / time.Since(began).Seconds(), err
}
