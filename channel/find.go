package channel

import (
	"context"
	"errors"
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
func (f *txnFinder) find(ctx context.Context, l link, req request) error {
	if err := (&reader{visitor: f}).run(ctx, l, req); !errors.Is(err, errStop) {
		return err
	}
	return nil
}

func (f *txnFinder) begin(at binlog.Position, _ binlog.Event, g *binlog.GTIDEvent) error {
	if f.gtid.Number != 0 && g.GTID != f.gtid || f.from.File != "" && at.Compare(f.from) < 0 {
		return nil
	}
	f.found = record.TxnFingerprint{GTID: g.GTID, Start: at, Original: g.OriginalTime()}
	f.committed, _ = g.FirstCommit()
	if f.wantsHash {
		return nil
	}
	return errStop
}

func (f *txnFinder) end(_ int64, hash uint64, _ binlog.Step) error {
	if f.found.Start.File == "" {
		return nil
	}
	f.found.Hash = hash
	return errStop
}

// holds reports whether the node's binlog has a transaction in its place.
func (c *Channel) holds(ctx context.Context, txn record.TxnFingerprint) (bool, error) {
	l, _, err := c.connectSecond(ctx)
	if err != nil {
		return false, err
	}
	defer l.Close()
	f := txnFinder{from: txn.Start, wantsHash: true}
	err = f.find(ctx, l, request{from: askable(txn.Start)})
	if isEnd(err) || isFault(err) {
		return false, nil // in another node's binlog, the position may lie anywhere or nowhere
	}
	return err == nil && f.found.Hash == txn.Hash, err
}

// askable is at or, since a request has only 32 bits for it, the start of its file.
func askable(at binlog.Position) binlog.Position {
	if at.Offset > math.MaxUint32 {
		at.Offset = binlog.FirstEvent
	}
	return at
}
