package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
)

const (
	batchSize = 128 << 10
	// querySize is well within the smallest default of max_allowed_packet.
	querySize = 512 << 10
)

// sessionSet answers one request of a view at a time, with a session on each of its nodes.
type sessionSet struct {
	*Holder
	byNode []*conn.Session
}

// within runs read while a node's table is locked against DDL, and is defined as at the instant.
func (set *sessionSet) within(name sqltext.Object, node int, read func(*conn.Session, *table.Table) error) error {
	given := set.tables[name]
	if node < 0 || node >= len(given) || given[node] == nil {
		return fmt.Errorf("the snapshot has no table %.200q", name.String())
	}
	o, s := given[node], set.byNode[node]
	defer set.nodes[node].locks.noteRead(s, o)()
	err := s.Exec("SELECT 1 FROM " + o.sqlName() + " LIMIT 0")
	if err == nil {
		err = o.mustBeUnchanged(s)
	}
	shape, known := set.shapes.Load(name)
	if err == nil && !known {
		if shape, err = table.DescribeAll(s, name); err == nil {
			set.shapes.Store(name, shape)
		}
	}
	if err == nil {
		err = read(s, shape.(*table.Table))
	}
	if Retryable(err) && !errors.Is(err, ErrChanged) {
		return fmt.Errorf("%s %w (%w)", o, ErrChanged, err)
	} else if err != nil {
		return err
	}
	return release(s)
}

func (set *sessionSet) describe(name sqltext.Object) (shape *table.Table, err error) {
	node := slices.IndexFunc(set.tables[name], func(o *object) bool { return o != nil })
	err = set.within(name, node, func(_ *conn.Session, t *table.Table) error {
		shape = t
		return nil
	})
	return shape, err
}

// bound lets each node in turn draw the end of the range nearer.
func (set *sessionSet) bound(q Query) (table.Cells, error) {
	for node, o := range set.tables[q.Table] {
		if o == nil {
			continue
		}
		err := set.within(q.Table, node, func(s *conn.Session, t *table.Table) (err error) {
			q.Last, err = t.ChunkEnd(s, q.After, q.Last, q.Limit)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return q.Last, nil
}

func (set *sessionSet) rows(q Query, emit func([]byte) error) error {
	return set.within(q.Table, q.Node, func(s *conn.Session, t *table.Table) (err error) {
		o := set.tables[q.Table][q.Node]
		volatile := o.volatile()
		if volatile && !set.Unlocked && !slices.Contains(set.opts.Lock, q.Table) {
			return fmt.Errorf("table %s keeps no earlier state, and the view has not locked it", q.Table)
		}
		// A virtual column is computed as it is read, and must come out as it does for the server's other clients.
		if slices.ContainsFunc(t.Details, table.Detail.Virtual) && table.DependsOnSession(o.create) {
			if err := s.Exec(conn.ServerDefaults); err != nil {
				return err
			}
			defer func() {
				if err == nil { // any error ends the view
					err = s.Exec(conn.EndServerDefaults)
				}
			}()
			t = t.InAnyZone()
		}
		if err := set.nodes[q.Node].schema.mustStayInPlace(s); err != nil {
			return err
		}
		var batch []byte
		err = q.read(s, t, func(cells [][]byte) error {
			for _, cell := range cells {
				if cell == nil {
					batch = append(batch, 0)
				} else {
					batch = append(binary.AppendUvarint(batch, uint64(len(cell))+1), cell...)
				}
			}
			if len(batch) < batchSize {
				return nil
			}
			full := batch
			batch = batch[:0]
			return emit(full)
		})
		if err == nil && volatile {
			err = set.mustBeUnwritten(q)
		}
		if err != nil || len(batch) == 0 {
			return err
		}
		return emit(batch)
	})
}

// mustBeUnwritten fails if a volatile table may have been written to since the instant.
func (set *sessionSet) mustBeUnwritten(q Query) error {
	nv, o := set.nodes[q.Node], set.tables[q.Table][q.Node]
	if !set.Unlocked {
		return nv.locks.exec("DO 0") // fails if the lock has been lost
	}
	now, err := set.byNode[q.Node].Executed()
	if err == nil && !nv.executed.ContainsSet(now) {
		return fmt.Errorf("%s is %s, which keeps no earlier state; convert it to InnoDB or stop all writes, since %s %w", o, o.engine, nv, ErrChanged)
	}
	return err
}

func (q Query) read(s *conn.Session, t *table.Table, each func(cells [][]byte) error) error {
	var types strings.Builder
	for _, scalar := range q.Types {
		if scalar.Column < 0 || scalar.Column >= len(t.Columns) {
			return fmt.Errorf("table %s has no column %d", q.Table, scalar.Column)
		}
		fmt.Fprintf(&types, "IFNULL(JSON_TYPE(JSON_EXTRACT(%s, %s)), ''), ", sqltext.QuoteName(t.Columns[scalar.Column].Name), sqltext.Quote(scalar.Path))
	}
	where, err := t.Between(q.After, q.Last)
	if err != nil {
		return err
	}
	limit := ""
	if q.Limit > 0 {
		limit = fmt.Sprintf(" LIMIT %d, %d", max(q.Skip, 0), q.Limit)
	}
	return t.Read(s, func(i int, c table.Column) string {
		cell := c.Select()
		if q.OnlyJSON && c.Type != "json" {
			cell = "NULL"
		}
		if i == len(t.Columns)-1 && types.Len() > 0 {
			cell += ", CONCAT_WS(',', " + types.String() + "'') AS ``"
		}
		return cell
	}, where, limit, each)
}

// place has the server compare keys, since only it knows its collations.
func (set *sessionSet) place(p placeArgs) (places []int, err error) {
	bounds := make([]string, len(p.Bounds))
	for i, cells := range p.Bounds {
		if bounds[i], err = table.Comparable(p.Parts, cells); err != nil {
			return nil, err
		}
	}
	var query strings.Builder
	for i, cells := range p.Keys {
		key, err := table.Comparable(p.Parts, cells)
		if err != nil {
			return nil, err
		}
		query.WriteString(", 0")
		for _, bound := range bounds {
			query.WriteString(" + (" + bound + " < " + key + ")")
		}
		if query.Len() < querySize && i < len(p.Keys)-1 {
			continue
		}
		list, err := set.byNode[0].Value("SELECT CONCAT_WS(' '" + query.String() + ") AS places")
		if err != nil {
			return nil, err
		}
		for text := range strings.FieldsSeq(list) {
			n, _ := strconv.Atoi(text)
			places = append(places, n)
		}
		query.Reset()
	}
	return places, nil
}
