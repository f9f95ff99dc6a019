// Package handoff moves databases and tables between stock MySQL nodes.
//
//   - A fence is lifted only on the node that holds the latest lock, so a crash
//     anywhere leaves one writable owner or none.
//   - The new owner locks only once it has applied all of the old one's writes.
//   - A move is journalled before its first step, and every step may be repeated.
//     Run finishes one that has written an event, and undoes any other.
//   - Run puts back the fences of every database that a handoff has touched.
//
// A Mover is safe for concurrent use. machine.go describes the protocol, and docs/handoff.md is the manual.
package handoff

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
)

// The bounds of a request that sets none.
const (
	DefaultTimeout  = 30 * time.Second
	DefaultMaxPause = 5 * time.Second
)

// Request asks for a move.
type Request struct {
	// Unit is DB or DB.TABLE. In its place, Units names several, and Drain a channel whose units all move.
	Unit              string   `json:"unit"`
	Units             []string `json:"units,omitempty"`
	Drain             string   `json:"drain,omitempty"`
	To                string   `json:"to"`
	DryRun            bool     `json:"dry_run"`
	Force             bool     `json:"force"`
	IgnoreForeignKeys bool     `json:"ignore_foreign_keys"`
	// IgnoreDependencies covers foreign keys too.
	IgnoreDependencies bool `json:"ignore_dependencies,omitempty"`
	IgnoreGrants       bool `json:"ignore_grants,omitempty"`
	// Progress asks for rows that report on long work, before the results.
	Progress bool `json:"progress,omitempty"`
	// Timeout bounds the wait for blockers to pass, and MaxPause the pause of writes.
	Timeout  time.Duration `json:"timeout_ns"`
	MaxPause time.Duration `json:"max_pause_ns"`
}

// Result is the move of one unit that is done or, in a dry run, planned. The pause and the blockers are the whole request's.
type Result struct {
	seqevent.Unit
	// From is empty for a first claim, and To if that owned the unit already.
	From string `json:"from"`
	To   string `json:"to"`
	// Seq is the lock by which To holds the unit.
	Seq    uint64 `json:"seq"`
	Forced bool   `json:"forced"`
	// PauseSeconds runs from the first fence to the last lift. A dry run estimates it.
	PauseSeconds float64   `json:"pause_seconds"`
	Blockers     []Blocker `json:"blockers"`
	HookError    string    `json:"hook_error"`
	// Progress is set in a row that holds nothing else.
	Progress *Progress `json:"progress,omitempty"`
}

// Progress says how far the triggers of a database on a node are prepared, in statements.
type Progress struct {
	Channel string `json:"channel"`
	DB      string `json:"db"`
	Done    int    `json:"done"`
	Total   int    `json:"total"`
}

// Mover carries out the handoffs of one server.
type Mover struct {
	// ctx is the server's. A move that has begun outlives its request.
	ctx     context.Context
	cluster *cluster.Cluster
	logger  *zap.Logger
	journal journal
	// serial lets one request write events at a time, so that they are written in the order of their numbers.
	serial mutex
	// workers are the goroutines of Run, and running has their keys.
	workers sync.WaitGroup
	running sync.Map

	mu sync.Mutex
	// databases lets one job at a time touch a database's fences.
	databases map[string]*databaseLock
	// requested describes the request that runs or waits, by database.
	requested map[string]string
	// stuck says why a move is unfinished.
	stuck map[seqevent.Unit]string
	// untidy is the set of places that may have needless triggers.
	untidy map[site]bool
}

// mutex is a lock whose wait a context can end.
type mutex chan struct{}

func (m mutex) lock(ctx context.Context) bool {
	select {
	case m <- struct{}{}: // a free one is taken even if ctx has ended
		return true
	default:
	}
	select {
	case m <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (m mutex) unlock() { <-m }

// databaseLock is a mutex whose holder can tell that another job waits for it.
type databaseLock struct {
	mutex
	waiting atomic.Int32
}

func (l *databaseLock) lock(ctx context.Context) bool {
	l.waiting.Add(1)
	defer l.waiting.Add(-1)
	return l.mutex.lock(ctx)
}

func (l *databaseLock) isWanted() bool { return l.waiting.Load() > 0 }

// New returns a mover that works until ctx ends, with its journal in a file.
func New(ctx context.Context, c *cluster.Cluster, journalFile string, logger *zap.Logger) (*Mover, error) {
	m := &Mover{
		ctx: ctx, cluster: c, logger: logger, serial: make(mutex, 1), journal: journal{share: c.Share},
		databases: map[string]*databaseLock{}, requested: map[string]string{}, stuck: map[seqevent.Unit]string{}, untidy: map[site]bool{},
	}
	return m, m.journal.load(journalFile)
}

func (m *Mover) database(db string) *databaseLock {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.databases[db] == nil {
		m.databases[db] = &databaseLock{mutex: make(mutex, 1)}
	}
	return m.databases[db]
}

var errFencesBusy = errors.New("other work on its fences did not end in time")

// withDatabase runs a job that may change a database's fences.
func (m *Mover) withDatabase(ctx context.Context, db string, work func(*job) error) error {
	return m.withDatabases(ctx, []string{db}, work)
}

// withDatabases takes them sorted, so that two jobs cannot wait for each other.
func (m *Mover) withDatabases(ctx context.Context, databases []string, work func(*job) error) error {
	for _, db := range databases {
		lock := m.database(db)
		if !lock.lock(ctx) {
			return fmt.Errorf("database %s: %w: %w", db, errFencesBusy, ctx.Err())
		}
		defer lock.unlock()
	}
	j := m.newJob(DefaultMaxPause)
	defer j.close()
	j.claimed = databases
	return work(j)
}

// Unfinished is a move that has begun and not ended.
type Unfinished struct {
	seqevent.Unit
	From  string    `json:"from"`
	To    string    `json:"to"`
	Began time.Time `json:"began"`
	// Error is why the last attempt to finish it failed.
	Error string `json:"error"`
}

// Unfinished lists the moves that have begun and not ended.
func (m *Mover) Unfinished() []Unfinished {
	moves, all := m.journal.read().Moves, []Unfinished{}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range sortedKeys(moves) {
		mv := moves[key]
		all = append(all, Unfinished{mv.Unit, mv.From, mv.To, mv.Began, m.stuck[mv.Unit]})
	}
	return all
}

// noteUnfinished keeps why a move is unfinished, and logs each new reason.
func (m *Mover) noteUnfinished(mv *move, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		delete(m.stuck, mv.Unit)
	} else if m.stuck[mv.Unit] != err.Error() && m.ctx.Err() == nil {
		m.stuck[mv.Unit] = err.Error()
		m.logger.Error("a handoff is unfinished, and is tried again every second", zap.Stringer("unit", mv.Unit), zap.String("to", mv.To), zap.Error(err))
	}
}
