package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/cluster/handoff"
)

func (a *app) handoffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "handoff DB[.TABLE]... --to CHANNEL", Short: "Give databases or tables their first owner, or a new one, in one step", Args: cobra.MinimumNArgs(1),
	}
	return a.withMove(cmd, func(req *handoff.Request, args []string) {
		if len(args) == 1 {
			req.Unit = args[0]
		} else {
			req.Units = args
		}
	})
}

func (a *app) drainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "drain CHANNEL --to CHANNEL", Short: "Hand off all that a node owns, in one step", Args: cobra.ExactArgs(1)}
	return a.withMove(cmd, func(req *handoff.Request, args []string) { req.Drain = args[0] })
}

// withMove gives a command the flags and the body of a handoff. name puts what it moves into the request.
func (a *app) withMove(cmd *cobra.Command, name func(req *handoff.Request, args []string)) *cobra.Command {
	req := handoff.Request{Progress: true}
	cmd.RunE = action(func(ctx context.Context, args []string) error {
		name(&req, args)
		if req.To == "" {
			return misusef("name the new owner's channel with --to")
		} else if req.Timeout <= 0 || req.MaxPause <= 0 {
			return misusef("--timeout and --max-pause must be above zero")
		}
		return a.call(ctx, func(ctx context.Context, caller control.Caller) error {
			results := []handoff.Result{}
			err := server.Handoff.Each(ctx, caller, req, func(r handoff.Result) error {
				if p := r.Progress; p != nil {
					fmt.Fprintf(os.Stderr, "Preparing the fence triggers of %s on %s while writes go on: %d of %d (%d%%)\n", printable(p.DB), p.Channel, p.Done, p.Total, 100*p.Done/p.Total)
				} else {
					results = append(results, r)
				}
				return nil
			})
			if err != nil {
				return err
			}
			return a.printHandoffs(results, req)
		})
	})
	flags := cmd.Flags()
	flags.StringVar(&req.To, "to", "", "the new owner's `CHANNEL`")
	flags.BoolVar(&req.DryRun, "dry-run", false, "list what stands in the way, estimate the pause, and change nothing")
	flags.BoolVar(&req.Force, "force", false, "take over from an owner that is lost, without the writes that it has not delivered")
	flags.BoolVar(&req.IgnoreForeignKeys, "ignore-foreign-keys", false, "move it though a foreign key joins it to a table that stays")
	flags.BoolVar(&req.IgnoreDependencies, "ignore-dependencies", false, "move it though a trigger, view, routine, event or foreign key joins it to what stays")
	flags.BoolVar(&req.IgnoreGrants, "ignore-grants", false, "move it though the new owner lacks a grant that the old one has")
	flags.DurationVar(&req.Timeout, "timeout", handoff.DefaultTimeout, "how long to wait for lag, long transactions and prepared XA to pass")
	flags.DurationVar(&req.MaxPause, "max-pause", handoff.DefaultMaxPause, "how long writes may pause, before the old owner gets them back")
	return a.withJSON(cmd)
}

func (a *app) printHandoffs(results []handoff.Result, req handoff.Request) (err error) {
	blocked := len(results) > 0 && len(results[0].Blockers) > 0
	switch {
	case a.json && req.Unit != "":
		err = printJSON(results[0])
	case a.json:
		err = printJSON(results)
	case len(results) == 0:
		fmt.Printf("%s owns nothing.\n", req.Drain)
	case blocked:
		for _, b := range results[0].Blockers {
			fmt.Println(printable(b.Detail))
		}
	default:
		for _, r := range results {
			printHandoff(r, req.DryRun)
		}
	}
	var units []string
	for _, r := range results {
		units = append(units, printable(r.String()))
		if r.HookError != "" {
			fmt.Fprintf(os.Stderr, "binweave: the handoff of %s is done, but its hook failed: %s\n", printable(r.String()), printable(r.HookError))
		}
	}
	if err == nil && blocked {
		return fmt.Errorf("%s cannot go to %s now", strings.Join(units, ", "), results[0].To)
	}
	return err
}

func printHandoff(r handoff.Result, dryRun bool) {
	unit := printable(r.String())
	how := "from " + r.From
	if r.From == "" {
		how = "as a first claim"
	}
	if r.Forced {
		how += " by force"
	}
	switch pause := time.Duration(r.PauseSeconds * float64(time.Second)).Round(time.Millisecond); {
	case r.From == r.To && r.PauseSeconds == 0:
		fmt.Printf("%s owns %s already.\n", r.To, unit)
	case dryRun:
		fmt.Printf("%s can go to %s, %s. Writes would pause for an estimated %s.\n", unit, r.To, how, pause)
	default:
		fmt.Printf("%s went to %s, %s, with lock %d. Writes paused for at most %s.\n", unit, r.To, how, r.Seq, pause)
	}
}

func (a *app) retireCommand() *cobra.Command {
	return &cobra.Command{
		Use: "retire CHANNEL", Short: "Take a node that owns nothing out of the cluster", Args: cobra.ExactArgs(1),
		RunE: a.remote(func(ctx context.Context, caller control.Caller, args []string) error {
			_, err := server.Retire.One(ctx, caller, args[0])
			if err == nil {
				fmt.Printf("%s is retired: its node is read-only, fully merged and unsubscribed.\n", args[0])
			}
			return err
		}),
	}
}
