package merge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

// A node runs its own statements at once, and the other nodes' later. So when one node changes
// a definition while another reads it, as CREATE TABLE … LIKE does, not every server runs the two
// statements in the log's order. They commute only if the node of the later one had applied the earlier.
//
//   - If the later one reads, its node has another result than every other server would get. It halts.
//   - If the later one changes the definition, every server is right but that node, whose applier runs
//     the reading statement too late. The change is merged, and the clash is reported.
//
// The cluster remembers DDL until each member is known to have applied it. If a transaction
// conflicts with such DDL, its channel waits until the node's binlog has told which came first.

// role is what a statement did with an object.
type role string

const (
	changed role = "changed"
	created role = "created" // a database or an account
	// read and referenced are how a new definition rests on the object: as a model or in a view, or by a foreign key.
	read       role = "read"
	referenced role = "referenced"
	// moved is a table's old name in a RENAME that crosses databases.
	moved role = "moved"
)

// use is one merged statement's use of an object.
type use struct {
	Object  seqevent.Unit `json:"object"`
	Role    role          `json:"role"`
	Channel string        `json:"channel"`
	GTID    binlog.GTID   `json:"gtid"`
	// Number is the transaction's in the log.
	Number int64 `json:"number"`
	// Subject is what a statement that read the object has defined, and Options is how a database was created.
	Subject seqevent.Unit `json:"subject,omitzero"`
	Options string        `json:"options,omitempty"`
}

// unknownTo reports whether a member may have written its next transaction without having applied u.
func (c *cluster) unknownTo(channel string, u *use) bool {
	return u.Channel != channel && u.Number > c.members.all[channel].Applied
}

// latestUnknown returns the last use of some objects in a role that a member may not have applied, or nil.
func (c *cluster) latestUnknown(channel string, r role, objects ...seqevent.Unit) (latest *use) {
	for _, object := range objects {
		for _, u := range c.recent.all[unitKey(object)] {
			if u.Role == r && c.unknownTo(channel, &u) && (latest == nil || u.Number > latest.Number) {
				latest = &u
			}
		}
	}
	return latest
}

// foreign returns the objects, and their databases, that another channel than this one may change.
func (c *cluster) foreign(channel string, objects ...seqevent.Unit) (all []seqevent.Unit) {
	for _, object := range objects {
		for _, u := range []seqevent.Unit{object, {DB: object.DB}} {
			owner := c.owners.deciding(u)
			mine := owner != nil && owner.Channel == channel && !owner.Released && !owner.Unproven
			if !mine && sqltext.IsUserDatabase(u.DB) {
				all = append(all, u)
			}
		}
	}
	return all
}

// raced reports whether the transaction's node had not applied u. If that is not known, it asks.
func (t *candidate) raced(u *use, v *verdict) bool {
	if u == nil || v.ask.Number != 0 {
		return false
	}
	if !slices.Contains(t.unapplied, u.GTID) {
		v.ask = u.GTID
	}
	return v.ask.Number == 0
}

func (c *cluster) judgeDependencies(t *candidate, v *verdict) {
	s := t.ddl
	if s == nil {
		s = &ddl{}
	}
	// A name that the transaction takes may be free only since another channel has dropped it, or not at all.
	var taken []seqevent.Unit
	for _, db := range v.claims {
		if u := (seqevent.Unit{DB: db}); !s.conditional || !slices.Contains(s.drops, u) {
			taken = append(taken, u)
		}
	}
	for _, move := range s.moves {
		if own := c.owners.chain(move[1]); own != nil && own.Implicit {
			taken = append(taken, move[1])
		}
	}
	if s.noun == "TRIGGER" && c.manages(s.subject.DB) { // the owners of a database's tables share its trigger names
		taken = append(taken, s.changes...)
	}
	restricted := s.changes
	if s.verb == "TRUNCATE" {
		restricted = []seqevent.Unit{s.subject}
	}
	if u := later(c.latestUnknown(t.channel, changed, taken...), c.latestUnknown(t.channel, removed, c.inherited(t)...)); t.raced(u, v) {
		v.cause = fmt.Sprintf("writes %s, but its node had not applied transaction %s, in which channel %s changed or dropped that", u.Object, u.GTID, u.Channel)
	} else if u := c.latestUnknown(t.channel, changed, c.foreign(t.channel, slices.Concat(c.beneath(s), s.references)...)...); t.raced(u, v) {
		v.cause = fmt.Sprintf("makes %s depend on %s, but its node had not applied transaction %s, in which channel %s changed that, "+
			"so other servers would get another definition or an error", s.subject, u.Object, u.GTID, u.Channel)
		if s.createsTable() {
			v.remedy = fmt.Sprintf("quarantine it and the rows since written with `binweave resolve %s --skip --all`, then drop %s on the node and create it again; "+
				"if that change makes no difference to it, --accept merges it", t.channel, s.subject)
		}
	} else if u := c.latestUnknown(t.channel, referenced, restricted...); t.raced(u, v) {
		v.cause = fmt.Sprintf("changes %s, but its node had not applied transaction %s, in which channel %s gave %s a foreign key to that, "+
			"so other servers may refuse the change", u.Object, u.GTID, u.Channel, u.Subject)
	} else {
		c.judgeReaders(t, s.changes, v)
	}
}

func later(a, b *use) *use {
	if a == nil || b != nil && b.Number > a.Number {
		return b
	}
	return a
}

// inherited lists the tables that a statement writes, or drops with their database. The name of one may
// have come back to the statement's channel by another's RENAME or DROP, and with no lock to wait for.
func (c *cluster) inherited(t *candidate) (tables []seqevent.Unit) {
	if t.ddl == nil {
		return nil
	}
	for _, u := range units(t.Writes) {
		switch {
		case !c.manages(u.DB):
		case u.Table != "":
			tables = append(tables, u)
		case slices.Contains(t.ddl.drops, u):
			for _, uses := range c.recent.all {
				if len(uses) > 0 && uses[0].Object.DB == u.DB && uses[0].Object != u {
					tables = append(tables, uses[0].Object)
				}
			}
		}
	}
	return tables
}

// judgeReaders reports a clash for each definition that the node will derive from objects only after it has changed them.
func (c *cluster) judgeReaders(t *candidate, objects []seqevent.Unit, v *verdict) {
	var readers []use
	for _, object := range objects {
		for _, u := range c.recent.all[unitKey(object)] {
			if u.Role == read && c.unknownTo(t.channel, &u) {
				readers = append(readers, u)
			}
		}
	}
	// A node that had applied the latest had applied all.
	slices.SortStableFunc(readers, func(a, b use) int { return cmp.Compare(b.Number, a.Number) })
	var clashes []string
	for _, u := range slices.CompactFunc(readers, func(a, b use) bool { return a.Number == b.Number }) {
		if t.raced(&u, v) {
			clashes = append(clashes, fmt.Sprintf("node %s changed %s in transaction %s before it had applied transaction %s, in which channel %s made %s depend on that, "+
				"so its %[6]s may differ from every other server's", t.channel, u.Object, t.Opening.GTID, u.GTID, u.Channel, u.Subject))
		}
	}
	v.clash = strings.Join(clashes, "; ")
}

// judgeSkippedObjects keeps out of the log what needs a table or a view that only the transaction's node has.
func (c *cluster) judgeSkippedObjects(t *candidate, v *verdict) {
	s, needed := t.ddl, units(t.Writes)
	if s != nil {
		needed = slices.Concat(needed, s.reads, s.references)
	}
	for _, u := range needed {
		switch {
		case c.skipped.all[unitKey(u)] != t.channel:
		case s != nil && slices.Contains(s.drops, u):
			v.conditional = !s.conditional
		case s != nil && s.createsTable() && s.subject == u && !s.conditional: // the node has dropped it without logging
		default:
			v.cause = fmt.Sprintf("needs %s, whose CREATE was quarantined, so that only its node has it", u)
			v.remedy = fmt.Sprintf("quarantine it with `binweave resolve %s --skip --all`, then drop %s on the node and create it again", t.channel, u)
			return
		}
	}
}

// quarantined notes that a transaction was skipped.
func (c *cluster) quarantined(t *candidate) {
	if s := t.ddl; s != nil && s.createsTable() && c.members.has(t.channel) && !c.owners.deciding(s.subject).forbids(t.channel) {
		c.skipped.put(unitKey(s.subject), t.channel)
	}
}

// noteUses remembers merged DDL. It must precede the changes of owner that the DDL brings.
func (c *cluster) noteUses(t *candidate, v *verdict, number int64) {
	s := t.ddl
	note := func(u use, objects ...seqevent.Unit) {
		u.Channel, u.GTID, u.Number = t.channel, t.Opening.GTID, number
		c.note(u, s.drops, objects)
	}
	note(use{Role: changed}, s.changes...)
	note(use{Role: removed}, s.removes()...)
	note(use{Role: read, Subject: s.subject}, c.foreign(t.channel, c.beneath(s)...)...)
	note(use{Role: referenced, Subject: s.subject}, c.foreign(t.channel, s.references...)...)
	// A lock outlasts its database, so nothing tells whether another channel's CREATE DATABASE IF NOT EXISTS has made it.
	mayCreate := s.createsDatabase() && s.conditional && c.owners.explicit(s.subject).forbids(t.channel)
	if mayCreate {
		note(use{Role: read, Subject: s.subject}, s.subject)
		mayCreate = !slices.ContainsFunc(c.recent.all[unitKey(s.subject)], func(u use) bool { return u.Role == created })
	}
	if s.createsDatabase() && v.cause == "" && (!s.conditional || c.owners.chain(s.subject) == nil || mayCreate) {
		note(use{Role: created, Options: s.options}, s.subject)
	}
	if slices.ContainsFunc(s.moves, func(move [2]seqevent.Unit) bool { return move[0].DB != move[1].DB }) {
		for _, move := range s.moves {
			note(use{Role: moved}, move[0])
		}
	}
}

// note remembers a use of some objects, by a statement that drops some.
func (c *cluster) note(u use, drops, objects []seqevent.Unit) {
	if !c.awaited(&u) {
		return
	}
	for _, u.Object = range objects {
		// A node applies DDL in order, so a later use stands for an earlier one of its kind.
		uses := slices.DeleteFunc(c.recent.all[unitKey(u.Object)], func(old use) bool {
			return old.Role == created && (u.Role == created || slices.Contains(drops, u.Object)) ||
				old.Role == u.Role && old.Channel == u.Channel && old.Subject == u.Subject
		})
		c.recent.put(unitKey(u.Object), append(uses, u))
		c.index(&u)
	}
}

// awaited reports whether any member may not have applied u.
func (c *cluster) awaited(u *use) bool {
	for channel := range c.members.all {
		if c.unknownTo(channel, u) {
			return true
		}
	}
	return false
}

// applied notes that a member's node had applied another channel's transaction before it wrote any that is not merged yet.
func (c *cluster) applied(channel string, g binlog.GTID) {
	if m, isMember := c.members.all[channel]; isMember && c.numbers[g] > m.Applied {
		c.members.put(channel, member{Applied: c.numbers[g]})
	}
}

// unknownUses lists the uses that a member may not have applied.
func (c *cluster) unknownUses(channel string) (all []use) {
	for _, uses := range c.recent.all {
		for _, u := range uses {
			if c.unknownTo(channel, &u) {
				all = append(all, u)
			}
		}
	}
	return all
}

// lackingDDL tells of each member whether it has any unknown use.
func (c *cluster) lackingDDL() map[string]bool {
	lacks := map[string]bool{}
	for channel := range c.members.all {
		lacks[channel] = c.latest[channel] > c.members.all[channel].Applied
	}
	return lacks
}

// index makes a use known to applied and lackingDDL.
func (c *cluster) index(u *use) {
	c.numbers[u.GTID] = u.Number
	for channel := range c.members.all {
		if channel != u.Channel {
			c.latest[channel] = max(c.latest[channel], u.Number)
		}
	}
}

// forgetApplied drops the uses that every member has applied.
func (c *cluster) forgetApplied() {
	clear(c.numbers)
	clear(c.latest)
	for key, uses := range c.recent.all {
		kept := slices.DeleteFunc(uses, func(u use) bool { return !c.awaited(&u) })
		for _, u := range kept {
			c.index(&u)
		}
		if len(kept) == 0 {
			c.recent.remove(key)
		} else if len(kept) < len(uses) {
			c.recent.put(key, kept)
		}
	}
}
