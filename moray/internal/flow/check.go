package flow

import (
	"context"

	"github.com/binweave/binweave/internal/config"
)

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
