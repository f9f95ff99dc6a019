package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/jedib0t/go-pretty/v6/progress"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/compare"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/cluster/verify"
)

var differenceColumns = columns[compare.Difference]{
	table.Row{"table", "row", "difference", "detail"},
	func(d compare.Difference) table.Row { return table.Row{d.Object, cmp.Or(d.Key, "-"), d.Kind, d.Detail} },
}

func (a *app) verifyCommand() *cobra.Command {
	var req verify.Request
	var target string
	cmd := &cobra.Command{
		Use: "verify --target USER:PASSWORD@HOST:PORT [DB[.TABLE]...]", Short: "Compare a replica's rows with the owners'",
		RunE: action(func(ctx context.Context, only []string) (err error) {
			if req.Target, err = parseTarget(target); err != nil {
				return err
			} else if req.Limit < 1 {
				return misusef("--limit must be 1 or more")
			}
			req.Only = only
			return a.call(ctx, func(ctx context.Context, caller control.Caller) error { return a.verify(ctx, caller, req) })
		}),
	}
	cmd.Flags().StringVar(&target, "target", "", "the replica, as the server reaches it; without :PASSWORD, the variable MYSQL_PWD gives that")
	cmd.Flags().IntVar(&req.Limit, "limit", verify.DefaultLimit, "leave a table after this many differences")
	return a.withJSON(cmd)
}

// parseTarget takes any character in the password, and quotes none of it in an error.
func parseTarget(text string) (config.Channel, error) {
	target, at := config.DefaultChannel("target"), strings.LastIndex(text, "@")
	user, password, given := strings.Cut(text[:max(at, 0)], ":")
	if !given {
		password = os.Getenv("MYSQL_PWD")
	}
	target.User, target.Password, target.Host = strings.TrimSpace(user), config.Secret(password), strings.TrimSpace(text[at+1:])
	if host, port, err := net.SplitHostPort(target.Host); err == nil {
		target.Host = host
		target.Port, _ = strconv.Atoi(port) // Validate refuses 0
	}
	if target.Validate() != nil {
		return target, misusef("write --target as USER:PASSWORD@HOST:PORT")
	}
	return target, nil
}

func (a *app) verify(ctx context.Context, caller control.Caller, req verify.Request) error {
	var last verify.Report
	differences := []compare.Difference{}
	bar := newBar("Comparing tables", progress.UnitsDefault)
	err := server.Verify.Each(ctx, caller, req, func(r verify.Report) error {
		last = r
		if r.Difference != nil {
			differences = append(differences, *r.Difference)
		}
		bar.update(int64(r.Tables), int64(r.AllTables))
		return nil
	})
	bar.finish(err)
	switch {
	case a.json && err == nil:
		err = printJSON(map[string]any{"tables": last.Tables, "rows": last.Rows, "differences": differences})
	case a.json:
	case len(differences) > 0:
		err = errors.Join(err, differenceColumns.print(differences))
	case err == nil:
		fmt.Printf("The replica equals the owners: %d rows in %d tables.\n", last.Rows, last.Tables)
	}
	if err == nil && len(differences) > 0 {
		return fmt.Errorf("the replica differs from the owners in %d places", len(differences))
	}
	return err
}
