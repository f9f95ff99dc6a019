package mysqlsource

import (
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

// A cascade is not in the log. The target repeats it, and so must have every
// parent row of the children that it has.

// references lists the foreign keys that a statement defines, with their parents spelled as in the log.
func (s *Source) references(st *change.Statement) []sqltext.Reference {
	keys := schema.References(st)
	for i := range keys {
		keys[i].Parent.Object = s.fold(keys[i].Parent.Object)
	}
	return keys
}

// sourceTable is a table of the view that the flow carries.
type sourceTable struct {
	*snapshot.Definition
	*planned
	name       sqltext.Object
	references []sqltext.Reference
}

func (t *sourceTable) object() sqltext.Object { return sqltext.Object{DB: t.DB, Table: t.Name} }

// listTables lists the view's tables, once the plan has caught up with their names.
func (c *copier) listTables() (tables []*sourceTable) {
	var copied, estimated int64
	for i := range c.view.Definitions {
		d := &c.view.Definitions[i]
		name := c.fold(sqltext.Object{DB: d.DB, Table: d.Name})
		if d.Kind != "TABLE" || !c.selection.Has(name.DB, name.Table) {
			continue
		}
		t := &sourceTable{d, c.plan.named[name], name, c.references(&change.Statement{SQL: d.SQL, DB: d.DB, Session: d.Session})}
		tables = append(tables, t)
		if t.planned == nil {
			t.planned = c.plan.create(name)
		}
		if len(d.Nodes) == 0 { // its engine shows other tables' rows, or none
			c.plan.Whole[t.number] = true
		}
		c.plan.noteParents(t.references)
		estimated += d.Rows
		for _, chunk := range t.chunks {
			if c.plan.all.Contains(c.plan.id(chunk.ID)) {
				copied += chunk.Rows
			}
		}
	}
	c.updateState(func(state *change.SourceState) {
		if state.Copied == 0 {
			state.Copied = copied
		}
		state.Estimated = max(estimated, state.Copied)
	})
	return tables
}

func (p *plan) noteParents(references []sqltext.Reference) {
	for _, r := range references {
		if r.Cascades {
			p.Parents[r.Parent.String()] = true
		}
	}
}

// checkParents halts if DDL has left a child copied before its parent, which no order of copying can fix.
func (p *plan) checkParents(name sqltext.Object, references []sqltext.Reference) error {
	child := p.named[name]
	for _, r := range references {
		parent := p.named[r.Parent.Object]
		if r.Cascades && parent != nil && p.begun(child) && !p.finished(parent) && (child.onlyChunkID() == 0 || child.onlyChunkID() != parent.onlyChunkID()) {
			return change.Haltf(binlog.GTID{}, name.String(), "it got a cascading foreign key during the snapshot, before its parent %s was copied; %s", r.Parent.Object, remedyRecopy)
		}
	}
	return nil
}

// waves orders the unfinished tables. Each wave must have settled before the
// next, and lists groups: single tables, or cycles of foreign keys.
func (c *copier) waves(tables []*sourceTable) (waves [][][]*sourceTable) {
	type node struct {
		*sourceTable
		index, low, wave int
		placed           bool
	}
	nodes := map[sqltext.Object]*node{}
	for _, t := range tables {
		if !c.plan.finished(t.planned) {
			nodes[t.name] = &node{sourceTable: t}
		}
	}
	var stack []*node
	var visit func(*node) // Tarjan's strongly connected components, which come parents first
	visited := 0
	visit = func(n *node) {
		visited++
		n.index, n.low = visited, visited
		base := len(stack)
		stack = append(stack, n)
		// A cascade runs with all checks on, so a table at either end of one needs its other parents too.
		waits := c.plan.Parents[n.name.String()] || slices.ContainsFunc(n.references, func(r sqltext.Reference) bool { return r.Cascades })
		for _, r := range n.references {
			parent := nodes[r.Parent.Object]
			if !waits || parent == nil {
				continue
			} else if parent.index == 0 {
				visit(parent)
			}
			if parent.placed {
				n.wave = max(n.wave, parent.wave+1)
			} else {
				n.low = min(n.low, parent.low)
			}
		}
		if n.low < n.index {
			return
		}
		var group []*sourceTable
		for _, m := range stack[base:] {
			group, n.wave = append(group, m.sourceTable), max(n.wave, m.wave)
		}
		for _, m := range stack[base:] {
			m.placed, m.wave = true, n.wave
		}
		stack = stack[:base]
		if n.wave == len(waves) {
			waves = append(waves, nil)
		}
		waves[n.wave] = append(waves[n.wave], group)
	}
	for _, t := range tables {
		if n := nodes[t.name]; n != nil && n.index == 0 {
			visit(n)
		}
	}
	return waves
}
