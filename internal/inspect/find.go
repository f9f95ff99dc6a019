package inspect

import (
	"context"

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
