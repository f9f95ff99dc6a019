package console

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/status"
)

// Values of Overview.Program.
const (
	ProgramServer = "server"
	ProgramMoray  = "moray"
)

// Overview is how a program is doing.
type Overview struct {
	Program string `json:"program"`
	Version string `json:"version"`
	// Name is the server's address or the worker's name, and Role is a server's.
	Name string `json:"name"`
	Role string `json:"role,omitempty"`
	// Source is the server that a mirror copies.
	Source string `json:"source,omitempty"`
	// Ready is set if the program does its job, whatever single channels or flows do.
	Ready bool `json:"ready"`
	// Position and LogBytes are those of the global log.
	Position  string           `json:"position,omitempty"`
	LogBytes  int64            `json:"log_bytes,omitempty"`
	Parts     []status.Part    `json:"-"`
	Resources status.Resources `json:"-"`
	Alarms    []alarm.Alarm    `json:"alarms"`
}

// hasCounters tells channels and flows from the readers of a log.
func hasCounters(p status.Part) bool {
	return p.Kind == status.KindChannel || p.Kind == status.KindFlow
}

// partJSON returns a part as GET /api/overview shows it. rate is of transactions, per second.
func partJSON(p status.Part, rate float64) map[string]any {
	fields := map[string]any{
		"from": p.From, "to": p.To, "worker": p.Worker, "error": p.Error, "waiting_for": p.WaitingFor, "halted_at": p.HaltedAt,
		"rows": p.Rows, "conflicts": p.Conflicts, "violations": p.Violations, "relay_bytes": p.RelayBytes,
	}
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == "" || value == int64(0) })
	maps.Copy(fields, map[string]any{
		"kind": p.Kind, "name": p.Name, "state": p.State, "position": p.Position, "lag_seconds": p.LagSeconds, "transactions": p.Transactions, "rate": rate,
	})
	return fields
}

// overview answers GET /api/overview.
func (c *Console) overview(r *Request) (any, error) {
	o, rates, parts := c.opts.Overview(r.Context()), c.history.latest().Parts, []map[string]any{}
	for _, p := range o.Parts {
		rate := 0.0
		if hasCounters(p) {
			rate = rates[p.Name][0]
		}
		if p.Kind == status.KindFlow {
			p.Error = r.Redact(p.Error)
		}
		parts = append(parts, partJSON(p, rate))
	}
	return struct {
		Overview
		Parts []map[string]any `json:"parts"`
	}{o, parts}, nil
}

const sampleEvery, historyLength = 2 * time.Second, 15 * time.Minute

// sample is the rates and lags of the channels or flows at one time, by name.
type sample struct {
	Time  time.Time             `json:"time"`
	Parts map[string][2]float64 `json:"parts"`

	counts map[string]int64
}

// history is the recent samples, oldest first. One goroutine adds to it.
type history struct {
	mu      sync.Mutex
	samples []sample
}

// record returns when ctx ends.
func (h *history) record(ctx context.Context, overview func(context.Context) Overview) {
	for going := true; going; going = pause.For(ctx, sampleEvery) {
		h.add(overview(ctx), time.Now())
	}
}

func (h *history) add(o Overview, now time.Time) {
	next, last := sample{now, map[string][2]float64{}, map[string]int64{}}, h.latest()
	for _, p := range o.Parts {
		if !hasCounters(p) {
			continue
		}
		rate := 0.0
		if before, known := last.counts[p.Name]; known && p.Transactions > before { // a counter begins anew with its part
			rate = float64(int64(10*float64(p.Transactions-before)/now.Sub(last.Time).Seconds())) / 10
		}
		next.Parts[p.Name], next.counts[p.Name] = [2]float64{rate, p.LagSeconds}, p.Transactions
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples[max(len(h.samples)+1-int(historyLength/sampleEvery), 0):], next)
}

func (h *history) latest() sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) == 0 {
		return sample{}
	}
	return h.samples[len(h.samples)-1]
}

func (h *history) after(t time.Time) []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(append([]sample{}, h.samples...), func(s sample) bool { return !s.Time.After(t) })
}
