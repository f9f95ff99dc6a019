package serial

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/binweave/binweave/internal/mysql/binlog"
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

func origins(batch []txnPart) iter.Seq[change.Origin] {
	return func(yield func(change.Origin) bool) {
		for _, p := range batch {
			if p.hasContent() && !yield(p.txn.Origin()) {
				return
			}
		}
	}
}

// queue is the transactions that wait for the target, and what became of those before them.
type queue struct {
	opts Options
	// buffered is an unfinished transaction's, and belongs to the writer.
	buffered     []txnPart
	bufferedSize int
	spool        *spool

	mu sync.Mutex
	// changed is closed and replaced whenever anything below does.
	changed     chan struct{}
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

// waitUntil runs a function under the lock until it reports true.
func (q *queue) waitUntil(ctx context.Context, done func() bool) error {
	for {
		q.mu.Lock()
		ok, changed := done(), q.changed
		q.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (q *queue) notify() {
	close(q.changed)
	q.changed = make(chan struct{})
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
	var failure error
	err := q.waitUntil(ctx, func() bool {
		failure = q.failure
		if failure != nil {
			return true
		} else if q.size >= q.opts.Size || q.count >= q.opts.Count {
			return false
		}
		for _, p := range whole {
			q.size, q.count = q.size+q.sizeOf(p), q.count+p.count()
		}
		q.waiting, whole = append(q.waiting, whole...), nil
		q.notify()
		return true
	})
	closeSpools(whole)
	if err != nil {
		return err
	}
	return failure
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
	err = q.waitUntil(ctx, func() bool {
		n, size, count := 0, 0, 0
		for n < len(q.waiting) && (n == 0 || q.waiting[n-1].txn.More || !q.alone(q.waiting[n].txn)) {
			p := q.waiting[n]
			n, size, count = n+1, size+q.sizeOf(p), count+p.count()
			if !p.txn.More && (size >= q.opts.Size || count >= q.opts.Count || q.alone(q.waiting[0].txn)) {
				break
			}
		}
		if n == 0 {
			return false
		}
		batch, q.waiting = q.waiting[:n], slices.Clone(q.waiting[n:])
		q.size, q.count = q.size-size, q.count-count
		q.notify()
		return true
	})
	return batch, err
}

func (q *queue) finish(p change.Progress) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.progress = p
	q.notify()
}

func (q *queue) fail(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failure = err
	q.notify()
}

func (q *queue) done(ctx context.Context, n int64) (p change.Progress, failure error) {
	err := q.waitUntil(ctx, func() bool {
		p = q.progress
		if p.Count <= n {
			failure = q.failure
		}
		return p.Count > n || failure != nil
	})
	if err != nil {
		return p, err
	}
	return p, failure
}

// close comes after the writer and the applier have stopped.
func (q *queue) close() {
	closeSpools(append(q.waiting, txnPart{spool: q.spool}))
	q.waiting, q.spool = nil, nil
}
