package flow

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/binweave/binweave/moray/internal/change"
)

// ackTracker matches what the sink reports done with the positions that came between the transactions.
type ackTracker struct {
	status *statusTracker
	mu     sync.Mutex
	// written and done count whole transactions.
	written, done int64
	// rows counts those of the parts of an unfinished one.
	rows int64
	// open has a run for each batch and each position that is not passed yet.
	open []txnRun
	safe resumePoint
	// receipt is the sink's latest. It reaches safe only with news, or a checkpoint that is stored on the source would cause the next.
	receipt json.RawMessage
	// idle gets a token whenever open becomes empty.
	idle chan struct{}
}

// txnRun is transactions in a row, and perhaps the position after them.
type txnRun struct {
	// end is the count of transactions up to its last.
	end int64
	// These leave out transactions with nothing for the sink.
	txns, rows int64
	oldest     time.Time

	position []byte
	copying  bool
}

func newAckTracker(from resumePoint, m *statusTracker) *ackTracker {
	return &ackTracker{status: m, safe: from, receipt: from.Receipt, idle: make(chan struct{}, 1)}
}

// track notes transactions that are about to be written, and returns those that are more than a position.
func (t *ackTracker) track(txns []*change.Txn, copying bool) []*change.Txn {
	t.mu.Lock()
	defer t.mu.Unlock()
	whole := make([]*change.Txn, 0, len(txns))
	var s txnRun
	for i, txn := range txns {
		if txn.ID.Number != 0 {
			whole, t.rows = append(whole, txn), t.rows+int64(len(txn.Changes)+len(txn.Commands))
			if txn.Time.After(t.safe.Time) {
				t.safe.Time = txn.Time
			}
			matters := t.rows > 0 || txn.Statement != nil
			if matters && s.oldest.IsZero() {
				s.oldest = txn.Time
			}
			if !txn.More {
				t.written++
				if matters {
					s.txns, s.rows, t.rows = s.txns+1, s.rows+t.rows, 0
				}
			}
		}
		if txn.Position != nil || i == len(txns)-1 {
			s.end, s.position, s.copying = t.written, txn.Position, copying
			if txn.More {
				s.end++
			}
			t.open, s = append(t.open, s), txnRun{}
		}
	}
	t.dropAcknowledged()
	return whole
}

func (t *ackTracker) acknowledge(done change.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done, t.receipt = done.Count, done.Receipt
	t.dropAcknowledged()
}

// dropAcknowledged takes the runs that are done off the list.
func (t *ackTracker) dropAcknowledged() {
	var txns, rows int64
	for ; len(t.open) > 0 && t.open[0].end <= t.done; t.open = t.open[1:] {
		s := &t.open[0]
		txns, rows = txns+s.txns, rows+s.rows
		if s.position != nil {
			t.safe.Position, t.safe.Copying = s.position, s.copying
		}
		if s.position != nil || s.txns > 0 {
			t.safe.Receipt = t.receipt
		}
	}
	var oldest time.Time
	for i := 0; i < len(t.open) && oldest.IsZero(); i++ {
		oldest = t.open[i].oldest
	}
	t.status.applied(txns, rows, oldest)
	if t.done == t.written {
		select {
		case t.idle <- struct{}{}:
		default:
		}
	}
}

// drain returns once every whole transaction that was entered is done.
func (t *ackTracker) drain(ctx context.Context) error {
	for {
		t.mu.Lock()
		drained := t.done == t.written
		t.mu.Unlock()
		if drained {
			return nil
		} else if _, err := receive(ctx, t.idle); err != nil {
			return err
		}
	}
}

// point returns the furthest from which the flow could go on.
func (t *ackTracker) point() resumePoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.safe
}
