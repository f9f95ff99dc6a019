package merge

import (
	"fmt"
	"maps"
	"slices"

	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// The guard's functions return what a transaction does wrong, worded to follow
// its name, or "" if nothing.

const statementFormat = "writes rows in statement format, which hides the tables that it reads and writes; set binlog_format=ROW on the node"

// checkTxn checks a channel's transaction against the owners, and changes nothing.
// open holds the channel's XA transactions that are prepared and not ended.
func (o *owners) checkTxn(channel string, r *record.Record, open map[string]record.Prepared) string {
	if r.Detail.Violation != "" {
		return r.Detail.Violation
	}
	if len(o.chains) > 0 {
		if r.Flags&record.Statement != 0 && len(o.latest) > 0 {
			return statementFormat
		}
		for rest := r.Writes; len(rest) > 0; {
			var db, table []byte
			db, table, rest = rest.Cut()
			if c := o.forbidding(channel, db, table, r.Flags); c != nil {
				return fmt.Sprintf("writes %s, but %s", seqevent.Unit{DB: string(db), Table: string(table)}, c.describe())
			}
		}
	}
	return o.checkEvents(channel, r, open)
}

// checkEvents is checkTxn for the transaction's sequence events alone.
func (o *owners) checkEvents(channel string, r *record.Record, open map[string]record.Prepared) string {
	if len(r.Detail.Events) == 0 {
		return ""
	}
	defer o.undo(len(o.changes))
	for i, e := range r.Detail.Events {
		var fault string
		if e.Action == seqevent.Unlock {
			fault = o.checkUnlock(channel, e)
		} else {
			fault = o.checkLock(e)
		}
		if len(open) > 0 || i+1 < len(r.Detail.Events) { // or else nothing looks at the result
			o.apply(channel, e, false)
		}
		if fault == "" && e.Action == seqevent.Unlock && len(open) > 0 {
			fault = o.checkPrepared(e.Unit, open, r.Detail.XID)
		}
		if fault != "" {
			return fmt.Sprintf("is %s, %s", e, fault)
		}
	}
	return ""
}

func (o *Owner) forbids(channel string) bool {
	return o != nil && !o.Unproven && (o.Released || o.Channel != channel)
}

// forbidding returns the chain that keeps a channel from writing a table, or
// the database itself if that has no name.
func (o *owners) forbidding(channel string, db, table []byte, flags record.Flags) *Owner {
	database := o.chains[string(db)]
	c := writerOf(database, table)
	if len(table) == 0 && flags&(record.DropsDatabase|record.DropsTrigger) != 0 {
		for _, name := range slices.Sorted(maps.Keys(database)) {
			switch part := database[name]; {
			case part.Joined:
			case flags&record.DropsDatabase != 0 && part.forbids(channel):
				return part
			case flags&record.DropsTrigger != 0 && !part.forbids(channel):
				return nil // the statement does not say whose trigger it is
			}
		}
	}
	if c.forbids(channel) && (!c.Implicit || c.Table != "" || o.isMember(channel)) {
		return c
	}
	return nil
}

func (o *owners) checkLock(e seqevent.Event) string {
	c, database := o.chain(e.Unit), o.explicit(seqevent.Unit{DB: e.DB})
	switch {
	case e.After >= e.Seq:
		return fmt.Sprintf("whose after_seq %d is not before it", e.After)
	case e.After == 0 && c != nil && (c.Implicit || c.Joined && database == nil):
		return "" // no lock holds the unit
	case c != nil && c.Unproven && !c.Released && c.Seq == e.Seq:
		return "" // the original of a row that another node's table had too
	case e.After == 0 && (c == nil && database != nil && e.Seq > database.Since || c != nil && c.Joined && database != nil):
		return "a first claim, but " + database.describe()
	case e.After == 0 && c != nil:
		return "a first claim, but " + c.describe()
	case e.After != 0 && (c == nil || o.deciding(e.Unit) == nil):
		return fmt.Sprintf("but its after_seq %d is an event of %s", e.After, o.latest[e.After])
	case e.After != 0 && (c.Seq != e.After || !c.Released):
		return fmt.Sprintf("which follows unlock %d, but %s", e.After, o.deciding(e.Unit).describe())
	}
	return ""
}

func (o *owners) checkUnlock(channel string, e seqevent.Event) string {
	own, c := o.chain(e.Unit), o.deciding(e.Unit)
	switch {
	case c == nil, c.Implicit && c.Table == "", own == nil && e.Seq < c.Since:
		return "" // its lock lies before the channel's start
	case c.forbids(channel):
		return "but " + c.describe()
	case e.Seq <= c.Seq || own != nil && e.Seq <= own.Seq:
		return "whose seq is not above that of the lock that it ends"
	}
	return ""
}

// checkPrepared looks for an open XA transaction that could still commit rows
// into a unit just released.
func (o *owners) checkPrepared(u seqevent.Unit, open map[string]record.Prepared, ending string) string {
	for _, xid := range slices.Sorted(maps.Keys(open)) {
		for rest := open[xid].Writes; len(rest) > 0 && xid != ending; {
			var db, table []byte
			db, table, rest = rest.Cut()
			if written := (seqevent.Unit{DB: string(db), Table: string(table)}); o.deciding(written) == o.chain(u) {
				return fmt.Sprintf("but XA transaction %s, which writes %s, is prepared and not ended", xid, written)
			}
		}
	}
	return ""
}
