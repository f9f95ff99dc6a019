package mysqlsource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/record"
)

// errCaughtUp ends a stream that has reached its view.
var errCaughtUp = errors.New("the stream has caught up with the snapshot")

// catchUp is a stream from the position to the view.
type catchUp struct {
	*copier
	stream *stream
	filter *chunkFilter
	// missing is what the view has beyond the stream's start.
	missing *binlog.GTIDSet
}

// catchUp moves the position to the view's point, and with it the rows that the targets have.
func (c *copier) catchUp(ctx context.Context) error {
	u := &catchUp{copier: c, filter: &chunkFilter{copier: c, ctx: ctx, tables: map[*planned]*keyRanges{}}}
	switch server := c.plan.Server; {
	case server == binlog.UUID{} && c.view.Executed == nil:
		return change.Haltf(binlog.GTID{}, "", "the source's GTIDs were turned off during the snapshot; set gtid_mode=ON again, or %s", remedyRecopy)
	case server != binlog.UUID{} && server != c.view.Server:
		return change.Haltf(binlog.GTID{}, "", "the snapshot began on server %s, without GTIDs, and cannot go on with another; point the flow there, or %s", server, remedyRecopy)
	}
	// Even a first view runs the stream, which shows before the long copy whether it can.
	u.stream = c.newStream(u.filter)
	u.stream.catchUp = u
	err := u.checkCaughtUp()
	if err == nil {
		err = u.stream.run(ctx)
	}
	if !errors.Is(err, errCaughtUp) {
		return err
	} else if err := u.stream.send(false); err != nil {
		return err
	}
	if u.filter.skippedSome {
		c.at.Start, c.at.Cursor = c.start(), nil
	}
	return nil
}

// checkCaughtUp returns errCaughtUp once the stream has taken all that the view has.
func (u *catchUp) checkCaughtUp() error {
	cursor, view := u.at.Cursor, u.view
	if cursor.Origin == nil {
		return nil
	}
	if u.plan.Server != (binlog.UUID{}) {
		if cursor.Position.Compare(view.Position) >= 0 {
			return errCaughtUp
		}
		return nil
	}
	if u.missing == nil {
		if ahead := cursor.Origin.Given.Minus(view.Executed); !ahead.IsEmpty() || !view.Executed.ContainsSet(cursor.Taken) {
			ahead.AddSet(cursor.Taken.Minus(view.Executed))
			return fmt.Errorf("snapshot: the source lacks %s, which the copy so far has; it goes on once the source has caught up", ahead)
		}
		u.missing = view.Executed.Minus(cursor.Origin.Given)
	}
	if cursor.Taken.ContainsSet(u.missing) {
		return errCaughtUp
	}
	return nil
}

// take is stream.take for what the view has. The rest is read again after the snapshot.
func (u *catchUp) take(ctx context.Context, r *record.Record) error {
	s := u.stream
	later := (r.Kind == record.Transaction || r.Kind == record.Prepare) && u.plan.Server == binlog.UUID{} && !u.view.Executed.Contains(r.Opening.GTID)
	if !later {
		if err := s.take(ctx, r); err != nil {
			return err
		}
		return u.checkCaughtUp()
	}
	u.filter.skippedSome = true
	u.at.Cursor.Apply(r)
	if r.Kind == record.Transaction && r.Detail.Spool.ID != 0 {
		return s.queue.DropSpool(r.Detail.Spool)
	}
	return nil
}

// follow keeps the plan in step with a statement. If the targets are to run it, it must leave their rows a part of the source's.
func (u *catchUp) follow(st *change.Statement, runs bool) error {
	action, p := schema.Describe(st), u.plan
	if action.Temporary || len(st.Objects) == 0 || action.Noun != "TABLE" && (action.Noun != "DATABASE" || action.Verb != "DROP") {
		return nil
	}
	if err := u.stream.send(false); err != nil { // its rows go by the names that they had
		return err
	}
	name := u.fold(st.Objects[0])
	references := u.references(st)
	switch {
	case action.Noun == "DATABASE":
		for other := range p.named {
			if other.DB == name.DB {
				p.drop(other)
			}
		}
	case action.Verb == "DROP":
		for _, o := range st.Objects {
			p.drop(u.fold(o))
		}
	case action.Verb == "CREATE" && p.named[name] == nil && u.selection.Has(name.DB, name.Table):
		// One with foreign keys waits for its parents, like any other.
		if t := p.create(name); references == nil {
			p.Whole[t.number] = true
		}
	case action.Verb == "ALTER" && runs:
		if err := u.checkAlter(st, action, references); err != nil {
			return err
		}
	}
	p.noteParents(references)
	for _, move := range action.Moves {
		p.move(u.fold(move[0]), u.fold(move[1]))
	}
	for _, move := range action.Moves { // only now, since a swap may go by any name
		if to := u.fold(move[1]); !u.selection.Has(to.DB, to.Table) {
			p.drop(to)
		}
	}
	return nil
}

func (p *plan) move(from, to sqltext.Object) {
	t := p.named[from]
	p.drop(from)
	if t != nil {
		p.named[to], p.Names[t.number] = t, to
		if p.Parents[from.String()] {
			p.Parents[to.String()] = true
		}
	}
}

func (u *catchUp) checkAlter(st *change.Statement, action schema.Action, references []sqltext.Reference) error {
	p, name := u.plan, u.fold(st.Objects[0])
	t, cause := p.named[name], ""
	columns, err := schema.ReadColumnChanges(st)
	switch {
	case action.Exchanges:
		begun := slices.ContainsFunc(st.Objects, func(o sqltext.Object) bool { return p.begun(p.named[u.fold(o)]) })
		if begun && slices.ContainsFunc(st.Objects, func(o sqltext.Object) bool { return !p.finished(p.named[u.fold(o)]) }) {
			cause = "a partition was exchanged before both tables were copied"
		}
	case !p.halfCopied(t):
	case err != nil:
		cause = "it was altered while it was half copied, and " + err.Error()
	case altersKey(columns, t.key):
		cause = "its key changed while it was half copied"
	case slices.ContainsFunc(references, func(r sqltext.Reference) bool { return r.CascadesUpdate }):
		cause = "it got a foreign key with ON UPDATE CASCADE while it was half copied"
	case columns.Numbers:
		cause = "it got an AUTO_INCREMENT column while it was half copied"
	}
	if cause != "" {
		return change.Haltf(binlog.GTID{}, name.String(), "%s; %s", cause, remedyRecopy)
	}
	return p.checkParents(name, references)
}

// altersKey reports whether an ALTER TABLE may change a key's values or their order. An integer may get another size.
func altersKey(columns schema.ColumnChanges, key []table.KeyPart) bool {
	return slices.ContainsFunc(key, func(part table.KeyPart) bool {
		newType, changed := columns.Changed[strings.ToLower(part.Name)]
		return changed && (part.Type != "int" || !newType.IsInteger()) || columns.Converts && part.Collation != ""
	})
}
