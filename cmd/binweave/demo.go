package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/demo"
	"github.com/binweave/binweave/server/logtools/inspect"
)

const demoStory = `Two MySQL nodes wrote these binlogs. East took two orders and gave the database
shop to west, which deleted one of them and gave the table shop.stock back.
Were west's binlog replayed first, the deleted order would live on.

The merged order:

`

var demoColumns = columns[inspect.Transaction]{
	table.Row{"global position", "channel", "source position", "changes"},
	func(t inspect.Transaction) table.Row {
		return table.Row{formatPosition(t.File, t.Position), t.Channel, formatPosition(t.SourceFile, t.SourcePosition), changes(t)}
	},
}

func demoCommand() *cobra.Command {
	var serve bool
	var listen, http, out string
	cmd := &cobra.Command{
		Use: "demo", Short: "Merge two bundled binlogs, and show the result", Args: cobra.NoArgs,
		RunE: action(func(ctx context.Context, _ []string) error {
			dir, err := os.MkdirTemp("", "binweave-demo-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			password := strings.ToLower(rand.Text()[:12])
			file, err := demo.Unpack(dir, listen, http, password)
			if err != nil {
				return err
			}
			cfg, err := config.Load(file)
			if err != nil {
				return misusef("--listen %s and --http %s must each be a HOST:PORT of its own", listen, http)
			}
			if err := showDemo(ctx, *cfg, dir, out); err != nil || !serve {
				return err
			}
			g, ctx := errgroup.WithContext(ctx)
			g.Go(func() error { return demo.Live(ctx, dir) })
			g.Go(func() error {
				return server.Serve(ctx, cfg, newLogger("warn"), func(mysql, web net.Addr) { printHowToConnect(mysql, web, password, file) })
			})
			return g.Wait()
		}),
	}
	cmd.Flags().BoolVar(&serve, "serve", false, "stay up with two busy nodes, and serve the result to replicas and to a browser")
	cmd.Flags().StringVar(&http, "http", "127.0.0.1:8307", "the `ADDRESS` of the console")
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:3307", "the `ADDRESS` to serve on")
	cmd.Flags().StringVarP(&out, "out", "o", "", "keep the merged files in `DIR`")
	return cmd
}

func showDemo(ctx context.Context, cfg config.Config, scratch, out string) error {
	where := "The files written, in " + out + ":"
	if out == "" {
		out, where = filepath.Join(scratch, "merged"), "The files written (--out DIR keeps them):"
	}
	if err := mergeFiles(ctx, cfg, out); err != nil {
		return err
	}
	return withLog(ctx, out, func(ctx context.Context, log control.Caller) error {
		fmt.Print(demoStory)
		errOrder := showRows(ctx, log, inspect.Transactions, inspect.Range{}, demoColumns, false)
		fmt.Print("\nThe sequence events that decided it:\n\n")
		errSequence := showRows(ctx, log, inspect.Sequence, control.None{}, sequenceColumns, false)
		fmt.Printf("\n%s\n\n", where)
		return errors.Join(errOrder, errSequence, showRows(ctx, log, inspect.Files, control.None{}, fileColumns, false))
	})
}

// reachable returns how a client names an address that is listened on.
func reachable(at net.Addr) (host, port string) {
	host, port, _ = net.SplitHostPort(at.String())
	if net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname() // without one, the user fills it in
	}
	return host, port
}

func printHowToConnect(mysql, web net.Addr, password, configFile string) {
	fmt.Println("\nServing until Ctrl-C. The two nodes go on writing, and pass the database cart to and fro.")
	if web != nil {
		fmt.Printf("\nWatch it at http://%s/ as %s, with the password %s\n", net.JoinHostPort(reachable(web)), demo.Admin, password)
	}
	host, port := reachable(mysql)
	fmt.Printf(`
On a MySQL server that has gtid_mode=ON, paste:

  CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%s,
    SOURCE_USER='%s', SOURCE_PASSWORD='%s', SOURCE_AUTO_POSITION=1;
  START REPLICA;

Or run: binweave status --watch --config %s
`, host, port, demo.User, demo.Password, configFile)
}
