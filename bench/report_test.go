package main

import (
	"fmt"
	"io"
	"testing"
)

func TestReportJudgesByMedianRateAndWorstMemory(t *testing.T) {
	peers := []peer{{contender{name: "peer"}, 5}}
	theirs := []sample{{rate: 1}, {rate: 100}, {rate: 900}}
	for want, ours := range map[string][]sample{
		"<nil>": {{rate: 500, peakRSS: 255 << 20}, {rate: 10}, {rate: 600}},
		"ours is 4.99x as fast as peer; the target is 5x": {{rate: 9000}, {rate: 499}, {rate: 400}},
		"ours used 256 MiB; the target is under 256":      {{rate: 500}, {rate: 500, peakRSS: 256 << 20}, {rate: 500}},
	} {
		err := report(io.Discard, "ours", peers, map[string][]sample{"ours": ours, "peer": theirs})
		if got := fmt.Sprint(err); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
