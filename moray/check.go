package moray

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/roster"
	"github.com/binweave/binweave/moray/internal/store"
)

// Finding is a result of Check.
type Finding struct {
	// Flow is empty for the store.
	Flow string `json:"flow"`
	// Part is store, definition, source, lua, sink, or sink NAME.
	Part string `json:"part"`
	// Level is ok, warning or error.
	Level   string `json:"level"`
	Message string `json:"message"`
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
	first, flows := Finding{Part: "store", Level: "ok", Message: "the " + cfg.Store.Type + " store can be read"}, map[string]roster.Definition{}
	if r, err := roster.Read(ctx, s); err != nil {
		first.Level, first.Message = "error", err.Error()
	} else if cfg.Standby {
		for _, name := range r.Defined() {
			flows[name] = r.Flows[name].Definition
		}
	}
	for _, f := range cfg.Flows {
		flows[f.Name] = roster.Define(f)
	}
	names := slices.Sorted(maps.Keys(flows))
	if len(names) == 0 && first.Level == "ok" {
		first.Level, first.Message = "warning", "there is no flow to check; list one under flows"
	}
	if name != "" && (len(names) > 0 || first.Level != "error") {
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
	return append([]Finding{first}, slices.Concat(found...)...), err
}

func checkFlow(ctx context.Context, s store.Values, name string, d roster.Definition) (found []Finding) {
	cfg, err := d.Flow()
	if err == nil && len(d) > store.MaxValue {
		err = store.ErrTooLarge
	}
	if err != nil {
		return []Finding{{name, "definition", "error", err.Error()}}
	}
	for _, f := range flow.Check(ctx, s, cfg) {
		found = append(found, Finding{name, f.Part, f.Level, f.Message})
	}
	return found
}
