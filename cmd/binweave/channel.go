package main

import (
	"cmp"
	"context"
	"encoding/json"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/server"
)

func (a *app) channelCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the channels", Args: cobra.NoArgs,
		RunE: a.remote(func(ctx context.Context, caller control.Caller, _ []string) error {
			s, err := server.GetStatus.One(ctx, caller, control.None{})
			if err != nil {
				return err
			} else if a.json {
				return printJSON(s.Channels)
			}
			return printChannels(s.Channels, true)
		}),
	}
	named := func(use, short string) *cobra.Command {
		return &cobra.Command{Use: use + " NAME...", Short: short, Args: cobra.MinimumNArgs(1)}
	}
	const discard = "discard unmerged transactions even if the node no longer has them, or cannot be reached"
	return group("channel", "Add, change, start, stop and remove channels", a.withJSON(list),
		a.defineCommand("add", "Add a channel, and start it", true),
		a.defineCommand("change", "Change a stopped channel", false),
		a.onEachArgument(named("start", "Start channels that are stopped, or try halted ones again"), server.StartChannel),
		a.onEachArgument(named("stop", "Stop channels"), server.StopChannel),
		a.onEachArgumentOrForced(named("reset", "Discard what stopped channels have fetched and not merged"), server.ResetChannel, server.ForceResetChannel, discard),
		a.onEachArgumentOrForced(named("remove", "Remove stopped channels"), server.RemoveChannel, server.ForceRemoveChannel, discard),
	)
}

func (a *app) defineCommand(name, short string, isNew bool) *cobra.Command {
	var f channelFlags
	var stopped bool
	cmd := &cobra.Command{Use: name + " NAME", Short: short, Args: cobra.ExactArgs(1)}
	cmd.RunE = action(func(ctx context.Context, args []string) error {
		settings, err := f.settings(cmd.Flags())
		if err != nil {
			return err
		}
		return a.call(ctx, func(ctx context.Context, caller control.Caller) error {
			_, err := server.DefineChannel.One(ctx, caller, server.Definition{Name: args[0], New: isNew, Settings: settings})
			if err == nil && isNew && !stopped {
				_, err = server.StartChannel.One(ctx, caller, args[0])
			}
			return err
		})
	})
	f.declare(cmd.Flags())
	cmd.MarkFlagsMutuallyExclusive("host", "binlog-dir")
	cmd.MarkFlagsMutuallyExclusive("start-gtid-set", "start-at")
	if isNew {
		cmd.Example = "  binweave channel add rw4 --host db4 --user repl --password-stdin < password.txt"
		cmd.Flags().BoolVar(&stopped, "stopped", false, "do not start it")
	}
	return cmd
}

// channelFlags are the keys of a channel in the configuration, as flags.
type channelFlags struct {
	config.Channel
	startAt     string
	askPassword bool
}

func (f *channelFlags) declare(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&f.Host, "host", "", "the node's host")
	flags.IntVar(&f.Port, "port", 3306, "the node's port")
	flags.StringVar(&f.User, "user", "", "the account on the node")
	flags.BoolVar(&f.askPassword, "password-stdin", false, "read its password from standard input")
	flags.StringSliceVar(&f.Standbys, "standbys", nil, "the node's replicas to fail over to, as `HOST:PORT,…`; '' for none")
	flags.BoolVar(&f.SemiSync, "semi-sync", false, "acknowledge each transaction to the node once it is durable here")
	flags.StringVar(&f.BinlogDir, "binlog-dir", "", "read the node's files from this `DIR` of the server's machine")
	flags.BoolVar(&f.AutoPosition, "auto-position", true, "ask by GTID whenever the node has GTIDs on")
	flags.StringVar(&f.Start.GTIDSet, "start-gtid-set", "", "start after this `SET`")
	flags.StringVar(&f.startAt, "start-at", "", "start at `FILE:POS`")
	flags.DurationVar(&f.Heartbeat, "heartbeat", time.Second, "how often an idle node is heard from")
	flags.StringVar(&f.TLS.Mode, "tls-mode", config.TLSPreferred, "disabled, preferred, required, verify_ca or verify_identity")
	flags.StringVar(&f.TLS.CA, "tls-ca", "", "the `FILE` of the authority to check the node against")
	flags.StringVar(&f.TLS.Cert, "tls-cert", "", "the `FILE` of a client certificate")
	flags.StringVar(&f.TLS.Key, "tls-key", "", "the `FILE` of its key")
}

// settings returns the flags that were given, as JSON fields of config.Channel.
func (f *channelFlags) settings(flags *pflag.FlagSet) (_ json.RawMessage, err error) {
	for _, path := range []*string{&f.BinlogDir, &f.TLS.CA, &f.TLS.Cert, &f.TLS.Key} {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return nil, err
			}
		}
	}
	var at binlog.Position
	if f.startAt != "" {
		if at, err = binlog.ParsePosition(f.startAt); err != nil {
			return nil, misusef("--start-at: %w", err)
		}
	}
	type fields map[string]any
	all, tls := fields{}, fields{}
	set := func(to fields, key string, value any, by ...string) {
		for _, flag := range by {
			if flags.Changed(flag) {
				to[key] = value
			}
		}
	}
	set(all, "host", f.Host, "host", "binlog-dir")
	set(all, "binlog_dir", f.BinlogDir, "host", "binlog-dir")
	set(all, "port", f.Port, "port")
	for i, standby := range f.Standbys {
		f.Standbys[i] = strings.TrimSpace(standby)
	}
	set(all, "standbys", f.Standbys, "standbys")
	set(all, "semi_sync", f.SemiSync, "semi-sync")
	set(all, "user", f.User, "user")
	set(all, "auto_position", f.AutoPosition, "auto-position")
	set(all, "heartbeat_ns", f.Heartbeat, "heartbeat")
	set(all, "start", fields{"gtid_set": f.Start.GTIDSet, "file": at.File, "position": at.Offset}, "start-gtid-set", "start-at")
	set(tls, "ca", f.TLS.CA, "tls-ca")
	set(tls, "cert", f.TLS.Cert, "tls-cert")
	set(tls, "key", f.TLS.Key, "tls-key")
	if f.TLS.CA != "" {
		tls["mode"] = config.TLSVerifyIdentity
	}
	set(tls, "mode", strings.ToLower(cmp.Or(f.TLS.Mode, config.TLSPreferred)), "tls-mode")
	all["tls"] = tls
	if f.askPassword {
		if all["password"], err = readPassword(); err != nil {
			return nil, err
		}
	}
	return json.Marshal(all)
}
