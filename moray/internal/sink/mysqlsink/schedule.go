package mysqlsink

import (
	"cmp"
	"slices"

	"github.com/binweave/binweave/moray/internal/change"
)

// A batch is what one worker commits at once. It is closed once it has this many rows or bytes.
const (
	batchRows = 2000
	batchSize = 2 << 20
)

// job is a transaction as the target is to get it.
type job struct {
	// seq is its place among all that the sink was given.
	seq   int64
	txn   *change.Txn
	edits []edit
	// keys are hashes of what it writes or relies on. Jobs that share one keep their order.
	keys []uint64
	size int
}

// load is the rows and bytes of some jobs.
type load struct{ rows, size int }

func (l *load) add(o load) { l.rows, l.size = l.rows+o.rows, l.size+o.size }
func (l load) full() bool  { return l.rows >= batchRows || l.size >= batchSize }

// group is jobs that are connected by shared keys, and so go into one batch.
// While it is open, nothing waits for it: a job that shares a key with it joins
// it. Hence waits point only at closed groups, and cannot form a cycle.
type group struct {
	jobs []*job
	load
	// after holds the closed groups that must commit first.
	after []*group
	// into is the group that has absorbed this one.
	into         *group
	closed, done bool
}

func (g *group) root() *group {
	for g != nil && g.into != nil {
		g = g.into
	}
	return g
}

// absorb joins two open groups, which share no key, and returns the result.
func (g *group) absorb(o *group) *group {
	if g == nil || g == o {
		return o
	} else if len(g.jobs) < len(o.jobs) {
		g, o = o, g
	}
	g.jobs = append(g.jobs, o.jobs...)
	g.add(o.load)
	g.waitFor(o.after)
	*o = group{into: g}
	return g
}

func (g *group) waitFor(others []*group) {
	for _, o := range others {
		if !slices.Contains(g.after, o) {
			g.after = append(g.after, o)
		}
	}
}

func (g *group) ready() bool {
	g.after = slices.DeleteFunc(g.after, func(o *group) bool { return o.done })
	return len(g.after) == 0
}

// schedule decides what may run side by side. It has no lock, clock or I/O.
type schedule struct {
	// last holds, by key, the latest group that has it and is not done.
	last    map[uint64]*group
	waiting []*group
	scratch []*group
	// queued is the load of the waiting groups, and running counts the batches that are not finished.
	queued  load
	running int
}

func (s *schedule) add(j *job) {
	var g *group
	after := s.scratch[:0]
	for _, key := range j.keys {
		if o := s.last[key].root(); o != nil && o.closed {
			after = append(after, o)
		} else if o != nil {
			g = g.absorb(o)
		}
	}
	if g == nil {
		g = &group{}
		s.waiting = append(s.waiting, g)
	}
	g.jobs = append(g.jobs, j)
	g.add(load{len(j.edits), j.size})
	s.queued.add(load{len(j.edits), j.size})
	g.waitFor(after)
	g.closed, s.scratch = g.full(), after
	if s.last == nil {
		s.last = map[uint64]*group{}
	}
	for _, key := range j.keys {
		s.last[key] = g
	}
}

// batch is groups that wait for nothing, and their jobs in the source's order.
type batch struct {
	groups []*group
	jobs   []*job
	load
}

// next returns the oldest groups that may run now, if any. Less than a full batch
// waits for those that run, so a flow that keeps up commits in the source's order.
func (s *schedule) next() (b batch) {
	if s.running > 0 && !s.queued.full() {
		return b
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(g *group) bool {
		if g.into != nil {
			return true
		} else if b.full() || !g.ready() {
			return false
		}
		g.closed, b.groups, b.jobs = true, append(b.groups, g), append(b.jobs, g.jobs...)
		b.add(g.load)
		return true
	})
	s.queued.add(load{-b.rows, -b.size})
	if b.groups != nil {
		s.running++
	}
	slices.SortFunc(b.jobs, func(x, y *job) int { return cmp.Compare(x.seq, y.seq) })
	return b
}

// finish releases the groups that waited for a batch.
func (s *schedule) finish(b batch) {
	s.running--
	for _, g := range b.groups {
		for _, j := range g.jobs {
			for _, key := range j.keys {
				if s.last[key].root() == g {
					delete(s.last, key)
				}
			}
		}
		g.done, g.jobs = true, nil
	}
}
