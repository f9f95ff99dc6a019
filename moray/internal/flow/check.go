package flow

import (
	"context"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/store"
	"github.com/binweave/binweave/moray/internal/transform"
)

// checkTimeout bounds the check of each part.
const checkTimeout = 30 * time.Second

// Check looks at a flow's source, script and targets, and changes nothing. own is the process's store.
func Check(ctx context.Context, own store.Values, cfg config.Flow) (all change.Findings) {
	checkPart := func(part string, check func(context.Context, *change.Findings) error) {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		var found change.Findings
		if err := panics.Catch(func() error { return check(ctx, &found) }); err != nil {
			found.Addf(change.LevelError, "%v", err)
		} else if len(found) == 0 {
			found.Addf(change.LevelOK, "no problem found")
		}
		for _, f := range found {
			f.Part = strings.TrimSpace(part)
			all = append(all, f)
		}
	}
	checkPart("source", func(ctx context.Context, found *change.Findings) error { return checkSource(ctx, cfg, found) })
	if cfg.Lua.Path != "" {
		checkPart("lua", func(context.Context, *change.Findings) error {
			stage, err := transform.New(cfg, false)
			if err == nil {
				stage.Close()
			}
			return err
		})
	}
	for _, s := range cfg.Sinks {
		checkPart("sink "+s.Name, func(ctx context.Context, found *change.Findings) error { return checkSink(ctx, own, cfg, s, found) })
	}
	return all
}
