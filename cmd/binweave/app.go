package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
)

// app holds the flags that commands share.
type app struct {
	configFile string
	json       bool
}

// withJSON gives a command the flag --json.
func (a *app) withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON, for scripts")
	return cmd
}

// request is the body of a command that talks to a server.
type request func(ctx context.Context, caller control.Caller) error

// remote makes a command's body that logs in to the configuration's server.
func (a *app) remote(body func(ctx context.Context, caller control.Caller, args []string) error) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, args []string) error {
		return a.call(ctx, func(ctx context.Context, caller control.Caller) error { return body(ctx, caller, args) })
	})
}

func (a *app) call(ctx context.Context, body request) error {
	cfg, err := config.LoadClient(a.configFile)
	if err != nil {
		return err
	}
	caller, err := control.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer caller.Close()
	return body(ctx, caller)
}

// namedCommand is a server's command that takes one name, and has no rows.
type namedCommand = control.Command[string, control.None]

// onEachArgument has cmd send a command for each of its arguments.
func (a *app) onEachArgument(cmd *cobra.Command, command namedCommand) *cobra.Command {
	cmd.RunE = a.remote(func(ctx context.Context, caller control.Caller, names []string) error {
		return sendEach(ctx, caller, command, names)
	})
	return cmd
}

// onEachArgumentOrForced is onEachArgument for a command that has another form for --force.
func (a *app) onEachArgumentOrForced(cmd *cobra.Command, checked, forced namedCommand, forceUsage string) *cobra.Command {
	force := cmd.Flags().Bool("force", false, forceUsage)
	cmd.RunE = a.remote(func(ctx context.Context, caller control.Caller, names []string) error {
		if *force {
			return sendEach(ctx, caller, forced, names)
		}
		return sendEach(ctx, caller, checked, names)
	})
	return cmd
}

func sendEach(ctx context.Context, caller control.Caller, command namedCommand, names []string) error {
	for _, name := range names {
		if _, err := command.One(ctx, caller, name); err != nil {
			return err
		}
	}
	return nil
}

// newLogger writes to standard error, from one of config's levels up.
func newLogger(level string) *zap.Logger {
	threshold, _ := zapcore.ParseLevel(level)
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), zapcore.Lock(os.Stderr), threshold))
}
