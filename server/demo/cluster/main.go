// Cluster starts three MySQL nodes and a replica, moves a database under load,
// verifies the replica, and cleans up. Its argument is the binweave program.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/testcluster"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: cluster PATH-OF-BINWEAVE")
		os.Exit(2)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(program string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("Starting three MySQL nodes, a replica and binweave. The first time, this installs MySQL.")
	r, err := testcluster.Start(program, 3)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := r.AddReplica(); err != nil {
		return err
	}
	show := func(args ...string) {
		if err = errors.Join(err, ctx.Err()); err == nil {
			var out string
			out, err = r.Run(args...)
			fmt.Printf("\n$ binweave %s\n%s", strings.Join(args, " "), out)
		}
	}

	const table = "bank.accounts"
	err = r.Nodes[0].Exec(append([]string{"CREATE DATABASE bank"}, bank.Open(table)...)...)
	show("setup")
	show("check")
	show("handoff", "bank", "--to", "rw1")
	if err != nil {
		return err
	}
	fmt.Println("\nFour clients now make transfers, and try the next node whenever one refuses.")
	load := r.StartLoad(table, 4, 10*time.Millisecond)
	for _, to := range []string{"rw2", "rw3"} {
		time.Sleep(time.Second)
		show("handoff", "bank", "--to", to)
	}
	show("owners", "--history")
	show(r.Verify()...)
	if err != nil {
		return err
	}
	transfers, err := load.Stop()
	if err != nil {
		return err
	}
	return audit(r, table, transfers)
}

func audit(r *testcluster.Cluster, table string, transfers int64) error {
	executed, err := r.Nodes[2].Executed()
	if err == nil {
		err = r.Replica.WaitFor(executed)
	}
	if err != nil {
		return err
	}
	sound, err := r.Replica.Value(fmt.Sprintf("SELECT (%s) AND COUNT(*) = %d FROM %s", bank.Audit(table), bank.Accounts+transfers, table))
	if sound != "1" {
		return errors.Join(errors.New("the replica's accounts do not add up"), err)
	}
	fmt.Printf("\nThe replica has each of the %d transfers once, and the money adds up. Cleaning up.\n", transfers)
	return nil
}
