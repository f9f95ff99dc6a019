package mysqlsource

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/progress"
	"github.com/binweave/binweave/record"
)

// txnSize is about what a Txn without changes takes in memory.
const txnSize = 256

// txnState is the state of the transaction being read.
type txnState struct {
	// part is what is not yet sent of it. partlySent is set once an earlier part has been sent.
	part       *change.Txn
	partlySent bool
	// unwanted is set if it is applied already, skipped, or an echo.
	unwanted, echo bool
	// echoHalt halts the flow if anything is to be carried of what may be an echo.
	echoHalt error
	// own and others say whose tables it has written: Moray's, or any else.
	own, others bool
	boundary    binlog.Boundary
	mapped      []mapping
	// undone holds the ranges of events that ROLLBACK TO takes back, once looked for.
	undone map[int]int
}

// onlyMorayState reports a transaction that only keeps a Moray's state.
func (r *txnState) onlyMorayState() bool { return r.own && !r.others }

func (s *stream) transaction(ctx context.Context, r *record.Record) error {
	id, when := r.Opening.GTID, time.UnixMicro(r.Opening.CommitTime)
	if p := r.Detail.Prepared; p != nil && p.GTIDEvent != nil {
		// The first half of an XA transaction would leave a gap in the applied set.
		var first binlog.GTIDEvent
		if err := first.Parse(p.GTIDEvent); err == nil {
			s.add(&change.Txn{ID: first.GTID, Time: when, Size: txnSize})
		}
	}
	t := &s.txn
	*t = txnState{
		part:     &change.Txn{ID: id, Server: s.at.Cursor.Node.UUID, Time: when, Size: txnSize},
		unwanted: s.opts.Held.All.Contains(id) || s.opts.Skip.Contains(id), mapped: t.mapped[:0],
	}
	if r.Flags&record.Blank == 0 {
		resume := 0
		err := s.eachEvent(r, func(n int, e binlog.Event) error {
			if n < resume {
				return nil
			}
			err := s.event(ctx, r, e)
			resume = t.undone[n]
			return err
		})
		if err != nil {
			return withGTID(err, id)
		}
	}
	if t.echo && t.others {
		s.updateState(func(state *change.SourceState) { state.Echoes++ })
	}
	s.add(t.part)
	t.partlySent = false
	return nil
}

// withGTID puts a transaction's GTID into a halt, and makes one of what no retry can fix.
func withGTID(err error, id binlog.GTID) error {
	if halt, ok := errors.AsType[*change.HaltError](err); ok {
		return &change.HaltError{ID: id, Table: halt.Table, Err: halt.Err}
	} else if errors.Is(err, binlog.ErrMalformed) {
		return change.Haltf(id, "", "%w; compare the tables that it writes, and `binweave moray skip` it", err)
	}
	return err
}

// eachEvent numbers a record's events. They are valid during the call.
func (s *stream) eachEvent(r *record.Record, visit func(n int, e binlog.Event) error) error {
	n := 0
	if r.Detail.Spool.ID != 0 {
		for spooled := binlog.NewScanner(s.queue.OpenSpool(r.Detail.Spool), 256<<10); ; n++ {
			e, err := spooled.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err == nil {
				err = visit(n, e)
			}
			if err != nil {
				return err
			}
		}
	}
	for rest := r.Body; len(rest) > 0; n++ {
		e := binlog.FirstOf(rest)
		if err := visit(n, e); err != nil {
			return err
		}
		rest = rest[len(e):]
	}
	return nil
}

func (s *stream) event(ctx context.Context, r *record.Record, e binlog.Event) error {
	t := &s.txn
	if e.Type() == binlog.TypeTableMap {
		return s.tableMap(e)
	} else if e.Type().HoldsRows() {
		return s.rows(ctx, e)
	}
	step, q, err := t.boundary.Next(e)
	if err != nil || q.SQL == nil {
		return err
	}
	if origin, marked := s.at.Marks[e.ThreadID()]; marked {
		if err := s.checkEcho(progress.Mark{Origin: origin}); err != nil {
			return err
		}
	}
	switch {
	case step == binlog.StepAlone || step == binlog.StepStatement:
		return s.statement(ctx, e, q, step == binlog.StepStatement)
	case step == binlog.StepWithin && t.undone == nil:
		t.undone, err = s.findUndone(r)
	case step == binlog.StepCommit && string(q.SQL) == "ROLLBACK" && (t.partlySent || len(t.part.Changes) > 0):
		// Rows that cannot be rolled back are logged in a transaction of their own.
		t.part.Changes = nil
		if t.partlySent {
			return change.Haltf(t.part.ID, "", "a large transaction is logged with its rollback; `binweave moray skip` it")
		}
	}
	return err
}

// findUndone maps the number of each SAVEPOINT that is rolled back to, to that
// of the last ROLLBACK TO. MySQL logs the rows between them if a table without
// transactions was written meanwhile.
func (s *stream) findUndone(r *record.Record) (map[int]int, error) {
	undone, savepoints := map[int]int{}, map[string]int{}
	return undone, s.eachEvent(r, func(n int, e binlog.Event) error {
		if e.Type() != binlog.TypeQuery {
			return nil
		}
		q, err := binlog.ParseQuery(e)
		if name, ok := bytes.CutPrefix(q.SQL, []byte("SAVEPOINT ")); ok {
			savepoints[savepointName(name)] = n
		} else if name, ok := bytes.CutPrefix(q.SQL, []byte("ROLLBACK TO ")); ok {
			from, known := savepoints[savepointName(name)]
			if !known {
				return change.Haltf(binlog.GTID{}, "", "it rolls back to %s, which it has not set; apply it by hand, and `binweave moray skip` it", name)
			}
			undone[from] = n
		}
		return err
	})
}

func savepointName(logged []byte) string { return strings.ToLower(strings.Trim(string(logged), "`\"")) }
