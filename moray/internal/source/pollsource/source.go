// Package pollsource reads tables whose log is closed, by a timestamp column.
//
//   - A scan reaches back by the overlap, and the row index leaves out the rows that
//     the target has. So equal timestamps and late commits lose and repeat nothing.
//   - Time is told by the rows, as far as the database's clock agrees, and never by this machine's.
//   - A comparison of all keys finds deletes, and rows that came later than the overlap allows.
package pollsource

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/source/rowindex"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

const positionVersion = 1

type position struct {
	Index rowindex.Mark `json:"book"`
	// Marks has, for each table that is copied, a time that its writers' clocks had reached before its last deep scan.
	Marks map[string]time.Time `json:"marks"`
	// Columns has each table's, as the flow last saw them.
	Columns map[string][]seenColumn `json:"columns,omitempty"`
	// Unindexed is set if the target may have rows that the row index never had.
	Unindexed bool `json:"forgot,omitempty"`
}

// Source is a change.Source.
type Source struct {
	flow  config.Flow
	open  sqldb.Opener
	start change.Start
	log   *zap.Logger

	mu    sync.Mutex
	state change.SourceState
}

// New returns a source that has not yet connected.
func New(flow config.Flow, open sqldb.Opener, start change.Start, log *zap.Logger) *Source {
	return &Source{flow: flow, open: open, start: start, log: log}
}

// State implements change.Source.
func (s *Source) State() change.SourceState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func (s *Source) update(do func(*change.SourceState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do(&s.state)
}

// Show implements change.Source. It gives the earliest of the tables' marks.
func (s *Source) Show(data []byte) string {
	var p position
	if statefile.Decode(data, positionVersion, &p) != nil {
		return ""
	}
	marks := slices.DeleteFunc(slices.Collect(maps.Values(p.Marks)), time.Time.IsZero)
	if len(marks) == 0 {
		return ""
	}
	return slices.MinFunc(marks, time.Time.Compare).Format(time.DateTime)
}

// run is one call of Run.
type run struct {
	*Source
	out     change.Outlet
	session *sqldb.Session
	index   *rowindex.Index
	at      position
	last    binlog.GTID
}

// Run implements change.Source.
func (s *Source) Run(ctx context.Context, from []byte, out change.Outlet) (err error) {
	cfg, series := s.flow.Source.Poll, change.Series(s.flow.Name, config.TypePoll)
	r := &run{Source: s, out: out, last: binlog.GTID{Series: series, Number: s.start.Held.Any.Last(series)}}
	if from == nil {
		r.at = position{Marks: map[string]time.Time{}, Unindexed: !s.start.Held.Any.IsEmpty()}
	} else if err := statefile.Decode(from, positionVersion, &r.at); err != nil {
		return change.Haltf(binlog.GTID{}, "", "the checkpoint: %w", err)
	} else if r.at.Marks == nil {
		return change.Haltf(binlog.GTID{}, "", "the checkpoint is of a flow that carried something else; give the flow a new name")
	}
	if r.index, err = rowindex.Open(s.flow, s.start, r.at.Index); err != nil {
		return err
	}
	defer r.index.Close()
	r.at.Unindexed = r.at.Unindexed || r.index.Lost
	if r.index.Lost && cfg.Compare > 0 {
		return &change.HaltError{Err: r.index.Loss()}
	}
	if r.index.Stale && !r.index.Lost {
		clear(r.at.Marks)
	}
	if r.session, err = s.open(ctx); err != nil {
		return err
	}
	defer r.session.Close()
	marks := map[string]time.Time{}
	var tables []*table
	for _, polled := range cfg.Tables {
		t := newTable(r, polled)
		tables = append(tables, t)
		if t.copied {
			marks[t.name] = t.mark
		}
	}
	if r.at.Columns == nil {
		r.at.Columns = map[string][]seenColumn{}
	}
	r.at.Marks = marks // a table that comes back is copied again
	s.update(func(s *change.SourceState) { s.Connected = true })
	for {
		began := time.Now()
		s.update(func(s *change.SourceState) { s.Copying = len(marks) < len(tables) })
		for _, t := range tables {
			if err := t.poll(ctx); change.IsHalt(err) {
				return err
			} else if err != nil {
				return fmt.Errorf("table %s: %w", t.name, err)
			}
		}
		s.update(func(s *change.SourceState) { s.Copying, s.CaughtUp = false, true })
		if !pause.For(ctx, cfg.Interval-time.Since(began)) {
			return ctx.Err()
		}
	}
}

// commit applies the rows that are staged.
func (r *run) commit() error {
	return r.index.Commit(r.out, func() *change.Txn {
		r.last.Number++
		return &change.Txn{ID: r.last, Server: r.session.Server, Time: time.Now()}
	})
}

// sendPosition commits, and sends the position.
func (r *run) sendPosition() error {
	if err := r.commit(); err != nil {
		return err
	}
	r.at.Index = r.index.Mark()
	return r.out.Send(&change.Txn{Position: statefile.Encode(positionVersion, r.at)})
}

// Check adds what would stop a flow at its source, or weaken a guarantee.
func Check(ctx context.Context, flow config.Flow, open sqldb.Opener, found *change.Findings) error {
	session, err := open(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	for _, polled := range flow.Source.Poll.Tables {
		t := newTable(&run{Source: &Source{flow: flow}, session: session, at: position{Columns: map[string][]seenColumn{}}}, polled)
		if err := t.describe(ctx); err != nil {
			found.Addf(change.LevelError, "%v", err)
		} else if err := t.each(ctx, " WHERE 1 = 0", func(int) bool { return true }, nil); err != nil {
			found.Addf(change.LevelError, "%v", t.asHalt(err))
		} else if polled.Deleted == "" && flow.Source.Poll.Compare == 0 {
			found.Addf(change.LevelWarning, "table %s has no deleted column and compare is off, so no delete is carried", t.name)
		}
	}
	return nil
}
