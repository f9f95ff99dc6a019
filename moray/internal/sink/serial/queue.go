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

func (l *queue) init(opts Options) { l.opts, l.changed = opts, make(chan struct{}) }

// waitUntil runs a function under the lock until it reports that it is through.
func (l *queue) waitUntil(ctx context.Context, through func() bool) error {
	for {
		l.mu.Lock()
		ok, changed := through(), l.changed
		l.mu.Unlock()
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

func (l *queue) notify() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// add waits for room, and takes out of the transactions that are held all but their ids.
func (l *queue) add(ctx context.Context, txns []*change.Txn, held *binlog.GTIDSet) error {
	whole := make([]txnPart, 0, len(txns))
	for _, t := range txns {
		if held.Contains(t.ID) {
			t = &change.Txn{ID: t.ID, More: t.More}
		}
		if !t.More {
			whole = append(append(whole, l.buffered...), txnPart{t, l.spool})
			l.buffered, l.bufferedSize, l.spool = nil, 0, nil
		} else if err := l.buffer(t); err != nil {
			closeSpools(whole)
			return err
		}
	}
	var failure error
	err := l.waitUntil(ctx, func() bool {
		if failure = l.failure; failure != nil {
			return true
		} else if l.size >= l.opts.Size || l.count >= l.opts.Count {
			return false
		}
		for _, p := range whole {
			l.size, l.count = l.size+p.txn.Size, l.count+p.count()
			if p.spool != nil {
				l.size += l.opts.Size
			}
		}
		l.waiting, whole = append(l.waiting, whole...), nil
		l.notify()
		return true
	})
	closeSpools(whole)
	if err != nil {
		return err
	}
	return failure
}

func (l *queue) buffer(t *change.Txn) (err error) {
	if t.Empty() {
		return nil
	}
	l.buffered, l.bufferedSize = append(l.buffered, txnPart{txn: t}), l.bufferedSize+t.Size
	if l.bufferedSize <= maxBufferedSize {
		return nil
	} else if l.spool == nil {
		if l.spool, err = newSpool(l.opts.Dir); err != nil {
			return err
		}
	}
	for i := 0; i < len(l.buffered) && err == nil; i++ {
		err = l.spool.add(l.buffered[i].txn)
	}
	l.buffered = nil
	return err
}

// alone reports a transaction that is a batch by itself.
func (l *queue) alone(t *change.Txn) bool {
	return t.Sweep != 0 || l.opts.Alone != nil && l.opts.Alone(t)
}

// take returns the next batch.
func (l *queue) take(ctx context.Context) (batch []txnPart, err error) {
	err = l.waitUntil(ctx, func() bool {
		n, size, count := 0, 0, 0
		for n < len(l.waiting) && (n == 0 || l.waiting[n-1].txn.More || !l.alone(l.waiting[n].txn)) {
			p := l.waiting[n]
			n, size, count = n+1, size+p.txn.Size, count+p.count()
			if p.spool != nil {
				size += l.opts.Size
			}
			if !p.txn.More && (size >= l.opts.Size || count >= l.opts.Count || l.alone(l.waiting[0].txn)) {
				break
			}
		}
		if n == 0 {
			return false
		}
		batch, l.waiting = l.waiting[:n], slices.Clone(l.waiting[n:])
		l.size, l.count = l.size-size, l.count-count
		l.notify()
		return true
	})
	return batch, err
}

func (l *queue) finish(p change.Progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.progress = p
	l.notify()
}

func (l *queue) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
	l.notify()
}

func (l *queue) done(ctx context.Context, n int64) (p change.Progress, failure error) {
	err := l.waitUntil(ctx, func() bool {
		if p = l.progress; p.Count <= n {
			failure = l.failure
		}
		return p.Count > n || failure != nil
	})
	if err != nil {
		return p, err
	}
	return p, failure
}

// close comes after the writer and the applier have stopped.
func (l *queue) close() {
	closeSpools(append(l.waiting, txnPart{spool: l.spool}))
	l.waiting, l.spool = nil, nil
}
