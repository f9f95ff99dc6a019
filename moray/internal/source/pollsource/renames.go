package pollsource

import (
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

// seenColumn is a column's name and its former ones, in lower case.
type seenColumn struct {
	Name   string   `json:"name"`
	Former []string `json:"former,omitempty"`
}

// followRenames gives columns their former names, so that filters and scripts keep hiding what they hid, and returns
// what to remember. A poll sees no DDL, only that some names have gone and others have come. If there are as many
// of each, they are paired in order. Otherwise each new column may be any of those that have gone.
func followRenames(seen []seenColumn, columns []rowcodec.Column) []seenColumn {
	now := make([]seenColumn, len(columns))
	gone := slices.Clone(seen)
	var added []int
	for i, c := range columns {
		now[i].Name = strings.ToLower(c.Name)
		place := slices.IndexFunc(gone, func(old seenColumn) bool { return old.Name == now[i].Name })
		if place < 0 {
			added = append(added, i)
			continue
		}
		now[i].Former = gone[place].Former
		gone = slices.Delete(gone, place, place+1)
	}
	for n, i := range added {
		candidates := gone
		if len(gone) == len(added) {
			candidates = gone[n : n+1]
		}
		for _, old := range candidates {
			now[i].Former = append(append(now[i].Former, old.Former...), old.Name)
		}
	}
	for i := range columns {
		columns[i].Former = now[i].Former
	}
	return now
}
