package worker

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/moray/internal/roster"
)

// From any placement, workers that act in any order come to rest evenly, and move no more flows than they must.
func TestSharingComesToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := &roster.Roster{Flows: map[string]*roster.Entry{}, Workers: map[string]roster.Worker{}}
		var ids []string
		for i := range rapid.IntRange(1, 5).Draw(t, "workers") {
			ids = append(ids, fmt.Sprint("w", i))
			r.Workers[ids[i]] = roster.Worker{}
		}
		for i, holder := range rapid.SliceOfN(rapid.SampledFrom(append([]string{""}, ids...)), 0, 12).Draw(t, "holders") {
			e := r.Entry(fmt.Sprint("f", i))
			e.Definition = []byte("{}")
			if holder != "" {
				e.Holder = &roster.Holder{ID: holder}
			}
		}
		count := func() map[string]int {
			has := map[string]int{}
			for _, id := range ids {
				has[id] = 0
			}
			for _, e := range r.Flows {
				if e.Holder != nil {
					has[e.Holder.ID]++
				}
			}
			return has
		}
		least, odd, mustMove, moved := len(r.Flows)/len(ids), len(r.Flows)%len(ids), 0, 0
		for _, n := range count() {
			if n > least {
				mustMove += n - least
				if odd > 0 {
					mustMove, odd = mustMove-1, odd-1
				}
			}
		}
		for range 4 {
			for _, id := range rapid.Permutation(ids).Draw(t, "order") {
				take, leave := assignFlows(r, id)
				for _, name := range take {
					if r.Flows[name].Holder != nil {
						t.Fatalf("%s goes for %s, which is held", id, name)
					}
					r.Flows[name].Holder = &roster.Holder{ID: id}
				}
				for name := range leave {
					r.Flows[name].Holder = nil
					moved++
				}
			}
		}
		has, total := slices.Sorted(maps.Values(count())), 0
		for _, n := range has {
			total += n
		}
		if total != len(r.Flows) || has[len(has)-1] > has[0]+1 || moved != mustMove {
			t.Fatalf("%d flows are shared as %v, after %d moves where %d would do", len(r.Flows), has, moved, mustMove)
		}
	})
}
