package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jedib0t/go-pretty/v6/progress"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/logtools/fsck"
)

func (a *app) fsckCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use: "fsck", Short: "Check a stopped server's data directory, and change nothing", Args: cobra.NoArgs,
		RunE: action(func(ctx context.Context, _ []string) error {
			if dir == "" {
				cfg, err := config.LoadClient(a.configFile)
				if err != nil {
					return err
				}
				dir = cfg.DataDir
			}
			bar := newBar("checking", progress.UnitsBytes)
			report, err := server.Fsck(ctx, dir, bar.update)
			bar.finish(err)
			if errors.Is(err, context.Canceled) {
				return errors.New("interrupted")
			} else if err != nil {
				return err
			}
			if a.json {
				err = printJSON(report)
			} else {
				printFindings(report)
			}
			if report.Damaged {
				return fmt.Errorf("%s is damaged", dir)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&dir, "dir", "", "check this data directory or output of a merge, in place of the configuration's")
	return a.withJSON(cmd)
}

func printFindings(r *fsck.Report) {
	for _, f := range r.Findings {
		fmt.Printf("%s: %s:%d: %s\n  remedy: %s\n", f.Level, printable(f.Path), f.Offset, printable(f.Problem), f.Remedy)
	}
	verdict := "No damage."
	if r.Damaged {
		verdict = "Found damage."
	}
	fmt.Printf("Checked %d files, %d transactions and %d sequence events. %s\n", r.Files, r.Transactions, r.SequenceEvents, verdict)
}
