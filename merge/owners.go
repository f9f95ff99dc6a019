package merge

import (
	"fmt"

	"github.com/binweave/binweave/seqevent"
)

// Owner is the latest state of one unit's chain of locks and unlocks.
type Owner struct {
	seqevent.Unit
	// Channel holds the unit or, if it is released, held it last.
	Channel  string `json:"channel"`
	Released bool   `json:"released,omitempty"`
	// Seq is the chain's latest event, and Since the first that was merged.
	Seq   uint64 `json:"seq"`
	Since uint64 `json:"since"`
	// Joined marks a table that has gone back into its database, and moves with it.
	Joined bool `json:"joined,omitempty"`
	// Unproven marks a state that was read from a node's table, where a row may
	// be another node's. The chain's next event in a binlog settles it.
	Unproven bool `json:"unproven,omitempty"`
	// Implicit marks an owner that no lock has made: a database's first writer, or the owner of a table
	// under its new name. It yields to a first claim, and ends when the unit is dropped. Seq is 0
	// unless the name has had a chain before.
	Implicit bool `json:"implicit,omitempty"`
}

func (o *Owner) describe() string {
	switch {
	case o.Implicit && o.Table == "":
		return fmt.Sprintf("channel %s holds %s as its first writer, and unmanaged does not list it", o.Channel, o.Unit)
	case o.Implicit:
		return fmt.Sprintf("channel %s holds %s since it renamed that table", o.Channel, o.Unit)
	case o.Released:
		return fmt.Sprintf("%s has no owner since unlock %d by channel %s", o.Unit, o.Seq, o.Channel)
	}
	return fmt.Sprintf("channel %s holds %s since lock %d", o.Channel, o.Unit, o.Seq)
}

// owners holds every chain. An Owner in it is replaced, never changed.
type owners struct {
	// chains is by database, and then by table; the database's own has no name.
	chains map[string]map[string]*Owner
	// latest finds a chain by its Seq. It is empty until a sequence event is met.
	latest map[uint64]seqevent.Unit
	// changes is what set has done since it was last emptied.
	changes []change
	// isMember reports whether a channel is bound by the implicit owners of databases.
	isMember func(channel string) bool
}

type change struct {
	unit seqevent.Unit
	was  *Owner
}

func newOwners() *owners {
	return &owners{chains: map[string]map[string]*Owner{}, latest: map[uint64]seqevent.Unit{}}
}

func (o *owners) chain(u seqevent.Unit) *Owner { return o.chains[u.DB][u.Table] }

// explicit is chain without an implicit owner.
func (o *owners) explicit(u seqevent.Unit) *Owner {
	if c := o.chain(u); c != nil && !c.Implicit {
		return c
	}
	return nil
}

// deciding returns the most specific chain that covers a unit, or nil.
func (o *owners) deciding(u seqevent.Unit) *Owner { return decide(o.chains[u.DB], o.chain(u)) }

func decide(database map[string]*Owner, own *Owner) *Owner {
	if own != nil && !own.Joined {
		return own
	}
	return database[""]
}

func (o *owners) set(next Owner) {
	o.changes = append(o.changes, change{next.Unit, o.chain(next.Unit)})
	o.replace(next.Unit, &next)
}

// end takes away a unit's own owner. A table that has a chain keeps it, and goes back into its database.
func (o *owners) end(c *Owner) {
	if c.Seq == 0 {
		o.changes = append(o.changes, change{c.Unit, c})
		o.replace(c.Unit, nil)
		return
	}
	joined := *c
	joined.Joined, joined.Implicit = true, false
	o.set(joined)
}

func (o *owners) replace(u seqevent.Unit, next *Owner) {
	if was := o.chain(u); was != nil && o.latest[was.Seq] == u {
		delete(o.latest, was.Seq)
	}
	if next == nil {
		delete(o.chains[u.DB], u.Table)
		if len(o.chains[u.DB]) == 0 {
			delete(o.chains, u.DB)
		}
		return
	}
	if o.chains[u.DB] == nil {
		o.chains[u.DB] = map[string]*Owner{}
	}
	o.chains[u.DB][u.Table] = next
	if !next.Implicit || next.Seq != 0 {
		o.latest[next.Seq] = u
	}
}

// undo takes back all but the first n changes.
func (o *owners) undo(n int) {
	for i := len(o.changes) - 1; i >= n; i-- {
		o.replace(o.changes[i].unit, o.changes[i].was)
	}
	o.changes = o.changes[:n]
}

// awaits reports whether e is a lock whose unlock may still come.
func (o *owners) awaits(e seqevent.Event) bool {
	if e.Action != seqevent.Lock || e.After == 0 || e.After >= e.Seq {
		return false
	}
	_, merged := o.latest[e.After]
	c := o.chain(e.Unit)
	return !merged && (c == nil || c.Seq < e.After)
}

// provenlyHeld reports whether the global log itself shows a unit as locked.
func (o *owners) provenlyHeld(u seqevent.Unit) bool {
	c := o.explicit(u)
	return c != nil && !c.Released && !c.Joined && !c.Unproven
}

// apply makes e the latest event of its chain, whether it is valid or not.
func (o *owners) apply(channel string, e seqevent.Event, unproven bool) {
	next := Owner{Unit: e.Unit, Channel: channel, Released: e.Action == seqevent.Unlock, Seq: e.Seq, Since: e.Seq, Unproven: unproven}
	was, database := o.explicit(e.Unit), o.explicit(seqevent.Unit{DB: e.DB})
	if was != nil {
		next.Since = was.Since
	}
	switch {
	case e.Table != "" && !next.Released:
		next.Joined = database != nil && !database.Released && database.Channel == channel
	case e.Table == "" && next.Released && was == nil:
		// The channel has held the database since before its start, so the
		// tables that it locked meanwhile went back into it.
		for _, table := range o.chains[e.DB] {
			if table.Table != "" && table.Channel == channel && !table.Released {
				o.end(table)
			}
		}
	}
	o.set(next)
}
