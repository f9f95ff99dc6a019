package main

import (
	"cmp"
	"context"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/logtools/inspect"
)

var ownerColumns = columns[server.Owner]{
	table.Row{"database", "table", "owner", "seq"},
	func(o server.Owner) table.Row {
		return table.Row{o.DB, cmp.Or(o.Table, "*"), cmp.Or(o.Channel, "(released)"), o.Seq}
	},
}

func (a *app) ownersCommand() *cobra.Command {
	var history bool
	cmd := &cobra.Command{
		Use: "owners", Short: "Show who owns what", Args: cobra.NoArgs,
		RunE: a.remote(func(ctx context.Context, caller control.Caller, _ []string) error {
			if history {
				return showRows(ctx, caller, inspect.Sequence, control.None{}, sequenceColumns, a.json)
			}
			return showRows(ctx, caller, server.GetOwners, control.None{}, ownerColumns, a.json)
		}),
	}
	cmd.Flags().BoolVar(&history, "history", false, "list every lock and unlock")
	return a.withJSON(cmd)
}
