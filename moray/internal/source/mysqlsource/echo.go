package mysqlsource

import (
	"errors"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/progress"
)

// Echo detection keeps a change from going round for ever. With flows from A to B and from B to A,
// what the first writes to B appears in B's binlog under one of B's GTIDs, like any local write.
// The second flow must not take it back to A. It can tell because Moray marks what it writes:
//
//  1. Each transaction that Moray commits on a target begins by updating a row of moray.progress.
//     That row's mark names the origin of the changes: the server and the GTID under which they were read.
//     So a reader meets the mark in the binlog before the rows that it describes.
//  2. DDL, and writes to tables without transactions, cannot share a transaction with that row.
//     Moray first commits a mark that names the origin and the thread id under which it will do the work.
//     The reader keeps these in position.Marks, so that they outlast a restart, and
//     looks up the thread id of each statement, BEGIN included.
//  3. A marked transaction is an echo if its origin is the flow's own target (Held.Began). It is then
//     sent on without its changes, so the position moves and the target writes nothing. One from a third
//     site is carried, which makes chains work. The flow's echo setting can leave out all or none instead.
//  4. Moray may commit several transactions as one. After a failover the target may have only some of them,
//     and the log does not say which rows are whose. The flow then halts, but only on reaching
//     something that it would carry: txnState.echoHalt holds the halt until then.

// readMarks learns from a row of the progress table where its transaction, or the next DDL, comes from.
func (s *stream) readMarks(e binlog.Event) error {
	changes, err := s.decode(nil, progress.Table, e)
	for _, c := range changes {
		// A flow that starts puts its token into all its rows, also those without a mark.
		if c.Op != change.Update || len(c.After[progress.MarkColumn].Bytes) == 0 {
			continue
		}
		var mark progress.Mark
		if mark, err = progress.Decode(c.After[progress.MarkColumn].Bytes); err != nil {
			break
		}
		if mark.Thread != 0 {
			s.at.Marks[mark.Thread] = mark.Origin
		} else if err := s.checkEcho(mark); err != nil {
			return err
		}
	}
	if err == nil || s.txn.unwanted {
		return nil
	} else if !errors.Is(err, statefile.ErrNewer) {
		err = errors.New("its row there is not Moray's; apply by hand what else it writes, and `binweave moray skip` it")
	}
	return change.Haltf(binlog.GTID{}, progress.Name, "cannot tell whether the transaction is an echo: %w", err)
}

// checkEcho leaves out a transaction that a Moray has written, if it is an echo.
func (s *stream) checkEcho(mark progress.Mark) (err error) {
	if t := &s.txn; !t.unwanted && s.opts.Flow.Echo != config.EchoNone {
		if t.echo = s.opts.Flow.Echo == config.EchoAll; !t.echo {
			t.echo, err = mark.IsEcho(s.opts.Held.Began)
		}
		t.unwanted = t.echo
		if change.IsHalt(err) {
			t.echoHalt, err = err, nil
		}
	}
	return err
}
