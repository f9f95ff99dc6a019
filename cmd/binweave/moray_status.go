package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/moray"
)

var flowColumns = columns[moray.FlowStatus]{
	table.Row{"flow", "state", "worker", "lag", "transactions", "rows", "conflicts", "position"},
	func(f moray.FlowStatus) table.Row {
		lag := time.Duration(f.LagSeconds * float64(time.Second)).Round(100 * time.Millisecond).String()
		if f.Worker == "" || f.State == "paused" {
			lag = "-"
		}
		return table.Row{f.Name, f.State, cmp.Or(f.Worker, "-"), lag, f.Transactions, f.Rows, f.Conflicts, cmp.Or(strings.ReplaceAll(f.Position, "\n", ""), "-")}
	},
}

func (a *app) morayStatusCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "status [FLOW]", Short: "Show each flow's state, worker, lag and position", Args: cobra.MaximumNArgs(1),
		RunE: a.onStore(func(ctx context.Context, client *moray.Client, args []string) error {
			s, err := client.Status(ctx, optional(args, 0))
			if err != nil {
				return err
			} else if a.json {
				return printJSON(s)
			}
			err = flowColumns.print(s.Flows)
			for _, f := range s.Flows {
				if f.State == "copying" {
					fmt.Printf("\n%s: copied %d of about %d rows\n", f.Name, f.CopiedRows, max(f.CopiedRows, f.EstimatedRows))
				}
				if f.Error != "" {
					fmt.Printf("\n%s: %s\n", f.Name, printableSQL(f.Error))
				}
				if f.Echoes > 0 {
					fmt.Printf("\n%s: transactions left out as echoes: %d\n", f.Name, f.Echoes)
				}
				if f.Skip != "" {
					fmt.Printf("\n%s: skips %s\n", f.Name, f.Skip)
				}
			}
			var workers []string
			for _, w := range s.Workers {
				workers = append(workers, w.Name)
				if w.Error != "" {
					fmt.Printf("\nThe configuration of worker %s is not in effect: %s\n", printable(w.Name), printableSQL(w.Error))
				}
			}
			fmt.Printf("\nWorkers: %s\n", printable(cmp.Or(strings.Join(workers, ", "), "none; start one with `binweave moray run`")))
			return err
		}),
	})
}

func (a *app) morayConflictsCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "conflicts FLOW", Short: "Show the changes that did not fit the target, and what became of them", Args: cobra.ExactArgs(1),
		RunE: a.onStore(func(ctx context.Context, client *moray.Client, args []string) error {
			if a.json {
				return showJSON(func(each func(moray.Conflict) error) error { return client.Conflicts(ctx, args[0], each) })
			}
			none := true
			err := client.Conflicts(ctx, args[0], func(c moray.Conflict) error {
				none = false
				return printConflict(c)
			})
			if none && err == nil {
				fmt.Println("No conflict is logged in this data directory.")
			}
			return err
		}),
	})
}

func printConflict(c moray.Conflict) error {
	text := printable(strings.TrimSpace(fmt.Sprintf("%s  %s  %s %s", formatTime(c.Time), cmp.Or(c.GTID, "(snapshot)"), c.Op, c.Table))) + "\n"
	for _, line := range [][2]string{
		{"sink", c.Sink}, {"cause", c.Cause}, {"outcome", c.Outcome}, {"sql", strings.Join(strings.Fields(c.SQL), " ")},
		{"before", formatRow(c.Before)}, {"after", formatRow(c.After)}, {"found", formatRow(c.Found)},
	} {
		if line[1] != "" {
			text += fmt.Sprintf("    %-8s %s\n", line[0], printable(line[1]))
		}
	}
	_, err := fmt.Println(text)
	return err
}

func formatRow(row map[string]*string) string {
	var cells []string
	for _, column := range slices.Sorted(maps.Keys(row)) {
		value := "NULL"
		if row[column] != nil {
			value = strconv.Quote(*row[column])
		}
		cells = append(cells, column+"="+value)
	}
	return strings.Join(cells, " ")
}
