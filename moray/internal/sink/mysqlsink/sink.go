// Package mysqlsink applies a flow's transactions to a MySQL server.
//
//   - A transaction is applied whole and once: its GTID is committed with its
//     rows. Only what MySQL cannot roll back needs a mark and a recovery step.
//   - Rows go as row events, by the BINLOG statement. So values arrive bit for
//     bit, triggers do not fire again, and foreign keys cascade as on a replica.
//   - Transactions that share no key run side by side, many to a commit. Those
//     that share one keep their order.
//   - Row events name columns by position, so each commit first checks that the
//     tables are still as the events assumed.
package mysqlsink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
)

// Options is what a sink works with.
type Options struct {
	Config config.Sink
	// Shared is set if other flows fill the same tables.
	Shared bool
	// Reads, if set, reports whether the flow's source carries a table or, for "", any of a database.
	Reads func(db, table string, foldsCase bool) bool
	// Conflict logs one, before its outcome is committed. Any goroutine may call it.
	Conflict func(change.Conflict) error
}

// Sink is a change.Sink.
type Sink struct {
	opts    Options
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	target  target
	claim   claim
	board   *board

	// control reads the target's schema, and does what cannot be rolled back.
	control *session
	// watch has a deadline for each statement.
	watch   *session
	watchMu sync.Mutex

	// These are Write's.
	applied *binlog.GTIDSet
	catalog catalog
	// gathered holds the parts of an unfinished transaction, and lined the jobs
	// whose keys lack the weights of their strings.
	gathered *job
	lined    []*job
	scales   scales
	alone    alone
}

// target is what the server says of itself.
type target struct {
	uuid      binlog.UUID
	gtids     bool
	foldsCase bool
	maxPacket int
	// statements is set if its binlog_format must be changed for a session's rows to be logged as rows.
	statements bool
	executed   *binlog.GTIDSet
}

// New returns a sink that is not yet open.
func New(opts Options) *Sink { return &Sink{opts: opts, fail: func(error) {}} }

// Open implements change.Sink.
func (s *Sink) Open(ctx context.Context, c change.Claim) (held change.Held, err error) {
	s.ctx, s.fail = context.WithCancelCause(ctx)
	s.claim = newClaim(c, s.opts.Config.Name)
	defer func() { err = halting(s.cause(err), binlog.GTID{}, "", "mend that on the target") }()
	if s.watch, err = connect(s.ctx, s.opts.Config.MySQL); err != nil {
		return held, err
	}
	if s.target, err = describeTarget(s.watch); err != nil {
		return held, err
	}
	s.running.Go(s.keepWatch)
	if s.control, err = s.writer(); err != nil {
		return held, err
	}
	if s.applied, err = s.claim.take(s.control, s.opts.Config.Workers+1); err != nil {
		return held, err
	}
	s.board = newBoard(s.ctx, s.applied)
	s.catalog = catalog{session: s.control, conflicts: s.opts.Config.Conflicts, foldsCase: s.target.foldsCase}
	for slot := 1; slot <= s.opts.Config.Workers; slot++ {
		s.running.Go(func() { s.fail(s.work(slot)) })
	}
	return change.Held{All: s.applied, Any: s.applied, Began: s.began}, nil
}

func describeTarget(s *session) (t target, err error) {
	row, err := s.first("SELECT @@server_uuid AS uuid, @@gtid_mode AS gtids, @@lower_case_table_names AS folds, " +
		"@@max_allowed_packet AS packet, IF(@@log_bin, @@binlog_format, 'ROW') AS format")
	if err != nil {
		return t, err
	}
	t = target{gtids: row["gtids"] == "ON", foldsCase: row["folds"] != "0", statements: row["format"] != "ROW", executed: &binlog.GTIDSet{}}
	if _, err := fmt.Sscan(row["packet"], &t.maxPacket); err != nil {
		return t, err
	}
	t.uuid, err = binlog.ParseUUID(row["uuid"])
	return t, err
}

// writer returns a session that can apply rows.
func (s *Sink) writer() (*session, error) {
	w, err := connect(s.ctx, s.opts.Config.MySQL)
	if err != nil {
		return nil, err
	}
	// Behind a floating address, the sessions might reach different servers.
	if t, err := describeTarget(w); err != nil {
		return nil, err
	} else if w.maxPacket = t.maxPacket; t.uuid != s.target.uuid {
		return nil, fmt.Errorf("the target at %s is now server %s, and was %s", w.address, t.uuid, s.target.uuid)
	}
	if s.target.statements {
		if err := w.exec("SET binlog_format = ROW"); err != nil {
			return nil, err
		}
	}
	return w, w.sendFormat()
}

// watchEvery is how often the target is asked for a sign of life, and silence how long it has to give one.
const (
	watchEvery = 2 * time.Second
	silence    = 20 * time.Second
)

func (s *Sink) keepWatch() {
	for pause.For(s.ctx, watchEvery) {
		if err := s.watched(func() error { return s.watch.exec("DO 0") }); err != nil {
			s.fail(err)
		}
	}
}

func (s *Sink) watched(ask func() error) error {
	s.watchMu.Lock()
	defer s.watchMu.Unlock()
	_ = s.watch.conn.SetDeadline(time.Now().Add(silence)) // a closed socket fails the query too
	return ask()
}

// began reports whether the target had a transaction before any Moray brought it to the source.
func (s *Sink) began(o change.Origin) (has bool, err error) {
	t := &s.target
	if o.MadeOn(t.uuid) || t.executed.Contains(o.GTID) {
		return true, nil
	}
	err = s.watched(func() error {
		set, err := s.watch.executed()
		if err == nil {
			t.executed = set
		}
		return err
	})
	return t.executed.Contains(o.GTID), s.cause(err)
}

// cause prefers the sink's first failure to what that made of a later call.
func (s *Sink) cause(err error) error {
	if err != nil && s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return err
}

// Done implements change.Sink.
func (s *Sink) Done(ctx context.Context, n int64) (change.Progress, error) {
	count, stored, err := s.board.await(ctx, n)
	if err != nil {
		return change.Progress{}, err
	}
	receipt, err := json.Marshal(stored)
	return change.Progress{Count: count, Receipt: receipt}, err
}

var errClosed = errors.New("the sink is closed")

// Close implements change.Sink. The server rolls back what the sessions have not committed.
func (s *Sink) Close() {
	s.fail(errClosed)
	s.running.Wait()
}
