package main

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestReportJudgesByMedians(t *testing.T) {
	theirs := samples{1, 100, 900}
	for want, f := range map[string]figure{
		"<nil>":                               {ours: samples{500, 10, 600}, theirs: theirs, atLeast: 5},
		"rate: 4.99, and the target is ≥ 5×":  {measure: "rate", ours: samples{9000, 499, 400}, theirs: theirs, atLeast: 5},
		"cpu: 0.41, and the target is ≤ 0.4×": {measure: "cpu", ours: samples{41}, theirs: theirs, atMost: 0.4},
		"peak: 257, and the target is ≤ 256":  {measure: "peak", ours: samples{1, 257, 2}.worst(), atMost: 256},
	} {
		if got := fmt.Sprint(report{f}.print(io.Discard)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestChartShowsHowManyTimesBetter(t *testing.T) {
	var svg struct {
		Text []string `xml:"text"`
	}
	err := xml.Unmarshal(report{
		{measure: "a < b", ours: samples{30}, theirs: samples{2}, atLeast: 5},
		{measure: "cost", ours: samples{1}, theirs: samples{4}, atMost: 0.5},
		{measure: "no peer", ours: samples{1}, atMost: 2},
	}.chart(), &svg)
	if got := strings.Join(svg.Text[1:], "|"); err != nil || got != "a < b|15×|cost|4×" {
		t.Errorf("the chart says %q, %v", got, err)
	}
}
