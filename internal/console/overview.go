package console

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/pause"
)

// Values of Overview.Program.
const (
	ProgramServer = "server"
	ProgramMoray  = "moray"
)

// Values of Part.Kind.
const (
	KindChannel = "channel"
	KindFlow    = "flow"
	// These read a server's log. A KindFlowReader is a flow as that server sees it.
	KindReplica    = "replica"
	KindFlowReader = "flow_reader"
	KindMirror     = "mirror"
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
	Position string        `json:"position,omitempty"`
	LogBytes int64         `json:"log_bytes,omitempty"`
	Parts    []Part        `json:"parts"`
	Alarms   []alarm.Alarm `json:"alarms"`
}

// Part is a channel, a flow, or a reader of the global log.
type Part struct {
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	State string `json:"state"`
	// From and To are what it reads and writes, as far as they are known. Worker holds a flow.
	From       string  `json:"from,omitempty"`
	To         string  `json:"to,omitempty"`
	Worker     string  `json:"worker,omitempty"`
	Position   string  `json:"position"`
	LagSeconds float64 `json:"lag_seconds"`
	Error      string  `json:"error,omitempty"`
	WaitingFor string  `json:"waiting_for,omitempty"`
	// HaltedAt is the transaction that an operator may accept or skip.
	HaltedAt string `json:"halted_at,omitempty"`
	// These count since the process took the part on. Rate is of transactions, per second.
	Transactions int64   `json:"transactions"`
	Rate         float64 `json:"rate"`
	Rows         int64   `json:"rows,omitempty"`
	Conflicts    int64   `json:"conflicts,omitempty"`
	Violations   int64   `json:"violations,omitempty"`
	RelayBytes   int64   `json:"relay_bytes,omitempty"`
}

func (p Part) counts() bool { return p.Kind == KindChannel || p.Kind == KindFlow }

const sampleEvery, historyLength = 2 * time.Second, 15 * time.Minute

// sample is the rates and lags of the channels or flows at one time, by name.
type sample struct {
	Time  time.Time             `json:"time"`
	Parts map[string][2]float64 `json:"parts"`

	counts map[string]int64
}

// history is the recent samples, oldest first.
type history struct {
	mu      sync.Mutex
	samples []sample
}

// record returns when ctx ends.
func (h *history) record(ctx context.Context, look func(context.Context) Overview) {
	for going := true; going; going = pause.For(ctx, sampleEvery) {
		h.add(look(ctx), time.Now())
	}
}

func (h *history) add(o Overview, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	next, last := sample{now, map[string][2]float64{}, map[string]int64{}}, h.last()
	for _, p := range o.Parts {
		if !p.counts() {
			continue
		}
		rate := 0.0
		if before, known := last.counts[p.Name]; known && p.Transactions > before { // a counter begins anew with its part
			rate = float64(int64(10*float64(p.Transactions-before)/now.Sub(last.Time).Seconds())) / 10
		}
		next.Parts[p.Name], next.counts[p.Name] = [2]float64{rate, p.LagSeconds}, p.Transactions
	}
	h.samples = append(h.samples[max(len(h.samples)+1-int(historyLength/sampleEvery), 0):], next)
}

func (h *history) last() sample {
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

// rated gives the parts their latest rates.
func (h *history) rated(o Overview) Overview {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, p := range o.Parts {
		if p.counts() {
			o.Parts[i].Rate = h.last().Parts[p.Name][0]
		}
	}
	return o
}
