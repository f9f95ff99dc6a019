// Package transform is the middle of a flow: its filters, its script and its renames, in that order.
package transform

import (
	"context"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/change"
)

// Stage changes transactions. It serves one goroutine.
type Stage struct{}

// New compiles a flow's script. foldsCase is set if the source ignores the letter case of names.
func New(cfg config.Flow, foldsCase bool) (*Stage, error) { return &Stage{}, nil }

// Apply changes a transaction in place, and its Size with it. An error is ctx's, or a *change.HaltError.
func (s *Stage) Apply(ctx context.Context, t *change.Txn) error { return nil }

// Close frees the script.
func (s *Stage) Close() {}
