package handoff

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// Blocker is something that stands in the way of a move.
type Blocker struct {
	Kind    string `json:"kind"`
	Channel string `json:"channel"`
	Detail  string `json:"detail"`
}

// The kinds of blocker. A move waits for the first three to pass.
const (
	kindTransaction = "transaction"
	kindXA          = "xa"
	kindLag         = "lag"
	kindForeignKey  = "foreign_key"
	kindDependency  = "dependency"
	kindGrant       = "grant"
	kindEvent       = "event"
	kindPause       = "pause"
	kindLoss        = "node"
	kindSetup       = "setup"
	kindDiverged    = "diverged"
	kindHandoff     = "handoff"
)

func (b Blocker) isPermanent() bool {
	return b.Kind != kindTransaction && b.Kind != kindXA && b.Kind != kindLag
}

func (b Blocker) isLoss() bool { return b.Kind == kindLoss }

// block makes a list of one blocker, or none if err is nil.
func block(kind, channel string, err error) []Blocker {
	if err == nil {
		return nil
	}
	return []Blocker{{kind, channel, err.Error()}}
}

// blockedError is the error of a step that may be tried again once its blockers have passed.
type blockedError struct{ blockers []Blocker }

func (e blockedError) Error() string {
	var details []string
	for _, b := range e.blockers {
		details = append(details, b.Detail)
	}
	return strings.Join(details, "\n")
}

// explainLockWait turns a lock wait that ran out into the sessions that may be to blame.
func (j *job) explainLockWait(s *conn.Session, locked units, err error) error {
	if !conn.Busy(err) {
		return err
	}
	return j.blameSessions(s, locked)
}

func (j *job) blameSessions(s *conn.Session, locked units) error {
	blockers, _, _ := openTransactions(s, locked, 1) // they only add to the message
	blockers = append(blockers, j.preparedXA(j.ctx, s.Name, locked)...)
	if len(blockers) == 0 {
		blockers = block(kindTransaction, s.Name, fmt.Errorf("%s: other sessions keep %s locked; see SHOW PROCESSLIST there", s, locked))
	}
	return blockedError{blockers}
}

// longAge is the age in seconds from which a transaction is long. InnoDB gives
// its start in whole seconds, so 1 could be an instant.
const longAge = 2

// longTransactions lists those that would hold up a fence. Without the
// performance schema nothing says what a transaction has touched; a move then
// tries its fence anyway, and a dry run lists them all.
func (j *job) longTransactions(s *conn.Session, locked units, dryRun bool) ([]Blocker, error) {
	if dryRun {
		if young, _, err := openTransactions(s, locked, 0); len(young) == 0 || !pause.For(j.ctx, longAge*time.Second) {
			return nil, err
		}
	}
	blockers, certain, err := openTransactions(s, locked, longAge)
	if !certain && !dryRun {
		return nil, err
	}
	return blockers, err
}

func openTransactions(s *conn.Session, locked units, age int) (blockers []Blocker, certain bool, err error) {
	tracked, _ := s.Value("SELECT enabled FROM performance_schema.setup_instruments WHERE name = 'wait/lock/metadata/sql/mdl'") // it may be compiled out
	query, verb := fmt.Sprintf(`SELECT x.trx_mysql_thread_id AS id, TIMESTAMPDIFF(SECOND, x.trx_started, NOW()) AS age, p.user AS user, p.host AS host
		FROM information_schema.innodb_trx x JOIN information_schema.processlist p ON p.id = x.trx_mysql_thread_id
		WHERE x.trx_started <= NOW() - INTERVAL %d SECOND`, age), "may hold"
	if certain = tracked == "YES"; certain {
		var conditions []string
		for _, u := range locked {
			conditions = append(conditions, fmt.Sprintf("l.object_schema = %s AND %s IN ('', l.object_name)", sqltext.Quote(u.DB), sqltext.Quote(u.Table)))
		}
		query, verb = query+fmt.Sprintf(` AND p.id IN (SELECT t.processlist_id
			FROM performance_schema.metadata_locks l JOIN performance_schema.threads t ON t.thread_id = l.owner_thread_id
			WHERE l.object_type = 'TABLE' AND (%s))`, strings.Join(conditions, " OR ")), "holds"
	}
	if err := s.Exec("SET time_zone = 'SYSTEM'"); err != nil { // the zone of trx_started
		return nil, certain, err
	}
	rows, err := s.Rows(query)
	for _, r := range rows {
		blockers = append(blockers, Blocker{kindTransaction, s.Name, fmt.Sprintf(
			"%s: a long transaction of %s@%s, open for %ss, %s %s; let it end, or run there: KILL %s", s, r["user"], r["host"], r["age"], verb, locked, r["id"])})
	}
	return blockers, certain, err
}

// preparedXA lists the XA transactions on some units that are prepared now, and still a second later.
func (j *job) preparedXA(ctx context.Context, channel string, moving units) (blockers []Blocker) {
	open := maps.Clone(j.cluster.Merger.Status(channel).Prepared)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = j.cluster.Await(ctx, channel, "", func() bool { // what is left in open tells the outcome
		now := j.cluster.Merger.Status(channel).Prepared
		maps.DeleteFunc(open, func(xid string, p record.Prepared) bool { return now[xid].Start != p.Start || !j.touches(p, moving) })
		return len(open) == 0
	})
	for _, xid := range sortedKeys(open) {
		blockers = append(blockers, Blocker{kindXA, channel, fmt.Sprintf(
			"node %s: XA transaction %s is prepared, and writes %s; end it there with XA COMMIT or XA ROLLBACK", channel, xid, moving)})
	}
	return blockers
}

func (j *job) touches(p record.Prepared, moving units) bool {
	for rest := p.Writes; len(rest) > 0; {
		var db, table []byte
		db, table, rest = rest.Cut()
		if j.movesWith(seqevent.Unit{DB: string(db), Table: string(table)}, moving...) {
			return true
		}
	}
	return p.GTIDEvent == nil // prepared before the channel's start, so its tables are unknown
}

// movesWith reports whether a table is part of one of some units.
func (j *job) movesWith(table seqevent.Unit, moving ...seqevent.Unit) bool {
	owner, _ := j.cluster.Merger.Owner(table)
	return slices.Contains(moving, table) || owner.Table == "" && slices.Contains(moving, seqevent.Unit{DB: table.DB})
}
