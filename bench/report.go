package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// report prints one load's table, and returns an error for each target missed.
func report(out io.Writer, product string, peers []peer, samples map[string][]sample) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\tTXN/S\tRANGE\tPEAK RSS\t%s IS\tTARGET\n", product)
	var missed []error
	ours := summarize(samples[product])
	fmt.Fprintf(table, "%s\t%s\t\tunder %d MiB\n", product, ours, memoryTarget>>20)
	if ours.peakRSS >= memoryTarget {
		missed = append(missed, fmt.Errorf("%s used %d MiB; the target is under %d", product, ours.peakRSS>>20, memoryTarget>>20))
	}
	for _, p := range peers {
		theirs := summarize(samples[p.name])
		ratio := ours.median / theirs.median
		fmt.Fprintf(table, "%s\t%s\t%.1fx as fast\t%gx\n", p.name, theirs, ratio, p.target)
		if ratio < p.target {
			missed = append(missed, fmt.Errorf("%s is %.2fx as fast as %s; the target is %gx", product, ratio, p.name, p.target))
		}
	}
	return errors.Join(append(missed, table.Flush())...)
}

type summary struct {
	median, slowest, fastest float64
	peakRSS                  int64 // of the hungriest run
}

func summarize(samples []sample) (s summary) {
	var rates []float64
	for _, sample := range samples {
		rates = append(rates, sample.rate)
		s.peakRSS = max(s.peakRSS, sample.peakRSS)
	}
	slices.Sort(rates)
	n := len(rates)
	s.median, s.slowest, s.fastest = (rates[(n-1)/2]+rates[n/2])/2, rates[0], rates[n-1]
	return s
}

func (s summary) String() string {
	return fmt.Sprintf("%.0f\t%.0f-%.0f\t%d MiB", s.median, s.slowest, s.fastest, s.peakRSS>>20)
}
