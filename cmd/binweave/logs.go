package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
)

func (a *app) flushCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "flush", Short: "Turn the global log to a new file", Args: cobra.NoArgs,
		RunE: a.remote(func(ctx context.Context, caller control.Caller, _ []string) error {
			end, err := server.FlushLogs.One(ctx, caller, control.None{})
			if err != nil {
				return err
			} else if a.json {
				return printJSON(end)
			}
			_, err = fmt.Println(end.File)
			return err
		}),
	})
}

func (a *app) purgeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "purge FILE", Short: "Delete the global log's files before the named one, up to the first that is being read", Args: cobra.ExactArgs(1)}
	return a.onEachArgumentOrForced(cmd, server.PurgeLogs, server.ForcePurgeLogs, "also delete files that the configured archive does not have")
}
