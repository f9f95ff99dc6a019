package mysqlsource

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
)

// copier takes a snapshot, or the rest of one.
//
// What a target has is always a part of the source's state at the position.
// Chunks are only read from a view that stands exactly there, so each new view
// is first caught up with, for the chunks that the target has.
type copier struct {
	*Source
	out  change.Outlet
	plan *plan
	view *snapshot.View
}

// copy brings the position to where the stream goes on. fresh is set if the flow has no checkpoint.
func (s *Source) copy(ctx context.Context, fresh bool, out change.Outlet) error {
	if s.at.Copy == nil {
		if !s.opts.Flow.Snapshot {
			return nil
		} else if err := s.deletePlan(ctx); err != nil || !fresh { // a crash may have left one
			return err
		}
	}
	s.updateState(func(state *change.SourceState) { state.Copying = true })
	defer s.updateState(func(state *change.SourceState) { *state = change.SourceState{Echoes: state.Echoes} })
	c := &copier{Source: s, out: out}
	var lock []sqltext.Object
	for done := false; !done; {
		var err error
		if lock, done, err = c.copyFromView(ctx, lock); err != nil {
			return err
		}
	}
	s.at.Copy = nil
	if err := c.checkpoint(); err != nil {
		return err
	}
	s.opts.Logger.Info("the snapshot is complete")
	return s.deletePlan(ctx)
}

func (s *Source) updateState(update func(*change.SourceState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update(&s.state)
}

// copyFromView copies what one view can give. Tables that keep no earlier state get a
// view of their own, which stops writes to them, and so it returns those to lock next.
func (c *copier) copyFromView(ctx context.Context, locked []sqltext.Object) (lock []sqltext.Object, done bool, err error) {
	c.view, err = atAnyHost(c.opts.Flow.Source.MySQL, "snapshot", func(host config.Channel) (*snapshot.View, error) { return c.openView(ctx, host, locked) })
	if err != nil {
		return nil, false, err
	}
	defer c.view.Close()
	c.updateState(func(state *change.SourceState) { state.Connected = true })
	if c.at.Copy == nil {
		err = c.begin(ctx)
	}
	if err == nil && c.plan == nil {
		err = c.define(ctx)
	}
	if err == nil {
		err = c.catchUp(ctx)
	}
	if err != nil {
		return nil, false, err
	}
	tables := c.listTables()
	// The catch-up is stored even if the copy halts here, since the targets have applied it.
	if err := c.checkpoint(); err != nil {
		return nil, false, err
	}
	for _, t := range tables {
		if err := c.plan.checkParents(t.name, t.references); err != nil {
			return nil, false, err
		}
	}
	var now [][]*sourceTable
	for _, t := range tables {
		if t.Volatile && !c.plan.finished(t.planned) {
			lock = append(lock, t.object())
			if slices.Contains(locked, t.object()) {
				now = append(now, []*sourceTable{t})
			}
		}
	}
	switch {
	case len(now) > 0:
		return nil, false, c.copyWave(ctx, now)
	case len(lock) > 0 || len(locked) > 0:
		return lock, false, nil
	}
	for _, wave := range c.waves(tables) {
		if err := c.copyWave(ctx, wave); err != nil {
			return nil, false, err
		}
	}
	return nil, true, nil
}

func (c *copier) workers() int {
	return min(max(c.opts.Flow.SnapshotWorkers, 1), snapshot.MaxSessions-1)
}

func (c *copier) openView(ctx context.Context, server config.Channel, lock []sqltext.Object) (*snapshot.View, error) {
	session, err := connectTo(ctx, server)
	if err != nil {
		return nil, err
	}
	binweave, err := isBinweave(session)
	// A list that misses some only makes the view do more. A fault shows when the view is opened.
	unwanted, _ := session.Column("SHOW DATABASES")
	session.Close()
	if err != nil {
		return nil, err
	}
	unwanted = slices.DeleteFunc(unwanted, func(db string) bool { return c.selection.Has(db, "") })
	open := snapshot.OpenServer
	if binweave {
		open = snapshot.OpenWeave
	}
	// One more session finds the chunks' bounds.
	view, err := open(ctx, server.Endpoint(), snapshot.ViewOptions{Sessions: c.workers() + 1, Lock: lock, Without: unwanted})
	if errors.Is(err, snapshot.ErrRefused) {
		err = &change.HaltError{Err: err}
	}
	return view, err
}

func (s *Source) fold(o sqltext.Object) sqltext.Object { return o.Fold(s.FoldsCase) }

// begin stores the view's definitions and its point, before a target gets anything.
func (c *copier) begin(ctx context.Context) error {
	p := &plan{values: c.opts.Store, folder: c.planFolder()}
	var pg page
	size := 0
	for _, d := range c.view.Definitions {
		name := c.fold(sqltext.Object{DB: d.DB, Table: d.Name})
		if d.Fault != "" && c.selection.Has(name.DB, name.Table) {
			return change.Haltf(binlog.GTID{}, name.String(), "%s; or exclude it", strings.TrimSuffix(d.Fault, ";"))
		} else if d.SQL == "" {
			continue
		}
		st := &change.Statement{SQL: d.SQL, DB: name.DB, Session: d.Session}
		st.Session.Micros = time.Now().UnixMicro()
		if d.Kind == "DATABASE" {
			st.SQL = strings.Replace(st.SQL, "CREATE DATABASE", "CREATE DATABASE IF NOT EXISTS", 1)
		}
		st.Objects = sqltext.Read([]byte(st.SQL), st.DB, st.Session.SQLMode).Objects
		carried, err := c.narrow(st)
		if err == nil {
			err = c.history.Apply(ctx, st)
		}
		if err != nil {
			return err
		} else if carried == nil {
			continue
		}
		pg.Statements = append(pg.Statements, carried)
		if d.Kind == "TABLE" {
			pg.Tables = append(pg.Tables, name)
		}
		size += len(carried.SQL) + txnSize
		if size >= pageSize {
			if err := p.write(ctx, pg); err != nil {
				return err
			}
			pg, size = page{}, 0
		}
	}
	if err := p.write(ctx, pg); err != nil {
		return err
	}
	state := &copyState{Series: uuid.New(), Names: map[int]sqltext.Object{}, Whole: map[int]bool{}, Parents: map[string]bool{}}
	c.at = position{Start: c.start(), Schema: c.history.Version(), Copy: state}
	if c.view.Executed == nil {
		state.Server = c.view.Server
	}
	c.opts.Logger.Info("a snapshot begins", zap.Stringer("ids", state.Series))
	return c.checkpoint()
}

// start is the view's point, as a channel takes it.
func (c *copier) start() config.Start {
	v := c.view
	if v.Position.File == "" || v.Executed != nil && !v.Executed.IsEmpty() && c.opts.Flow.Source.MySQL.AutoPosition {
		return config.Start{GTIDSet: v.Executed.String()}
	}
	return config.Start{File: v.Position.File, Position: v.Position.Offset}
}

// checkpoint returns once the targets have all that was sent, and the position is stored.
func (c *copier) checkpoint() error {
	if err := c.out.Send(&change.Txn{Position: statefile.Encode(positionVersion, &c.at)}); err != nil {
		return err
	}
	return c.out.Settle()
}

// define reads the plan, and sends those of its statements that a target lacks.
func (c *copier) define(ctx context.Context) (err error) {
	if c.plan, err = c.readPlan(ctx, c.at.Copy); err != nil {
		return err
	}
	for i, st := range c.plan.statements {
		t := c.newTxn(int64(i + 1))
		if !c.opts.Skip.Contains(t.ID) {
			t.Statement, t.Size = st, t.Size+len(st.SQL)
		}
		if c.plan.all.Contains(t.ID) {
			continue
		} else if err := c.out.Send(t); err != nil {
			return err
		}
	}
	c.plan.statements = nil
	return nil
}

func (c *copier) newTxn(id int64) *change.Txn {
	return &change.Txn{ID: c.plan.id(id), Server: c.view.Server, Time: time.Now(), Size: txnSize}
}
