package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/roster"
	"github.com/binweave/binweave/moray/internal/store"
)

// configFile keeps the store up with the configuration file. It writes a definition
// at the start, when the file changes it, and when the store lacks it, so
// workers whose files differ do not undo each other's for ever.
type configFile struct {
	Options
	due time.Time
	// seen is the last reading, which is in effect once the next agrees with it.
	seen    *config.Moray
	seenErr error

	standby bool
	defined map[string]roster.Definition
	unsent  map[string]bool
	// listed names the flows that this data directory has published. It is kept in own.
	listed []string
	own    store.Values

	loadErr error
	// problem says why the file is not wholly in effect.
	problem string
}

const listedKey, listedVersion = "published", 1

func newConfigFile(ctx context.Context, opts Options) (*configFile, error) {
	dir := filepath.Join(opts.Config.DataDir, "worker")
	f := &configFile{Options: opts, seen: opts.Config, unsent: map[string]bool{}, own: store.InFolder(dir)}
	data, err := f.own.Get(context.WithoutCancel(ctx), listedKey)
	if data != nil && err == nil {
		err = statefile.Decode(data, listedVersion, &f.listed)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	f.adopt(opts.Config)
	return f, nil
}

// reload waits for two readings that agree, since half a file can be valid and lack a filter.
func (f *configFile) reload() {
	began := time.Now()
	if began.Before(f.due) {
		return
	} else if info, err := os.Stat(f.File); err == nil && !info.Mode().IsRegular() {
		return // a pipe is read once
	}
	cfg, err := config.LoadMoray(f.File)
	f.due = time.Now().Add(min(max(500*time.Millisecond, 50*time.Since(began)), 3*time.Second))
	steady := reflect.DeepEqual(cfg, f.seen) && fmt.Sprint(err) == fmt.Sprint(f.seenErr)
	f.seen, f.seenErr = cfg, err
	if !steady {
		return
	}
	f.loadErr = err
	if err == nil {
		f.adopt(cfg)
	}
}

func (f *configFile) adopt(cfg *config.Moray) {
	if was := f.Config; cfg.DataDir != was.DataDir || cfg.Worker != was.Worker || cfg.LogLevel != was.LogLevel ||
		!reflect.DeepEqual([]any{cfg.Store, cfg.HTTP, cfg.HTTPTLS, cfg.Users}, []any{was.Store, was.HTTP, was.HTTPTLS, was.Users}) {
		f.loadErr = fmt.Errorf("%s: data_dir, store, worker, log_level, http and users count only from the start; restart the worker", f.File)
	}
	defined := map[string]roster.Definition{}
	for _, flow := range cfg.Flows {
		d := roster.Define(flow)
		defined[flow.Name] = d
		if !slices.Equal(d, f.defined[flow.Name]) {
			f.unsent[flow.Name] = true
			if f.defined != nil {
				f.Logger.Info("the configuration has changed", zap.String("flow", flow.Name))
			}
		}
	}
	f.defined, f.standby = defined, cfg.Standby
}

// publish changes the roster as it does the store.
func (f *configFile) publish(ctx context.Context, s *store.Store, r *roster.Roster) {
	problem := ""
	if err := errors.Join(f.loadErr, f.send(ctx, s, r)); err != nil {
		problem = err.Error()
	}
	if problem != f.problem && ctx.Err() == nil {
		f.problem = problem
		if problem != "" {
			f.Logger.Error("the configuration is not in effect, and the flows go on as they were: " + problem)
		}
	}
}

func (f *configFile) send(ctx context.Context, s *store.Store, r *roster.Roster) (failures error) {
	if f.standby {
		return nil
	}
	for _, name := range f.listed {
		if f.defined[name] == nil {
			if err := r.Entry(name).Withdraw(ctx, s, name); err != nil {
				return err
			}
		}
	}
	if names := slices.Sorted(maps.Keys(f.defined)); !slices.Equal(names, f.listed) {
		if err := f.own.Put(ctx, listedKey, statefile.Encode(listedVersion, names)); err != nil {
			return err
		}
		f.listed = names
	}
	for _, name := range f.listed {
		if e := r.Entry(name); f.unsent[name] || e.Definition == nil {
			err := e.Publish(ctx, s, name, f.defined[name])
			f.unsent[name], failures = err != nil, errors.Join(failures, err)
		}
	}
	return failures
}
