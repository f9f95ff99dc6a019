// Bench races binweave against its peers on backlogs made by real MySQL nodes, and
// exits with status 1 if it misses a target. docs/performance.md gives the method.
//
// To add a workload, extend loads. To add a peer, extend peers in run.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"
)

const memoryTarget = 256 << 20

// contender is one way to turn the nodes' logs into one log.
type contender struct {
	name  string
	drain func(*backlog) (sample, error)
}

// peer is a contender that binweave has to beat by a factor.
type peer struct {
	contender
	target float64
}

// sample is one run of one contender.
type sample struct {
	rate    float64 // transactions a second
	peakRSS int64   // bytes
}

type options struct {
	program       string
	transactions  int
	rounds        int
	handoffs      int
	handoffNodes  int
	nativeWorkers int
	nativeCap     time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.program, "binweave", "bin/binweave", "the `program` to measure")
	flag.IntVar(&o.transactions, "transactions", 1_000_000, "size of the backlog, over all nodes")
	flag.IntVar(&o.rounds, "rounds", 3, "runs of each contender; 0 leaves the merge rate out")
	flag.IntVar(&o.handoffs, "handoffs", 30, "moves of a database, and of a table; 0 leaves the write pause out")
	flag.IntVar(&o.handoffNodes, "handoff-nodes", 3, "nodes among which they move; each applies all writes")
	flag.IntVar(&o.nativeWorkers, "native-workers", 16, "applier threads per channel of native replication")
	flag.DurationVar(&o.nativeCap, "native-cap", 30*time.Second, "stop a native run after this long, and report its rate")
	flag.Parse()
	if o.transactions < nodeCount || o.rounds < 0 || o.handoffs < 0 || o.handoffNodes < 2 || o.nativeCap <= 0 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	log.SetFlags(log.Ltime)
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	product := contender{"binweave", func(b *backlog) (sample, error) { return drainWithBinweave(o.program, b) }}
	peers := []peer{
		{contender{"MySQL multi-source", func(b *backlog) (sample, error) { return drainNatively(b, o.nativeWorkers, o.nativeCap) }}, 5},
	}
	var failures []error
	for _, l := range loads {
		if o.rounds > 0 {
			failures = append(failures, race(o, l, product, peers))
		}
	}
	if o.handoffs > 0 {
		failures = append(failures, measurePause(o.program, o.handoffNodes, o.handoffs))
	}
	return errors.Join(failures...)
}

// race makes one backlog and lets the contenders take turns at it, so that a
// machine's slow spell does not fall on one of them alone.
func race(o options, l load, product contender, peers []peer) error {
	log.Printf("%s: writing %d transactions on %d nodes", l.name, o.transactions, nodeCount)
	b, err := makeBacklog(l, o.transactions)
	if err != nil {
		return err
	}
	defer b.close()
	contenders := []contender{product}
	for _, p := range peers {
		contenders = append(contenders, p.contender)
	}
	samples := map[string][]sample{}
	for round := 1; round <= o.rounds; round++ {
		for _, c := range contenders {
			s, err := c.drain(b)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			log.Printf("round %d, %s: %.0f transactions/s, %d MiB", round, c.name, s.rate, s.peakRSS>>20)
			samples[c.name] = append(samples[c.name], s)
		}
	}
	fmt.Printf("\n%s: %d transactions, %d MB, from %d nodes of MySQL %s; medians of %d\n",
		l.name, b.transactions, b.bytes/1e6, nodeCount, b.nodes[0].Version, o.rounds)
	return report(os.Stdout, product.name, peers, samples)
}
