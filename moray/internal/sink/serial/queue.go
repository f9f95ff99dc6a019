package serial

import (
	"context"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
)

// maxBufferedSize is the largest transaction that is held in memory.
const maxBufferedSize = 16 << 20

// txnPart is a part of a transaction, which comes after those in the spool if there is one.
type txnPart struct {
	txn   *change.Txn
	spool *spool
}

func (p txnPart) count() int { return max(len(p.txn.Changes)+len(p.txn.Commands), 1) }

func (p txnPart) hasContent() bool { return p.spool != nil || !p.txn.Empty() }

// queue is the transactions that wait for the target, and what became of those before them.
type queue struct {
	opts Options
	// buffered is an unfinished transaction's, and belongs to the writer.
	buffered     []txnPart
	bufferedSize int
	spool        *spool

	// mu guards what follows.
	mu          pause.Cond
	waiting     []txnPart
	size, count int
	progress    change.Progress
	failure     error
}

// sizeOf counts a spooled transaction as a full batch.
func (q *queue) sizeOf(p txnPart) int {
	if p.spool != nil {
		return p.txn.Size + q.opts.Size
	}
	return p.txn.Size
}

// add waits for room. It empties the transactions that the target already has, and keeps their IDs.
func (q *queue) add(ctx context.Context, txns []*change.Txn, held *binlog.GTIDSet) error {
	whole := make([]txnPart, 0, len(txns))
	for _, t := range txns {
		if held.Contains(t.ID) {
			t = &change.Txn{ID: t.ID, More: t.More}
		}
		if !t.More {
			whole = append(append(whole, q.buffered...), txnPart{t, q.spool})
			q.buffered, q.bufferedSize, q.spool = nil, 0, nil
		} else if err := q.buffer(t); err != nil {
			closeSpools(whole)
			return err
		}
	}
	err := q.mu.WaitUntil(ctx, func() (bool, error) {
		if q.failure != nil || q.size >= q.opts.Size || q.count >= q.opts.Count {
			return false, q.failure
		}
		for _, p := range whole {
			q.size, q.count = q.size+q.sizeOf(p), q.count+p.count()
		}
		q.waiting, whole = append(q.waiting, whole...), nil
		q.mu.Broadcast()
		return true, nil
	})
	closeSpools(whole)
	return err
}

func (q *queue) buffer(t *change.Txn) (err error) {
	if t.Empty() {
		return nil
	}
	q.buffered, q.bufferedSize = append(q.buffered, txnPart{txn: t}), q.bufferedSize+t.Size
	if q.bufferedSize <= maxBufferedSize {
		return nil
	} else if q.spool == nil {
		if q.spool, err = newSpool(q.opts.Dir); err != nil {
			return err
		}
	}
	for i := 0; i < len(q.buffered) && err == nil; i++ {
		err = q.spool.add(q.buffered[i].txn)
	}
	q.buffered = nil
	return err
}

// alone reports a transaction that is a batch by itself.
func (q *queue) alone(t *change.Txn) bool {
	return t.Sweep != 0 || q.opts.Alone != nil && q.opts.Alone(t)
}

// take returns the next batch.
func (q *queue) take(ctx context.Context) (batch []txnPart, err error) {
	err = q.mu.WaitUntil(ctx, func() (bool, error) {
		n, size, count := 0, 0, 0
		for n < len(q.waiting) && (n == 0 || q.waiting[n-1].txn.More || !q.alone(q.waiting[n].txn)) {
			p := q.waiting[n]
			n, size, count = n+1, size+q.sizeOf(p), count+p.count()
			if !p.txn.More && (size >= q.opts.Size || count >= q.opts.Count || q.alone(q.waiting[0].txn)) {
				break
			}
		}
		if n == 0 {
			return false, nil
		}
		batch, q.waiting = q.waiting[:n], slices.Clone(q.waiting[n:])
		q.size, q.count = q.size-size, q.count-count
		q.mu.Broadcast()
		return true, nil
	})
	return batch, err
}

func (q *queue) finish(p change.Progress) { q.mu.Update(func() { q.progress = p }) }

func (q *queue) fail(err error) { q.mu.Update(func() { q.failure = err }) }

func (q *queue) done(ctx context.Context, n int64) (p change.Progress, err error) {
	err = q.mu.WaitUntil(ctx, func() (bool, error) {
		p = q.progress
		if p.Count > n {
			return true, nil
		}
		return false, q.failure
	})
	return p, err
}

// close comes after the writer and the applier have stopped.
func (q *queue) close() {
	closeSpools(append(q.waiting, txnPart{spool: q.spool}))
	q.waiting, q.spool = nil, nil
}
