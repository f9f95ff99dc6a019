// Package flow runs one flow.
package flow

import (
	"context"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/store"
)

// Options is what a flow works with.
type Options struct {
	// DataDir is the process's. The flow uses flows/NAME in it.
	DataDir string
	// Store gets keys under progress/NAME, if the flow's progress lives there.
	Store  store.Values
	Logger *zap.Logger
}

// Flow is one process's tenure of a flow.
type Flow struct{}

// New returns a flow for a process that has just come to hold it.
func New(opts Options) *Flow { return &Flow{} }

// Run carries changes until ctx ends, and tries again after every fault, more
// slowly after a halt. It returns nil, or change.ErrDeposed. It may be called again.
func (f *Flow) Run(ctx context.Context, cfg config.Flow, orders Orders) error { return nil }

// Status may be called from any goroutine.
func (f *Flow) Status() Status { return Status{} }

// Finding is a result of Check.
type Finding struct {
	// Part is source, lua, sink, or sink NAME.
	Part string `json:"part"`
	// Level is ok, warning or error.
	Level   string `json:"level"`
	Message string `json:"message"`
}

// Check looks at a flow's source, script and targets, and changes nothing.
func Check(ctx context.Context, cfg config.Flow) []Finding { return nil }

// Conflicts passes on the entries of a flow's conflict log, oldest first.
func Conflicts(dataDir, flow string, each func(change.Conflict) error) error { return nil }
