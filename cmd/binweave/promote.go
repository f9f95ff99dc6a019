package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
)

func (a *app) promoteCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "promote", Short: "Make this mirror the active server", Args: cobra.NoArgs,
		RunE: a.remote(func(ctx context.Context, caller control.Caller, _ []string) error {
			p, err := server.Promote.One(ctx, caller, force)
			if err != nil {
				return err
			}
			if !p.Complete {
				fmt.Fprint(os.Stderr, "The former active server may have served more than was copied. Replicas by GTID go on; one by position that had read further is refused.\n"+
					"Before that server can rejoin, move its binlog and index folders away and, without etcd, give it mirror in place of channels.\n"+
					"Keep those folders until this log has their GTIDs: a node that is lost cannot supply them.\n")
			}
			at := formatPosition(p.Global.File, p.Global.Position)
			switch {
			case a.json:
				return printJSON(p)
			case p.From == "" && p.Complete:
				_, err = fmt.Printf("This server is the active one already, at %s.\n", at)
			default:
				_, err = fmt.Printf("This server has taken over, and is at %s.\n", at)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "take over even if the end of the log may be lost, or the active server refuses")
	return a.withJSON(cmd)
}
