package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/moray"
)

func (a *app) morayCommand() *cobra.Command {
	cmd := group("moray", "Carry changes to other databases",
		a.morayRunCommand(), a.withWatch(a.morayStatusCommand()), a.morayCheckCommand(), a.morayPauseCommand(), a.morayResumeCommand(),
		a.moraySkipCommand(), a.morayRewindCommand(), a.morayConflictsCommand(), a.morayRemoveCommand(), morayTryCommand(),
	)
	cmd.PersistentFlags().StringVarP(&a.configFile, "config", "c", "binweave.yaml", "Moray's configuration `FILE`; moray.yaml is found too")
	cmd.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		if !cmd.Flags().Changed("config") {
			a.configFile = moray.FindConfig(a.configFile)
		}
	}
	return cmd
}

// onStore makes a command's body that uses the store of Moray's configuration.
func (a *app) onStore(body func(ctx context.Context, client *moray.Client, args []string) error) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, args []string) error {
		client, err := moray.Open(a.configFile)
		if err != nil {
			return err
		}
		defer client.Close()
		if client.Unread != nil {
			fmt.Fprintln(os.Stderr, "binweave: going by the store alone, since the file's flows cannot be read:", client.Unread)
		}
		return body(ctx, client, args)
	})
}

// optional returns an argument that may be left out.
func optional(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

func (a *app) morayRunCommand() *cobra.Command {
	return &cobra.Command{
		Use: "run", Short: "Run the flows, or stand by for them", Args: cobra.NoArgs,
		RunE: action(func(ctx context.Context, _ []string) error { return moray.Run(ctx, a.configFile, newLogger) }),
	}
}

func (a *app) morayCheckCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "check [FLOW]", Short: "Check the file, the store, and each flow's source, script and targets", Args: cobra.MaximumNArgs(1),
		RunE: action(func(ctx context.Context, args []string) error {
			findings, err := moray.Check(ctx, a.configFile, optional(args, 0))
			if err != nil {
				return err
			} else if a.json {
				err = printJSON(findings)
			} else {
				for _, f := range findings {
					if f.Flow != "" {
						fmt.Printf("%s: ", f.Flow)
					}
					fmt.Printf("%s: %s: %s\n", f.Part, f.Level, printableSQL(f.Message))
				}
			}
			if err == nil && slices.ContainsFunc(findings, func(f moray.Finding) bool { return f.Level == "error" }) {
				return errors.New("the check found errors")
			}
			return err
		}),
	})
}
