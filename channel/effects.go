package channel

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// effects works out what one transaction does, as its events pass: whether it
// is binweave's own business or a user's, what it writes, and its sequence events.
type effects struct {
	foldsCase bool

	// own, host and user say whose tables it touches: binweave's, a hosting service's, or any other.
	own, host, user bool
	flags           record.Flags
	writes          record.Writes
	// written indexes writes, once that is too long to search.
	written   map[string]bool
	events    []seqevent.Event
	violation string
	// replacement is set if the statement last seen must be handed over as that text.
	replacement string

	// mapped holds the tables of the current statement, whose names lie in names.
	mapped      []mappedTable
	names       record.Writes
	sequenceMap binlog.Event // a copy of the sequence table's map, if it is among them
}

// mappedTable is a table that a statement has opened. One that only a trigger
// might write is mapped too, so it counts as written only once it has rows.
type mappedTable struct {
	id       uint64
	from, to int // its entry in names; empty once noted, and for binweave's own
}

// searchLimit is the length of writes from which an index pays.
const searchLimit = 512

func (x *effects) reset() {
	x.own, x.host, x.user, x.flags, x.events, x.violation = false, false, false, 0, nil, ""
	x.writes, x.written = x.writes[:0], nil
	x.endStatement()
}

func (x *effects) endStatement() { x.mapped, x.names, x.sequenceMap = x.mapped[:0], x.names[:0], nil }

func (x *effects) see(e binlog.Event, step binlog.Step, q binlog.Query) error {
	switch t := e.Type(); {
	case t == binlog.TypeTableMap:
		return x.tableMap(e)
	case t.HoldsRows():
		return x.rows(e)
	case step == binlog.StepAlone || step == binlog.StepStatement:
		x.statement(step, q)
	}
	return nil
}

func (x *effects) tableMap(e binlog.Event) error {
	m, err := binlog.ParseTableMap(e)
	if err != nil {
		return err
	}
	from := len(x.names)
	if string(m.DB) != seqevent.Schema {
		x.touch(m.DB, m.Table)
		x.names = x.names.Add(m.DB, m.Table)
	} else {
		x.own = true
		if string(m.Table) == seqevent.Table {
			x.sequenceMap = slices.Clone(e)
		}
	}
	x.mapped = append(x.mapped, mappedTable{e.TableID(), from, len(x.names)})
	return nil
}

// touch notes a table outside binweave's schema.
func (x *effects) touch(db, table []byte) {
	if isHostTable(db, table) {
		x.host = true
	} else {
		x.user = true
	}
}

func (x *effects) rows(e binlog.Event) error {
	if !e.HasTableID() {
		return fmt.Errorf("%w: rows without a table id", binlog.ErrMalformed)
	}
	id := e.TableID()
	if i := slices.IndexFunc(x.mapped, func(m mappedTable) bool { return m.id == id }); i >= 0 {
		if m := &x.mapped[i]; m.from < m.to {
			x.write(x.names[m.from:m.to])
			m.to = m.from
		}
	} else if !e.IsPlaceholder() {
		return fmt.Errorf("%w: rows without a table map", binlog.ErrMalformed)
	}
	if x.sequenceMap != nil && x.sequenceMap.TableID() == id {
		events, err := seqevent.Decode(x.sequenceMap, e)
		for _, event := range events {
			x.events = append(x.events, x.foldEvent(event))
		}
		if err != nil {
			x.violation = "has a bad sequence event: " + err.Error()
		}
	}
	if e.EndsStatement() {
		x.endStatement()
	}
	return nil
}

// write notes one entry, unless it is there.
func (x *effects) write(entry record.Writes) {
	if len(x.writes) < searchLimit {
		for rest := x.writes; len(rest) > 0; _, _, rest = rest.Cut() {
			if bytes.HasPrefix(rest, entry) {
				return
			}
		}
	} else if x.written[string(entry)] {
		return
	} else if x.written == nil {
		x.written = map[string]bool{string(entry): true}
	} else {
		x.written[string(entry)] = true
	}
	x.writes = append(x.writes, entry...)
}

// isFenceTrigger reports a statement that creates or drops one. A node logs those that binweave sends to its
// applier, and those in a restored dump of a fenced node. They must reach no other server.
func isFenceTrigger(q binlog.Query) bool {
	if !bytes.Contains(q.SQL, []byte(sqltext.FenceTriggerPrefix)) {
		return false
	}
	o := sqltext.ReadOutline(rowcodec.ToUTF8(q.SQL, q.ClientCollation()), string(q.DB), q.SQLMode())
	return o.Noun == "TRIGGER" && strings.HasPrefix(o.Name, sqltext.FenceTriggerPrefix)
}

var startsWithDelete = regexp.MustCompile(`(?i)^DELETE`)

func (x *effects) statement(step binlog.Step, q binlog.Query) {
	if step == binlog.StepAlone && isFenceTrigger(q) {
		x.own = true
		return
	}
	s := sqltext.Read(rowcodec.ToUTF8(q.SQL, q.ClientCollation()), string(q.DB), q.SQLMode())
	x.flag(record.DDL, step == binlog.StepAlone || s.Kind == sqltext.Schema)
	if s.Kind == sqltext.Rows {
		var isChecksum bool
		isChecksum, x.replacement = readChecksum(q.SQL)
		x.flag(record.Statement, !isChecksum)
	}
	x.flag(record.DropsDatabase, s.DropsDatabase)
	x.flag(record.DropsTrigger, s.DropsTrigger)
	x.own = x.own || s.SetsReadOnly
	if s.Kind == sqltext.Fence {
		return
	}
	x.user = x.user || len(s.Objects) == 0
	for _, o := range s.Objects {
		o = o.Fold(x.foldsCase)
		if o.DB != seqevent.Schema {
			x.touch([]byte(o.DB), []byte(o.Table))
			if s.Kind != sqltext.Harmless {
				x.write(record.Writes(nil).Add([]byte(o.DB), []byte(o.Table)))
			}
			continue
		}
		x.own = true
		if s.Kind == sqltext.Rows && o.Table == seqevent.Table && !startsWithDelete.Match(q.SQL) {
			x.violation = "writes the sequence table as a statement, whose values binweave cannot read; sequence events need binlog_format=ROW"
		}
	}
}

func (x *effects) flag(f record.Flags, set bool) {
	if set {
		x.flags |= f
	}
}

// foldEvent spells the names as the node's table maps do.
func (x *effects) foldEvent(e seqevent.Event) seqevent.Event {
	e.Unit = e.Fold(x.foldsCase)
	return e
}

// summary returns the flags and the violation, if any, of the whole transaction.
func (x *effects) summary() (flags record.Flags, violation string) {
	switch {
	case (x.own || x.host) && !x.user:
		return record.Blank, x.violation
	case x.own:
		return x.flags | record.Mixed, "mixes user data with the " + seqevent.Schema + " schema or a READ ONLY fence, which must stay out of the global log"
	default:
		return x.flags, x.violation
	}
}
