package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/cluster/preflight"
)

// onNodes makes a command's body that has the server reach the nodes or, if none runs, reaches them itself.
func (a *app) onNodes(leftOut string, body request) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, _ []string) error {
		if err := a.call(ctx, body); !errors.Is(err, control.ErrNoServer) {
			return err
		}
		cfg, err := config.Load(a.configFile)
		if err != nil {
			return err
		}
		local, err := server.WithoutServer(cfg)
		if err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "No server answers at %s, so %s.\n", cfg.Listen, leftOut)
		return body(ctx, local)
	})
}

func (a *app) checkCommand() *cobra.Command {
	var fanIn bool
	cmd := &cobra.Command{
		Use: "check", Short: "Check the nodes' settings, privileges and fences", Args: cobra.NoArgs,
		RunE: a.onNodes("fences are not checked", func(ctx context.Context, caller control.Caller) error {
			findings, err := server.Check.All(ctx, caller, fanIn)
			switch {
			case err != nil:
			case a.json:
				err = printJSON(findings)
			case len(findings) == 0:
				fmt.Println("All nodes are ok.")
			default:
				for _, f := range findings {
					fmt.Printf("%s: %s: %s\n", f.Channel, f.Level, printable(f.Problem))
					if f.Fix != "" {
						fmt.Printf("    %s\n", printableSQL(f.Fix))
					}
				}
			}
			if err == nil && slices.ContainsFunc(findings, func(f preflight.Finding) bool { return f.Level == preflight.LevelError }) {
				return errors.New("the check found errors; run each one's SQL on its node")
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&fanIn, "fan-in", false, "check only what merging needs, for nodes that never hand off")
	return a.withJSON(cmd)
}

func (a *app) setupCommand() *cobra.Command {
	var onlyPrint bool
	cmd := &cobra.Command{
		Use: "setup", Short: "Give each node the others' data, the sequence table and a subscription to the global log", Args: cobra.NoArgs,
		RunE: a.onNodes("the nodes connect once it does", func(ctx context.Context, caller control.Caller) error {
			outcomes, err := server.Setup.All(ctx, caller, onlyPrint)
			if err != nil {
				return err
			}
			for _, o := range outcomes {
				switch {
				case o.Error != "":
					err = errors.Join(err, errors.New(o.Error))
				case a.json:
				case onlyPrint:
					fmt.Printf("-- on %s\n", o.Channel)
					for _, statement := range o.Statements {
						fmt.Printf("%s;\n", statement)
					}
				case len(o.Copied) > 0:
					fmt.Printf("%s is set up, with the other nodes' data in %s.\n", o.Channel, printable(strings.Join(o.Copied, ", ")))
				case len(o.Statements) == 0:
					fmt.Printf("%s was set up already.\n", o.Channel)
				default:
					fmt.Printf("%s is set up.\n", o.Channel)
				}
			}
			if a.json {
				return errors.Join(err, printJSON(outcomes))
			}
			printAdoptions(outcomes)
			printAccountDifferences(outcomes)
			return err
		}),
	}
	cmd.Flags().BoolVar(&onlyPrint, "print", false, "show the SQL, with a placeholder for the password, and change nothing")
	return a.withJSON(cmd)
}
