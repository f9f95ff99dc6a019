package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/binweave/binweave/internal/pause"
)

// withWatch gives a command the flag --watch, which runs it again and again, through any failure.
func (a *app) withWatch(cmd *cobra.Command) *cobra.Command {
	var every time.Duration
	cmd.Flags().DurationVarP(&every, "watch", "w", 0, "show it again every second, or every `DURATION` as in --watch=5s, until Ctrl-C")
	cmd.Flags().Lookup("watch").NoOptDefVal = "1s"
	once, checkArgs := cmd.RunE, cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		for _, arg := range args {
			if _, err := time.ParseDuration(arg); err == nil && cmd.Flags().Changed("watch") && every == time.Second {
				return misusef("write --watch=%s, with no space", arg)
			}
		}
		return checkArgs(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("watch") {
			return once(cmd, args)
		} else if every < 100*time.Millisecond {
			return misusef("--watch takes 100ms or more")
		}
		for going := true; going; going = pause.For(cmd.Context(), every) {
			if !a.json {
				gap := "\n"
				if term.IsTerminal(int(os.Stdout.Fd())) {
					gap = "\x1b[H\x1b[2J" // clears the screen
				}
				fmt.Printf("%s%s\n\n", gap, formatTime(time.Now()))
			}
			if err := once(cmd, args); err != nil && cmd.Context().Err() == nil {
				fmt.Fprintln(os.Stderr, "binweave:", err)
			}
		}
		return nil
	}
	return cmd
}
