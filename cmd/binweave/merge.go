package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jedib0t/go-pretty/v6/progress"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/logtools/inspect"
)

type mergeFlags struct {
	out, maxSize, onViolation string
	unlocks                   []uint
}

func (a *app) mergeCommand() *cobra.Command {
	var f mergeFlags
	cmd := &cobra.Command{
		Use: "merge --out DIR NAME=PATH...", Short: "Merge binlog files, with no server",
		Long:    "Merge binlog files, with no server. Each PATH is one node's binlog file, or a folder of them.",
		Example: "  binweave merge --out merged east=/backup/east west=/backup/west/binlog.000042",
		RunE: action(func(ctx context.Context, args []string) error {
			cfg, err := f.config(args)
			if err != nil {
				return misuse{err}
			}
			if err := mergeFiles(ctx, cfg, f.out); err != nil {
				return err
			}
			return withLog(ctx, f.out, func(ctx context.Context, log control.Caller) error {
				return showRows(ctx, log, inspect.Files, control.None{}, fileColumns, a.json)
			})
		}),
	}
	cmd.Flags().StringVarP(&f.out, "out", "o", "", "the `DIR` to write global-bin.000001, … into")
	cmd.Flags().StringVar(&f.maxSize, "max-binlog-size", "512MiB", "the `SIZE` at which a new file starts")
	cmd.Flags().StringVar(&f.onViolation, "on-violation", config.OnViolationHalt, "halt, or warn and merge it")
	cmd.Flags().UintSliceVar(&f.unlocks, "unlocks-before-start", nil, "the `SEQ` of each unlock that lies before the files' start")
	return a.withJSON(cmd)
}

func (f mergeFlags) config(args []string) (_ config.Config, err error) {
	cfg := *config.Default("")
	if f.out == "" || len(args) == 0 {
		return cfg, errors.New("give --out DIR, and NAME=PATH for each node")
	}
	if cfg.MaxBinlogSize, err = config.ParseBinlogSize(strings.TrimSpace(f.maxSize)); err != nil {
		return cfg, fmt.Errorf("--max-binlog-size: %w", err)
	}
	if cfg.OnViolation = strings.ToLower(f.onViolation); cfg.OnViolation != config.OnViolationHalt && cfg.OnViolation != config.OnViolationWarn {
		return cfg, fmt.Errorf("--on-violation is %q; write halt or warn", f.onViolation)
	}
	for _, seq := range f.unlocks {
		cfg.UnlocksBeforeStart = append(cfg.UnlocksBeforeStart, uint64(seq))
	}
	for _, arg := range args {
		name, path, _ := strings.Cut(arg, "=")
		if path == "" {
			return cfg, fmt.Errorf("%q is not NAME=PATH, as in east=/backup/east", arg)
		}
		c := config.DefaultChannel(name)
		c.BinlogDir = path
		if err := c.Validate(); err != nil {
			return cfg, err
		}
		for _, other := range cfg.Channels {
			if strings.EqualFold(other.Name, name) || other.Source() == c.Source() {
				return cfg, fmt.Errorf("%s and %s=%s have the same name or path; name each node once, by a folder if it has several files", arg, other.Name, other.BinlogDir)
			}
		}
		cfg.Channels = append(cfg.Channels, c)
	}
	return cfg, nil
}

func mergeFiles(ctx context.Context, cfg config.Config, out string) error {
	bar := newBar("merging", progress.UnitsBytes)
	err := server.Merge(ctx, cfg, out, newLogger("warn"), bar.update)
	bar.finish(err)
	switch {
	case errors.Is(err, merge.ErrStalled):
		return fmt.Errorf("%w\nadd the files of the node that wrote it or, for an unlock that lies before their start, name it with --unlocks-before-start", err)
	case errors.As(err, new(*merge.Violation)):
		return fmt.Errorf("%w; check that no node's files are missing, or merge it all the same with --on-violation warn", err)
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted; nothing was written")
	}
	return err
}
