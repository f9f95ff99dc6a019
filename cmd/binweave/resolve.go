package main

import (
	"cmp"
	"context"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server"
)

var resolvedColumns = columns[*merge.Violation]{
	table.Row{"gtid", "source position", "saved in", "violation"},
	func(v *merge.Violation) table.Row {
		return table.Row{v.GTID, v.Position, cmp.Or(v.File, "(merged)"), v.Cause}
	},
}

func (a *app) resolveCommand() *cobra.Command {
	var r server.Resolution
	var accept bool
	cmd := &cobra.Command{
		Use: "resolve CHANNEL --accept|--skip", Short: "Merge or skip the violation that has halted a channel", Args: cobra.ExactArgs(1),
		RunE: action(func(ctx context.Context, args []string) error {
			r.Channel = args[0]
			if accept == r.Skip {
				return misusef("give either --accept or --skip")
			}
			return a.call(ctx, func(ctx context.Context, caller control.Caller) error {
				return showRows(ctx, caller, server.Resolve, r, resolvedColumns, a.json)
			})
		}),
	}
	cmd.Flags().BoolVar(&accept, "accept", false, "merge the transaction as it is")
	cmd.Flags().BoolVar(&r.Skip, "skip", false, "save it in a file, and leave an empty one under its GTID")
	cmd.Flags().BoolVar(&r.All, "all", false, "do the same with every further violation that the channel has fetched so far")
	return a.withJSON(cmd)
}
