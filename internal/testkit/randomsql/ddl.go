package randomsql

import (
	"fmt"
	"slices"
	"strings"
)

// definition returns a change of the schema. Each choice returns nil if it does not suit the table.
func (g *Generator) definition() []string {
	for {
		t := pick(g, g.tables...)
		choice := pick(g, g.alter, g.alter, g.alter, g.alter, g.alter, g.alter, g.gamble, g.gamble, g.changeIndex, g.partition,
			g.create, g.create, g.drop, g.rename, g.changeOnline, g.truncate, g.trigger, g.view)
		if statements := choice(t); statements != nil {
			return statements
		}
	}
}

// dropViews comes before whatever might break them.
func (g *Generator) dropViews(tables ...*table) (statements []string) {
	for _, t := range tables {
		for _, name := range t.views {
			statements = append(statements, "DROP VIEW IF EXISTS "+g.qualify(name))
		}
		t.views = nil
	}
	return statements
}

func (g *Generator) alterTable(t *table, clauses ...string) string {
	return "ALTER TABLE " + g.qualify(t.name) + " " + strings.Join(clauses, ", ")
}

// alter changes up to three columns at once, each at most once.
func (g *Generator) alter(t *table) []string {
	var clauses []string
	free := slices.Clone(t.columns)
	take := func(suits func(*column) bool) *column {
		c := pickIf(g, free, suits)
		free = slices.DeleteFunc(free, func(other *column) bool { return other == c })
		return c
	}
	place := func() string {
		if g.oneIn(2) {
			if c := take(func(*column) bool { return true }); c != nil {
				return " AFTER " + g.quote(c.name)
			}
		}
		return pick(g, "", "", " FIRST")
	}
	loose := func(c *column) bool { return !c.pinned && !t.indexed(c) }
	for range pick(g, 1, 1, 2, 3) {
		switch g.rand.IntN(5) {
		case 0:
			if c := take(loose); c != nil && len(t.columns) > 2 {
				t.columns = slices.DeleteFunc(t.columns, func(other *column) bool { return other == c })
				clauses = append(clauses, pick(g, "DROP ", "DROP COLUMN ")+g.quote(c.name))
			}
		case 1:
			if c := take(func(c *column) bool { return loose(c) && c.family < lists }); c != nil {
				g.retype(c, g.kindOf(pick(g, c.family, c.family, texts)))
				clauses = append(clauses, pick(g, "MODIFY ", "MODIFY COLUMN ")+g.define(c)+place())
			}
		case 2:
			// A string that is defined again may get another collation, under which its values collide.
			if c := take(func(c *column) bool { return !c.pinned && (!c.unique || g.major >= 8) && c.family != lists }); c != nil {
				old := g.quote(c.name)
				c.name = g.columnName(t)
				if g.major >= 8 && (c.unique || g.oneIn(2)) {
					clauses = append(clauses, "RENAME COLUMN "+old+" TO "+g.quote(c.name))
				} else {
					clauses = append(clauses, "CHANGE "+old+" "+g.define(c)+place())
				}
			}
		default:
			if len(t.columns) < maxColumns {
				clause := pick(g, "ADD ", "ADD COLUMN ") + g.addColumn(t)
				if t.columns[len(t.columns)-1].generated { // MySQL refuses many companions of this
					return append(g.dropViews(t), g.alterEach(t, clauses, clause)...)
				}
				clauses = append(clauses, clause+place())
			}
		}
	}
	if clauses == nil {
		return nil
	}
	return append(g.dropViews(t), g.alterTable(t, clauses...)+pick(g, "", "", ", ALGORITHM=COPY"))
}

func (g *Generator) alterEach(t *table, clauses []string, last string) (statements []string) {
	if clauses != nil {
		statements = []string{g.alterTable(t, clauses...)}
	}
	return append(statements, g.alterTable(t, last))
}

// gamble returns what the rows may make the server refuse, and what nothing later needs.
func (g *Generator) gamble(t *table) []string {
	switch g.rand.IntN(6) {
	case 0:
		// MySQL would keep the bytes of their members.
		if !slices.ContainsFunc(t.columns, func(c *column) bool { return c.family == lists && strings.Contains(c.sql, "é") }) {
			return []string{g.alterTable(t, "CONVERT TO"+g.charset())}
		}
	case 1:
		return []string{g.alterTable(t, "DEFAULT"+g.charset())}
	case 2: // MySQL 9.6 can crash when it meets a duplicate in place
		return []string{g.alterTable(t, "ADD "+g.addIndex(t, true, false), "ALGORITHM=COPY")}
	case 3:
		if c := pickIf(g, t.written(), func(c *column) bool { return c.family != lists && c.parent == nil }); c != nil {
			return []string{g.alterTable(t, "MODIFY "+g.define(c)+" FIRST")}
		}
	case 4:
		if expression := g.expression(t, 1); expression != "" && g.major >= 8 {
			return []string{g.alterTable(t, "ADD KEY (("+expression+"))")}
		}
	default:
		return []string{pick(g, g.alterTable(t, "FORCE"), g.alterTable(t, "COMMENT 'drop id'"), "ALTER DATABASE "+g.quote(g.db)+g.charset())}
	}
	return nil
}

func (g *Generator) changeIndex(t *table) []string {
	switch n := g.rand.IntN(5); {
	case n == 0 && len(t.indexes) > 0:
		name := g.quote(t.indexes[0].name)
		t.indexes = t.indexes[1:]
		return []string{pick(g, g.alterTable(t, "DROP KEY "+name), "DROP INDEX "+name+" ON "+g.qualify(t.name))}
	case n == 1 && len(t.indexes) > 0:
		x := pick(g, t.indexes...)
		old := g.quote(x.name)
		x.name = g.newName("k")
		return []string{g.alterTable(t, "RENAME INDEX "+old+" TO "+g.quote(x.name))}
	case n == 2 && len(t.columns) < maxColumns:
		if added := g.addReference(t); added != nil {
			return []string{g.alterTable(t, "ADD "+added[0], "ADD "+added[1])}
		}
	case n == 3:
		if c := pickIf(g, t.columns, func(c *column) bool { return c.parent != nil }); c != nil {
			c.parent = nil
			return []string{g.alterTable(t, "DROP FOREIGN KEY "+g.quote(c.constraint))}
		}
	case n == 4:
		_, rest, _ := strings.Cut(g.addIndex(t, false, true), " ")
		name, parts, _ := strings.Cut(rest, " (")
		return []string{pick(g, g.alterTable(t, "ADD INDEX "+rest), "CREATE INDEX "+name+" ON "+g.qualify(t.name)+" ("+parts)}
	}
	return nil
}

func (g *Generator) partition(t *table) []string {
	switch {
	case t.partitioning == "":
		return nil
	case g.oneIn(4):
		t.partitioning = ""
		return []string{g.alterTable(t, "REMOVE PARTITIONING")}
	case g.oneIn(2):
		return []string{g.alterTable(t, "TRUNCATE PARTITION p0")}
	case t.partitioning == "HASH":
		return []string{g.alterTable(t, "ADD PARTITION PARTITIONS 1")}
	}
	return []string{g.alterTable(t, fmt.Sprintf("REORGANIZE PARTITION p0, p1 INTO (PARTITION p0 VALUES LESS THAN (%s), PARTITION p1 VALUES LESS THAN MAXVALUE)", g.id()))}
}

func (g *Generator) copyRows(from, to string, columns []*column) string {
	return fmt.Sprintf("INSERT IGNORE INTO %s (%s) SELECT %[2]s FROM %s", g.qualify(to), g.list(columns), g.qualify(from))
}

func (g *Generator) create(model *table) []string {
	if len(g.tables) >= maxTables {
		return g.drop(model)
	} else if !g.oneIn(3) {
		return g.createTable()
	}
	t := model.like(g.tableName())
	g.tables = append(g.tables, t)
	create := "CREATE TABLE " + g.qualify(t.name)
	if g.major < 8 || g.oneIn(2) { // with GTIDs, 5.7 refuses the other
		return []string{g.clear(t.name), create + " LIKE " + g.qualify(model.name), g.copyRows(model.name, t.name, t.written())}
	}
	t.columns, t.idIsKey, t.partitioning, t.id.attributes = t.written(), false, "", " NOT NULL"
	for _, c := range t.columns {
		c.pinned, c.unique = c == t.id, false
	}
	return []string{g.clear(t.name), create + pick(g, "", " AS") + " SELECT " + g.list(t.columns) + " FROM " + g.qualify(model.name)}
}

// drop takes the table's descendants too, the youngest first.
func (g *Generator) drop(t *table) []string {
	doomed, names := []*table{t}, []string{g.qualify(t.name)}
	for _, other := range g.tables {
		if slices.ContainsFunc(doomed, other.refersTo) {
			doomed, names = append(doomed, other), slices.Insert(names, 0, g.qualify(other.name))
		}
	}
	g.tables = slices.DeleteFunc(g.tables, func(other *table) bool { return slices.Contains(doomed, other) })
	return append(g.dropViews(doomed...), "DROP TABLE IF EXISTS "+strings.Join(names, ", "))
}

func (g *Generator) rename(t *table) []string {
	other, old, spare := pick(g, g.tables...), g.qualify(t.name), g.tableName()
	statements := append(g.dropViews(t, other), g.clear(spare))
	if other == t || g.oneIn(3) {
		t.name = spare
		return append(statements, fmt.Sprintf(pick(g, "RENAME TABLE %s TO %s", "ALTER TABLE %s RENAME TO %s"), old, g.qualify(spare)))
	}
	t.name, other.name = other.name, t.name
	return append(statements, fmt.Sprintf("RENAME TABLE %[1]s TO %[3]s, %[2]s TO %[1]s, %[3]s TO %[2]s", old, g.qualify(t.name), g.qualify(spare)))
}

// changeOnline adds a column as gh-ost or pt-online-schema-change would.
func (g *Generator) changeOnline(t *table) []string {
	if g.isParent(t) || len(t.columns) >= maxColumns {
		return nil
	}
	suffixes := pick(g, [2]string{"_gho", "_del"}, [2]string{"_new", "_old"})
	shadow, old := t.like("_"+t.name+suffixes[0]), "_"+t.name+suffixes[1]
	statements := append(g.dropViews(t), g.clear(shadow.name), g.clear(old),
		"CREATE TABLE "+g.qualify(shadow.name)+" LIKE "+g.qualify(t.name),
		g.alterTable(shadow, "ADD "+g.addColumn(shadow)),
		g.copyRows(t.name, shadow.name, t.written()),
		fmt.Sprintf("RENAME TABLE %[1]s TO %[2]s, %[3]s TO %[1]s", g.qualify(t.name), g.qualify(old), g.qualify(shadow.name)),
		"DROP TABLE "+g.qualify(old))
	shadow.name = t.name
	*t = *shadow
	return statements
}

func (g *Generator) truncate(t *table) []string {
	if g.isParent(t) || g.oneIn(2) {
		return []string{"TRUNCATE TABLE " + g.qualify(journal)}
	}
	return []string{pick(g, "TRUNCATE ", "TRUNCATE TABLE ") + g.qualify(t.name)}
}

func (g *Generator) trigger(t *table) []string {
	if len(t.triggers) > 0 && g.oneIn(2) {
		name := t.triggers[0]
		t.triggers = t.triggers[1:]
		return []string{"DROP TRIGGER " + g.qualify(name)}
	}
	name := g.newName("trigger")
	t.triggers = append(t.triggers, name)
	body := fmt.Sprintf(pick(g, "%s", "BEGIN %s; END"), "INSERT INTO "+journal+" VALUES ('"+name+"')")
	return []string{fmt.Sprintf("CREATE TRIGGER %s %s %s ON %s FOR EACH ROW %s",
		g.qualify(name), pick(g, "BEFORE", "AFTER"), pick(g, "INSERT", "UPDATE", "DELETE"), g.qualify(t.name), body)}
}

func (g *Generator) view(t *table) []string {
	name := g.newName("view")
	t.views = append(t.views, name)
	return []string{fmt.Sprintf("CREATE %sVIEW %s AS SELECT %s FROM %s WHERE id > %s",
		pick(g, "", "OR REPLACE "), g.qualify(name), g.list(t.columns[:g.between(1, len(t.columns))]), g.qualify(t.name), g.id())}
}
