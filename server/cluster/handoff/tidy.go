package handoff

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/cluster/fence"
)

// Triggers beneath READ ONLY or an open switch fence nothing. They are dropped after the pause, because they
// slow writes down, keep pt-online-schema-change from a table, and stop an applier at a RENAME into another database.

// retryInterval is the wait after background work on a node's fences has failed. Each try may hold up the node's clients for a second.
const retryInterval = 5 * time.Second

var errYields = errors.New("other work on the fences is waiting")

// markUntidy notes that a database on a node may have needless triggers.
func (m *Mover) markUntidy(channel string, databases ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, db := range databases {
		m.untidy[site{channel, db}] = true
	}
}

// untidyDatabases lists those of a node that are marked, but for those in which a request may have triggers ready.
func (m *Mover) untidyDatabases(channel string) (databases []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for at := range m.untidy {
		if at.channel == channel && m.requested[at.db] == "" {
			databases = append(databases, at.db)
		}
	}
	return databases
}

// tidyNode drops all needless triggers of a node.
func (m *Mover) tidyNode(channel string) {
	failed := false
	for _, db := range m.untidyDatabases(channel) {
		if err := m.tidy(m.ctx, channel, db); err != nil && !errors.Is(err, errYields) {
			m.logger.Debug("cannot drop needless fence triggers yet", zap.String("channel", channel), zap.String("database", db), zap.Error(err))
			failed = true
		}
	}
	if failed {
		pause.For(m.ctx, retryInterval)
	}
}

// tidy drops a database's needless triggers on a node. It gives way to any other work on that database's fences.
func (m *Mover) tidy(ctx context.Context, channel, db string) error {
	lock := m.database(db)
	if lock.isWanted() {
		return errYields
	}
	return m.withDatabase(ctx, db, func(j *job) error {
		if len(m.journal.read().movesIn(db)) > 0 {
			return errYields
		}
		s, err := j.session(channel)
		if err != nil {
			return err
		}
		ruleOf, err := j.rules(s)
		if err != nil {
			return err
		}
		r := ruleOf(db)
		_, err = j.alter(ctx, s, db, alteration{
			statements: func(f *fence.State) []string { return f.Leftovers(r) },
			timeout:    retryInterval,
			progress: func(_, _ int) error {
				if lock.isWanted() {
					return errYields
				}
				return nil
			},
		})
		if err == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			delete(m.untidy, site{channel, db})
		}
		return err
	})
}
