package handoff

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster/fence"
)

const (
	// interval is how often unfinished moves and the nodes' fences are checked.
	interval = time.Second
	// ddlInterval is how soon merged DDL is noticed.
	ddlInterval = 25 * time.Millisecond
)

// Run resumes unfinished moves and puts back missing fences, until the server ends.
func (m *Mover) Run() {
	defer m.workers.Wait()
	for more := true; more; more = pause.For(m.ctx, interval) {
		state := m.journal.read()
		for id := range state.batches() {
			m.start(fmt.Sprint("batch ", id), func() { _ = m.resume(m.ctx, id) }) // Unfinished reports the error
		}
		for _, node := range m.cluster.Nodes() {
			if node.Host != "" && !node.Unpromoted && (len(state.Kept) > 0 || m.cluster.Merger.IsMember(node.Name)) {
				m.start("node "+node.Name, func() { m.watch(node.Name) })
				m.start("tidy "+node.Name, func() { m.tidyNode(node.Name) })
			}
		}
	}
}

// start runs work in a goroutine of its own, so that a silent node holds up no other, unless one with that key runs.
func (m *Mover) start(key string, work func()) {
	if _, busy := m.running.LoadOrStore(key, true); !busy {
		m.workers.Go(func() { defer m.running.Delete(key); work() })
	}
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
	untidy, _ := fence.DatabasesWithTriggers(s) // an error shows again below
	m.markUntidy(channel, untidy...)
	for last := ""; !s.Broken && m.ctx.Err() == nil; {
		if now, _ := m.cluster.Find(channel); now.Source() != first.Source() || now.Unpromoted {
			return
		}
		seen, began := m.cluster.Merger.SchemaChanges(), time.Now()
		gaps, viewing, err := m.compareFences(s, false)
		took := time.Since(began)
		if len(viewing) > 0 {
			m.start("views "+channel, func() { m.replaceReadOnly(channel, viewing) })
		}
		ctx, cancel := context.WithTimeout(m.ctx, interval)
		err = errors.Join(err, m.raise(ctx, channel, gaps), m.noteEvents(s))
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
		m.awaitNextCheck(s, seen, took)
	}
}

// awaitNextCheck returns after an interval or, since DDL can call for other fences, once the node has applied any
// that was merged after SchemaChanges returned seen. A node on which the last check took long gets a longer rest.
func (m *Mover) awaitNextCheck(s *conn.Session, seen int64, took time.Duration) {
	ctx, cancel := context.WithTimeout(m.ctx, max(interval, 10*took))
	defer cancel()
	for wait := max(4*took, ddlInterval); pause.For(ctx, wait); wait = ddlInterval {
		if m.cluster.Merger.SchemaChanges() != seen && m.cluster.CatchUp(ctx, s) == nil {
			return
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
func (m *Mover) Gaps(s *conn.Session, surplus bool) ([]Gap, error) {
	gaps, _, err := m.compareFences(s, surplus)
	return gaps, err
}

// compareFences is Gaps, and also lists the databases whose READ ONLY must give way to triggers for the sake of a view.
func (m *Mover) compareFences(s *conn.Session, surplus bool) (gaps []Gap, viewing []string, err error) {
	state := m.journal.read()
	owners, _ := m.cluster.Merger.Owners()
	views, err := readViews(s)
	if err != nil {
		return nil, nil, err
	}
	ruleOf := rulesFor(s.Name, owners, views)
	readOnly, err := fence.ReadOnlyDatabases(s)
	if err != nil {
		return nil, nil, err
	}
	for _, db := range sortedKeys(m.keptOn(s.Name, state, owners)) {
		surplus := surplus && (state.Kept[db] || !readOnly[db]) // elsewhere a READ ONLY on the owner is the user's own
		r := ruleOf(db)
		if readOnly[db] && r.ForbidsAll() && r.HasViews {
			viewing = append(viewing, db)
		}
		if state.moving(db, s.Name) || readOnly[db] && r.ForbidsAll() || !surplus && (readOnly[db] || r.ForbidsNothing()) {
			continue
		}
		found, err := fence.Read(s, db)
		if err != nil {
			return nil, nil, err
		}
		if statements := found.Missing(r); len(statements) > 0 {
			gaps = append(gaps, Gap{db, statements, false})
		} else if statements = found.Surplus(r); surplus && len(statements) > 0 {
			gaps = append(gaps, Gap{db, statements, true})
		}
	}
	return gaps, viewing, nil
}

// moving reports whether an unfinished move decides a node's fences in a database.
func (s journalState) moving(db, channel string) bool {
	return slices.ContainsFunc(s.movesIn(db), func(mv *move) bool { return channel == mv.To || channel == mv.From && !mv.abandons(channel) })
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
			if err != nil || len(m.journal.read().movesIn(gap.DB)) > 0 {
				return err
			}
			// The node may hold an unlock that is not merged yet.
			if err := m.cluster.Sync(ctx, s, s); err != nil {
				return err
			}
			statements = append(statements, gap.Statements...)
			return j.liftFences(node.Name, []string{gap.DB}, time.Now().Add(j.maxPause))
		}))
	}
	return statements, err
}

// RaiseMissingFences puts back the fences that a node lacks.
func (m *Mover) RaiseMissingFences(ctx context.Context, node *conn.Session) error {
	gaps, err := m.Gaps(node, false)
	return errors.Join(err, m.raise(ctx, node.Name, gaps))
}

func (m *Mover) raise(ctx context.Context, channel string, gaps []Gap) (err error) {
	for _, gap := range gaps {
		err = errors.Join(err, m.withDatabase(ctx, gap.DB, func(j *job) error {
			s, err := j.session(channel)
			if err != nil || m.journal.read().moving(gap.DB, channel) {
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
			ruleOf, err := j.rules(s, locks...)
			if err != nil {
				return err
			}
			// An owner that was lost comes back with its events enabled. The fence does not depend on their stopping.
			var errEvents error
			if ruleOf(gap.DB).Forbids("") {
				errEvents = stopEvents(s, gap.DB)
			}
			raised, err := fence.Raise(s, ruleOf(gap.DB))
			if raised && err == nil {
				m.markUntidy(channel, gap.DB)
				level := zap.WarnLevel
				if !m.journal.read().Kept[gap.DB] { // every new database starts without its fences
					level = zap.InfoLevel
				}
				m.logger.Log(level, "put a missing fence in place", zap.String("channel", channel), zap.String("database", gap.DB))
			}
			return errors.Join(err, errEvents)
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
