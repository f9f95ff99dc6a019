package mysqlsink

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// The writer runs this far ahead of the workers.
const (
	windowRows = 16 * batchRows
	windowSize = 48 << 20
)

// scheduler hands jobs to the workers, and tracks which are committed. The goroutine that calls
// Write, the workers and the caller of Done share it.
type scheduler struct {
	ctx     context.Context
	mu      sync.Mutex
	changed *sync.Cond

	schedule schedule
	// pending is the load of the jobs that are scheduled and not finished.
	pending load
	// count is the number of transactions before the first that is not done. open has the rest, in order.
	count int64
	open  []openTxn
	// stored is in the target's progress rows. known adds what needed no
	// writing, which goes there with the next commit and leaves the set without gaps.
	stored, known *binlog.GTIDSet
	// halt is why the transaction at haltSeq cannot be applied. Earlier ones still are.
	halt    error
	haltSeq int64
}

type openTxn struct {
	id   binlog.GTID
	done bool
}

func newScheduler(ctx context.Context, applied *binlog.GTIDSet) *scheduler {
	b := &scheduler{ctx: ctx, stored: applied.Clone(), known: applied.Clone(), haltSeq: math.MaxInt64}
	b.changed = sync.NewCond(&b.mu)
	context.AfterFunc(ctx, b.wake)
	return b
}

func (b *scheduler) wake() { b.update(func() {}) }

func (b *scheduler) update(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	n := 0
	for ; n < len(b.open) && b.open[n].done; n++ {
		b.known.Add(b.open[n].id)
	}
	b.count, b.open = b.count+int64(n), b.open[n:]
	b.changed.Broadcast()
}

// waitUntil returns once done does, which it calls under the lock.
func (b *scheduler) waitUntil(done func() bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !done() {
		if b.ctx.Err() != nil {
			return context.Cause(b.ctx)
		}
		b.changed.Wait()
	}
	return nil
}

// assignSeq numbers a job. The caller holds the lock.
func (b *scheduler) assignSeq(j *job, done bool) {
	j.seq = b.count + int64(len(b.open))
	b.open = append(b.open, openTxn{j.txn.ID, done})
}

// post schedules jobs, once there is room. Those without edits are done as they stand.
func (b *scheduler) post(jobs []*job) error {
	var halt error
	err := b.waitUntil(func() bool {
		halt = b.halt
		return halt != nil || b.pending.rows < windowRows && b.pending.size < windowSize
	})
	if err != nil {
		return err
	} else if halt != nil {
		return halt
	}
	b.update(func() {
		for _, j := range jobs {
			b.assignSeq(j, len(j.edits) == 0)
			if len(j.edits) > 0 {
				b.schedule.add(j)
				b.pending.add(load{len(j.edits), j.size})
			}
		}
	})
	return nil
}

// drain returns once all that is posted is applied, with the set to store next.
func (b *scheduler) drain() (known *binlog.GTIDSet, halt error) {
	err := b.waitUntil(func() bool {
		halt = b.halt
		if halt == nil && len(b.open) == 0 {
			known = b.known.Clone()
		}
		return halt != nil || known != nil
	})
	if err != nil {
		return nil, err
	}
	return known, halt
}

// recordApplied notes a job that the writer has applied itself, on a drained scheduler.
func (b *scheduler) recordApplied(j *job, stored *binlog.GTIDSet) {
	b.update(func() {
		b.assignSeq(j, true)
		b.stored.AddSet(stored)
	})
}

// haltAtNext halts at the transaction that would be posted next.
func (b *scheduler) haltAtNext(halt error) {
	b.update(func() { b.haltAt(b.count+int64(len(b.open)), halt) })
}

func (b *scheduler) haltAt(seq int64, halt error) {
	if seq < b.haltSeq {
		b.halt, b.haltSeq = halt, seq
	}
}

// take waits for a worker's next batch.
func (b *scheduler) take() (next batch, err error) {
	err = b.waitUntil(func() bool {
		next = b.schedule.next()
		if next.groups == nil {
			return false
		}
		next.jobs = slices.DeleteFunc(next.jobs, func(j *job) bool { return j.seq >= b.haltSeq })
		return true
	})
	return next, err
}

// knownSet returns the set to add a batch's GTIDs to.
func (b *scheduler) knownSet() *binlog.GTIDSet {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.known.Clone()
}

// finish notes that a batch's first n jobs are committed with a set. A halt is that of the next.
func (b *scheduler) finish(done batch, n int, stored *binlog.GTIDSet, halt error) {
	b.update(func() {
		for _, j := range done.jobs[:n] {
			b.open[j.seq-b.count].done = true
		}
		if n > 0 {
			b.stored.AddSet(stored)
			b.known.AddSet(stored)
		}
		if halt != nil {
			b.haltAt(done.jobs[n].seq, halt)
		}
		b.schedule.finish(done)
		b.pending.add(load{-done.rows, -done.size})
	})
}

// await is Sink.Done.
func (b *scheduler) await(ctx context.Context, n int64) (count int64, stored string, halt error) {
	defer context.AfterFunc(ctx, b.wake)()
	err := b.waitUntil(func() bool {
		switch {
		case b.count > n:
			count, stored = b.count, b.stored.String()
		case b.count >= b.haltSeq:
			halt = b.halt
		default:
			halt = ctx.Err()
		}
		return count > 0 || halt != nil
	})
	if err != nil {
		return 0, "", err
	}
	return count, stored, halt
}
