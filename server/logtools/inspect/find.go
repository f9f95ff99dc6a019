package inspect

import (
	"context"
	"iter"

	"github.com/binweave/binweave/storage"
)

// Find returns the transaction that a target names. For a position it reads only the index.
func Find(ctx context.Context, log *storage.Log, t Target) (storage.Entry, error) {
	r := newReader(log)
	defer r.close()
	return r.locate(ctx, t)
}

// Describe reads one transaction.
func Describe(log *storage.Log, entry storage.Entry) (Transaction, error) {
	r := newReader(log)
	defer r.close()
	return r.describe(entry)
}

// From reads the transactions from about a place to the end of the log.
func From(log *storage.Log, start storage.Seek) iter.Seq2[Transaction, error] {
	return func(yield func(Transaction, error) bool) {
		r := newReader(log)
		defer r.close()
		for entry, err := range log.Entries(start) {
			var t Transaction
			if err == nil {
				t, err = r.describe(entry)
			}
			if !yield(t, err) || err != nil {
				return
			}
		}
	}
}
