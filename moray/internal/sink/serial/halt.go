package serial

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
)

// targetFaultError is the cause of a halt that any transaction like this one would meet.
type targetFaultError struct{ error }

func (e targetFaultError) Unwrap() error { return e.error }

// TargetFaultf returns a halt whose cause lies in the target or the configuration, such as a missing
// right. The flow applies what it can before it, and names no transaction, since skipping one would
// only lose it. The table may be empty.
func TargetFaultf(table, format string, args ...any) error {
	return &change.HaltError{Table: table, Err: targetFaultError{fmt.Errorf(format, args...)}}
}

// transactionStarts returns the index of each transaction's first part.
func transactionStarts(batch []txnPart) (starts []int) {
	for i := range batch {
		if i == 0 || !batch[i-1].txn.More {
			starts = append(starts, i)
		}
	}
	return starts
}

// applyUpToHalt applies as many of the transactions as the target takes. It splits a
// batch that is refused until one transaction is refused alone, or all are applied.
func (s *Sink) applyUpToHalt(ctx context.Context, batch []txnPart) error {
	err := s.apply(ctx, batch)
	halt, halts := errors.AsType[*change.HaltError](err)
	if !halts || errors.Is(err, ErrTorn) {
		return err
	}
	starts := transactionStarts(batch)
	if len(starts) == 1 {
		return s.attributeHalt(ctx, halt, batch[0].txn.ID)
	}
	cut := len(starts) / 2
	if named := slices.IndexFunc(starts, func(i int) bool { return batch[i].txn.ID == halt.ID }); named > 0 {
		cut = named
	}
	if err := s.applyUpToHalt(ctx, batch[:starts[cut]]); err != nil {
		return err
	}
	return s.applyUpToHalt(ctx, batch[starts[cut]:])
}

// attributeHalt returns the halt for a transaction that the target has refused alone.
func (s *Sink) attributeHalt(ctx context.Context, halt *change.HaltError, id binlog.GTID) error {
	if _, ofTarget := errors.AsType[targetFaultError](halt); ofTarget {
		return halt
	}
	// The record must differ from the last, since MySQL counts only the rows that an UPDATE changes.
	probe := s.record
	probe.Session = uuid.NewString()
	err := s.store(ctx, probe, Batch{})
	if refusal, halts := errors.AsType[*change.HaltError](err); halts {
		return TargetFaultf("", "%v", refusal.Err)
	} else if err != nil {
		return err
	}
	halt.ID = id
	return halt
}
