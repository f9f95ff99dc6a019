package serial

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
)

// gatherSize is the largest transaction that is held in memory.
const gatherSize = 16 << 20

// piece is a part of a transaction, which comes after those in the spool if there is one.
type piece struct {
	txn   *change.Txn
	spool *spool
}

func (p piece) count() int { return max(len(p.txn.Changes)+len(p.txn.Commands), 1) }

func (p piece) matters() bool { return p.spool != nil || !p.txn.Empty() }

func origins(batch []piece) iter.Seq[change.Origin] {
	return func(yield func(change.Origin) bool) {
		for _, p := range batch {
			if p.matters() && !yield(p.txn.Origin()) {
				return
			}
		}
	}
}

// line is the transactions that wait for the target, and what became of those before them.
type line struct {
	opts Options
	// gathered is an unfinished transaction's, and belongs to the writer.
	gathered     []piece
	gatheredSize int
	spool        *spool

	mu sync.Mutex
	// changed is closed and replaced whenever anything below does.
	changed     chan struct{}
	waiting     []piece
	size, count int
	progress    change.Progress
	failure     error
}

func (l *line) init(opts Options) { l.opts, l.changed = opts, make(chan struct{}) }

// when runs a function under the lock until it reports that it is through.
func (l *line) when(ctx context.Context, through func() bool) error {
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

func (l *line) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// add waits for room, and takes out of the transactions that are held all but their ids.
func (l *line) add(ctx context.Context, txns []*change.Txn, held *binlog.GTIDSet) error {
	whole := make([]piece, 0, len(txns))
	for _, t := range txns {
		if held.Contains(t.ID) {
			t = &change.Txn{ID: t.ID, More: t.More}
		}
		if !t.More {
			whole = append(append(whole, l.gathered...), piece{t, l.spool})
			l.gathered, l.gatheredSize, l.spool = nil, 0, nil
		} else if err := l.gather(t); err != nil {
			discard(whole)
			return err
		}
	}
	var failure error
	err := l.when(ctx, func() bool {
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
		l.announce()
		return true
	})
	discard(whole)
	if err != nil {
		return err
	}
	return failure
}

func (l *line) gather(t *change.Txn) (err error) {
	if t.Empty() {
		return nil
	}
	l.gathered, l.gatheredSize = append(l.gathered, piece{txn: t}), l.gatheredSize+t.Size
	if l.gatheredSize <= gatherSize {
		return nil
	} else if l.spool == nil {
		if l.spool, err = newSpool(l.opts.Dir); err != nil {
			return err
		}
	}
	for i := 0; i < len(l.gathered) && err == nil; i++ {
		err = l.spool.add(l.gathered[i].txn)
	}
	l.gathered = nil
	return err
}

// alone reports a transaction that is a batch by itself.
func (l *line) alone(t *change.Txn) bool {
	return t.Sweep != 0 || l.opts.Alone != nil && l.opts.Alone(t)
}

// take returns the next batch.
func (l *line) take(ctx context.Context) (batch []piece, err error) {
	err = l.when(ctx, func() bool {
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
		l.announce()
		return true
	})
	return batch, err
}

func (l *line) finish(p change.Progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.progress = p
	l.announce()
}

func (l *line) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
	l.announce()
}

func (l *line) done(ctx context.Context, n int64) (p change.Progress, failure error) {
	err := l.when(ctx, func() bool {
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
func (l *line) close() {
	discard(append(l.waiting, piece{spool: l.spool}))
	l.waiting, l.spool = nil, nil
}
