package main

import (
	"errors"
	"time"
)

const memoryTarget = 256 // MiB

func (b *backlog) ports() (ports []int) {
	for _, node := range b.nodes {
		ports = append(ports, node.Port)
	}
	return ports
}

// applyTime is how long a native applier is watched. It would need minutes for all.
func (b *bench) applyTime() time.Duration { return min(time.Duration(b.size*6), 10*time.Second) }

// mergeRate races binweave, by dump and by direct read, against multi-source replication.
func (b *bench) mergeRate(from *backlog) error {
	var dumped, direct drains
	var receivers, innoDB, blackhole, dumpCost, directCost samples
	costing := func(cost *samples, run func() error) func() error {
		return func() error {
			seconds, err := cpuOf(run, from.pids()...)
			cost.add(seconds / (float64(from.bytes) / 1e9))
			return err
		}
	}
	err := b.repeat(
		costing(&dumpCost, b.drain(&dumped, from.dumped(), from.census)),
		costing(&directCost, b.drain(&direct, from.direct(), from.census)),
		func() error {
			r, seconds, err := receive(from, from.ports()...)
			if err != nil {
				return err
			}
			defer r.Close()
			slow, errSlow := r.apply("InnoDB", durable, 16, b.applyTime()*2/3)
			few, errFew := r.apply("BLACKHOLE", fastest, 4, b.applyTime()*2/3)
			many, err := r.apply("BLACKHOLE", fastest, 16, b.applyTime()*2/3)
			receivers.add(float64(from.transactions) / 1e3 / seconds)
			innoDB.add(slow)
			blackhole.add(max(few, many))
			return errors.Join(errSlow, errFew, err)
		})
	if err != nil {
		return err
	}
	const rate = "k txn/s"
	b.add(
		figure{measure: "Merge, " + from.name + ": against the fastest native", unit: rate, ours: dumped.rate, theirs: blackhole, atLeast: from.target},
		figure{measure: "Merge, " + from.name + ": against durable InnoDB", unit: rate, ours: dumped.rate, theirs: innoDB},
		figure{measure: "Merge, " + from.name + ": against native receivers alone", unit: rate, ours: dumped.rate, theirs: receivers, atLeast: from.ofReceivers},
		figure{measure: "Direct read, " + from.name + ": against dumping", unit: "MB/s", ours: direct.megabytes, theirs: dumped.megabytes, atLeast: 1},
		figure{measure: "The nodes' CPU, " + from.name + ": direct read against dumping", unit: "s/GB", ours: directCost, theirs: dumpCost, atMost: 0.1},
		figure{measure: "binweave's CPU, " + from.name, unit: "µs/txn", ours: dumped.cpu},
		figure{measure: "Written per byte merged, " + from.name, unit: "bytes", ours: dumped.written, atMost: 1.7},
		figure{measure: "Peak memory, " + from.name, unit: "MiB", ours: dumped.peakRSS.worst(), atMost: memoryTarget},
	)
	return nil
}

// applyRate compares a parallel replica of the global log with one of the nodes' own, at the same number of workers.
func (b *bench) applyRate(from *backlog) error {
	const workers = 8
	var ours, theirs, single samples
	oneNode := *from
	oneNode.transactions /= int64(len(from.nodes))
	applying := func(rates *samples, from *backlog, ports ...int) func() error {
		return func() error {
			r, _, err := receive(from, ports...)
			if err != nil {
				return err
			}
			defer r.Close()
			rate, err := r.apply("InnoDB", relaxed, workers/len(ports), b.applyTime())
			rates.add(rate)
			return err
		}
	}
	err := b.serving(from.dumped(), func(w *weave) error {
		return errors.Join(w.await(from.transactions), b.repeat(
			applying(&ours, from, w.port), applying(&theirs, from, from.ports()...), applying(&single, &oneNode, from.ports()[0])))
	})
	if err == nil {
		b.add(
			figure{measure: "A replica's apply, " + from.name + ": against multi-source", unit: "k txn/s", ours: ours, theirs: theirs, atLeast: 1},
			figure{measure: "A replica's apply, " + from.name + ": against one node's own log", unit: "k txn/s", ours: ours, theirs: single},
		)
	}
	return err
}
