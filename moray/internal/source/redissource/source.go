// Package redissource reads a Redis as a replica does, or reads its AOF.
//
//   - Each command, or each MULTI, is a transaction. They are numbered from the
//     position on, so one that is read again has the same number.
//   - A full copy leaves a gap in the numbers and has no position until it is
//     applied whole. A gap beyond the position therefore means a copy that broke off.
//   - The stream only goes on where the target has nothing that the server's history lacks.
//   - A server is asked for a full copy only once the target has agreed to take it, and
//     a CopyLimiter spaces the copies out, since each makes the server fork.
package redissource

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/source/rowindex"
)

const positionVersion = 1

// position is the place after a transaction.
type position struct {
	Number int64 `json:"number"`
	// Offset counts the bytes of the replication history History, or of the AOF file File.
	History string  `json:"history,omitempty"`
	File    aofFile `json:"file,omitzero"`
	Offset  int64   `json:"offset"`
	// Base tells an AOF of several files from a new one whose files have the same names.
	Base aofBase `json:"base,omitzero"`
	// DB is the database that is selected there.
	DB int `json:"db,omitempty"`
	// RowIndex is set if the flow makes rows.
	RowIndex rowindex.Mark `json:"book,omitzero"`
	// Unlisted is the offset up to which the target may have rows that the row index lacks.
	Unlisted int64 `json:"unlisted,omitempty"`
	// Emptied is the redislink.Copy.Run of a server that was found to have lost most of the rows' keys.
	Emptied string `json:"emptied,omitempty"`
	// TwoWay is set once a write of the flow back has been seen.
	TwoWay bool `json:"two_way,omitempty"`
}

// Options is what a source knows of the flow's earlier attempts.
type Options struct {
	// Rewound is set if an operator has had the flow begin anew, and TargetLost if the target needs a full copy.
	Rewound, TargetLost bool
	Limiter             *CopyLimiter
	Logger              *zap.Logger
}

// Source is a change.Source.
type Source struct {
	flow   config.Flow
	start  change.Start
	opts   Options
	log    *zap.Logger
	series binlog.Series

	mu             sync.Mutex
	state          change.SourceState
	copied, echoes atomic.Int64
}

// New returns a source that has not yet connected.
func New(flow config.Flow, start change.Start, opts Options) *Source {
	return &Source{flow: flow, start: start, opts: opts, log: opts.Logger, series: change.Series(flow.Name, config.TypeRedis)}
}

// State implements change.Source.
func (s *Source) State() change.SourceState {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.state
	state.Copied, state.Echoes = s.copied.Load(), s.echoes.Load()
	return state
}

func (s *Source) update(do func(*change.SourceState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do(&s.state)
}

// Show implements change.Source.
func (s *Source) Show(data []byte) string {
	var p position
	if statefile.Decode(data, positionVersion, &p) != nil {
		return ""
	}
	return fmt.Sprintf("%s%s:%d", p.History, p.File.Name, p.Offset)
}

// staleError says why the stream cannot go on from the position.
type staleError string

func (e staleError) Error() string { return string(e) }

// Run implements change.Source.
func (s *Source) Run(ctx context.Context, from []byte, out change.Outlet) (err error) {
	c := &commandStream{Source: s, out: out, held: s.start.Held.Any.Last(s.series)}
	if from != nil {
		if err := statefile.Decode(from, positionVersion, &c.at); err != nil {
			return change.Haltf(binlog.GTID{}, "", "the checkpoint: %w", err)
		} else if c.at.History == "" && c.at.File.Name == "" || s.flow.CarriesCommands() != (c.at.RowIndex == rowindex.Mark{}) {
			return change.Haltf(binlog.GTID{}, "", "the checkpoint is of a flow that carried something else; give the flow a new name")
		}
		c.sent = c.at
	}
	read := c.replicate
	if s.flow.Source.Redis.AOF != "" {
		read = c.readAOF
	}
	if !s.flow.CarriesCommands() {
		if c.rows, err = openRows(c); err != nil {
			return err
		}
		defer c.rows.index.Close()
	}
	fresh := from == nil
	c.anew = fresh && (s.opts.Rewound || c.held == 0)
	if !fresh && s.opts.TargetLost {
		err = staleError("the target has lost commands that it had applied")
	} else if beyond := (&binlog.GTIDSet{}); !fresh && c.rows == nil {
		beyond.AddRange(s.series, c.at.Number+1, c.held)
		if !s.start.Held.Any.ContainsSet(beyond) {
			err = staleError("a full copy has broken off")
		}
	}
	for {
		if err == nil {
			err = read(ctx, fresh)
		}
		stale, is := errors.AsType[staleError](err)
		switch {
		case errors.Is(err, errUnknown) || errors.Is(err, errMalformed) && s.flow.Source.Redis.AOF != "":
			return &change.HaltError{Err: err}
		case !is:
			return err
		case s.flow.Source.Redis.Copy != config.CopyAlways:
			return change.Haltf(binlog.GTID{}, "", "%w, and copy is %s; set copy: auto, or run `binweave moray rewind FLOW --to start` to begin anew",
				stale, s.flow.Source.Redis.Copy)
		}
		s.log.Warn("taking a full copy, since " + stale.Error())
		fresh, err = true, nil
	}
}
