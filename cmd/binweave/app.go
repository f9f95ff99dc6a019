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
type request func(ctx context.Context, caller control.Caller, args []string) error

// remote makes a command's body that logs in to the configuration's server.
func (a *app) remote(body request) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, args []string) error { return a.call(ctx, body, args) })
}

func (a *app) call(ctx context.Context, body request, args []string) error {
	cfg, err := config.LoadClient(a.configFile)
	if err != nil {
		return err
	}
	caller, err := control.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer caller.Close()
	return body(ctx, caller, args)
}

// newLogger writes to standard error, from one of config's levels up.
func newLogger(level string) *zap.Logger {
	threshold, _ := zapcore.ParseLevel(level)
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), zapcore.Lock(os.Stderr), threshold))
}
