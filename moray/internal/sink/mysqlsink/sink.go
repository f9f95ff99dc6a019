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
//   - Sessions are opened on demand, within a budget that all flows into the target share.
package mysqlsink

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/connbudget"
)

// Options is what a sink works with.
type Options struct {
	Config config.Sink
	// Shared is set if other flows fill the same tables.
	Shared bool
	// Flow has the filters, which tell a column that is left out on purpose from one that the source lacks.
	Flow config.Flow
	// Reads, if set, reports whether the flow's source carries a table or, for "", any of a database.
	Reads func(db, table string, foldsCase bool) bool
	// Conflict logs one, before its outcome is committed. Any goroutine may call it.
	Conflict func(change.Conflict) error
}

// Sink is a change.Sink.
type Sink struct {
	opts      Options
	ctx       context.Context
	fail      context.CancelCauseFunc
	running   sync.WaitGroup
	target    target
	claim     claim
	scheduler *scheduler

	monitor            *monitor
	controls, appliers *connbudget.Pool[*session]

	// These belong to the goroutine that calls Write.
	applied *binlog.GTIDSet
	catalog catalog
	names   *spellings
	// unfinished holds the parts of an unfinished transaction, and unposted the jobs
	// whose keys lack the weights of their strings.
	unfinished *job
	unposted   []*job
	weights    collationWeights
	exclusive  exclusiveTxn
}

// New returns a sink that is not yet open.
func New(opts Options) *Sink { return &Sink{opts: opts, fail: func(error) {}} }

// Open implements change.Sink.
func (s *Sink) Open(ctx context.Context, c change.Claim) (held change.Held, err error) {
	s.ctx, s.fail = context.WithCancelCause(ctx)
	s.claim = claim{Claim: c, flow: strings.TrimSuffix(c.Flow+"/"+s.opts.Config.Name, "/")}
	defer func() { err = asHalt(s.cause(err), binlog.GTID{}, "", "fix that on the target") }()
	if s.monitor, err = joinMonitor(s.ctx, s.opts.Config.MySQL.Endpoint()); err != nil {
		return held, err
	}
	s.running.Go(s.followMonitor)
	s.makePools()
	if s.target, err = s.monitor.describe(); err != nil {
		return held, err
	}
	if err := s.monitor.withSession(mustReportErrors); err != nil {
		return held, err
	}
	if err := s.onControl(s.readNames); err != nil {
		return held, err
	}
	s.scheduler = newScheduler(s.ctx, s.applied)
	s.catalog = catalog{conflicts: s.opts.Config.Conflicts, foldsCase: s.target.foldsCase}
	for range s.opts.Config.Workers {
		s.running.Go(func() { s.fail(panics.Catch(s.work)) })
	}
	return change.Held{All: s.applied, Any: s.applied, Began: s.began}, nil
}

// readNames is the first use of the control session, whose opening takes the claim.
func (s *Sink) readNames(control *session) (err error) {
	if s.target.foldsCase {
		s.names, err = readSpellings(control, s.claim.flow)
	}
	return err
}

// followMonitor fails the sink when the target stops answering.
func (s *Sink) followMonitor() {
	select {
	case <-s.monitor.ctx.Done():
		s.fail(context.Cause(s.monitor.ctx))
	case <-s.ctx.Done():
	}
}

// began reports whether the target had a transaction before any Moray brought it to the source.
func (s *Sink) began(o change.Origin) (has bool, err error) {
	t := &s.target
	if o.MadeOn(t.uuid) || t.executed.Contains(o.GTID) {
		return true, nil
	}
	err = s.monitor.withSession(func(monitor *session) error {
		set, err := monitor.Executed()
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
	return s.scheduler.await(ctx, n)
}

var errClosed = errors.New("the sink is closed")

// Close implements change.Sink. The server rolls back what the sessions have not committed.
func (s *Sink) Close() {
	s.fail(errClosed)
	s.running.Wait()
	if s.monitor == nil {
		return
	}
	if s.exclusive.worker != nil {
		s.appliers.Discard(s.exclusive.session)
	}
	s.controls.Close()
	s.appliers.Close()
	s.monitor.leave()
	s.monitor = nil
}
