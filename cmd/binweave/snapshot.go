package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jedib0t/go-pretty/v6/progress"
	"github.com/spf13/cobra"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/cluster/preflight"
	"github.com/binweave/binweave/server/cluster/seed"
)

func (a *app) snapshotCommand() *cobra.Command {
	var req seed.Request
	var out, target string
	cmd := &cobra.Command{
		Use: "snapshot {--out FILE | --target USER:PASSWORD@HOST:PORT}", Short: "Copy all the nodes' data to a file of SQL, or to a new replica", Args: cobra.NoArgs,
		RunE: action(func(ctx context.Context, _ []string) error {
			if target != "" {
				return a.addReplica(ctx, req, target)
			}
			if info, err := os.Lstat(out); out == "" || out == "-" || err == nil && !info.Mode().IsRegular() {
				return misusef("--out must name a plain file, since a snapshot may have to start again")
			}
			return a.call(ctx, func(ctx context.Context, caller control.Caller) error {
				summary, err := saveSnapshot(ctx, caller, req, out)
				if err != nil {
					return err
				} else if a.json {
					return printJSON(summary)
				}
				fmt.Printf("Wrote %d rows of %d tables to %s.\nGTID set: %s\n", summary.Rows, summary.Tables, out, summary.GTIDSet)
				return nil
			})
		}),
	}
	cmd.Flags().StringVar(&out, "out", "", "the `FILE` to write; it appears only once it is whole")
	cmd.Flags().StringVar(&req.From, "from", "", "the `CHANNEL` whose node is read, where nodes subscribe (default: the first)")
	cmd.Flags().StringVar(&req.Without, "without", "", "leave out this `CHANNEL`, so that its node can load the others' data before it subscribes")
	cmd.Flags().BoolVar(&req.Accounts, "accounts", false, "also copy users, roles and grants; the file then holds their passwords' hashes")
	cmd.Flags().StringVar(&target, "target", "", "an empty server to load and make a replica, as the server reaches it; without :PASSWORD, the variable MYSQL_PWD gives that")
	cmd.MarkFlagsMutuallyExclusive("target", "out")
	cmd.MarkFlagsMutuallyExclusive("target", "without")
	cmd.MarkFlagsMutuallyExclusive("from", "without")
	return a.withJSON(cmd)
}

func (a *app) addReplica(ctx context.Context, req seed.Request, target string) error {
	replica, err := parseTarget(target)
	if err != nil {
		return err
	}
	return a.call(ctx, func(ctx context.Context, caller control.Caller) error {
		var summary seed.Summary
		bar := newBar("Copying rows", progress.UnitsDefault)
		err := server.AddReplica.Each(ctx, caller, preflight.ReplicaRequest{Request: req, Target: replica}, func(p seed.Piece) error {
			summary = p.Summary
			bar.update(p.Rows, max(p.Rows, p.EstimatedRows))
			return nil
		})
		bar.finish(err)
		summary.EstimatedRows = 0
		if err != nil {
			return err
		} else if a.json {
			return printJSON(summary)
		}
		fmt.Printf("Loaded %d rows of %d tables into %s, which now follows the global log.\n", summary.Rows, summary.Tables, replica.Endpoint().Address())
		return nil
	})
}

func saveSnapshot(ctx context.Context, caller control.Caller, req seed.Request, path string) (summary seed.Summary, err error) {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return summary, fmt.Errorf("cannot write beside %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	bar := newBar("Copying rows", progress.UnitsDefault)
	err = server.Snapshot.Each(ctx, caller, req, func(p seed.Piece) error {
		if p.Restart != "" {
			fmt.Fprintln(os.Stderr, "Starting again:", printable(p.Restart))
			_, err := file.Seek(0, io.SeekStart)
			return errors.Join(err, file.Truncate(0))
		}
		summary = p.Summary
		bar.update(p.Rows, max(p.Rows, p.EstimatedRows))
		_, err := file.Write(p.SQL)
		return err
	})
	bar.finish(err)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return summary, err
	}
	summary.EstimatedRows = 0
	return summary, os.Rename(file.Name(), path)
}
