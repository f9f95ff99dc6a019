package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray"
	"github.com/binweave/binweave/server/logtools/inspect"
)

// acknowledge says what a flow does now that it has a command.
func (a *app) acknowledge(r moray.Receipt, err error, does string) error {
	if err != nil {
		return err
	} else if a.json {
		return printJSON(r)
	}
	switch {
	case does == "":
		does = "is paused"
	case r.State == "paused":
		does += " once it is resumed"
	case r.Worker == "":
		does += " once a worker runs it"
	}
	_, err = fmt.Printf("Flow %s %s.\n", r.Name, does)
	return err
}

func (a *app) morayPauseCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "pause FLOW", Short: "Stop a flow until it is resumed", Args: cobra.ExactArgs(1),
		RunE: a.onStore(func(ctx context.Context, client *moray.Client, args []string) error {
			r, err := client.Pause(ctx, args[0])
			return a.acknowledge(r, err, "")
		}),
	})
}

func (a *app) morayResumeCommand() *cobra.Command {
	var retry bool
	cmd := &cobra.Command{
		Use: "resume FLOW", Short: "End a pause, or have a halted flow try again now", Args: cobra.ExactArgs(1),
		RunE: a.onStore(func(ctx context.Context, client *moray.Client, args []string) error {
			r, err := client.Resume(ctx, args[0], retry)
			if retry {
				return a.acknowledge(r, err, "applies "+r.GTID+" again")
			}
			return a.acknowledge(r, err, "resumes")
		}),
	}
	cmd.Flags().BoolVar(&retry, "retry", false, "apply the transaction that the flow has halted at, although part of it may be applied")
	return a.withJSON(cmd)
}

func (a *app) moraySkipCommand() *cobra.Command {
	var undo bool
	cmd := &cobra.Command{
		Use: "skip FLOW [GTID]", Short: "Leave out the transaction that a flow has halted at, or another", Args: cobra.RangeArgs(1, 2),
		RunE: a.onStore(func(ctx context.Context, client *moray.Client, args []string) error {
			gtid := strings.TrimSpace(optional(args, 1))
			if _, err := binlog.ParseGTID(gtid); err != nil && (undo || len(args) > 1) {
				return misusef("%q is not one GTID, such as 3e11fa47-71ca-11e1-9e33-c80aa9429562:23", gtid)
			} else if undo {
				r, err := client.Unskip(ctx, args[0], gtid)
				return a.acknowledge(r, err, "no longer skips "+r.GTID)
			}
			r, err := client.Skip(ctx, args[0], gtid)
			if server, _, _ := strings.Cut(r.GTID, ":"); err == nil && gtid != "" && r.HaltedAt.String() != r.GTID && !strings.Contains(r.Position, server) {
				fmt.Fprintf(os.Stderr, "The flow's position has no transaction of server %s. If that is a typo, --undo takes the command back.\n", server)
			}
			return a.acknowledge(r, err, "skips "+r.GTID)
		}),
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "take back the command to skip GTID")
	return a.withJSON(cmd)
}

func (a *app) morayRewindCommand() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use: "rewind FLOW --to TIME|start", Short: "Read a flow's source again, and apply what the target lacks", Args: cobra.ExactArgs(1),
		RunE: a.onStore(func(ctx context.Context, client *moray.Client, args []string) error {
			from := "its start"
			target, _ := inspect.ParseTarget(to)
			if !target.Time.IsZero() {
				from = "its last checkpoint before " + target.Time.Format("2006-01-02 15:04:05 -07:00") + " (or its start, if that is later)"
			} else if !strings.EqualFold(strings.TrimSpace(to), "start") {
				return misusef(`give --to start, or a time as in --to "2026-01-31 14:00:00"`)
			}
			r, err := client.Rewind(ctx, args[0], target.Time)
			if r.Skip != "" {
				fmt.Fprintf(os.Stderr, "The flow still skips %s. `binweave moray skip --undo` takes such a command back.\n", r.Skip)
			}
			return a.acknowledge(r, err, "reads again from "+from)
		}),
	}
	cmd.Flags().StringVar(&to, "to", "", "a `TIME`, local unless it has a zone, or start")
	return a.withJSON(cmd)
}

func (a *app) morayRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "remove FLOW", Short: "Delete a flow that no file lists any more from the store, with its commands", Args: cobra.ExactArgs(1),
		RunE: a.onStore(func(ctx context.Context, client *moray.Client, args []string) error {
			name, err := client.Remove(ctx, args[0])
			if err == nil {
				_, err = fmt.Printf("Flow %s is removed. Its progress is kept, so a flow of that name would go on from there.\n", name)
			}
			return err
		}),
	}
}
