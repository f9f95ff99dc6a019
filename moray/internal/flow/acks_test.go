package flow

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
)

// Each position is the count of the transactions before it.
func TestCheckpointIsTheLastPositionThatTheSinkHasPassed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &statusTracker{}
		acks := newAckTracker(resumePoint{}, m)
		var written, done, rows int64
		var positions []int64
		unfinished := false
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				var batch []*change.Txn
				for _, kind := range rapid.SliceOfN(rapid.SampledFrom([]string{"part", "end", "position"}), 1, 5).Draw(t, "batch") {
					if kind == "position" && !unfinished {
						batch, positions = append(batch, &change.Txn{Position: fmt.Append(nil, written)}), append(positions, written)
						continue
					}
					unfinished, rows = kind == "part", rows+1
					batch = append(batch, &change.Txn{ID: binlog.GTID{Number: written + 1}, Changes: make([]change.Change, 1), More: unfinished})
					if !unfinished {
						written++
					}
				}
				acks.track(batch, false)
			},
			"finish": func(t *rapid.T) {
				done = rapid.Int64Range(done, written).Draw(t, "done")
				acks.acknowledge(change.Progress{Count: done})
			},
			"": func(t *rapid.T) {
				want := ""
				if passed, _ := slices.BinarySearch(positions, done+1); passed > 0 {
					want = fmt.Sprint(positions[passed-1])
				}
				if got := string(acks.point().Position); got != want {
					t.Fatalf("with %d done the checkpoint is %q, want %q", done, got, want)
				}
				if s := m.status(); done == written && !unfinished && (s.Transactions != done || s.Rows != rows) {
					t.Fatalf("the status counts %d transactions and %d rows, want %d and %d", s.Transactions, s.Rows, done, rows)
				}
			},
		})
	})
}
