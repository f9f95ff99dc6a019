package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/testkit/faultfs"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server"
)

// schedule is one run: a history, how it is revealed, and the faults.
type schedule struct {
	nodes  []*node
	steps  []step
	faults []*fault
	// purges lists the files before which the log is purged, once they are read.
	purges             []int
	maxFileSize, quota int64
	// warnOnly leaves a wrong order for the oracle to find, where the merger's guard would halt.
	warnOnly bool

	notes    *notes
	injector *injector
	disk     *faultfs.FS
	served   served
	// read counts the transactions that the reader has had.
	read     atomic.Int64
	pipeline atomic.Pointer[server.Pipeline]
	stop     func()

	mu      sync.Mutex
	failure error
}

// step shows each node's binlog up to a size, and lets time pass.
type step struct {
	sizes []int
	pause time.Duration
}

func newSchedule(seed uint64, notes *notes) *schedule {
	random := rand.New(rand.NewPCG(seed, 0))
	h := newHistory(random)
	s := &schedule{
		nodes: h.nodes, notes: notes, disk: faultfs.Seeded(seed),
		maxFileSize: pick[int64](random, 2<<10, 8<<10, 64<<10, 4<<20), quota: pick[int64](random, 1, 1<<30, 1<<30), warnOnly: random.IntN(2) == 0,
		injector: &injector{notes: notes, random: rand.New(rand.NewPCG(seed, 1))},
	}
	sizes, late := make([]int, len(h.nodes)), make([]int, len(h.nodes))
	count := 5 + random.IntN(8)
	for i := range count {
		for j, n := range h.nodes {
			late[j]--
			if i == 0 || late[j] < 0 {
				sizes[j] = n.size
			}
		}
		for range random.IntN(10) {
			h.advance()
		}
		for j, n := range h.nodes {
			if late[j] < 0 && random.IntN(4) == 0 {
				late[j] = 1 + random.IntN(5)
			} else if late[j] < 0 {
				sizes[j] = pick(random, n.size, n.size, sizes[j]+random.IntN(n.size-sizes[j]+1))
			}
		}
		// The long pause takes a waiting queue to Pebble.
		pause := time.Duration(pick(random, 0, 2, 20, 60, 60, 60, 500, 2100)) * time.Millisecond
		s.steps = append(s.steps, step{slices.Clone(sizes), pause})
	}
	h.finish()
	for range random.IntN(3) {
		s.purges = append(s.purges, 1+random.IntN(8))
	}
	s.faults = planFaults(random, count)
	return s
}

func (s *schedule) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failure = err
	}
	s.stop()
}

// run plays the schedule in a synctest bubble, with the nodes' folders in dir.
func (s *schedule) run(dir string) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	s.stop = stop
	for _, n := range s.nodes {
		if err := n.mount(dir); err != nil {
			return err
		}
	}
	var process sync.WaitGroup
	for i, step := range s.steps {
		s.injector.with(func() {
			for _, f := range s.faults {
				if f.step == i {
					s.injector.armed = append(s.injector.armed, f)
				}
			}
		})
		s.show(func(j int) int { return step.sizes[j] })
		if i == 0 {
			process.Go(func() { s.supervise(ctx) })
		}
		pause.For(ctx, step.pause)
		s.inspect()
	}
	s.show(func(j int) int { return s.nodes[j].size })
	s.await(ctx)
	// The last process loses power, too.
	s.injector.with(func() { s.injector.fatal = &fault{kind: kinds[0]} })
	stop()
	process.Wait()
	if s.failure != nil {
		return s.failure
	}
	s.disk = s.disk.Crash(0, 0)
	return s.verify()
}

func (s *schedule) show(size func(node int) int) {
	for i, n := range s.nodes {
		if err := n.show(size(i)); err != nil {
			s.fail(err)
		}
	}
}

// await waits, in simulated time, until the reader has had as many transactions as there are.
func (s *schedule) await(ctx context.Context) {
	var all int64
	for _, n := range s.nodes {
		all += n.count
	}
	for deadline := time.Now().Add(time.Minute); s.read.Load() < all && pause.For(ctx, 50*time.Millisecond); {
		if time.Now().After(deadline) {
			state := s.inspect()
			s.fail(fmt.Errorf("hangs after %d of %d transactions:%s", s.read.Load(), all, state))
		}
	}
}

// verify recovers the log once more, and checks all of it.
func (s *schedule) verify() (err error) {
	opened, fault, err := server.OpenLog(s.config(), s.disk, nil)
	if err := errors.Join(fault, err); err != nil {
		return fmt.Errorf("the last open: %w", err)
	}
	log := opened.Log
	defer func() { err = errors.Join(err, log.Close()) }()
	c := &cursor{served: &s.served, log: log}
	defer c.close()
	if c.file, err = s.served.oldest(log); err != nil {
		return err
	}
	if err := c.catchUp(); err != nil {
		return err
	}
	merged, err := parseLog(s.served.files)
	if err != nil {
		return err
	}
	if err := checkMerged(s.nodes, merged); err != nil {
		return err
	}
	var logged, indexed []seqevent.Event
	for _, t := range merged {
		logged = append(logged, t.events...)
		if len(t.writes) > 3 {
			s.notes.count(spooled)
		}
	}
	for e, err := range merge.History(log) {
		if err != nil {
			return err
		}
		indexed = append(indexed, e.Event)
	}
	if !slices.Equal(logged, indexed) {
		return fmt.Errorf("the index lists the sequence events %v, and the log %v", indexed, logged)
	}
	return nil
}
