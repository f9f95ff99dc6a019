package merge

import (
	"slices"
	"strings"

	"github.com/binweave/binweave/seqevent"
)

// This file keeps the links between objects that matter for as long as they exist, and not only until every member has applied them.

// beneath lists what a statement reads. For a view that includes all that lies beneath the views that it selects from.
func (c *cluster) beneath(s *ddl) []seqevent.Unit {
	all := slices.Clone(s.reads)
	for i := 0; i < len(all) && s.noun == "VIEW"; i++ {
		for _, u := range c.views.all[unitKey(all[i])] {
			if !slices.Contains(all, u) {
				all = append(all, u)
			}
		}
	}
	return all
}

// noteLinks remembers the views, and the foreign keys between two owners, that merged DDL makes, moves or drops.
func (c *cluster) noteLinks(channel string, s *ddl) {
	if s.noun == "VIEW" && s.verb != "DROP" {
		c.views.put(unitKey(s.subject), s.reads)
	}
	for _, parent := range s.references {
		if c.owners.deciding(parent).forbids(channel) {
			c.tied.put(s.subject.DB, true)
			c.tied.put(parent.DB, true)
		}
	}
	for _, move := range s.moves {
		if reads, isView := c.views.all[unitKey(move[0])]; isView {
			c.views.remove(unitKey(move[0]))
			c.views.put(unitKey(move[1]), reads)
		}
		if c.tied.has(move[0].DB) {
			c.tied.put(move[1].DB, true)
		}
	}
	for _, u := range s.drops {
		if u.Table != "" {
			c.views.remove(unitKey(u))
			continue
		}
		c.tied.remove(u.DB)
		for key := range c.views.all {
			if strings.HasPrefix(key, unitKey(u)) {
				c.views.remove(key)
			}
		}
	}
}

// writesTied reports whether a transaction writes a database that has had a foreign key between two owners.
// No lock orders a child's row after its parent's on a replica, so orderShared has to.
func (c *cluster) writesTied(t *candidate) bool {
	for rest := t.Writes; len(rest) > 0 && len(c.tied.all) > 0; {
		var db []byte
		db, _, rest = rest.Cut()
		if c.tied.all[string(db)] {
			return true
		}
	}
	return false
}
