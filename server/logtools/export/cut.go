package export

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

// effects is what a cut by time must know of a transaction.
type effects struct {
	gtid binlog.GTID
	// channel is empty for binweave's own. If that is a forced unlock, forcedFrom is the channel that lost the unit.
	channel, forcedFrom string
	// late is set if it is stamped after the stop.
	late   bool
	events []seqevent.Event
	// uses holds, in lower case, each object that it writes, and whether by DDL.
	uses map[sqltext.Object]bool
	// words is its DDL with the default database, in lower case, which also names what it only reads.
	words string
}

// accounts stands for all that lies in no database.
var accounts = sqltext.Object{}

// cut decides, in the order of the log, what a stop by time leaves out. That
// order has each transaction after all that it follows from, so it is read only once.
type cut struct {
	trustClocks bool
	// Once a transaction is left out, so is the rest of its node's binlog, for the
	// same reason. The UUID carries that over the renaming of a channel.
	channels map[string]string
	nodes    map[binlog.UUID]string
	// What was left out: sequence events by number and by unit, and uses by database and table.
	seqs   map[uint64]bool
	chains map[seqevent.Unit]uint64
	uses   map[string]map[string]*use
}

// use is the first transactions left out that used an object at all, and by DDL.
type use struct{ first, ddl binlog.GTID }

func newCut(trustClocks bool) *cut {
	return &cut{
		trustClocks: trustClocks, channels: map[string]string{}, nodes: map[binlog.UUID]string{},
		seqs: map[uint64]bool{}, chains: map[seqevent.Unit]uint64{}, uses: map[string]map[string]*use{},
	}
}

// needsUses reports whether decide will use the objects of such a transaction.
func (c *cut) needsUses(late bool) bool { return !c.trustClocks && (late || len(c.channels) > 0) }

// decide returns why a transaction is left out, or nothing if it is taken.
func (c *cut) decide(t *effects) string {
	reason := c.reasonToLeaveOut(t)
	if reason == "" {
		return ""
	}
	if t.channel != "" { // binweave's own do not follow from each other
		c.channels[t.channel], c.nodes[t.gtid.UUID] = reason, reason
	}
	for _, e := range t.events {
		c.seqs[e.Seq], c.chains[e.Unit] = true, e.Seq
	}
	for o, byDDL := range t.uses {
		if c.uses[o.DB] == nil {
			c.uses[o.DB] = map[string]*use{}
		}
		u := c.uses[o.DB][o.Table]
		if u == nil {
			u = &use{first: t.gtid}
			c.uses[o.DB][o.Table] = u
		}
		if byDDL && u.ddl.Number == 0 {
			u.ddl = t.gtid
		}
	}
	return reason
}

func (c *cut) reasonToLeaveOut(t *effects) string {
	if reason, ok := c.channels[t.channel]; ok {
		return reason
	} else if reason, ok := c.nodes[t.gtid.UUID]; ok {
		return reason
	} else if t.late {
		return fmt.Sprintf("the node's binlog has them after %s, which is stamped later than the stop", t.gtid)
	}
	for _, e := range t.events {
		if _, cutShort := c.channels[t.forcedFrom]; cutShort {
			return fmt.Sprintf("the forced %s follows transactions of channel %s that are left out", e, t.forcedFrom)
		} else if e.After != 0 && c.seqs[e.After] {
			return fmt.Sprintf("%s follows unlock %d, which is left out", e, e.After)
		} else if seq, ok := c.chains[e.Unit]; ok {
			return fmt.Sprintf("%s follows sequence event %d, which is left out", e, seq)
		}
	}
	if earlier := c.leftOutDependency(t); earlier.Number != 0 {
		return fmt.Sprintf("%s may depend on %s, which lies before it and is left out: both use one object, and one is DDL or a first claim; "+
			"if the nodes' clocks were right, --trust-clocks takes it", t.gtid, earlier)
	}
	return ""
}

// leftOutDependency returns a transaction left out that t may have come after, whatever the
// clocks say. Locks order only the writes of what has an owner.
func (c *cut) leftOutDependency(t *effects) (earlier binlog.GTID) {
	note := func(g binlog.GTID) { // the same one, in whatever order maps are visited
		if g.Number != 0 && (earlier.Number == 0 || g.String() < earlier.String()) {
			earlier = g
		}
	}
	overlap := func(o sqltext.Object, byDDL bool) {
		meet := func(u *use) {
			if u != nil && byDDL {
				note(u.first)
			} else if u != nil {
				note(u.ddl)
			}
		}
		meet(c.uses[o.DB][""])
		meet(c.uses[o.DB][o.Table])
		if o.Table == "" {
			for _, u := range c.uses[o.DB] {
				meet(u)
			}
		}
	}
	for o, byDDL := range t.uses {
		overlap(o, byDDL)
	}
	for _, e := range t.events {
		if e.Action == seqevent.Lock && e.After == 0 { // it waited for what any node had written
			overlap(object(e.DB, e.Table), true)
		}
	}
	if t.words == "" {
		return earlier
	}
	for db, tables := range c.uses {
		if !mentions(t.words, db) {
			continue
		}
		for table, u := range tables {
			if table == "" || mentions(t.words, table) {
				note(u.ddl)
			}
		}
	}
	return earlier
}

func object(db, table string) sqltext.Object {
	return sqltext.Object{DB: db, Table: table}.Lower()
}

// mentions reports whether a name stands in text, and not only inside a longer one.
func mentions(text, name string) bool {
	inName := func(r rune) bool { return r == '_' || r == '$' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	for at := 0; name != ""; at++ {
		i := strings.Index(text[at:], name)
		if i < 0 {
			break
		}
		at += i
		before, _ := utf8.DecodeLastRuneInString(text[:at])
		after, _ := utf8.DecodeRuneInString(text[at+len(name):])
		if !inName(before) && !inName(after) {
			return true
		}
	}
	return false
}
