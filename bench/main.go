// Bench races binweave against its peers on real MySQL nodes, and exits with
// status 1 if it misses a target. docs/performance.md gives the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// bench is one run.
type bench struct {
	program      string
	size         int64
	rounds       int
	handoffs     int
	handoffNodes int
	report
	// oneRow is the backlog that several parts share.
	oneRow *backlog
}

// parts is in the order in which they run.
var parts = []struct {
	name string
	run  func(*bench) error
}{
	{"limits", (*bench).limits},
	{"one-row", func(b *bench) error { return b.withOneRow(b.mergeRate) }},
	{"serve", func(b *bench) error { return b.withOneRow(b.servingCost) }},
	{"long", func(b *bench) error { return b.withOneRow(b.longBacklog) }},
	{"tables", func(b *bench) error { return b.withOneRow(b.lockedTables) }},
	{"channels", func(b *bench) error { return b.withOneRow(b.manyChannels) }},
	{"oltp", func(b *bench) error { return b.withBacklog(oltp, b.mergeRate, b.applyRate) }},
	{"bulk", func(b *bench) error { return b.withBacklog(bulk, b.mergeRate) }},
	{"behind", (*bench).behind},
	{"delay", (*bench).delay},
	{"tail", (*bench).tail},
	{"restart", (*bench).restart},
	{"pause", (*bench).pause},
	{"moray-oltp", func(b *bench) error { return b.morayRate(morayOLTP) }},
	{"moray-inserts", func(b *bench) error { return b.morayRate(morayInserts) }},
	{"moray-bulk", func(b *bench) error { return b.morayRate(morayBulk) }},
	{"moray-large", (*bench).morayLarge},
	{"moray-remote", (*bench).morayRemote},
	{"moray-redis", (*bench).morayRedis},
}

func main() {
	var b bench
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	flag.StringVar(&b.program, "binweave", "bin/binweave", "the `program` to measure")
	only := flag.String("only", strings.Join(names, ","), "the `parts` to run")
	megabytes := flag.Int64("mb", 1050, "size of a backlog over all nodes, in MB")
	flag.IntVar(&b.rounds, "rounds", 3, "runs of each contender")
	flag.IntVar(&b.handoffs, "handoffs", 30, "moves of a database, and of a table")
	flag.IntVar(&b.handoffNodes, "handoff-nodes", 3, "nodes among which they move; each applies all writes")
	chart := flag.String("chart", "", "write the ratios to this SVG `file`")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	unknown := slices.ContainsFunc(chosen, func(name string) bool { return !slices.Contains(names, name) })
	b.size = *megabytes * 1e6
	if unknown || *megabytes < 20 || b.rounds < 1 || b.handoffs < 1 || b.handoffNodes < 2 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	log.SetFlags(log.Ltime)
	err := inScratchFolder(func() error { return b.run(chosen) })
	err = errors.Join(err, b.print(os.Stdout))
	if *chart != "" {
		err = errors.Join(err, os.WriteFile(*chart, b.chart(), 0o644))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// inScratchFolder gives work a temporary folder that is deleted also after Ctrl-C.
func inScratchFolder(work func() error) error {
	dir, err := os.MkdirTemp("", "binweave-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-interrupted
		_ = os.RemoveAll(dir) // there is nobody left to tell
		os.Exit(1)
	}()
	if err := os.Setenv("TMPDIR", dir); err != nil {
		return err
	}
	return work()
}

func (b *bench) run(chosen []string) (failed error) {
	for _, p := range parts {
		if p.name == "oltp" && b.oneRow != nil { // no later part needs it
			b.oneRow.close()
		}
		if slices.Contains(chosen, p.name) {
			log.Printf("part %s", p.name)
			if err := p.run(b); err != nil {
				log.Print(err)
				failed = errors.Join(failed, fmt.Errorf("%s: %w", p.name, err))
			}
		}
	}
	return failed
}

// repeat lets contenders take turns, so that a machine's slow spell does not fall on one of them alone.
func (b *bench) repeat(contenders ...func() error) error {
	for range b.rounds {
		for _, run := range contenders {
			if err := run(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) withOneRow(use func(*backlog) error) (err error) {
	if b.oneRow == nil {
		if b.oneRow, err = makeBacklog(2, oneRow, b.size); err != nil {
			return err
		}
	}
	return use(b.oneRow)
}

func (b *bench) withBacklog(l load, uses ...func(*backlog) error) error {
	made, err := makeBacklog(2, l, b.size)
	if err != nil {
		return err
	}
	defer made.close()
	for _, use := range uses {
		err = errors.Join(err, use(made))
	}
	return err
}
