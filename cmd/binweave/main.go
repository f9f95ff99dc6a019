// Binweave merges the binlogs of many MySQL nodes into one, and serves it to
// replicas. docs/commands.md is the reference.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/release"
)

// Exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the program at once

	cmd, err := rootCommand().ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "binweave:", err)
	if errors.As(err, &failure{}) {
		return exitFailed
	}
	fmt.Fprintf(os.Stderr, "Run `%s --help` for its usage.\n", cmd.CommandPath())
	return exitUsage
}

// failure is the error of a command that was used rightly. Any other is of usage.
type failure struct{ error }

// misuse is an error of usage that a command finds itself.
type misuse struct{ error }

func misusef(format string, args ...any) error { return misuse{fmt.Errorf(format, args...)} }

// action makes a command's body.
func action(body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := body(cmd.Context(), args)
		if err == nil || errors.As(err, &misuse{}) {
			return err
		}
		return failure{err}
	}
}

// group makes a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return fmt.Errorf("name a command\n\n%s", cmd.UsageString())
		} else if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("there is no command %q; did you mean %s?", args[0], near[0])
		}
		return fmt.Errorf("there is no command %q", args[0])
	}
	cmd.AddCommand(commands...)
	return cmd
}

func rootCommand() *cobra.Command {
	a := &app{}
	cobra.EnableCommandSorting = false
	root := group("binweave", "One ordered binlog from many MySQL nodes",
		demoCommand(), a.initCommand(), a.serveCommand(), a.mergeCommand(), a.withWatch(a.statusCommand()), a.inspectCommand(),
		a.checkCommand(), a.setupCommand(), a.handoffCommand(), a.drainCommand(), a.retireCommand(), a.snapshotCommand(), a.verifyCommand(),
		a.ownersCommand(), a.resolveCommand(), a.channelCommand(), a.flushCommand(), a.purgeCommand(), a.promoteCommand(),
		a.exportCommand(), a.fsckCommand(), a.morayCommand(), hashCommand(), a.versionCommand(),
	)
	root.SilenceErrors, root.SilenceUsage, root.Version = true, true, release.Version()
	root.PersistentFlags().StringVarP(&a.configFile, "config", "c", "binweave.yaml", "the server's configuration `FILE`")
	return root
}
