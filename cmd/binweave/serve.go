package main

import (
	"context"
	"net"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/server"
)

func (a *app) serveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "serve", Short: "Merge the nodes' binlogs, and serve the result", Args: cobra.NoArgs,
		RunE: action(func(ctx context.Context, _ []string) error {
			cfg, err := config.Load(a.configFile)
			if err != nil {
				return err
			}
			return server.Serve(ctx, cfg, newLogger(cfg.LogLevel), func(_, _ net.Addr) {})
		}),
	}
}
