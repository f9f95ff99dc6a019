package handoff

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/pause"
)

// views holds what each view of a node uses. A routine stands there as its database.
type views map[sqltext.Object][]sqltext.Object

const viewsQuery = `SELECT 'VIEW' AS kind, table_schema AS db, table_name AS name, table_name AS tbl, view_definition AS body
	FROM information_schema.views WHERE table_schema <> 'sys'`

// readViews finds none on MySQL 5.7, where they do not bear on fences.
func readViews(s *conn.Session) (views, error) {
	found := views{}
	if s.Version < 80000 {
		return found, nil
	}
	rows, err := s.Rows(viewsQuery)
	for _, row := range rows {
		view := sqltext.Object{DB: row["db"], Table: row["name"]}
		for _, ref := range references(row["body"], view.DB, 0) {
			if ref.isRoutine {
				ref.Table = ""
			}
			if sqltext.IsUserDatabase(ref.DB) {
				found[view] = append(found[view], s.Fold(ref.Object))
			}
		}
	}
	return found, err
}

// databasesOver returns the set of databases with a view that depends on a writable object, also through other views.
func (v views) databasesOver(writable func(sqltext.Object) bool) map[string]bool {
	databases, depends := map[string]bool{}, map[sqltext.Object]bool{}
	var visit func(view sqltext.Object) bool
	visit = func(view sqltext.Object) bool {
		if known, ok := depends[view]; ok {
			return known
		}
		depends[view] = false // renames can make views that use each other
		for _, used := range v[view] {
			if writable(used) || visit(used) {
				depends[view], databases[view.DB] = true, true
				break
			}
		}
		return depends[view]
	}
	for view := range v {
		visit(view)
	}
	return databases
}

// replaceReadOnly fences databases on a node by triggers, since their READ ONLY would refuse its DDL in others.
func (m *Mover) replaceReadOnly(channel string, databases []string) {
	var failures error
	for _, db := range databases {
		failures = errors.Join(failures, m.withDatabase(m.ctx, db, func(j *job) error {
			s, err := j.session(channel)
			if err != nil || len(m.journal.read().movesIn(db)) > 0 {
				return err
			}
			ruleOf, err := j.rules(s)
			if err != nil || !ruleOf(db).ForbidsAll() {
				return err
			}
			return j.liftFences(channel, []string{db}, time.Now())
		}))
	}
	if failures != nil && m.ctx.Err() == nil {
		m.logger.Warn("cannot replace READ ONLY by triggers yet, so a view there makes the node's DDL fail with error 3989", zap.String("channel", channel), zap.Error(failures))
		pause.For(m.ctx, retryInterval)
	}
}
