package route

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// maxTableRoutes bounds the cache, to which each version of a table adds.
const maxTableRoutes = 1 << 16

// splitter divides transactions among the sinks.
type splitter struct {
	sinks int
	rules []rule
	held  []change.Held
	ways  map[*rowcodec.Table]tableRoute
	text  []byte
}

type rule struct {
	config.Route
	tables pattern.Patterns
	// to indexes the sinks.
	to []int
}

// tableRoute is a rule for one version of a table, with the index of its key.
type tableRoute struct {
	*rule
	key int
}

func newSplitter(targets []Target, routes []config.Route) splitter {
	s := splitter{sinks: len(targets)}
	for _, route := range routes {
		r := rule{Route: route, tables: pattern.Patterns{List: route.Tables}}
		for _, name := range route.To {
			r.to = append(r.to, slices.IndexFunc(targets, func(t Target) bool { return t.Name == name }))
		}
		s.rules = append(s.rules, r)
	}
	return s
}

// FoldCase is for a source that ignores the letter case of names. It comes before any Write.
func (r *Router) FoldCase() {
	for i := range r.split.rules {
		r.split.rules[i].tables.FoldsCase = true
	}
}

var errNoRoute = errors.New("no route matches it; add one, or exclude the table")

// txn returns each sink's share.
func (s *splitter) txn(t *change.Txn) ([]change.Txn, error) {
	shares := make([]change.Txn, s.sinks)
	for i := range shares {
		shares[i] = change.Txn{ID: t.ID, Server: t.Server, Time: t.Time, More: t.More, Copy: t.Copy}
	}
	for i := range t.Changes {
		c := &t.Changes[i]
		if err := s.change(c, shares); err != nil {
			return nil, &change.HaltError{ID: t.ID, Table: c.Table.String(), Err: err}
		}
	}
	for i := range shares {
		// The rows share their bytes, so any of them keeps all in memory.
		if len(shares[i].Changes) > 0 {
			shares[i].Size = t.Size
		}
	}
	if len(t.Commands) > 0 || t.Sweep != 0 {
		return nil, change.Haltf(t.ID, "", "%w", change.ErrCommands)
	} else if t.Statement != nil {
		return shares, s.statement(t, shares)
	}
	return shares, nil
}

func (s *splitter) match(db, table string) *rule {
	for i := range s.rules {
		if s.rules[i].tables.Match(db, table) {
			return &s.rules[i]
		}
	}
	return nil
}

func (s *splitter) routeOf(t *rowcodec.Table) (tableRoute, error) {
	if w, ok := s.ways[t]; ok {
		return w, nil
	}
	w := tableRoute{rule: s.match(t.DB, t.Name)}
	if w.rule == nil {
		return w, errNoRoute
	} else if w.key = t.Find(w.Key); w.Key != "" && w.key < 0 {
		return w, fmt.Errorf("it has no column %s, by which its route picks a sink; give it a route of its own, before that one", w.Key)
	}
	if s.ways == nil || len(s.ways) >= maxTableRoutes {
		s.ways = map[*rowcodec.Table]tableRoute{}
	}
	s.ways[t] = w
	return w, nil
}

func (s *splitter) change(c *change.Change, shares []change.Txn) error {
	give := func(sink int, c change.Change) {
		if c.Needs == nil || s.held[sink].Any.Contains(*c.Needs) {
			shares[sink].Changes = append(shares[sink].Changes, c)
		}
	}
	w, err := s.routeOf(c.Table)
	if err != nil {
		return err
	} else if w.Key == "" {
		for _, sink := range w.to {
			give(sink, *c)
		}
		return nil
	}
	row := c.Before
	if row == nil {
		row = c.After
	}
	from, err := s.pick(w, c.Table, row)
	to := from
	if err == nil && c.Op == change.Update && (c.After[w.key].Kind != rowcodec.Absent || c.Table.Columns[w.key].Generated) {
		to, err = s.pick(w, c.Table, c.After)
	}
	switch {
	case err != nil:
		return err
	case from == to:
		give(to, *c)
		return nil
	case c.Partial:
		return fmt.Errorf("an update moves a row to another sink, and the log has only part of it; %s", remedyImage)
	}
	// The row is not gone, so nothing cascades from it.
	gone, arrived := *c, *c
	gone.Op, gone.After, gone.Unchecked = change.Delete, nil, true
	arrived.Op, arrived.Before, arrived.After, arrived.Unchecked = change.Insert, nil, slices.Clone(c.After), true
	for i, v := range arrived.After {
		if v.Kind == rowcodec.Absent && !c.Table.Columns[i].Generated {
			arrived.After[i] = c.Before[i]
		}
	}
	give(from, gone)
	give(to, arrived)
	return nil
}

const remedyImage = "set binlog_row_image=FULL on the source, apply the transaction by hand, and `binweave moray skip` it"

// pick returns the sink that has a row. NULL counts as 0.
func (s *splitter) pick(w tableRoute, t *rowcodec.Table, row rowcodec.Row) (sink int, err error) {
	switch row[w.key].Kind {
	case rowcodec.Null:
		return w.to[0], nil
	case rowcodec.Absent, rowcodec.Patch:
		return 0, fmt.Errorf("a change lacks the column %s, by which its route picks a sink; keep it in filters and script, or else %s", w.Key, remedyImage)
	}
	if s.text, err = t.Columns[w.key].AppendText(s.text[:0], row[w.key]); err != nil {
		return 0, fmt.Errorf("column %s: %w", w.Key, err)
	}
	n := uint64(len(w.to))
	if w.By == config.RouteCRC32 {
		return w.to[uint64(crc32.ChecksumIEEE(s.text))%n], nil
	}
	digits, negative := s.text, len(s.text) > 0 && s.text[0] == '-'
	if negative {
		digits = digits[1:]
	}
	value, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("column %s holds something other than an integer of 64 bits; give its route `by: crc32`", w.Key)
	}
	value %= n
	if negative {
		value = (n - value) % n
	}
	return w.to[value], nil
}

// statement gives each sink what concerns its tables. A database and its programs go wherever any of its tables may.
func (s *splitter) statement(t *change.Txn, shares []change.Txn) (err error) {
	objects := t.Statement.Objects
	for _, o := range objects {
		if s.match(o.DB, o.Table) == nil {
			return &change.HaltError{ID: t.ID, Table: o.String(), Err: errNoRoute}
		}
	}
	for sink := range shares {
		shares[sink].Statement, err = schema.Narrow(t.Statement, func(o sqltext.Object) bool {
			if o.Table != "" {
				r := s.match(o.DB, o.Table)
				return r != nil && slices.Contains(r.to, sink)
			}
			return slices.ContainsFunc(s.rules, func(r rule) bool { return r.tables.Match(o.DB, "") && slices.Contains(r.to, sink) })
		})
		if err != nil {
			return &change.HaltError{ID: t.ID, Table: objects[0].String(), Err: err}
		}
	}
	return nil
}
