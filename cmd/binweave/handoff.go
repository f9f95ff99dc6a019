package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/cluster/handoff"
)

func (a *app) handoffCommand() *cobra.Command {
	var req handoff.Request
	cmd := &cobra.Command{
		Use: "handoff DB[.TABLE] --to CHANNEL", Short: "Give a database or a table its first owner, or a new one", Args: cobra.ExactArgs(1),
		RunE: action(func(ctx context.Context, args []string) error {
			req.Unit = args[0]
			if req.To == "" {
				return misusef("name the new owner's channel with --to")
			} else if req.Timeout <= 0 || req.MaxPause <= 0 {
				return misusef("--timeout and --max-pause must be above zero")
			}
			return a.call(ctx, func(ctx context.Context, caller control.Caller) error {
				result, err := server.Handoff.One(ctx, caller, req)
				if err != nil {
					return err
				}
				return a.printHandoff(result, req.DryRun)
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&req.To, "to", "", "the new owner's `CHANNEL`")
	flags.BoolVar(&req.DryRun, "dry-run", false, "list what stands in the way, and change nothing")
	flags.BoolVar(&req.Force, "force", false, "take over from an owner that is lost, without the writes that it has not delivered")
	flags.BoolVar(&req.IgnoreForeignKeys, "ignore-foreign-keys", false, "move it though a foreign key joins it to a table that stays")
	flags.DurationVar(&req.Timeout, "timeout", handoff.DefaultTimeout, "how long to wait for lag, long transactions and prepared XA to pass")
	flags.DurationVar(&req.MaxPause, "max-pause", handoff.DefaultMaxPause, "how long writes may wait for the new owner, before the old one gets them back")
	return a.withJSON(cmd)
}

func (a *app) printHandoff(r handoff.Result, dryRun bool) (err error) {
	unit := printable(r.String())
	how := "from " + r.From
	if r.From == "" {
		how = "as a first claim"
	}
	if r.Forced {
		how += " by force"
	}
	switch {
	case a.json:
		err = printJSON(r)
	case len(r.Blockers) > 0:
		for _, b := range r.Blockers {
			fmt.Println(printable(b.Detail))
		}
	case r.From == r.To && r.PauseSeconds == 0:
		fmt.Printf("%s owns %s already.\n", r.To, unit)
	case dryRun:
		fmt.Printf("%s can go to %s, %s.\n", unit, r.To, how)
	default:
		pause := time.Duration(r.PauseSeconds * float64(time.Second)).Round(time.Millisecond)
		fmt.Printf("%s went to %s, %s, with lock %d. Writes paused for at most %s.\n", unit, r.To, how, r.Seq, pause)
	}
	if r.HookError != "" {
		fmt.Fprintln(os.Stderr, "binweave: the handoff is done, but its hook failed:", printable(r.HookError))
	}
	if err == nil && len(r.Blockers) > 0 {
		return fmt.Errorf("%s cannot go to %s now", unit, r.To)
	}
	return err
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
