package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/ha/mirror"
)

var channelColumns = columns[status.Part]{
	table.Row{"channel", "state", "source", "lag", "read", "merged", "relay"},
	func(c status.Part) table.Row {
		return table.Row{
			c.Name, c.State, c.From, formatLag(c.LagSeconds),
			formatPosition(c.Read.File, c.Read.Offset), formatPosition(c.Merged.File, c.Merged.Offset), formatSize(c.RelayBytes),
		}
	},
}

var subscriptionColumns = columns[status.Part]{
	table.Row{"node", "subscription", "lag"},
	func(c status.Part) table.Row {
		return table.Row{c.Name, c.Subscription.State, formatLag(c.Subscription.LagSeconds)}
	},
}

var readerColumns = columns[server.Reader]{
	table.Row{"reader", "user", "address", "file", "lag"},
	func(r server.Reader) table.Row {
		return table.Row{r.Name, r.User, r.Address, r.File, formatLag(r.LagSeconds)}
	},
}

func formatLag(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(100 * time.Millisecond)
}

var mirrorColumns = columns[mirror.Status]{
	table.Row{"mirror", "copied", "electable", "last heard"},
	func(m mirror.Status) table.Row {
		return table.Row{m.Address, formatPosition(m.File, m.Position), m.InSync, fmt.Sprintf("%.0fs ago", m.SilentSeconds)}
	},
}

func (a *app) statusCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "status", Short: "Show positions, lag, and what waits for what", Args: cobra.NoArgs,
		RunE: a.remote(func(ctx context.Context, caller control.Caller, _ []string) error {
			s, err := server.GetStatus.One(ctx, caller, control.None{})
			if err != nil {
				return err
			} else if a.json {
				return printJSON(s)
			}
			fmt.Printf("Global log: %s\nGTID set:   %s\n", formatPosition(s.Global.File, s.Global.Position), s.Global.GTIDSet)
			if s.Role == server.RoleMirror {
				fmt.Printf("Mirror of:  %s\n", printable(s.Source))
			} else {
				fmt.Println()
				err = printChannels(s.Channels, s.Role == server.RoleActive)
			}
			if members := slices.DeleteFunc(s.Channels, func(c status.Part) bool { return c.Subscription == nil }); len(members) > 0 && err == nil {
				fmt.Println()
				err = subscriptionColumns.print(members)
			}
			if len(s.Mirrors) > 0 && err == nil {
				fmt.Println()
				err = mirrorColumns.print(s.Mirrors)
			}
			if len(s.Readers) > 0 && err == nil {
				fmt.Println()
				err = readerColumns.print(s.Readers)
			}
			for _, a := range s.Alarms {
				fmt.Printf("\nAlarm %s, since %s: %s\n", printable(strings.TrimSpace(a.Name+" "+a.Subject)), formatTime(a.Since), printable(a.Message))
			}
			for _, h := range s.Handoffs {
				fmt.Printf("\n%s\n", printable(fmt.Sprintf("The handoff of %s to %s, begun at %s, is unfinished: %s", h.Unit, h.To, formatTime(h.Began), cmp.Or(h.Error, "it is running"))))
			}
			return err
		}),
	})
}

// printChannels leaves out their errors unless they are their own, and not the server's.
func printChannels(channels []status.Part, own bool) error {
	err := channelColumns.print(channels)
	for _, c := range channels {
		if c.WaitingFor != "" {
			fmt.Printf("\n%s: %s\n", c.Name, printable(c.WaitingFor))
		}
		if c.Error != "" && own {
			fmt.Printf("\n%s\n", printable(c.Error))
		}
		if c.Violations > 0 {
			fmt.Printf("\n%s: violations merged since the server started: %d; its log names them\n", c.Name, c.Violations)
		}
	}
	return err
}
