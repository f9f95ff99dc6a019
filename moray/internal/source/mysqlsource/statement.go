package mysqlsource

import (
	"context"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

// statement takes a logged statement, which is inside if rows may follow it.
func (s *stream) statement(ctx context.Context, e binlog.Event, q binlog.Query, inside bool) error {
	t := &s.txn
	text := rowcodec.ToUTF8(q.SQL, q.ClientCollation())
	read := sqltext.Read(text, string(q.DB), q.SQLMode())
	own := len(read.Objects) > 0 && !slices.ContainsFunc(read.Objects, func(o sqltext.Object) bool { return o.DB != pattern.StateDB })
	t.own, t.others = t.own || own, t.others || !own
	if own || read.Kind == sqltext.Rows && t.unwanted {
		return nil
	}
	st := &change.Statement{SQL: string(text), Raw: string(q.SQL), DB: string(q.DB), Session: q.Session(e), Objects: read.Objects}
	if read.Kind == sqltext.Rows {
		return s.refuseStatement(st)
	}
	subject, err := s.followTemporary(ctx, e, st)
	if err != nil || subject == onTemporary {
		return err
	}
	carried, refusal := s.narrow(st)
	if subject == onEither {
		if !t.unwanted && (carried != nil || refusal != nil) {
			return haltAtEither(e, st)
		}
		clear(s.tables)
		return s.history.ApplyDoubtful(ctx, st)
	}
	if err := s.history.Apply(ctx, st); err != nil {
		return err
	}
	if s.catchUp != nil && (t.unwanted || refusal == nil) {
		if err := s.catchUp.follow(st, !t.unwanted && carried != nil); err != nil {
			return err
		}
	}
	clear(s.tables)
	switch ignored := carried == nil && refusal == nil; {
	case t.unwanted:
		return nil
	case ignored && schema.CreatesFromQuery(st):
		return s.refuseStatement(st)
	case ignored:
		return nil
	case t.echoHalt != nil:
		return t.echoHalt
	case refusal != nil:
		return refusal
	}
	if carried.Session.TimeZone == "SYSTEM" {
		zone, err := s.systemZone(ctx)
		if err != nil {
			return err
		}
		carried.Session.SystemZone = zone
	}
	target := t.part
	if inside {
		// CREATE TABLE … SELECT: the target can only commit the table apart from its rows.
		create := *t.part
		create.ID.UUID[0] ^= 0xff
		create.Changes, target = nil, &create
	}
	target.Statement, target.Size = carried, target.Size+2*len(st.SQL)
	if inside {
		s.add(target)
	}
	return nil
}

// refuseStatement halts at a write that is logged as a statement, unless it cannot reach a carried table.
func (s *stream) refuseStatement(st *change.Statement) error {
	table, doubt := "", ""
	if i := slices.IndexFunc(st.Objects, func(o sqltext.Object) bool { return s.selection.Has(o.DB, o.Table) }); i >= 0 {
		table = st.Objects[i].String()
	} else if err := s.history.Confined(st); err != nil {
		doubt = ", and it may have written a carried table, since " + err.Error()
	} else {
		return nil
	}
	return change.Haltf(binlog.GTID{}, table, "the source logged this %s in statement format, which does not say what became of the rows%s; "+
		"set binlog_format=ROW there, apply the transaction by hand, and `binweave moray skip` it", strings.ToUpper(sqltext.Verb([]byte(st.SQL))), doubt)
}

// narrow returns what the target is to run of a statement that the history has not seen yet, or nil.
func (s *Source) narrow(st *change.Statement) (*change.Statement, error) {
	action := schema.Describe(st)
	if action.Noun == "" || action.Temporary || len(st.Objects) == 0 {
		return nil, nil // accounts, and what else belongs to one server
	}
	if s.FoldsCase {
		st = schema.Rewrite(st, sqltext.Object.Lower)
	}
	carried, err := schema.Narrow(st, func(o sqltext.Object) bool {
		if o.Table != "" || action.Noun == "DATABASE" {
			return s.selection.Has(o.DB, o.Table)
		} else if table, known := s.history.TriggerTable(o.DB, action.Name); known && action.Noun == "TRIGGER" {
			return s.selection.Has(o.DB, table)
		}
		return s.selection.HasPrograms(o.DB)
	})
	if err != nil {
		return nil, &change.HaltError{Table: st.Objects[0].String(), Err: err}
	} else if carried == nil {
		return nil, nil
	}
	if db := carried.Objects[0].DB; action.Noun == "DATABASE" && action.Empties {
		drop := *schema.ForTarget(carried)
		drop.Tables = slices.DeleteFunc(slices.Clone(s.history.Tables(db)), func(table string) bool { return !s.selection.Has(db, table) })
		drop.Partly = !s.selection.HasAll(db)
		return &drop, nil
	}
	return schema.ForTarget(carried), nil
}
