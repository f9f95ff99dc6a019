// Package mysqlsource reads a flow's transactions from a MySQL server, or from
// anything that serves a binlog as one does.
//
//   - It reads through a channel, so XA arrives folded, a failover is followed,
//     and a source that has lost or reused transactions is noticed.
//   - Each row is decoded with its table as it was when the row was written.
//   - During a snapshot, a target has a part of the source's state at the position.
//   - What a Moray brought here from the flow's own target is left out; see echo.go.
//   - Moray's writes to its own tables never move the position by themselves, or two sites
//     would keep each other writing checkpoints.
package mysqlsource

import (
	"context"
	"errors"
	"sync"

	"go.uber.org/zap"

	"github.com/binweave/binweave/channel"
	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/history"
	"github.com/binweave/binweave/moray/internal/store"
	"github.com/binweave/binweave/record"
)

// Options is what a source works with.
type Options struct {
	Flow config.Flow
	change.Start
	// Store keeps the schema history and a snapshot's plan under Folder.
	Store  store.Values
	Folder string
	Logger *zap.Logger
}

// Source is a change.Source. It runs once.
type Source struct {
	opts Options
	// FoldsCase is set if the server ignores the letter case of names.
	FoldsCase  bool
	selection  pattern.Selection
	isBinweave bool
	// zone is what systemZone has found.
	zone string
	// at stands before the transaction being read, and history has the tables as of there. Only Run uses them.
	at      position
	history *history.History

	mu      sync.Mutex
	state   change.SourceState
	channel *channel.Channel
}

// position is where a source goes on.
type position struct {
	// Start is where the stream begins, until it has a Cursor.
	Start  common.Start   `json:"start,omitzero"`
	Cursor *record.Cursor `json:"cursor,omitempty"`
	// Schema is the version of the history.
	Schema int `json:"schema"`
	// Marks says, by thread id, where the DDL of each Moray that writes to the source comes from.
	Marks map[uint32]change.Origin `json:"marks,omitempty"`
	// Temporary lists, oldest first, the temporary tables whose DDL the source logs.
	Temporary []temporaryTable `json:"temporary,omitempty"`
	// Newer tells the sessions that began after the stream did, all of whose temporary tables are in that list.
	Newer *sessionWatermark `json:"newer_sessions,omitempty"`
	// Copy is set until a snapshot is complete.
	Copy *copyState `json:"copy,omitempty"`
}

const positionVersion = 1

// Open asks the source, or else one of its standbys, how it treats names, and halts if its binlog leaves changes out.
func Open(ctx context.Context, opts Options) (*Source, error) {
	session, err := connect(ctx, opts.Flow.Source.MySQL)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	s := &Source{opts: opts, FoldsCase: session.FoldsCase}
	if s.isBinweave, err = isBinweave(session); err == nil && !s.isBinweave {
		err = checkLogsEverything(session, opts.Flow.Source)
	}
	if err != nil && !errors.Is(err, errFiltersUnknown) {
		return nil, err
	}
	s.selection = pattern.Select(opts.Flow.Include, opts.Flow.Exclude, s.FoldsCase)
	return s, nil
}

// Run implements change.Source.
func (s *Source) Run(ctx context.Context, from []byte, out change.Outlet) (err error) {
	if from == nil {
		s.at.Start = s.opts.Flow.Source.MySQL.Start
	} else if err := statefile.Decode(from, positionVersion, &s.at); err != nil {
		return change.Haltf(binlog.GTID{}, "", "cannot read the checkpoint: %w", err)
	}
	given := s.opts.Flow.Source.Schema
	s.history, err = history.Open(ctx, s.opts.Store, s.opts.Folder+"/history", s.at.Schema,
		schema.Options{FoldsCase: s.FoldsCase, Given: given.Text, GivenName: given.Path})
	if err != nil {
		return err
	}
	if err := s.copy(ctx, from == nil, out); err != nil {
		return err
	}
	return s.newStream(out).run(ctx)
}

// State implements change.Source.
func (s *Source) State() change.SourceState {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.state
	if s.channel != nil {
		link := s.channel.Status()
		state.Connected, state.Trouble, state.CaughtUp = link.Connected, link.Err, link.CaughtUp
	}
	return state
}

// Show implements change.Source.
func (*Source) Show(data []byte) string {
	var at position
	if statefile.Decode(data, positionVersion, &at) != nil {
		return ""
	}
	c := at.Cursor
	switch {
	case c == nil || c.Origin == nil:
		return at.Start.GTIDSet
	case c.LastTaken.GTID.Number == 0 && c.Assigned > 0:
		return c.Position.String()
	}
	c.Taken.AddSet(c.Origin.Given)
	return c.Taken.String()
}
