package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/binweave/binweave/moray"
)

func morayTryCommand() *cobra.Command {
	trial := moray.Trial{Samples: os.Stdin, Results: os.Stdout, Notes: os.Stderr}
	cmd := &cobra.Command{
		Use: "try SCRIPT [SAMPLES]", Short: "Run a Lua script on sample changes, in JSON from a file or standard input", Args: cobra.RangeArgs(1, 2),
		Example: `  echo '{"op": "insert", "db": "shop", "table": "users", "after": {"id": 1}}' | binweave moray try mask.lua`,
		RunE: action(func(ctx context.Context, args []string) error {
			trial.Script = args[0]
			if trial.Timeout <= 0 {
				return misusef("--timeout must be more than 0")
			} else if len(args) == 1 && term.IsTerminal(int(os.Stdin.Fd())) {
				return misusef("name a file of samples, or pipe them in")
			} else if len(args) == 2 && args[1] != "-" {
				samples, err := os.Open(args[1])
				if err != nil {
					return fmt.Errorf("cannot read the samples: %w", err)
				}
				defer samples.Close()
				trial.Samples = samples
			}
			return moray.Try(ctx, trial)
		}),
	}
	cmd.Flags().DurationVar(&trial.Timeout, "timeout", moray.DefaultLuaTimeout, "how long the script may take for one change, as lua_timeout")
	return cmd
}
