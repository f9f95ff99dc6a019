package mysqlsource

import (
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

// A cascade is not in the log. The target repeats it, and so must have every
// parent row of the children that it has.

// reference is a foreign key.
type reference struct {
	parent sqltext.Object
	// columns is the child's list, as it is written.
	columns string
	// cascades is set if it ever writes the child, and moves if it passes on a new value.
	cascades, moves bool
}

// identifier turns case folding off for its wide range, which would cost every start of the program 10 ms.
const identifier = "(`(?:[^`]|``)+`|\"(?:[^\"]|\"\")+\"|(?-i:[\\w$\\x{80}-\\x{ffff}]+))"

var (
	referenceClause = regexp.MustCompile("(?is)(?:\\(((?:`[^`]*`|[^()`])*)\\)\\s*)?\\bREFERENCES\\b\\s*" + identifier + `(?:\s*\.\s*` + identifier + ")?")
	cascadeClause   = regexp.MustCompile(`(?i)\b(?:CASCADE|SET\s+NULL)\b`)
	moveClause      = regexp.MustCompile(`(?i)\bUPDATE\s+CASCADE\b`)
)

// references finds the foreign keys in a table's DDL. Words in a comment can only make the copy more careful.
func (s *Source) references(sql, db string) (all []reference) {
	found := referenceClause.FindAllStringSubmatchIndex(sql, -1)
	for i, at := range found {
		group := func(n int) string { return sql[max(at[2*n], 0):max(at[2*n+1], 0)] }
		parent, actions := sqltext.Object{DB: db, Table: unquote(group(2))}, sql[at[1]:]
		if group(3) != "" {
			parent = sqltext.Object{DB: parent.Table, Table: unquote(group(3))}
		}
		if i+1 < len(found) {
			actions = sql[at[1]:found[i+1][0]]
		}
		all = append(all, reference{s.fold(parent), group(1), cascadeClause.MatchString(actions), moveClause.MatchString(actions)})
	}
	return all
}

func unquote(name string) string {
	if name != "" && (name[0] == '`' || name[0] == '"') {
		return strings.ReplaceAll(name[1:len(name)-1], name[:1]+name[:1], name[:1])
	}
	return name
}

// source is a table of the view that the flow carries.
type source struct {
	*snapshot.Definition
	*planned
	name       sqltext.Object
	references []reference
}

func (t *source) unit() sqltext.Object { return sqltext.Object{DB: t.DB, Table: t.Name} }

// survey lists the view's tables, once the plan has caught up with their names.
func (c *copier) survey() (tables []*source) {
	var copied, estimated int64
	for i := range c.view.Definitions {
		d := &c.view.Definitions[i]
		name := c.fold(sqltext.Object{DB: d.DB, Table: d.Name})
		if d.Kind != "TABLE" || !c.selection.Has(name.DB, name.Table) {
			continue
		}
		t := &source{d, c.plan.named[name], name, c.references(d.SQL, d.DB)}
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
	c.note(func(state *change.SourceState) {
		if state.Copied == 0 {
			state.Copied = copied
		}
		state.Estimated = max(estimated, state.Copied)
	})
	return tables
}

func (p *plan) noteParents(references []reference) {
	for _, r := range references {
		if r.cascades {
			p.Parents[r.parent.String()] = true
		}
	}
}

// mustHaveParents looks for what DDL has left that no order of copying can mend.
func (c *copier) mustHaveParents(tables []*source) error {
	for _, t := range tables {
		if err := c.plan.mustFollow(t.name, t.references); err != nil {
			return err
		}
	}
	return nil
}

func (p *plan) mustFollow(name sqltext.Object, references []reference) error {
	child := p.named[name]
	for _, r := range references {
		parent := p.named[r.parent]
		if r.cascades && parent != nil && p.begun(child) && !p.finished(parent) && (child.sole() == 0 || child.sole() != parent.sole()) {
			return change.Haltf(binlog.GTID{}, name.String(), "it got a cascading foreign key during the snapshot, before its parent %s was copied; %s", r.parent, remedyRecopy)
		}
	}
	return nil
}

// waves orders the unfinished tables. Each wave must have settled before the
// next, and lists groups: single tables, or cycles of foreign keys.
func (c *copier) waves(tables []*source) (waves [][][]*source) {
	type node struct {
		*source
		index, low, wave int
		placed           bool
	}
	nodes := map[sqltext.Object]*node{}
	for _, t := range tables {
		if !c.plan.finished(t.planned) {
			nodes[t.name] = &node{source: t}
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
		waits := c.plan.Parents[n.name.String()] || slices.ContainsFunc(n.references, func(r reference) bool { return r.cascades })
		for _, r := range n.references {
			parent := nodes[r.parent]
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
		var group []*source
		for _, m := range stack[base:] {
			group, n.wave = append(group, m.source), max(n.wave, m.wave)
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
