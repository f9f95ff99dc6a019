package moray

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/console"
	"github.com/binweave/binweave/internal/release"
	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/roster"
)

// overviewTTL is how long one reading of the store serves, so that those who watch cannot weigh on it.
const overviewTTL = 250 * time.Millisecond

// web is a worker's routes. It sees and commands all the flows of its store, whichever worker holds them.
type web struct {
	// Client knows no flow of the file, which may have changed since the start.
	*Client

	mu     sync.Mutex
	readAt time.Time
	last   console.Overview
}

func newConsole(c *Client, logger *zap.Logger) *console.Console {
	w := &web{Client: c}
	routes := console.New(console.Options{Users: c.cfg.Users, TLS: c.cfg.HTTPTLS, Overview: w.overview, Unknown: errNoFlow, Logger: logger})
	routes.Handle("GET /api/status", func(r *console.Request) (any, error) {
		status, err := c.Status(r.Context(), "")
		for i, f := range status.Flows {
			status.Flows[i].Error = r.Redact(f.Error)
		}
		return status, err
	})
	routes.Handle("GET /api/conflicts", w.conflicts)
	routes.Handle("POST /api/flows", w.create)
	routes.Handle("POST /api/flows/{name}/pause", func(r *console.Request) (any, error) { return c.Pause(r.Context(), r.PathValue("name")) })
	routes.Handle("POST /api/flows/{name}/resume", func(r *console.Request) (any, error) { return c.Resume(r.Context(), r.PathValue("name"), false) })
	routes.Handle("POST /api/flows/{name}/skip", func(r *console.Request) (any, error) {
		var asked struct{ GTID string }
		if err := r.Decode(&asked); err != nil {
			return nil, err
		}
		r.Audit(asked)
		return c.Skip(r.Context(), r.PathValue("name"), asked.GTID)
	})
	routes.Handle("DELETE /api/flows/{name}", w.remove)
	return routes
}

func (w *web) overview(ctx context.Context) console.Overview {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.readAt) > overviewTTL {
		w.last, w.readAt = w.readOverview(context.WithoutCancel(ctx)), time.Now()
	}
	o := w.last
	o.Parts = slices.Clone(o.Parts)
	return o
}

func (w *web) readOverview(ctx context.Context) console.Overview {
	o := console.Overview{Program: console.ProgramMoray, Version: release.Version(), Name: w.cfg.Worker, Parts: []status.Part{}, Alarms: []alarm.Alarm{}}
	r, err := roster.Read(ctx, w.store)
	if err != nil {
		o.Alarms = append(o.Alarms, alarm.Alarm{Name: "store", Message: err.Error() + "; the flows are shown as they last were"})
		o.Parts = append(o.Parts, w.last.Parts...)
		return o
	}
	for _, worker := range r.Workers {
		raised := slices.ContainsFunc(o.Alarms, func(a alarm.Alarm) bool { return a.Subject == worker.Name })
		o.Ready = o.Ready || worker.Name == w.cfg.Worker
		if worker.Error != "" && !raised {
			o.Alarms = append(o.Alarms, alarm.Alarm{Name: "configuration", Subject: worker.Name, Message: "it is not in effect: " + worker.Error})
		}
	}
	slices.SortFunc(o.Alarms, func(a, b alarm.Alarm) int { return cmp.Compare(a.Subject, b.Subject) })
	for _, name := range w.names(r) {
		s, cfg := describe(name, r.Entry(name)), definition(r.Entry(name))
		p := status.Part{
			Kind: status.KindFlow, Name: name, State: s.State, From: cfg.Source.String(), Worker: s.Worker, Position: s.Position, LagSeconds: s.LagSeconds,
			Error: s.Error, Transactions: s.Transactions, Rows: s.Rows, Conflicts: s.Conflicts,
		}
		var sinks []string
		for _, sink := range cfg.Sinks {
			sinks = append(sinks, sink.String())
		}
		p.To = strings.Join(sinks, ", ")
		if s.HaltedAt.Number != 0 {
			p.HaltedAt = s.HaltedAt.String()
		}
		o.Parts = append(o.Parts, p)
	}
	return o
}

// flowConflict is a conflict among those of several flows.
type flowConflict struct {
	Flow string `json:"flow"`
	Conflict
}

func (w *web) conflicts(r *console.Request) (any, error) {
	if err := r.MustBeAdmin(); err != nil {
		return nil, err
	}
	limit, err := r.Limit()
	if err != nil {
		return nil, err
	}
	all, only := []flowConflict{}, r.URL.Query().Get("flow")
	for _, p := range w.overview(r.Context()).Parts {
		if only != "" && !strings.EqualFold(only, p.Name) {
			continue
		}
		latest, err := flow.LatestConflicts(w.cfg.DataDir, p.Name, limit)
		if err != nil {
			return nil, err
		}
		for _, c := range latest {
			all = append(all, flowConflict{p.Name, c})
		}
	}
	slices.SortStableFunc(all, func(a, b flowConflict) int { return a.Time.Compare(b.Time) })
	return all[max(len(all)-limit, 0):], nil
}

func (w *web) create(r *console.Request) (any, error) {
	text, err := io.ReadAll(r.Body)
	var cfg config.Flow
	if err == nil {
		cfg, err = config.ParseFlow(text, w.file)
	}
	if err != nil {
		return nil, console.Invalid(err)
	}
	r.Audit(cfg.Name)
	return map[string]string{"name": cfg.Name}, w.add(r.Context(), cfg)
}

// remove reads the file anew, which must not list the flow.
func (w *web) remove(r *console.Request) (any, error) {
	client, err := Open(w.file)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	name, err := client.Remove(r.Context(), r.PathValue("name"))
	return map[string]string{"name": name}, err
}
