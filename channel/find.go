package channel

import (
	"context"
	"math"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

// txnFinder is the visitor that stops at the first transaction that meets its conditions.
type txnFinder struct {
	nopVisitor
	// gtid and from, if set, are the conditions.
	gtid binlog.GTID
	from binlog.Position
	// wantsHash reads the transaction to its end, which its hash takes.
	wantsHash bool

	found record.TxnFingerprint
	// committed is when the server that first wrote it did, in microseconds.
	committed int64
}

// find returns nil only if the stream has such a transaction.
func (f *txnFinder) find(ctx context.Context, l link, req request) error { return scan(ctx, l, req, f) }

func (f *txnFinder) begin(t *transaction, _ binlog.Event) error {
	if f.gtid.Number != 0 && t.opening.GTID != f.gtid || f.from.File != "" && t.start.Compare(f.from) < 0 {
		return nil
	}
	f.found = t.fingerprint()
	f.committed, _ = t.opening.FirstCommit()
	if f.wantsHash {
		return nil
	}
	return errStop
}

func (f *txnFinder) end(t *transaction) error {
	if f.found.Start.File == "" {
		return nil
	}
	f.found.Hash = t.hash
	return errStop
}

// lookUp reads a transaction over a connection of its own. It returns the zero value if the
// node cannot show one: in another node's binlog, a position may lie anywhere or nowhere.
func (c *Channel) lookUp(ctx context.Context, f txnFinder, req request) (record.TxnFingerprint, error) {
	l, _, err := c.connectSecond(ctx)
	if err != nil {
		return record.TxnFingerprint{}, err
	}
	defer l.Close()
	err = f.find(ctx, l, req)
	if isEnd(err) || isFault(err) {
		return record.TxnFingerprint{}, nil
	}
	return f.found, err
}

// holds reports whether the node's binlog has a transaction in its place.
func (c *Channel) holds(ctx context.Context, txn record.TxnFingerprint) (bool, error) {
	found, err := c.lookUp(ctx, txnFinder{from: txn.Start, wantsHash: true}, request{from: askable(txn.Start)})
	return err == nil && found.Start.File != "" && found.Hash == txn.Hash, err
}

// askable is at or, since a request has only 32 bits for it, the start of its file.
func askable(at binlog.Position) binlog.Position {
	if at.Offset > math.MaxUint32 {
		at.Offset = binlog.FirstEvent
	}
	return at
}
