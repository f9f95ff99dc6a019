package sqlsink

import (
	"context"
	"errors"
	"slices"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

// plan says how the rows of one version of a table are written.
type plan struct {
	from  *rowcodec.Table
	to    *sqldb.Table
	shape sqldb.Shape
	// sources and targets have, for each of the shape's columns, its index in from and in to.
	sources, targets []int
	// mayRound says of each whether its type has values that the target would round.
	mayRound []bool
	// namer is nil for a table without a key.
	namer *rowformat.Namer
	// readsBack is set if the table may have triggers that the account cannot see.
	readsBack bool
}

// find returns the target's table for one of the source, or nil. Letter case and long names can lead two
// tables to one, so it skips those that belong to another, and returns the last such owner.
func (t *target) find(ctx context.Context, names *serial.Names, name sqltext.Object) (to *sqldb.Table, otherOwner sqltext.Object, err error) {
	to, err = t.session.DescribeIf(ctx, name.DB, name.Table, func(candidate *sqldb.Table) bool {
		owner, taken := names.Owner(candidate.ID)
		if taken && owner != name {
			otherOwner = owner
		}
		return !taken || owner == name
	})
	return to, otherOwner, err
}

func refuseClash(name, otherOwner sqltext.Object) error {
	return serial.TargetFaultf(name.String(), "it and %s would become one table on the target, which ignores letter case or cuts long names; "+
		"give one of them another name with rename, or exclude it", otherOwner)
}

func (t *target) findOrCreate(ctx context.Context, names *serial.Names, from *rowcodec.Table) (*sqldb.Table, error) {
	name := from.Object()
	to, otherOwner, err := t.find(ctx, names, name)
	if to != nil || err != nil {
		return to, err
	}
	failure := t.session.Create(ctx, from, otherOwner != sqltext.Object{})
	to, otherOwner, err = t.find(ctx, names, name)
	switch {
	case to != nil || err != nil:
		return to, err
	case otherOwner != sqltext.Object{}:
		return nil, refuseClash(name, otherOwner)
	case !sqldb.Refused(failure) && failure != nil:
		return nil, failure
	}
	return nil, rowformat.Refusef("the target lacks it, and does not let it be made: %v; create it there, or give it another name with rename", failure)
}

func (t *target) plan(ctx context.Context, names *serial.Names, from *rowcodec.Table) (*plan, error) {
	to, err := t.findOrCreate(ctx, names, from)
	if err != nil {
		return nil, err
	}
	p := &plan{from: from, to: to, shape: sqldb.Shape{Table: t.session.Quote(to.DB, to.Name)}}
	filledBy := map[int]string{}
	for i, c := range from.Columns {
		name, err := t.session.StoredName(ctx, c.Name)
		if err != nil {
			return nil, err
		}
		place := slices.IndexFunc(to.Columns, func(other rowcodec.Column) bool { return other.Name == name })
		if place < 0 {
			place = to.Find(name)
		}
		switch inKey := slices.Contains(from.Key, i); {
		case (place < 0 && c.Generated || place >= 0 && to.Details[place].Computed) && !inKey:
			continue
		case place < 0:
			return nil, rowformat.Refusef("the target lacks the column %s; add it there, with the values that the source's rows got, or leave it out with skip_columns", c.Name)
		case filledBy[place] != "":
			return nil, rowformat.Refusef("the columns %s and %s would become one on the target, %s; leave one out with skip_columns, or rename it with a script",
				filledBy[place], c.Name, to.Columns[place].Name)
		case inKey:
			p.shape.Key = append(p.shape.Key, len(p.sources))
		}
		filledBy[place], p.sources, p.targets = c.Name, append(p.sources, i), append(p.targets, place)
		p.mayRound = append(p.mayRound, to.MayRound(place, &c))
		t.session.AddColumn(&p.shape, to, place)
	}
	if len(from.Key) == 0 {
		return p, nil
	} else if len(to.Key) == 0 && t.session.Name == config.DialectMySQL {
		return nil, rowformat.Refusef("the target's table has no primary key, so each update would add a row; give it the source's")
	}
	sees, err := t.session.SeesTriggers(ctx, to)
	if err != nil {
		return nil, err
	}
	p.readsBack = !sees && !t.opts.FireTriggers
	p.namer, err = rowformat.NewNamer("{"+config.BlankKey+"}", "", from)
	return p, err
}

var (
	errKeyRounded   = errors.New("the target would round or cut a key, so two rows could become one")
	errValueRounded = errors.New("has more decimals or digits than the target's column, which would round it")
)

// values returns a row as parameters. Only the key counts unless whole is set.
func (p *plan) values(row rowcodec.Row, whole bool) (values []any, size int, _ error) {
	values = make([]any, len(p.sources))
	for n, i := range p.sources {
		c, v, inKey := &p.from.Columns[i], row[i], slices.Contains(p.shape.Key, n)
		if v.Kind <= rowcodec.Null || !whole && !inKey {
			continue
		}
		text, err := c.AppendText([]byte{}, v)
		size += len(text)
		switch {
		case err != nil:
			return nil, 0, rowformat.RefuseValue(c, err)
		case inKey && !p.to.Holds(p.targets[n], string(text), c):
			return nil, 0, rowformat.Refusef("%w: %q in column %s; give that column the source's type there", errKeyRounded, text, c.Name)
		case !inKey && (v.Kind == rowcodec.Text || p.mayRound[n]) && p.to.Rounds(p.targets[n], string(text), c): // a text need not fit its type
			return nil, 0, rowformat.Refusef("column %s: %s %w; widen the column or make it a text there, or round the value with a script", c.Name, text, errValueRounded)
		case rowformat.IsBinary(p.shape.Types[n]) && len(text) > 0: // ODBC takes no bytes for NULL
			values[n] = text
		case !rowformat.IsZeroDate(c, text):
			values[n] = string(text)
		}
	}
	return values, size, nil
}
