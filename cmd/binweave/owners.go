package main

import (
	"cmp"
	"context"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/inspect"
	"github.com/binweave/binweave/internal/weave"
)

var ownerColumns = columns[weave.Owner]{
	table.Row{"database", "table", "owner", "seq"},
	func(o weave.Owner) table.Row {
		return table.Row{o.DB, cmp.Or(o.Table, "*"), cmp.Or(o.Channel, "(released)"), o.Seq}
	},
}

func (a *app) ownersCommand() *cobra.Command {
	var history bool
	cmd := &cobra.Command{
		Use: "owners", Short: "Show who owns what", Args: cobra.NoArgs,
		RunE: a.remote(func(ctx context.Context, server control.Caller, _ []string) error {
			if history {
				return showRows(ctx, server, inspect.Sequence, control.None{}, sequenceColumns, a.json)
			}
			return showRows(ctx, server, weave.GetOwners, control.None{}, ownerColumns, a.json)
		}),
	}
	cmd.Flags().BoolVar(&history, "history", false, "list every lock and unlock")
	return a.withJSON(cmd)
}
