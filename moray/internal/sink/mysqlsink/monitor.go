package mysqlsink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/connbudget"
)

const (
	// pingEvery is how often the target is asked for a sign of life, and monitorTimeout how long it has to give one.
	pingEvery      = 2 * time.Second
	monitorTimeout = 20 * time.Second
	// idleTime is how long a session that applies changes stays open without any.
	idleTime = 5 * time.Second
	// minBudget is the number of such sessions that are allowed however full the target is.
	minBudget = 2
)

// monitor is the one session that stays open on a target while flows have nothing to apply.
// All of the process's flows that use the same account there share it. It notices a target
// that is gone, for the sessions that have no deadline, and keeps the budget up to date.
type monitor struct {
	key string
	// ctx ends, with the cause, when the target stops answering or the last user leaves.
	ctx  context.Context
	fail context.CancelCauseFunc
	// ready is closed once session and budget are set.
	ready  chan struct{}
	budget *connbudget.Budget
	// users is guarded by the registry's lock.
	users int

	mu      sync.Mutex
	session *session
}

// registry has the process's monitors by account, and its budgets by server.
var registry = struct {
	sync.Mutex
	monitors map[string]*monitor
	budgets  map[binlog.UUID]*connbudget.Budget
}{monitors: map[string]*monitor{}, budgets: map[binlog.UUID]*connbudget.Budget{}}

var errUnused = errors.New("no flow writes to the target")

// joinMonitor returns the monitor of a target once it is connected. The caller must leave it.
func joinMonitor(ctx context.Context, cfg config.Endpoint) (*monitor, error) {
	key := cfg.Login()
	registry.Lock()
	m := registry.monitors[key]
	if m == nil || m.ctx.Err() != nil {
		m = &monitor{key: key, ready: make(chan struct{})}
		m.ctx, m.fail = context.WithCancelCause(context.Background())
		registry.monitors[key] = m
		go func() { m.fail(panics.Catch(func() error { return m.run(cfg) })) }()
	}
	m.users++
	registry.Unlock()
	select {
	case <-m.ready:
		return m, nil
	case <-m.ctx.Done():
		defer m.leave()
		return nil, context.Cause(m.ctx)
	case <-ctx.Done():
		m.leave()
		return nil, context.Cause(ctx)
	}
}

func (m *monitor) leave() {
	registry.Lock()
	defer registry.Unlock()
	m.users--
	if m.users > 0 {
		return
	}
	m.fail(errUnused)
	if registry.monitors[m.key] == m {
		delete(registry.monitors, m.key)
	}
}

// run never returns nil.
func (m *monitor) run(cfg config.Endpoint) (err error) {
	if m.session, err = connect(m.ctx, cfg); err != nil {
		return err
	}
	m.session.Timeout = monitorTimeout
	t, err := m.describe()
	if err != nil {
		return err
	}
	registry.Lock()
	if registry.budgets[t.uuid] == nil {
		registry.budgets[t.uuid] = &connbudget.Budget{}
	}
	m.budget = registry.budgets[t.uuid]
	registry.Unlock()
	if err := m.withSession(m.adjustBudget); err != nil {
		return err
	}
	close(m.ready)
	for pause.For(m.ctx, pingEvery) {
		m.budget.CloseIdle(idleTime)
		if err := m.withSession(m.adjustBudget); err != nil {
			return err
		}
	}
	return context.Cause(m.ctx)
}

// withSession lends the session, for something that the server answers at once.
func (m *monitor) withSession(use func(*session) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := use(m.session)
	if m.session.Broken {
		m.fail(err)
	}
	return err
}

func (m *monitor) describe() (t target, err error) {
	err = m.withSession(func(s *session) error {
		t, err = describeTarget(s)
		return err
	})
	return t, err
}

func (m *monitor) adjustBudget(s *session) error {
	limits, err := s.Row("SELECT @@max_connections AS server, @@max_user_connections AS account")
	if err != nil {
		return err
	}
	status, err := s.GlobalStatus("Threads_connected")
	if err != nil {
		return err
	}
	var server, account, connected int
	if _, err := fmt.Sscan(limits["server"]+" "+limits["account"]+" "+status["threads_connected"], &server, &account, &connected); err != nil {
		return fmt.Errorf("reading the target's limits on connections: %w", err)
	}
	m.budget.SetLimit(budgetFor(server, account, connected-m.budget.Used()))
	return nil
}

// budgetFor allows a quarter of max_connections, and less if that would fill the server beyond three quarters.
// others counts the connections outside the budget, so several processes also leave room together.
func budgetFor(maxConnections, maxUserConnections, others int) int {
	limit := min(maxConnections/4, maxConnections*3/4-others)
	if maxUserConnections > 0 {
		const outside = 4 // the monitor, the checkpoint's session, a store's lease, and one from GetNow
		limit = min(limit, maxUserConnections-outside)
	}
	return max(limit, minBudget)
}
