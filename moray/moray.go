// Package moray carries changes from one store to another, as flows that a
// configuration file defines. Run is the worker, and a Client is what the other
// commands of `binweave moray` use. docs/moray-operation.md describes both.
package moray

import (
	"context"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/console"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/store"
	"github.com/binweave/binweave/moray/internal/worker"
)

// Run is a worker until ctx ends, and then returns nil. It logs to what newLogger returns for the file's log_level.
func Run(ctx context.Context, file string, newLogger func(level string) *zap.Logger) error {
	cfg, err := config.LoadMoray(file)
	if err != nil {
		return err
	}
	logger := newLogger(cfg.LogLevel)
	g, ctx := errgroup.WithContext(ctx)
	if cfg.HTTP != "" {
		listener, err := console.Listen("http", cfg.HTTP)
		if err != nil {
			return err
		}
		unlisted := *cfg
		unlisted.Flows = nil
		client := &Client{file: file, cfg: &unlisted, store: store.Open(cfg.Store, cfg.DataDir)}
		defer client.Close()
		logger.Info("the console is up", zap.Stringer("http", listener.Addr()))
		g.Go(func() error { return newConsole(client, logger).Serve(ctx, listener) })
	}
	g.Go(func() error {
		return worker.Run(ctx, worker.Options{
			File: file, Config: cfg, Logger: logger, NewEngine: func(opts flow.Options) worker.Engine { return flow.New(opts) },
		})
	})
	return g.Wait()
}
