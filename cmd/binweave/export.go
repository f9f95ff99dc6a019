package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/jedib0t/go-pretty/v6/progress"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/server/logtools/export"
	"github.com/binweave/binweave/server/logtools/inspect"
)

const ownChannel = "(binweave)"

var takenColumns = columns[export.Taken]{
	table.Row{"channel", "taken", "last gtid", "committed"},
	func(t export.Taken) table.Row {
		return table.Row{cmp.Or(t.Channel, ownChannel), t.Transactions, t.LastGTID, formatTime(t.LastTime)}
	},
}

func (a *app) exportCommand() *cobra.Command {
	var out string
	var req export.Request
	from := &inspector{app: a}
	cmd := &cobra.Command{
		Use: "export --out DIR", Short: "Write the log up to a GTID, position or time, for mysqlbinlog",
		Long: "Write the log up to a GTID, position or time, as files for `mysqlbinlog DIR/* | mysql`.\n" +
			"A TARGET is a GTID, [CHANNEL:]FILE:POS or a time, as `inspect locate` takes them.",
		Example: "  binweave export --out pitr --start-after \"$BACKUP_GTIDS\" --stop-before 3e11fa47-71ca-11e1-9e33-c80aa9429562:23\n" +
			"  binweave export --out pitr --stop-before \"2026-01-31 14:00:00\"",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%q belongs to no flag; put a time or a GTID set in quotes", args[0])
			}
			return nil
		},
	}
	cmd.RunE = action(func(ctx context.Context, _ []string) error {
		if err := readBounds(cmd, &req); err != nil {
			return misuse{err}
		} else if out == "" {
			return misusef("give --out DIR")
		}
		return from.read(ctx, func(ctx context.Context, log control.Caller) error {
			bar := newBar("exporting", progress.UnitsBytes)
			report, err := export.Save(ctx, log, req, out, bar.update)
			bar.finish(err)
			if err != nil && ctx.Err() != nil {
				return errors.New("interrupted; nothing was written")
			} else if err != nil {
				return err
			}
			if a.json {
				err = printJSON(report)
			} else {
				err = printExport(report, req, out)
			}
			for _, warning := range report.Warnings {
				fmt.Fprintln(os.Stderr, "Warning:", printable(warning))
			}
			return err
		})
	})
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&out, "out", "o", "", "the `DIR` to write; it must be empty or absent")
	flags.String("stop-before", "", "leave out this `TARGET`, and all after it")
	flags.String("stop-after", "", "take this `TARGET` last")
	flags.String("start-after", "", "leave out this `GTID_SET`, which the backup has")
	flags.String("start-at", "", "take this GTID or `POSITION` first")
	flags.BoolVar(&req.TrustClocks, "trust-clocks", false, "in a stop by time, let commit times alone order DDL and other nodes' use of its tables")
	flags.BoolVar(&req.AllowIncomplete, "allow-incomplete", false, "in a stop by time, export what the log has even if a channel may not have merged everything")
	flags.StringVar(&from.dir, "dir", "", "read a data directory or the output of a merge, in place of asking the server")
	cmd.MarkFlagsMutuallyExclusive("stop-before", "stop-after")
	cmd.MarkFlagsMutuallyExclusive("start-after", "start-at")
	return a.withJSON(cmd)
}

// readBounds goes by which flags were given, so that an empty variable in a
// script cannot turn a stop into the end of the log.
func readBounds(cmd *cobra.Command, req *export.Request) (err error) {
	flags := cmd.Flags()
	for name, into := range map[string]**inspect.Target{"stop-before": &req.Stop, "stop-after": &req.Stop, "start-at": &req.From} {
		if flag := flags.Lookup(name); flag.Changed {
			target, err := inspect.ParseTarget(flag.Value.String())
			if err != nil {
				return fmt.Errorf("--%s: %w", name, err)
			}
			*into = &target
		}
	}
	if req.From != nil && !req.From.Time.IsZero() {
		return errors.New("--start-at takes no time, since no backup is of one instant on every node's clock; give its GTID set to --start-after")
	}
	if flag := flags.Lookup("start-after"); flag.Changed {
		if req.After, err = binlog.ParseGTIDSet(flag.Value.String()); err != nil {
			return fmt.Errorf("--start-after: %w", err)
		}
	}
	req.Inclusive = flags.Changed("stop-after")
	return nil
}

func printExport(r *export.Report, req export.Request, out string) error {
	fmt.Printf("Wrote %d transactions to %s, in %d files.\n", r.Transactions, out, len(r.Files))
	if t := r.Stop; t != nil {
		where := "before"
		if req.Inclusive {
			where = "after"
		}
		fmt.Printf("Stopped %s %s (channel %s, %s): %s\n", where, t.GTID, cmp.Or(t.Channel, ownChannel), formatTime(t.Time), printable(changes(*t)))
	}
	if !r.Needs.IsEmpty() {
		fmt.Printf("Replay them on a server that has %s.\n", r.Needs)
	}
	if len(r.Channels) > 0 {
		fmt.Println()
		if err := takenColumns.print(r.Channels); err != nil {
			return err
		}
	}
	for _, h := range r.HeldBack {
		fmt.Printf("\nHeld back from %s: %s\n  %s\n", cmp.Or(h.Channel, ownChannel), h.GTIDSet, printable(h.Reason))
	}
	return nil
}
