package channel

import (
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/ddl"
	"github.com/binweave/binweave/internal/record"
	"github.com/binweave/binweave/seqevent"
)

// effects works out what one transaction does, as its events pass: whether it
// is binweave's own business or a user's, and which sequence events it writes.
type effects struct {
	foldsCase  bool
	statements *ddl.Reader

	own, user, ddl bool
	events         []seqevent.Event
	violation      string
	// mapped holds the table ids of the current statement.
	mapped      []uint64
	sequenceMap binlog.Event // a copy of the sequence table's map, if it is among them
}

func (x *effects) reset() {
	x.own, x.user, x.ddl, x.events, x.violation = false, false, false, nil, ""
	x.mapped, x.sequenceMap = x.mapped[:0], nil
}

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
	x.mapped = append(x.mapped, e.TableID())
	if string(m.DB) != seqevent.Schema {
		x.user = true
	} else if x.own = true; string(m.Table) == seqevent.Table {
		x.sequenceMap = slices.Clone(e)
	}
	return nil
}

func (x *effects) rows(e binlog.Event) error {
	if !e.HasTableID() || !slices.Contains(x.mapped, e.TableID()) && !e.IsPlaceholder() {
		return fmt.Errorf("%w: rows without a table map", binlog.ErrMalformed)
	}
	if x.sequenceMap != nil && x.sequenceMap.TableID() == e.TableID() {
		events, err := seqevent.Decode(x.sequenceMap, e)
		if x.events = append(x.events, events...); err != nil {
			x.violation = err.Error()
		}
	}
	if e.EndsStatement() {
		x.mapped, x.sequenceMap = x.mapped[:0], nil
	}
	return nil
}

func (x *effects) statement(step binlog.Step, q binlog.Query) {
	if x.statements == nil {
		x.statements = ddl.NewReader()
	}
	s := x.statements.Read(q.SQL, string(q.DB), q.SQLMode())
	x.ddl = x.ddl || step == binlog.StepAlone || s.Kind == ddl.Schema
	x.own = x.own || s.SetsReadOnly
	if s.Kind == ddl.Fence {
		return
	}
	x.user = x.user || len(s.Objects) == 0
	for _, o := range s.Objects {
		if !x.isName(o.DB, seqevent.Schema) {
			x.user = true
			continue
		}
		x.own = true
		if s.Kind == ddl.Rows && x.isName(o.Table, seqevent.Table) && !startsWithDelete(q.SQL) {
			x.violation = "it writes the sequence table as a statement, whose values binweave cannot read; sequence events need binlog_format=ROW"
		}
	}
}

func startsWithDelete(sql []byte) bool {
	const word = "DELETE"
	return len(sql) > len(word) && strings.EqualFold(string(sql[:len(word)]), word)
}

func (x *effects) isName(typed, name string) bool {
	return typed == name || x.foldsCase && strings.EqualFold(typed, name)
}

// summary returns the flags and the violation, if any, of the whole transaction.
func (x *effects) summary() (flags record.Flags, violation string) {
	switch {
	case x.own && !x.user:
		return record.Blank, x.violation
	case x.ddl:
		flags = record.DDL
	}
	if x.own {
		return flags, "it mixes user data with the " + seqevent.Schema + " schema or a READ ONLY fence, which must stay out of the global log; write them in separate transactions"
	}
	return flags, x.violation
}
