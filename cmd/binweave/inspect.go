package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/logtools/export"
	"github.com/binweave/binweave/server/logtools/inspect"
)

var (
	fileColumns = columns[inspect.File]{
		table.Row{"file", "size", "modified", "location", "object"},
		func(f inspect.File) table.Row {
			return table.Row{f.File, formatSize(f.Size), formatTime(f.Modified), f.Location, f.Object}
		},
	}
	transactionColumns = columns[inspect.Transaction]{
		table.Row{"position", "gtid", "committed", "channel", "source position", "changes"},
		func(t inspect.Transaction) table.Row {
			return table.Row{formatPosition(t.File, t.Position), t.GTID, formatTime(t.Time), t.Channel, formatPosition(t.SourceFile, t.SourcePosition), changes(t)}
		},
	}
	sequenceColumns = columns[merge.Merged]{
		table.Row{"seq", "action", "unit", "after", "channel", "position", "committed", "note"},
		func(e merge.Merged) table.Row {
			after := "-"
			if e.After != 0 {
				after = fmt.Sprint(e.After)
			}
			return table.Row{e.Seq, e.Action, e.Unit, after, e.Channel, formatPosition(e.File, e.Position), formatTime(e.Time), e.Note}
		},
	}
)

func changes(t inspect.Transaction) string {
	if len(t.Changes) == 0 {
		return "(empty)"
	}
	return strings.Join(t.Changes, "; ")
}

// inspector runs the inspect commands on a server or a folder.
type inspector struct {
	*app
	dir string
}

func (a *app) inspectCommand() *cobra.Command {
	i := &inspector{app: a}
	files := &cobra.Command{
		Use: "files", Short: "List the global log's files, and where each lies", Args: cobra.NoArgs,
		RunE: i.reading(func(ctx context.Context, log control.Caller) error {
			return showRows(ctx, log, inspect.Files, control.None{}, fileColumns, a.json)
		}),
	}
	sequence := &cobra.Command{
		Use: "sequence", Short: "List the locks and unlocks, in merged order", Args: cobra.NoArgs,
		RunE: i.reading(func(ctx context.Context, log control.Caller) error {
			return showRows(ctx, log, inspect.Sequence, control.None{}, sequenceColumns, a.json)
		}),
	}
	cmd := group("inspect", "Inspect the global log", a.withJSON(files), i.transactionsCommand(), a.withJSON(sequence), i.locateCommand())
	cmd.PersistentFlags().StringVar(&i.dir, "dir", "", "read a data directory or the output of a merge, in place of asking the server")
	return cmd
}

// showRows prints the answer to a command.
func showRows[A, R any](ctx context.Context, c control.Caller, command control.Command[A, R], args A, layout columns[R], asJSON bool) error {
	return layout.show(asJSON, func(each func(R) error) error { return command.Each(ctx, c, args, each) })
}

func (i *inspector) transactionsCommand() *cobra.Command {
	var from string
	var limit uint
	cmd := &cobra.Command{
		Use: "transactions", Short: "List transactions, with where each came from", Args: cobra.NoArgs,
		RunE: action(func(ctx context.Context, _ []string) error {
			want := inspect.Range{Limit: int(limit)}
			if from != "" {
				target, err := inspect.ParseTarget(from)
				if err != nil {
					return misuse{err}
				}
				want.From = &target
			}
			return i.read(ctx, func(ctx context.Context, log control.Caller) error {
				return showRows(ctx, log, inspect.Transactions, want, transactionColumns, i.json)
			})
		}),
	}
	cmd.Flags().StringVar(&from, "from", "", "start at a `GTID`, position or time, as locate takes them")
	cmd.Flags().UintVarP(&limit, "limit", "n", 0, "stop after `N` transactions")
	return i.withJSON(cmd)
}

func (i *inspector) locateCommand() *cobra.Command {
	return i.withJSON(&cobra.Command{
		Use: "locate GTID|[CHANNEL:]FILE:POS|TIME", Short: "Map between global and source positions", Args: cobra.MinimumNArgs(1),
		Example: "  binweave inspect locate global-bin.000007:4711\n  binweave inspect locate east:binlog.000042:1874\n  binweave inspect locate 2026-01-31 14:00:00",
		RunE: action(func(ctx context.Context, args []string) error {
			target, err := inspect.ParseTarget(strings.Join(args, " "))
			if err != nil {
				return misuse{err}
			}
			return i.read(ctx, func(ctx context.Context, log control.Caller) error {
				t, err := inspect.Locate.One(ctx, log, target)
				if err != nil {
					return err
				} else if i.json {
					return printJSON(t)
				}
				return transactionColumns.print([]inspect.Transaction{t})
			})
		}),
	})
}

func (i *inspector) reading(body request) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, _ []string) error { return i.read(ctx, body) })
}

// read asks the server or, if none runs, its data directory.
func (i *inspector) read(ctx context.Context, body request) error {
	if i.dir != "" {
		return withLog(ctx, i.dir, body)
	}
	err := i.call(ctx, body)
	if !errors.Is(err, control.ErrNoServer) {
		return err
	}
	cfg, errConfig := config.LoadClient(i.configFile)
	if errConfig != nil {
		return errConfig
	} else if _, absent := os.Stat(cfg.DataDir); absent != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "No server answers at %s; reading %s.\n", cfg.Listen, cfg.DataDir)
	return withLog(ctx, cfg.DataDir, body)
}

// withLog answers the commands that only read from a folder.
func withLog(ctx context.Context, dir string, body request) error {
	log, err := server.OpenReadOnly(dir)
	if err != nil {
		return err
	}
	defer log.Close()
	commands := control.Mux{}
	inspect.Handle(commands, log)
	export.Handle(commands, export.Source{Log: log, Offline: server.IsMergeOutput(dir)})
	return body(ctx, commands)
}
