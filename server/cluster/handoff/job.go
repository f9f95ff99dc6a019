package handoff

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster/fence"
)

// job is one piece of work on one database, with its sessions on the nodes.
type job struct {
	*Mover
	maxPause time.Duration
	sessions map[string]*conn.Session
	// claimed is the database, if the job holds its mutex and so may change its fences.
	claimed string
	// lifted is when the job last lifted a fence.
	lifted time.Time
	// cached is the new owner's fences as prepare read them, so that writes need not pause for a second reading.
	cached cachedFences
}

// cachedFences is a node's fences, which hold until they are lifted or DDL is merged.
type cachedFences struct {
	session       *conn.Session
	schemaChanges int64
	state         *fence.State
}

func (m *Mover) newJob(maxPause time.Duration) *job {
	return &job{Mover: m, maxPause: maxPause, sessions: map[string]*conn.Session{}}
}

func (j *job) close() {
	for _, s := range j.sessions {
		s.Close()
	}
}

func (j *job) session(channel string) (*conn.Session, error) {
	if s := j.sessions[channel]; s != nil && !s.Broken {
		return s, nil
	} else if s != nil {
		s.Close()
		delete(j.sessions, channel)
	}
	node, err := j.cluster.Find(channel)
	if err != nil {
		return nil, err
	}
	s, err := conn.Connect(j.ctx, node.Endpoint())
	if err != nil {
		return nil, err
	}
	if j.claimed != "" {
		if err := j.excludeEarlierJobs(s); err != nil {
			s.Close()
			return nil, err
		}
	}
	j.sessions[channel] = s
	return s, nil
}

// excludeEarlierJobs ends any earlier job's session on a node, which it finds by a named lock. A session
// whose server was killed may still be in the middle of a statement, which must not land later.
// That also shuts out a deposed server: it still led once it had the lock, so
// its successor's first job finds the session and ends it.
func (j *job) excludeEarlierJobs(s *conn.Session) error {
	if err := j.cluster.Leads(); err != nil {
		return err
	}
	if err := s.Require(conn.ToHandOff...); err != nil {
		return err
	}
	name := sqltext.Quote(fmt.Sprintf("binweave %.20x", sha256.Sum256([]byte(j.claimed))))
	holder, err := s.Value("SELECT IS_USED_LOCK(" + name + ")")
	if holder != "" {
		err = s.Exec("KILL " + holder)
	}
	if err != nil && !conn.Failed(err, mysql.ER_NO_SUCH_THREAD) {
		return err
	}
	if got, err := s.Value("SELECT GET_LOCK(" + name + ", 5)"); err != nil {
		return err
	} else if got != "1" {
		return fmt.Errorf("%s: session %s of an earlier handoff does not end; try again", s, holder)
	}
	if err := j.cluster.Leads(); err != nil {
		return err
	}
	return s.Exec("SET sql_log_bin = 0")
}

// rule is what a node may write once the owners have changed as given.
func (j *job) rule(channel, db string, changes ...merge.Owner) fence.Rule {
	return fence.RuleFor(channel, db, append(j.cluster.Merger.OwnersIn(db), changes...))
}

// preinstallTriggers gives a READ ONLY database the triggers that a rule needs once that
// is lifted. Making them afterwards would leave the other tables open meanwhile.
func (j *job) preinstallTriggers(ctx context.Context, s *conn.Session, r fence.Rule) (*fence.State, error) {
	seen, sent := int64(-1), false // no count is -1, so the first round only catches up
	for {
		state, err := fence.Read(s, r.DB)
		if err != nil {
			return nil, err
		}
		statements := state.Prerequisites(r)
		if len(statements) == 0 {
			return state, nil
		}
		if sent && seen == j.cluster.Merger.SchemaChanges() {
			return nil, fmt.Errorf("%s has skipped the fence triggers that were sent to it; it must follow binweave directly, by GTID and without filters", s)
		}
		// The tables must be listed as of the log's end, or a statement could stop the applier.
		if err = j.send(ctx, s, seen, r.DB, statements); err != nil && (!errors.Is(err, merge.ErrSchemaChanged) || ctx.Err() != nil) {
			return nil, fmt.Errorf("cannot fence the tables of %s on %s: %w", r.DB, s, err)
		}
		sent = err == nil
		if !sent {
			seen = j.cluster.Merger.SchemaChanges()
		}
		if err := j.cluster.CatchUp(ctx, s); err != nil {
			return nil, err
		}
	}
}

// send has a node's applier run statements, unless DDL was merged since SchemaChanges returned seen.
func (j *job) send(ctx context.Context, s *conn.Session, seen int64, db string, statements []string) error {
	executed, err := s.Executed()
	if err != nil {
		return err
	}
	var targeted []binlog.TargetedStatement
	for _, statement := range statements {
		targeted = append(targeted, binlog.TargetedStatement{Node: s.UUID, DB: db, SQL: statement})
	}
	return j.cluster.Merger.Send(ctx, seen, executed, targeted)
}

// dropLeftoverTriggers has a node drop the triggers beneath its READ ONLY, which would stop
// its applier at a RENAME into another database. No fence depends on its success.
func (j *job) dropLeftoverTriggers(channel, db string) {
	s, r := j.sessions[channel], j.rule(channel, db)
	if _, moving := j.journal.read().Moves[db]; moving || s.Broken || !r.ForbidsAll() {
		return
	}
	ctx, cancel := context.WithTimeout(j.ctx, time.Second)
	defer cancel()
	seen := j.cluster.Merger.SchemaChanges()
	if state, err := fence.Read(s, db); err != nil || len(state.Leftovers(r)) == 0 || j.cluster.CatchUp(ctx, s) != nil {
		return
	}
	if state, err := fence.Read(s, db); err == nil {
		_ = j.send(ctx, s, seen, db, state.Leftovers(r))
	}
}

// liftFences lifts a node's fences from what it may write.
func (j *job) liftFences(channel string, r fence.Rule) error {
	ctx, cancel := context.WithTimeout(j.ctx, j.maxPause)
	defer cancel()
	s, err := j.session(channel)
	if err != nil {
		return err
	}
	for {
		known := j.cached
		j.cached = cachedFences{}
		state := known.state
		var err error
		if known.session != s || known.schemaChanges != j.cluster.Merger.SchemaChanges() || len(state.Prerequisites(r)) > 0 {
			state, err = j.preinstallTriggers(ctx, s, r)
		}
		if err == nil {
			err = s.Exec(state.Surplus(r)...)
		}
		j.lifted = time.Now()
		if !conn.Busy(err) {
			return err
		} else if ctx.Err() != nil {
			return j.explainLockWait(s, seqevent.Unit{DB: r.DB}, err)
		}
	}
}

const sequenceTable = seqevent.Schema + "." + seqevent.Table

// write appends an event to a node's sequence table.
func (j *job) write(channel string, e seqevent.Event) error {
	s, err := j.session(channel)
	if err != nil {
		return err
	}
	err = s.Exec("SET sql_log_bin = 1", fmt.Sprintf("INSERT INTO %s (seq, action, db, tbl, after_seq, note) VALUES (%d, '%s', %s, %s, %d, %s)",
		sequenceTable, e.Seq, e.Action, sqltext.Quote(e.DB), sqltext.Quote(e.Table), e.After, sqltext.Quote(e.Note)), "SET sql_log_bin = 0")
	if err != nil {
		s.Close() // it may still be logging
	}
	return err
}

// find returns errNotFound unless a node has committed an event.
func (j *job) find(channel string, e seqevent.Event) error {
	if j.merged(e) {
		return nil
	}
	s, err := j.session(channel)
	if err != nil {
		return err
	}
	found, err := s.Value(fmt.Sprintf("SELECT 1 FROM %s WHERE seq = %d AND action = '%s' AND db = %s AND tbl = %s",
		sequenceTable, e.Seq, e.Action, sqltext.Quote(e.DB), sqltext.Quote(e.Table)))
	if err == nil && found == "" {
		return errNotFound
	}
	return err
}

func (j *job) merged(e seqevent.Event) bool {
	seq, _ := j.cluster.Merger.ChainSeq(e.Unit)
	return seq >= e.Seq
}

func (j *job) awaitMerged(ctx context.Context, channel string, e seqevent.Event) error {
	return j.cluster.Await(ctx, channel, e.String(), func() bool { return j.merged(e) })
}

// highestSeq is the highest number in the log and on the nodes at hand.
func (j *job) highestSeq() (uint64, error) {
	highest := j.cluster.Merger.HighestSeq()
	for _, s := range j.sessions {
		if s.Broken {
			continue
		}
		text, err := s.Value("SELECT MAX(seq) FROM " + sequenceTable)
		if err != nil && !conn.Gone(err) {
			return 0, err
		}
		seq, _ := strconv.ParseUint(text, 10, 64) // an empty table has none
		highest = max(highest, seq)
	}
	return highest, nil
}
