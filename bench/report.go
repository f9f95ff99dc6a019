package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"slices"
	"strconv"
)

// samples holds one value for each run.
type samples []float64

func (s *samples) add(value float64) { *s = append(*s, value) }

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1))]
}

// worst keeps only the highest.
func (s samples) worst() samples { return samples{slices.Max(s)} }

// figure is one row of the report. Its target bounds the ratio of the medians or, without a peer, binweave's own.
type figure struct {
	measure, unit   string
	ours, theirs    samples
	atLeast, atMost float64
}

func (f figure) value() float64 {
	if f.theirs == nil {
		return f.ours.median()
	}
	return f.ours.median() / f.theirs.median()
}

func (f figure) met() bool { return f.value() >= f.atLeast && (f.atMost == 0 || f.value() <= f.atMost) }

func (f figure) target() string {
	unit := "×"
	if f.theirs == nil {
		unit = ""
	}
	switch {
	case f.atLeast > 0:
		return fmt.Sprintf("≥ %g%s", f.atLeast, unit)
	case f.atMost > 0:
		return fmt.Sprintf("≤ %g%s", f.atMost, unit)
	}
	return ""
}

// short keeps three digits.
func short(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (s samples) String() string {
	switch {
	case len(s) == 0:
		return ""
	case short(slices.Min(s)) == short(slices.Max(s)):
		return short(s.median())
	}
	return fmt.Sprintf("%s (%s–%s)", short(s.median()), short(slices.Min(s)), short(slices.Max(s)))
}

func (f figure) row() string {
	ratio, target := "", f.target()
	if f.theirs != nil && !math.IsInf(f.value(), 0) {
		ratio = short(f.value()) + "×"
	}
	if !f.met() {
		target += ", **missed**"
	}
	return fmt.Sprintf("| %s | %s | %s | %s | %s | %s |", f.measure, f.unit, f.ours, f.theirs, ratio, target)
}

type report []figure

func (r *report) add(figures ...figure) {
	for _, f := range figures {
		log.Print(f.row())
	}
	*r = append(*r, figures...)
}

// print writes a Markdown table, and returns an error for each target missed.
func (r report) print(out io.Writer) (missed error) {
	fmt.Fprintln(out, "| Measure | Unit | binweave | Against | Ratio | Target |\n|---|---|---|---|---|---|")
	for _, f := range r {
		fmt.Fprintln(out, f.row())
		if !f.met() {
			missed = errors.Join(missed, fmt.Errorf("%s: %s, and the target is %s", f.measure, short(f.value()), f.target()))
		}
	}
	return missed
}
