package handoff

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster/fence"
)

// interval is how often unfinished moves and the nodes' fences are checked.
const interval = time.Second

// Run resumes unfinished moves and puts back missing fences, until the server ends.
func (m *Mover) Run() {
	var (
		workers sync.WaitGroup
		running sync.Map
	)
	defer workers.Wait()
	// Each has a goroutine of its own, so that a silent node holds up no other.
	start := func(key string, work func()) {
		if _, busy := running.LoadOrStore(key, true); !busy {
			workers.Go(func() { defer running.Delete(key); work() })
		}
	}
	for more := true; more; more = pause.For(m.ctx, interval) {
		state := m.journal.read()
		for db := range state.Moves {
			start("database "+db, func() { _ = m.resume(m.ctx, db) }) // Unfinished reports the error
		}
		for _, node := range m.cluster.Nodes() {
			if node.Host != "" && !node.Unpromoted && (len(state.Kept) > 0 || m.cluster.Merger.IsMember(node.Name)) {
				start("node "+node.Name, func() { m.watch(node.Name) })
			}
		}
	}
}

var errFencesBusy = errors.New("other work on its fences did not end in time")

// withDatabase runs a job that may change a database's fences.
func (m *Mover) withDatabase(ctx context.Context, db string, work func(*job) error) error {
	lock := m.database(db)
	if !lock.lock(ctx) {
		return fmt.Errorf("database %s: %w: %w", db, errFencesBusy, ctx.Err())
	}
	defer lock.unlock()
	j := m.newJob(DefaultMaxPause)
	defer j.close()
	j.claimed = db
	return work(j)
}

// watch keeps one node's fences until its link is lost, which its channel reports.
func (m *Mover) watch(channel string) {
	j := m.newJob(DefaultMaxPause)
	defer j.close()
	first, _ := m.cluster.Find(channel)
	s, err := j.session(channel)
	if err != nil {
		return
	}
	for last, more := "", true; more && !s.Broken; more = pause.For(m.ctx, interval) {
		if now, _ := m.cluster.Find(channel); now.Source() != first.Source() || now.Unpromoted {
			return
		}
		ctx, cancel := context.WithTimeout(m.ctx, interval)
		err := m.RaiseMissingFences(ctx, s)
		cancel()
		ctx, cancel = context.WithTimeout(m.ctx, interval)
		err = errors.Join(err, m.passRename(ctx, s), m.reviewFences(ctx, s))
		cancel()
		if err == nil {
			last = ""
		} else if err.Error() != last && !s.Broken && !errors.Is(err, context.DeadlineExceeded) && m.ctx.Err() == nil {
			last = err.Error()
			m.logger.Error("cannot put a fence back", zap.String("channel", channel), zap.Error(err))
		}
	}
}

// Gap is a database whose fences on a node are not what its owners call for.
type Gap struct {
	DB string
	// Statements fix it, in a session with sql_log_bin off.
	Statements []string
	// Surplus is set if the node is fenced from what it owns. Only a handoff or Lift lifts a fence.
	Surplus bool
}

// Gaps lists the fences that a node lacks and, if surplus is set, those it should not have.
func (m *Mover) Gaps(s *conn.Session, surplus bool) (gaps []Gap, err error) {
	state := m.journal.read()
	all, _ := m.cluster.Merger.Owners()
	owners := map[string][]merge.Owner{}
	for _, o := range all {
		owners[o.DB] = append(owners[o.DB], o)
	}
	readOnly, err := fence.ReadOnlyDatabases(s)
	if err != nil {
		return nil, err
	}
	for _, db := range sortedKeys(m.keptOn(s.Name, state, all)) {
		surplus := surplus && state.Kept[db] // elsewhere a READ ONLY on the owner is the user's own
		r := fence.RuleFor(s.Name, db, owners[db])
		if state.moving(db, s.Name) || readOnly[db] && r.ForbidsAll() || !surplus && (readOnly[db] || r.ForbidsNothing()) {
			continue
		}
		found, err := fence.Read(s, db)
		if err != nil {
			return nil, err
		}
		if statements := found.Missing(r); len(statements) > 0 {
			gaps = append(gaps, Gap{db, statements, false})
		} else if statements = found.Surplus(r); surplus && len(statements) > 0 {
			gaps = append(gaps, Gap{db, statements, true})
		}
	}
	return gaps, nil
}

// moving reports whether an unfinished move decides a node's fences in a database.
func (s journalState) moving(db, channel string) bool {
	mv, ok := s.Moves[db]
	return ok && (channel == mv.To || channel == mv.From && !mv.abandons(channel))
}

// Lift frees a node of the fences on what it owns, and returns the statements that did.
func (m *Mover) Lift(ctx context.Context, node *conn.Session) (statements []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, DefaultTimeout)
	defer cancel()
	gaps, err := m.Gaps(node, true)
	for _, gap := range gaps {
		if !gap.Surplus {
			continue
		}
		err = errors.Join(err, m.withDatabase(ctx, gap.DB, func(j *job) error {
			s, err := j.session(node.Name)
			if _, moving := m.journal.read().Moves[gap.DB]; err != nil || moving {
				return err
			}
			// The node may hold an unlock that is not merged yet.
			if err := m.cluster.Sync(ctx, s, s); err != nil {
				return err
			}
			statements = append(statements, gap.Statements...)
			return j.liftFences(node.Name, j.rule(node.Name, gap.DB))
		}))
	}
	return statements, err
}

// RaiseMissingFences puts back the fences that a node lacks.
func (m *Mover) RaiseMissingFences(ctx context.Context, node *conn.Session) error {
	gaps, err := m.Gaps(node, false)
	for _, gap := range gaps {
		err = errors.Join(err, m.withDatabase(ctx, gap.DB, func(j *job) error {
			s, err := j.session(node.Name)
			if err != nil || m.journal.read().moving(gap.DB, node.Name) {
				return err
			}
			// The node may just have taken a lock of the user's own. If its channel has halted, it is fenced all the same.
			brief, cancel := context.WithTimeout(ctx, interval/5)
			defer cancel()
			_ = m.cluster.Drain(brief, s)
			locks, err := j.unmergedLocks(s, gap.DB)
			if err != nil {
				return err
			}
			raised, err := fence.Raise(s, j.rule(node.Name, gap.DB, locks...))
			if raised && err == nil {
				m.logger.Warn("put a missing fence in place", zap.String("channel", node.Name), zap.String("database", gap.DB))
			}
			return err
		}))
	}
	return err
}

// unmergedLocks returns the units of a database that a node holds by a lock which the
// log has yet to reach. After a restore from a backup, the log's owners are out of date
// until the channels have caught up, and must not fence a node from what it now owns.
func (j *job) unmergedLocks(s *conn.Session, db string) (held []merge.Owner, _ error) {
	if j.cluster.Merger.Status(s.Name).Halt != nil {
		return nil, nil // the lock itself may be the violation
	}
	rows, err := s.Rows("SELECT tbl, seq, action FROM " + sequenceTable + " WHERE db = " + sqltext.Quote(db) + " ORDER BY seq")
	if conn.Gone(err) {
		return nil, nil
	}
	latest := map[string]conn.Row{}
	for _, row := range rows {
		latest[row["tbl"]] = row
	}
	for table, row := range latest {
		unit := seqevent.Unit{DB: db, Table: table}
		seq, _ := strconv.ParseUint(row["seq"], 10, 64) // the column is a number
		own, _ := j.cluster.Merger.ChainSeq(unit)
		deciding, _ := j.cluster.Merger.Owner(unit)
		if row["action"] == string(seqevent.Lock) && seq > max(own, deciding.Seq) {
			held = append(held, merge.Owner{Unit: unit, Channel: s.Name})
		}
	}
	return held, err
}
