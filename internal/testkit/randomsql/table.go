package randomsql

import (
	"fmt"
	"slices"
	"strings"
)

const maxColumns = 14

type table struct {
	name    string
	columns []*column
	// id holds small numbers, by which statements find rows. idIsKey is set if it is the whole primary key.
	id      *column
	idIsKey bool
	// indexes are those that are sure to exist and may be dropped.
	indexes []*index
	// partitioning is "", "HASH" or "RANGE".
	partitioning    string
	triggers, views []string
}

type column struct {
	kind
	name string
	// attributes follow the type and name no column.
	attributes string
	nullable   bool
	// A column is pinned if an expression or a key, other than the table's indexes, may need it.
	pinned, generated, unique bool
	// parent is the table that it refers to, by the foreign key called constraint.
	parent     *table
	constraint string
}

type index struct {
	name    string
	columns []*column
}

func (t *table) written() []*column {
	return slices.DeleteFunc(slices.Clone(t.columns), func(c *column) bool { return c.generated })
}

func (t *table) indexed(c *column) bool {
	return slices.ContainsFunc(t.indexes, func(x *index) bool { return slices.Contains(x.columns, c) })
}

func (t *table) refersTo(parent *table) bool {
	return slices.ContainsFunc(t.columns, func(c *column) bool { return c.parent == parent })
}

func (g *Generator) isParent(t *table) bool {
	return slices.ContainsFunc(g.tables, func(child *table) bool { return child.refersTo(t) })
}

// like returns what CREATE TABLE … LIKE makes.
func (t *table) like(name string) *table {
	twin := &table{name: name, idIsKey: t.idIsKey, partitioning: t.partitioning}
	for _, c := range t.columns {
		copied := *c
		copied.parent, copied.pinned = nil, c.pinned || t.indexed(c)
		twin.columns = append(twin.columns, &copied)
		if c == t.id {
			twin.id = &copied
		}
	}
	return twin
}

func (g *Generator) tableName() string {
	return g.freeName(func(name string) bool {
		return slices.ContainsFunc(g.tables, func(t *table) bool { return t.name == name })
	})
}

func (g *Generator) columnName(t *table) string {
	return g.freeName(func(name string) bool {
		return slices.ContainsFunc(t.columns, func(c *column) bool { return c.name == name })
	})
}

func (g *Generator) define(c *column) string { return g.quote(c.name) + " " + c.sql + c.attributes }

// retype gives a column a type, and attributes that go with it.
func (g *Generator) retype(c *column, k kind) {
	c.kind, c.nullable, c.attributes = k, k.family == documents || !g.oneIn(3), " NOT NULL"
	if c.nullable {
		c.attributes = pick(g, "", " NULL", " DEFAULT NULL")
	}
	if scale, stamps := strings.CutPrefix(k.sql, "TIMESTAMP"); stamps && g.oneIn(2) {
		c.nullable, c.attributes = false, " NOT NULL DEFAULT CURRENT_TIMESTAMP"+scale+" ON UPDATE CURRENT_TIMESTAMP"+scale
	} else if !c.nullable && g.oneIn(2) && k.length != unbounded && (k.family == numbers || k.isString()) {
		c.attributes += " DEFAULT '0'"
	}
	if g.major >= 8 && g.oneIn(10) {
		c.attributes += pick(g, " INVISIBLE", " /*!80023 INVISIBLE */")
	}
	if g.oneIn(8) {
		c.attributes += ` COMMENT 'not null, (unsigned) it''s \\'`
	}
}

// addColumn returns the definition of a new one.
func (g *Generator) addColumn(t *table) string {
	c := &column{name: g.columnName(t)}
	if expression := g.expression(t, 8); expression != "" {
		c.sql, c.generated, c.pinned = "DOUBLE", true, true
		c.attributes = pick(g, "", " GENERATED ALWAYS") + " AS (" + expression + ")" + pick(g, "", " VIRTUAL", " STORED")
	} else {
		k := g.anyKind()
		for t.partitioning != "" && k.family == documents { // which takes no geometry
			k = g.anyKind()
		}
		g.retype(c, k)
	}
	t.columns = append(t.columns, c)
	return g.define(c)
}

// expression returns, once in so many times, one over a column.
func (g *Generator) expression(t *table, once int) string {
	base := pickIf(g, t.written(), func(c *column) bool { return c != t.id && c.parent == nil && (c.family == numbers || c.isString()) })
	if base == nil || !g.oneIn(once) {
		return ""
	}
	base.pinned = true
	if base.isString() {
		return "LENGTH(" + g.quote(base.name) + ")"
	}
	return "SIGN(" + g.quote(base.name) + ")"
}

// keyColumns returns some that may be in a key, and perhaps none.
func (g *Generator) keyColumns(t *table, suits func(*column) bool) (columns []*column) {
	for range pick(g, 1, 1, 2, 3) {
		if c := pickIf(g, t.columns, func(c *column) bool {
			return c != t.id && c.parent == nil && c.family != documents && !slices.Contains(columns, c) && suits(c)
		}); c != nil {
			columns = append(columns, c)
		}
	}
	return columns
}

func (g *Generator) parts(columns []*column) string {
	parts := make([]string, len(columns))
	for i, c := range columns {
		parts[i] = g.quote(c.name)
		if c.length > 64 || c.length > 3 && g.oneIn(3) {
			parts[i] += fmt.Sprintf("(%d)", g.between(1, 3))
		}
	}
	return "(" + strings.Join(parts, ", ") + ")"
}

// addIndex returns the definition of a new one. It is sure to succeed if it is not unique or the table is empty.
func (g *Generator) addIndex(t *table, unique, sure bool) string {
	columns := g.keyColumns(t, func(c *column) bool { return !unique || !c.generated })
	if len(columns) == 0 || unique && t.partitioning != "" {
		columns = append(columns, t.id)
	}
	name, word := g.newName("k"), pick(g, "KEY ", "INDEX ")
	if unique {
		word = "UNIQUE " + word
	}
	for _, c := range columns {
		c.pinned, c.unique = c.pinned || !sure, c.unique || unique
	}
	if sure {
		t.indexes = append(t.indexes, &index{name, columns})
	}
	return word + g.quote(name) + " " + g.parts(columns)
}

// addReference returns the definitions of a new column and its foreign key, if an older table can be the parent.
func (g *Generator) addReference(t *table) []string {
	parent := pickIf(g, g.tables[:slices.Index(g.tables, t)], func(p *table) bool { return p.idIsKey && p.partitioning == "" })
	if parent == nil || t.partitioning != "" {
		return nil
	}
	c := &column{name: g.columnName(t), kind: parent.id.kind, nullable: true, pinned: true, parent: parent, constraint: g.newName("fk")}
	t.columns = append(t.columns, c)
	actions := []string{"CASCADE", "CASCADE", "CASCADE", "SET NULL", "SET NULL", "RESTRICT"}
	return []string{g.define(c), fmt.Sprintf("CONSTRAINT %s FOREIGN KEY (%s) REFERENCES %s (%s) ON DELETE %s ON UPDATE %s",
		g.quote(c.constraint), g.quote(c.name), g.qualify(parent.name), g.quote(parent.id.name), pick(g, actions...), pick(g, actions...))}
}

func (g *Generator) createTable() []string {
	t := &table{name: g.tableName(), partitioning: pick(g, "", "", "", "", "", "", "HASH", "RANGE")}
	t.id = &column{name: "id", attributes: " NOT NULL", pinned: true, kind: kind{sql: pick(g, "INT", "BIGINT", "INT UNSIGNED"), value: g.id}}
	t.columns, g.tables = []*column{t.id}, append(g.tables, t)
	if t.idIsKey = g.oneIn(2); t.idIsKey && g.oneIn(3) {
		t.id.attributes += " AUTO_INCREMENT"
	}
	var elements []string
	for range g.between(1, 8) {
		elements = append(elements, g.addColumn(t))
	}
	elements = slices.Insert(elements, g.rand.IntN(len(elements)), g.define(t.id))
	if key := g.primaryKey(t); key != nil {
		elements = append(elements, "PRIMARY KEY "+g.parts(key))
	}
	for range g.rand.IntN(4) {
		elements = append(elements, g.addIndex(t, !g.oneIn(3), true))
	}
	if g.oneIn(2) {
		elements = append(elements, g.addReference(t)...)
	}
	sql := "CREATE TABLE " + pick(g, "", "IF NOT EXISTS ") + g.qualify(t.name) + " (\n  " + strings.Join(elements, ",\n  ") + "\n)" + pick(g, "", g.charset())
	switch t.partitioning {
	case "HASH":
		sql += " PARTITION BY HASH (id) PARTITIONS 2"
	case "RANGE":
		sql += " /*!50100 PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN MAXVALUE) */"
	}
	return []string{g.clear(t.name), sql, g.insert(t, 8)}
}

func (g *Generator) primaryKey(t *table) (key []*column) {
	if t.idIsKey {
		return []*column{t.id}
	} else if g.oneIn(2) {
		return nil
	}
	key = g.keyColumns(t, func(c *column) bool { return !c.nullable && !c.generated })
	for _, c := range key {
		c.pinned, c.unique = true, true
	}
	if len(key) == 0 || t.partitioning != "" || g.oneIn(2) {
		key = append(key, t.id)
	}
	return key
}

// clear makes way for a table, in case a refusal has left one of its name.
func (g *Generator) clear(name string) string { return "DROP TABLE IF EXISTS " + g.qualify(name) }
