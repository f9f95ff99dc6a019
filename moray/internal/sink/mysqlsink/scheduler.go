package mysqlsink

import (
	"context"
	"encoding/json"
	"math"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
)

// The writer runs this far ahead of the workers.
const (
	windowRows = 16 * batchRows
	windowSize = 48 << 20
)

// scheduler hands jobs to the workers, and tracks which are committed. The goroutine that calls
// Write, the workers and the caller of Done share it.
type scheduler struct {
	ctx context.Context
	mu  pause.Cond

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
	return &scheduler{ctx: ctx, stored: applied.Clone(), known: applied.Clone(), haltSeq: math.MaxInt64}
}

func (b *scheduler) update(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	n := 0
	for ; n < len(b.open) && b.open[n].done; n++ {
		b.known.Add(b.open[n].id)
	}
	b.count, b.open = b.count+int64(n), b.open[n:]
	b.mu.Broadcast()
}

// assignSeq numbers a job. The caller holds the lock.
func (b *scheduler) assignSeq(j *job, done bool) {
	j.seq = b.count + int64(len(b.open))
	b.open = append(b.open, openTxn{j.txn.ID, done})
}

// post schedules jobs, once there is room. Those without edits are done as they stand.
func (b *scheduler) post(jobs []*job) error {
	hasRoom := func() (bool, error) { return b.pending.rows < windowRows && b.pending.size < windowSize, b.halt }
	if err := b.mu.WaitUntil(b.ctx, hasRoom); err != nil {
		return err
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
func (b *scheduler) drain() (*binlog.GTIDSet, error) {
	if err := b.mu.WaitUntil(b.ctx, func() (bool, error) { return len(b.open) == 0, b.halt }); err != nil {
		return nil, err
	}
	return b.knownSet(), nil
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
	err = b.mu.WaitUntil(b.ctx, func() (bool, error) {
		next = b.schedule.next()
		next.jobs = slices.DeleteFunc(next.jobs, func(j *job) bool { return j.seq >= b.haltSeq })
		return next.groups != nil, nil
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

// await is Sink.Done. The receipt is the stored set.
func (b *scheduler) await(ctx context.Context, n int64) (p change.Progress, err error) {
	defer context.AfterFunc(ctx, func() { b.mu.Update(func() {}) })()
	err = b.mu.WaitUntil(b.ctx, func() (_ bool, err error) {
		switch {
		case b.count > n:
			p.Count = b.count
			p.Receipt, err = json.Marshal(b.stored)
			return true, err
		case b.count >= b.haltSeq:
			return false, b.halt
		}
		return false, ctx.Err()
	})
	return p, err
}
