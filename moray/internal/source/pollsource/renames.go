package pollsource

import (
	"slices"
	"strings"
)

// seenColumn is a column as the flow last saw it. Names are in lower case.
type seenColumn struct {
	Name   string   `json:"name"`
	Former []string `json:"former,omitempty"`
	// ID is sqldb.Detail's.
	ID string `json:"id,omitempty"`
}

// inherit notes that the column is, or may be, an earlier one.
func (c *seenColumn) inherit(old seenColumn) {
	for _, name := range append(slices.Clone(old.Former), old.Name) {
		if name != c.Name && !slices.Contains(c.Former, name) {
			c.Former = append(c.Former, name)
		}
	}
}

// followRenames gives a table's present columns their former names, so that filters and scripts keep hiding what they hid.
//
// A poll sees no DDL. A column is an earlier one if it has the same ID or, failing that, the same name. The remaining
// columns may be any earlier ones that have gone: they are paired in order if there are as many of each, and
// otherwise each counts as all of those.
func followRenames(before, now []seenColumn) {
	gone, matched := slices.Clone(before), make([]bool, len(now))
	match := func(same func(old, c seenColumn) bool) {
		for i := range now {
			place := slices.IndexFunc(gone, func(old seenColumn) bool { return same(old, now[i]) })
			if place >= 0 && !matched[i] {
				now[i].inherit(gone[place])
				gone, matched[i] = slices.Delete(gone, place, place+1), true
			}
		}
	}
	match(func(old, c seenColumn) bool { return c.ID != "" && old.ID == c.ID })
	hasIDs := len(gone) < len(before)
	match(func(old, c seenColumn) bool { return old.Name == c.Name })
	if !hasIDs {
		gone = slices.DeleteFunc(slices.Clone(before), func(old seenColumn) bool {
			return indexOf(gone, old.Name) < 0 && !nameReused(before, now, old.Name)
		})
	}
	var added []*seenColumn
	for i := range now {
		if !matched[i] {
			added = append(added, &now[i])
		}
	}
	for n, c := range added {
		candidates := gone
		if len(gone) == len(added) {
			candidates = gone[n : n+1]
		}
		for _, old := range candidates {
			c.inherit(old)
		}
	}
}

func indexOf(columns []seenColumn, name string) int {
	return slices.IndexFunc(columns, func(c seenColumn) bool { return c.Name == name })
}

// nameReused reports, for columns without IDs, that a name which is still there may belong to a new column,
// while the column that had it was renamed.
func nameReused(before, now []seenColumn, name string) bool {
	was, is := indexOf(before, name), indexOf(now, name)
	// An added column goes to the end, past those that used to follow the name.
	if slices.ContainsFunc(now[:is], func(c seenColumn) bool { return indexOf(before, c.Name) > was }) {
		return true
	}
	// Otherwise a new name must have its place. That is also so after MySQL's ADD … AFTER, so it takes one more sign.
	return was < is && indexOf(before, now[was].Name) < 0 && (is >= len(before) || strings.Contains(now[was].Name, name))
}
