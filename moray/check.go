package moray

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/roster"
	"github.com/binweave/binweave/moray/internal/store"
)

// Finding is a result of Check.
type Finding struct {
	// Flow is empty for the store. Part may also be store or definition.
	Flow string `json:"flow"`
	change.Finding
}

// Check looks at the store, and at one flow of the file or, for "", at all. For
// a standby's file it takes the flows of the store. It changes nothing.
func Check(ctx context.Context, file, name string) ([]Finding, error) {
	cfg, err := config.LoadMoray(file)
	if err != nil {
		return nil, err
	}
	s := store.Open(cfg.Store, cfg.DataDir)
	defer s.Close()
	first, flows := change.Finding{Part: "store", Level: change.LevelOK, Message: "the " + cfg.Store.Type + " store can be read"}, map[string]roster.Definition{}
	if r, err := roster.Read(ctx, s); err != nil {
		first.Level, first.Message = change.LevelError, err.Error()
	} else if cfg.Standby {
		for _, name := range r.Defined() {
			flows[name] = r.Flows[name].Definition
		}
	}
	for _, f := range cfg.Flows {
		flows[f.Name] = roster.Define(f)
	}
	names := slices.Sorted(maps.Keys(flows))
	if len(names) == 0 && first.Level == change.LevelOK {
		first.Level, first.Message = change.LevelWarning, "there is no flow to check; list one under flows"
	}
	if name != "" && (len(names) > 0 || first.Level != change.LevelError) {
		if name, err = find(names, name); err != nil {
			return nil, err
		}
		names = []string{name}
	}
	var all errgroup.Group
	all.SetLimit(8)
	found := make([][]Finding, len(names))
	for i, name := range names {
		all.Go(func() error {
			found[i] = checkFlow(ctx, s, name, flows[name])
			return ctx.Err()
		})
	}
	err = all.Wait()
	return append([]Finding{{Finding: first}}, slices.Concat(found...)...), err
}

func checkFlow(ctx context.Context, s store.Values, name string, d roster.Definition) (found []Finding) {
	cfg, err := d.Flow()
	if err == nil && len(d) > store.MaxValue {
		err = store.ErrTooLarge
	}
	if err != nil {
		return []Finding{{name, change.Finding{Part: "definition", Level: change.LevelError, Message: err.Error()}}}
	}
	for _, f := range flow.Check(ctx, s, cfg) {
		found = append(found, Finding{name, f})
	}
	return found
}
