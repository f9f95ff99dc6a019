// Package handoff moves a database or a table between stock MySQL nodes.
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
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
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
	// Unit is DB or DB.TABLE.
	Unit              string `json:"unit"`
	To                string `json:"to"`
	DryRun            bool   `json:"dry_run"`
	Force             bool   `json:"force"`
	IgnoreForeignKeys bool   `json:"ignore_foreign_keys"`
	// Timeout bounds the wait for blockers to pass, and MaxPause that for the
	// new owner once the old one is fenced.
	Timeout  time.Duration `json:"timeout_ns"`
	MaxPause time.Duration `json:"max_pause_ns"`
}

// Result is a move that is done or, in a dry run, planned.
type Result struct {
	seqevent.Unit
	// From is empty for a first claim, and To if that owned the unit already.
	From string `json:"from"`
	To   string `json:"to"`
	// Seq is the lock by which To holds the unit.
	Seq    uint64 `json:"seq"`
	Forced bool   `json:"forced"`
	// PauseSeconds runs from the first fence to the last lift.
	PauseSeconds float64   `json:"pause_seconds"`
	Blockers     []Blocker `json:"blockers"`
	HookError    string    `json:"hook_error"`
}

// Mover carries out the handoffs of one server.
type Mover struct {
	// ctx is the server's. A move that has begun outlives its request.
	ctx     context.Context
	cluster *cluster.Cluster
	logger  *zap.Logger
	journal journal
	// serial lets one request run at a time, so that events are written in the order of their numbers.
	serial mutex

	mu sync.Mutex
	// databases lets one job at a time touch a database's fences.
	databases map[string]mutex
	// requested describes the request that runs or waits, and stuck says why a move is unfinished; both by database.
	requested, stuck map[string]string
}

// mutex is a lock whose wait a context can end.
type mutex chan struct{}

func (m mutex) lock(ctx context.Context) bool {
	select {
	case m <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (m mutex) unlock() { <-m }

// New returns a mover that works until ctx ends, with its journal in a file.
func New(ctx context.Context, c *cluster.Cluster, journalFile string, logger *zap.Logger) (*Mover, error) {
	m := &Mover{
		ctx: ctx, cluster: c, logger: logger, serial: make(mutex, 1), journal: journal{share: c.Share},
		databases: map[string]mutex{}, requested: map[string]string{}, stuck: map[string]string{},
	}
	return m, m.journal.load(journalFile)
}

func (m *Mover) database(db string) mutex {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.databases[db] == nil {
		m.databases[db] = make(mutex, 1)
	}
	return m.databases[db]
}

// Move returns once the new owner takes writes.
func (m *Mover) Move(ctx context.Context, req Request) (Result, error) {
	unit, err := cluster.ParseUnit(req.Unit)
	if err != nil {
		return Result{}, err
	}
	if err := m.cluster.Leads(); err != nil {
		return Result{}, err
	}
	target, err := m.cluster.Find(req.To)
	if err != nil {
		return Result{}, err
	}
	req.To = target.Name
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(req.Timeout, DefaultTimeout))
	defer cancel()
	j := m.newJob(cmp.Or(req.MaxPause, DefaultMaxPause))
	defer j.close()
	to, err := j.session(req.To)
	if err != nil {
		return Result{}, err
	}
	unit = to.Fold(unit)
	if req.DryRun {
		return j.dryRun(ctx, unit, req)
	}

	leave, err := m.enter(ctx, unit, req.To)
	if err != nil {
		return Result{}, err
	}
	defer leave()
	if _, ok := m.journal.read().Moves[unit.DB]; ok {
		err := m.resume(ctx, unit.DB)
		if earlier, ok := m.journal.read().Moves[unit.DB]; ok && (!req.Force || earlier.Unit != unit) {
			return Result{}, fmt.Errorf("an earlier handoff of %s to %s is unfinished: %w; if a node is lost, hand %[1]s off with --force", earlier.Unit, earlier.To, err)
		}
	}
	return j.run(ctx, unit, req)
}

// enter refuses a second request for a database, and queues one for another.
func (m *Mover) enter(ctx context.Context, unit seqevent.Unit, to string) (leave func(), err error) {
	m.mu.Lock()
	other := m.requested[unit.DB]
	m.requested[unit.DB] = cmp.Or(other, fmt.Sprintf("%s to %s", unit, to))
	m.mu.Unlock()
	if other != "" {
		return nil, fmt.Errorf("another handoff, of %s, is in progress; try again when it has ended", other)
	}
	forget := func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.requested, unit.DB)
	}
	if m.serial.lock(ctx) {
		return func() { m.serial.unlock(); forget() }, nil
	}
	forget()
	return nil, errors.New("other handoffs were in progress for all of the timeout; try again")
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
	for _, db := range sortedKeys(moves) {
		mv := moves[db]
		all = append(all, Unfinished{mv.Unit, mv.From, mv.To, mv.Began, m.stuck[db]})
	}
	return all
}

// noteUnfinished keeps why a move is unfinished, and logs each new reason.
func (m *Mover) noteUnfinished(mv *move, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		delete(m.stuck, mv.DB)
	} else if m.stuck[mv.DB] != err.Error() && m.ctx.Err() == nil {
		m.stuck[mv.DB] = err.Error()
		m.logger.Error("a handoff is unfinished, and is tried again every second", zap.Stringer("unit", mv.Unit), zap.String("to", mv.To), zap.Error(err))
	}
}
