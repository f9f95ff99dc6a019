package flow

import (
	"errors"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
)

// copySkips lets an operator skip one row of a snapshot, and never more.
//
// A snapshot's transaction is a chunk of thousands of rows that have nothing to do with each other, so a halt
// in one is not shown under the chunk's GTID. It gets a GTID whose number is the row's fingerprint, or none
// if no row is known to be the cause. The row is then left out whenever the chunk is read again.
type copySkips struct {
	skip *binlog.GTIDSet
	// read numbers the rows as the source sends them, and written as the transform makes them.
	read, written binlog.Series
	// chunks holds the GTIDs of those that have entered the transform. That goroutine has it while the pipeline runs.
	chunks binlog.GTIDSet
}

func newCopySkips(flow string, skip *binlog.GTIDSet) *copySkips {
	return &copySkips{skip: skip, read: change.Series(flow, "row read"), written: change.Series(flow, "row written")}
}

// isChunk reports a part of a MySQL's snapshot. A source that sends rows as they are has no skip at all.
func isChunk(t *change.Txn) bool { return t.Copy && len(t.Changes) > 0 && !t.Changes[0].Blind }

// around runs the transform on a transaction, and leaves the skipped rows out before and after it.
func (s *copySkips) around(t *change.Txn, transform func() error) error {
	if !isChunk(t) {
		return transform()
	}
	s.chunks.Add(t.ID)
	s.drop(t, s.read)
	if err := transform(); err != nil {
		return s.blameRow(err, s.read)
	}
	s.drop(t, s.written)
	return nil
}

func (s *copySkips) drop(t *change.Txn, series binlog.Series) {
	if s.skip.Last(series) == 0 {
		return
	}
	t.Changes = slices.DeleteFunc(t.Changes, func(c change.Change) bool {
		return c.After != nil && s.skip.Contains(binlog.GTID{Series: series, Number: c.Fingerprint()})
	})
}

// blameRow gives a halt in a chunk the GTID of its row, or none. It passes any other error on.
func (s *copySkips) blameRow(err error, series binlog.Series) error {
	halt, halts := errors.AsType[*change.HaltError](err)
	if !halts || !s.chunks.Contains(halt.ID) {
		return err
	}
	row, known := errors.AsType[*change.RowError](err)
	if !known {
		return change.Haltf(binlog.GTID{}, halt.Table, "%v", halt.Err)
	}
	return change.Haltf(binlog.GTID{Series: series, Number: row.Row}, halt.Table, "%v, or `binweave moray skip` this one row of the snapshot", halt.Err)
}
