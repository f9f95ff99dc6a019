package randomsql

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ids are few, so that statements meet each other's rows.
const ids = 30

func (g *Generator) id() string { return strconv.Itoa(g.between(1, ids)) }

func (g *Generator) transaction() []string {
	statements := []string{"BEGIN"}
	for range pick(g, 1, 1, 2, 3, 6) {
		some := g.write(pick(g, g.tables...))
		if g.oneIn(25) {
			some = slices.Concat([]string{"SAVEPOINT s"}, some, []string{"ROLLBACK TO s"})
		}
		statements = append(statements, some...)
	}
	if g.oneIn(25) {
		return append(statements, "ROLLBACK")
	}
	return append(statements, "COMMIT")
}

// write says IGNORE, so that a row that collides does not cost the others.
func (g *Generator) write(t *table) []string {
	name := g.qualify(t.name)
	where := pick(g, " WHERE id = "+g.id(), " WHERE id >= "+g.id()+" ORDER BY id LIMIT 1", " WHERE id % 5 = "+strconv.Itoa(g.rand.IntN(5)))
	switch g.rand.IntN(10) {
	case 0, 1:
		return []string{"DELETE IGNORE FROM " + name + where}
	case 2: // each row takes the key that another has just left
		return []string{"UPDATE IGNORE " + name + pick(g, " SET id = id + 1 WHERE id < "+g.id()+" ORDER BY id DESC", " SET id = "+g.id()+where)}
	case 3:
		return g.swap(t)
	case 4, 5, 6:
		return []string{"UPDATE IGNORE " + name + " SET " + g.assignment(t) + pick(g, "", ", "+g.assignment(t)) + where}
	}
	return []string{g.insert(t, pick(g, 1, 1, 3, 10))}
}

func (g *Generator) value(c *column) string {
	switch {
	case c.nullable && g.oneIn(6):
		return "NULL"
	case c.parent != nil:
		return fmt.Sprintf("(SELECT MAX(id) FROM %s AS parent WHERE id <= %s)", g.qualify(c.parent.name), g.id())
	}
	return c.value()
}

func (g *Generator) assignment(t *table) string {
	c := pick(g, t.written()...)
	if c.sql == "JSON" && g.oneIn(2) { // which a source may log as a partial update
		return fmt.Sprintf(pick(g, "%s = JSON_SET(%[1]s, '$.a', 'b')", "%s = JSON_REMOVE(%[1]s, '$.a')"), g.quote(c.name))
	}
	return g.quote(c.name) + " = " + g.value(c)
}

func (g *Generator) insert(t *table, count int) string {
	columns := slices.DeleteFunc(t.written(), func(c *column) bool { return c != t.id && g.oneIn(10) })
	var rows []string
	for len(rows) < count {
		values := make([]string, len(columns))
		for i, c := range columns {
			values[i] = g.value(c)
		}
		rows = append(rows, "("+strings.Join(values, ", ")+")")
		if g.oneIn(5) { // twins, where no key forbids them
			rows = append(rows, rows[len(rows)-1])
		}
	}
	into := "INTO " + g.qualify(t.name) + " (" + g.list(columns) + ") VALUES " + strings.Join(rows, ", ")
	if g.oneIn(5) && !g.isParent(t) {
		return "REPLACE " + into
	} else if g.oneIn(5) {
		return "INSERT IGNORE " + into + " ON DUPLICATE KEY UPDATE " + g.assignment(t)
	}
	return "INSERT IGNORE " + into
}

// swap has the first and the last row trade a unique value, or else their ids, by way of a third.
func (g *Generator) swap(t *table) []string {
	update := "UPDATE IGNORE " + g.qualify(t.name) + " SET "
	statements := []string{"SELECT IFNULL(MIN(id), 0), IFNULL(MAX(id), 0) INTO @first, @last FROM " + g.qualify(t.name)}
	c := pickIf(g, t.written(), func(c *column) bool { return c.unique && c != t.id })
	if c == nil {
		return append(statements, update+"id = 1000 WHERE id = @first", update+"id = @first WHERE id = @last", update+"id = @last WHERE id = 1000")
	}
	read := "(SELECT " + g.quote(c.name) + " FROM " + g.qualify(t.name) + " WHERE id = "
	update += g.quote(c.name) + " = "
	return append(statements, "SET @a = "+read+"@first LIMIT 1), @b = "+read+"@last LIMIT 1)",
		update+g.value(c)+" WHERE id = @first", update+"@a WHERE id = @last", update+"@b WHERE id = @first")
}
