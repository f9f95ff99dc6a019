package worker

import (
	"cmp"
	"maps"
	"slices"

	"github.com/binweave/binweave/moray/internal/roster"
)

// assignFlows says which flows a worker is to take and to leave, so that none has two
// more than another. The busiest keep the odd ones, which moves the fewest.
// Workers that read the same roster go for different flows.
func assignFlows(r *roster.Roster, id string) (take []string, leave map[string]bool) {
	var free []string
	flows, has := r.Defined(), map[string][]string{}
	for _, name := range flows {
		if h := r.Flows[name].Holder; h == nil {
			free = append(free, name)
		} else {
			has[h.ID] = append(has[h.ID], name)
		}
	}
	workers := slices.SortedFunc(maps.Keys(r.Workers), func(a, b string) int {
		return cmp.Or(len(has[b])-len(has[a]), cmp.Compare(a, b))
	})
	leave = map[string]bool{}
	for rank, worker := range workers {
		due := len(flows) / len(workers)
		if rank < len(flows)%len(workers) {
			due++
		}
		kept := min(due, len(has[worker]))
		wanted := min(due-kept, len(free))
		if worker == id {
			for _, name := range has[id][kept:] {
				leave[name] = true
			}
			return free[:wanted], leave
		}
		free = free[wanted:]
	}
	return nil, leave
}
