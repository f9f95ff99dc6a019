package server

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/console"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/handoff"
	"github.com/binweave/binweave/server/logtools/inspect"
)

// web is a server's routes. It changes things by the command line's commands.
type web struct {
	commander
	server *server
	recent recentEvents
	ends   pastEnds
}

// Call implements control.Caller. The console has checked the user's role.
func (w *web) Call(ctx context.Context, command string, args []byte, emit func([]byte) error) error {
	return w.Command(ctx, true, command, args, emit)
}

func (s *server) newConsole() *console.Console {
	w := &web{commander: newCommander(s), server: s}
	c := console.New(console.Options{Users: s.cfg.Users, Throttle: &s.throttle, TLS: s.cfg.HTTPTLS, Overview: w.overview, Unknown: cluster.ErrNoChannel, Logger: s.logger})
	c.Handle("GET /api/status", func(*console.Request) (any, error) { return w.status(), nil })
	c.Handle("GET /api/owners", func(*console.Request) (any, error) { return w.owners(), nil })
	c.Handle("GET /api/owners/{db}", w.owner)
	c.Handle("GET /api/owners/{db}/{table}", w.owner)
	c.Handle("GET /api/sequence", w.sequence)
	c.Handle("GET /api/transactions", w.transactions)
	c.Handle("POST /api/channels/{name}/start", w.onChannel(StartChannel))
	c.Handle("POST /api/channels/{name}/stop", w.onChannel(StopChannel))
	c.Handle("POST /api/channels/{name}/resolve", w.resolve)
	c.Handle("POST /api/handoffs", w.handOff)
	return c
}

func (w *web) owner(r *console.Request) (any, error) {
	unit, v := seqevent.Unit{DB: r.PathValue("db"), Table: r.PathValue("table")}, w.view()
	if owner, owned := v.merger.Owner(unit); owned {
		return v.describe(owner), nil
	}
	return nil, console.NotFoundf("%s has no owner, and has never been locked", unit)
}

// recentEvents is the end of the log's history, which is read again only once that has changed.
type recentEvents struct {
	mu     sync.Mutex
	size   int64
	events []merge.Merged
}

func (w *web) sequence(r *console.Request) (any, error) {
	limit, err := r.Limit()
	if err != nil {
		return nil, err
	}
	recent := &w.recent
	recent.mu.Lock()
	defer recent.mu.Unlock()
	if size := w.log.HistorySize(); size != recent.size {
		var events []merge.Merged
		for event, err := range merge.History(w.log.Log) {
			if err != nil {
				return nil, err
			}
			events = append(events[max(len(events)+1-console.MaxEntries, 0):], event)
		}
		recent.size, recent.events = size, events
	}
	return append([]merge.Merged{}, recent.events[max(len(recent.events)-limit, 0):]...), nil
}

func (w *web) transactions(r *console.Request) (any, error) {
	from, err := inspect.ParseTarget(r.URL.Query().Get("from"))
	if err != nil {
		return nil, console.Invalid(err)
	}
	limit, err := r.Limit()
	if err != nil {
		return nil, err
	}
	found, err := inspect.Transactions.All(r.Context(), w, inspect.Range{From: &from, Limit: limit})
	if err != nil && len(found) == 0 {
		return nil, console.NotFoundf("%w", err)
	}
	return found, err
}

func (w *web) onChannel(command control.Command[string, control.None]) func(*console.Request) (any, error) {
	return func(r *console.Request) (any, error) { return command.One(r.Context(), w, r.PathValue("name")) }
}

func (w *web) resolve(r *console.Request) (any, error) {
	var asked struct {
		Action string      `json:"action"`
		GTID   binlog.GTID `json:"gtid"`
	}
	if err := r.Decode(&asked); err != nil {
		return nil, err
	} else if asked.Action != "accept" && asked.Action != "skip" {
		return nil, console.Invalid(errors.New("action is accept or skip"))
	}
	r.Audit(asked)
	return Resolve.All(r.Context(), w, Resolution{Channel: r.PathValue("name"), Skip: asked.Action == "skip", GTID: asked.GTID})
}

func (w *web) handOff(r *console.Request) (any, error) {
	var asked struct {
		Unit               string  `json:"unit"`
		To                 string  `json:"to"`
		DryRun             bool    `json:"dry_run"`
		Force              bool    `json:"force"`
		IgnoreForeignKeys  bool    `json:"ignore_foreign_keys"`
		IgnoreDependencies bool    `json:"ignore_dependencies,omitempty"`
		IgnoreGrants       bool    `json:"ignore_grants,omitempty"`
		Timeout            float64 `json:"timeout_seconds"`
		MaxPause           float64 `json:"max_pause_seconds"`
	}
	asked.Timeout, asked.MaxPause = handoff.DefaultTimeout.Seconds(), handoff.DefaultMaxPause.Seconds()
	const day = 24 * 60 * 60
	if err := r.Decode(&asked); err != nil {
		return nil, err
	}
	asked.Unit = strings.TrimSpace(asked.Unit)
	if asked.Unit == "" || asked.To == "" {
		return nil, console.Invalid(errors.New("name the database or table as unit, and the new owner's channel as to"))
	} else if min(asked.Timeout, asked.MaxPause) <= 0 || max(asked.Timeout, asked.MaxPause) > day {
		return nil, console.Invalid(errors.New("timeout_seconds and max_pause_seconds are above zero, and a day at most"))
	}
	r.Audit(asked)
	return Handoff.One(r.Context(), w, handoff.Request{
		Unit: asked.Unit, To: asked.To, DryRun: asked.DryRun, Force: asked.Force, IgnoreForeignKeys: asked.IgnoreForeignKeys,
		IgnoreDependencies: asked.IgnoreDependencies, IgnoreGrants: asked.IgnoreGrants,
		Timeout: time.Duration(asked.Timeout * float64(time.Second)), MaxPause: time.Duration(asked.MaxPause * float64(time.Second)),
	})
}
