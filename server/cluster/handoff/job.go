package handoff

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster/fence"
)

// job is one piece of work on some databases, with its sessions on the nodes.
type job struct {
	*Mover
	maxPause time.Duration
	sessions map[string]*conn.Session
	// claimed lists the databases whose mutexes the job holds, and whose fences it may so change.
	claimed []string
	// lifted is when the job last lifted a fence.
	lifted time.Time
	// cached has fences as prepare read them, so that writes need not pause for a second reading.
	cached map[site]cachedFences
	// views has each node's views, once they are read.
	views map[string]views
}

// site is a database on one node.
type site struct{ channel, db string }

// cachedFences is a node's fences, which hold until they are changed or DDL is merged.
type cachedFences struct {
	session       *conn.Session
	schemaChanges int64
	state         *fence.State
}

// takeCached returns nil unless prepare has read a database's fences and they still hold.
func (j *job) takeCached(s *conn.Session, db string) *fence.State {
	known := j.cached[site{s.Name, db}]
	delete(j.cached, site{s.Name, db})
	if known.session != s || known.schemaChanges != j.cluster.Merger.SchemaChanges() {
		return nil
	}
	return known.state
}

func (m *Mover) newJob(maxPause time.Duration) *job {
	return &job{Mover: m, maxPause: maxPause, sessions: map[string]*conn.Session{}, cached: map[site]cachedFences{}, views: map[string]views{}}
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
	if len(j.claimed) > 0 {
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
	for _, db := range j.claimed {
		if err := takeNamedLock(s, db); err != nil {
			return err
		}
	}
	if err := j.cluster.Confirm(s); err != nil {
		return err
	}
	return s.Exec("SET sql_log_bin = 0")
}

func takeNamedLock(s *conn.Session, db string) error {
	name := sqltext.Quote(fmt.Sprintf("binweave %.20x", sha256.Sum256([]byte(db))))
	holder, err := s.Value("SELECT IS_USED_LOCK(" + name + ")")
	if holder != "" {
		err = s.Exec("KILL " + holder)
	}
	if err != nil && !conn.Failed(err, mysql.ER_NO_SUCH_THREAD) {
		return err
	}
	got, err := s.Value("SELECT GET_LOCK(" + name + ", 5)")
	if err == nil && got != "1" {
		return fmt.Errorf("%s: session %s of an earlier handoff does not end; try again", s, holder)
	}
	return err
}

// rules gives what one node may write in a database.
type rules func(db string) fence.Rule

// rules is what a node may write once the owners have changed as given.
func (j *job) rules(s *conn.Session, changes ...merge.Owner) (rules, error) {
	if j.views[s.Name] == nil {
		found, err := readViews(s)
		if err != nil {
			return nil, err
		}
		j.views[s.Name] = found
	}
	owners, _ := j.cluster.Merger.Owners()
	return rulesFor(s.Name, append(owners, changes...), j.views[s.Name]), nil
}

func rulesFor(channel string, all []merge.Owner, v views) rules {
	owners := map[string][]merge.Owner{}
	for _, o := range all {
		owners[o.DB] = append(owners[o.DB], o)
	}
	viewing := v.databasesOver(func(o sqltext.Object) bool { return !fence.RuleFor(channel, o.DB, owners[o.DB]).Forbids(o.Table) })
	return func(db string) fence.Rule {
		r := fence.RuleFor(channel, db, owners[db])
		r.HasViews = viewing[db]
		return r
	}
}

// liftFences lifts a node's fences from what it may write in some databases, once the owners have
// changed as given. While other sessions hold that up, it tries again until a deadline.
func (j *job) liftFences(channel string, databases []string, deadline time.Time, changes ...merge.Owner) error {
	s, err := j.session(channel)
	if err != nil {
		return err
	}
	ruleOf, err := j.rules(s, changes...)
	if err != nil {
		return err
	}
	return each(databases, func(db string) error { return j.lift(s, ruleOf(db), deadline) })
}

func (j *job) lift(s *conn.Session, r fence.Rule, deadline time.Time) error {
	for {
		if err := j.tryLift(s, r); !conn.Busy(err) || time.Now().After(deadline) {
			return j.explainLockWait(s, units{{DB: r.DB}}, err)
		}
	}
}

func (j *job) tryLift(s *conn.Session, r fence.Rule) (err error) {
	state := j.takeCached(s, r.DB)
	if state == nil || len(state.Prerequisites(r)) > 0 {
		// Making the triggers after READ ONLY is lifted would leave the other tables open meanwhile.
		state, err = j.alter(j.ctx, s, r.DB, alteration{statements: func(f *fence.State) []string { return f.Prerequisites(r) }, timeout: j.maxPause})
	}
	if err == nil {
		err = s.Exec(state.Surplus(r)...)
	}
	j.lifted = time.Now()
	j.markUntidy(s.Name, r.DB)
	return err
}

const sequenceTable = seqevent.Schema + "." + seqevent.Table

// write appends events to a node's sequence table, in one transaction.
func (j *job) write(channel string, events []seqevent.Event) error {
	s, err := j.session(channel)
	if err != nil {
		return err
	}
	var rows []string
	for _, e := range events {
		rows = append(rows, fmt.Sprintf("(%d, '%s', %s, %s, %d, %s)", e.Seq, e.Action, sqltext.Quote(e.DB), sqltext.Quote(e.Table), e.After, sqltext.Quote(e.Note)))
	}
	err = s.Exec("SET sql_log_bin = 1", "INSERT INTO "+sequenceTable+" (seq, action, db, tbl, after_seq, note) VALUES "+strings.Join(rows, ", "), "SET sql_log_bin = 0")
	if err != nil {
		s.Close() // it may still be logging
	}
	return err
}

// isWritten reports whether a node has committed an event.
func (j *job) isWritten(channel string, e seqevent.Event) (bool, error) {
	if j.merged(e) {
		return true, nil
	}
	s, err := j.session(channel)
	if err != nil {
		return false, err
	}
	found, err := s.Value(fmt.Sprintf("SELECT 1 FROM %s WHERE seq = %d AND action = '%s' AND db = %s AND tbl = %s",
		sequenceTable, e.Seq, e.Action, sqltext.Quote(e.DB), sqltext.Quote(e.Table)))
	return found != "", err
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
