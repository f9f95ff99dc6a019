package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/cluster/preflight"
	"github.com/binweave/binweave/server/logtools/inspect"
)

var ownerColumns = columns[server.Owner]{
	table.Row{"database", "table", "owner", "seq"},
	func(o server.Owner) table.Row {
		owner, seq := cmp.Or(o.Channel, "(released)"), any(o.Seq)
		if o.Unmanaged {
			owner, seq = "(unmanaged)", ""
		} else if o.Implicit {
			seq = "(implicit)"
		}
		return table.Row{o.DB, cmp.Or(o.Table, "*"), owner, seq}
	},
}

func (a *app) ownersCommand() *cobra.Command {
	var history bool
	cmd := &cobra.Command{
		Use: "owners", Short: "Show who owns what, and what is unmanaged", Args: cobra.NoArgs,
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

// printAdoptions says to whom setup has given the databases, and asks about those whose writer it could not tell.
func printAdoptions(outcomes []preflight.Outcome) {
	holders := map[string][]string{}
	for _, o := range outcomes {
		if len(o.Adopted) > 0 {
			fmt.Printf("%s owns %s.\n", o.Channel, printable(strings.Join(o.Adopted, ", ")))
		}
		for _, db := range o.Unclear {
			holders[db] = append(holders[db], o.Channel)
		}
	}
	for _, db := range slices.Sorted(maps.Keys(holders)) {
		fmt.Printf("Which node writes %s? It is on %s, and the global log shows no single writer.\n", printable(db), strings.Join(holders[db], " and "))
	}
	if len(holders) > 0 {
		fmt.Println("Answer with `binweave handoff DATABASE --to NODE`, or list the database under unmanaged in the configuration.\n" +
			"Until then it has no owner, and the first node that writes it gets it.")
	}
}
