package mysqlsink

import (
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
)

// catalog is what the sink has read of the target's schema since its last DDL.
type catalog struct {
	conflicts []config.Conflict
	foldsCase bool

	layouts map[sqltext.Object]*layout
	plans   rowformat.Cache[*plan]
	// foreignKeys is nil until read, and lists each under both of its tables.
	foreignKeys map[sqltext.Object][]*foreignKey
	linked      map[sqltext.Object]*linkedTables
}

type foreignKey struct {
	name                        string
	child, parent               sqltext.Object
	childColumns, parentColumns []string
	cascades                    [change.Delete + 1]bool
}

// linkedTables is a table with all that foreign keys join to it.
type linkedTables struct {
	key uint64
	// serial is set once a change has come whose keys cannot all be known. From
	// then on all transactions on these tables share one key.
	serial bool
}

// invalidate drops what DDL may have changed. A target without foreign keys is not asked for them again unless it may have got one.
func (c *catalog) invalidate(sql string) {
	c.layouts, c.plans, c.linked = nil, nil, nil
	if len(c.foreignKeys) > 0 || strings.Contains(strings.ToUpper(sql), "REFERENCES") {
		c.foreignKeys = nil
	}
}

func (c *catalog) fold(db, table string) sqltext.Object {
	return sqltext.Object{DB: db, Table: table}.Fold(c.foldsCase)
}

func (c *catalog) layout(control *session, db, table string) (*layout, error) {
	name := c.fold(db, table)
	if l := c.layouts[name]; l != nil {
		return l, nil
	}
	l, err := readLayout(control, name.DB, name.Table)
	if err != nil {
		return nil, err
	}
	if err := c.choosePolicy(l); err != nil {
		return nil, err
	}
	if err := c.readForeignKeys(control); err != nil {
		return nil, err
	}
	if c.layouts == nil {
		c.layouts, c.linked = map[sqltext.Object]*layout{}, map[sqltext.Object]*linkedTables{}
	}
	c.linkRelatives(name, &linkedTables{key: hashText(name.DB, name.Table)})
	l.linked, c.layouts[name] = c.linked[name], l
	for _, k := range c.foreignKeys[name] {
		if k.child == name {
			l.link(k, k.childColumns, index{})
		}
		if k.parent == name {
			l.link(k, k.parentColumns, index{cascades: k.cascades})
		}
	}
	return l, nil
}

func (c *catalog) choosePolicy(l *layout) error {
	l.policy.Policy = config.ConflictStop
	if i := slices.IndexFunc(c.conflicts, func(x config.Conflict) bool {
		return pattern.Patterns{List: x.Tables, FoldsCase: c.foldsCase}.Match(l.DB, l.Name)
	}); i >= 0 {
		l.policy = c.conflicts[i]
	}
	l.version = l.Find(l.policy.Column)
	if l.policy.Policy == config.ConflictNewest && (l.version < 0 || l.Key == nil) {
		return change.Haltf(binlog.GTID{}, l.String(), "the policy newest needs a key and the column %s; give the table another policy under conflicts", l.policy.Column)
	}
	return nil
}

// linkRelatives gives a table, and all that foreign keys join to it, one linkedTables, unless they have one.
func (c *catalog) linkRelatives(name sqltext.Object, f *linkedTables) {
	if c.linked[name] == nil {
		c.linked[name] = f
		for _, k := range c.foreignKeys[name] {
			c.linkRelatives(k.child, f)
			c.linkRelatives(k.parent, f)
		}
	}
}

func (l *layout) link(k *foreignKey, columns []string, x index) {
	x.space = hashText(k.child.DB, k.child.Table, "", k.name)
	for _, name := range columns {
		if i := l.Find(name); i >= 0 {
			x.parts = append(x.parts, part{column: i})
		}
	}
	l.links = append(l.links, x)
}

// Joined on the server, these two are very slow before MySQL 8.0.
const (
	selectForeignKeys = "SELECT table_schema AS db, table_name AS tbl, constraint_name AS name, column_name AS col, " +
		"referenced_table_schema AS parent_db, referenced_table_name AS parent, referenced_column_name AS parent_col " +
		"FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL ORDER BY ordinal_position"
	selectRules = "SELECT constraint_schema AS db, table_name AS tbl, constraint_name AS name, update_rule AS on_update, delete_rule AS on_delete " +
		"FROM information_schema.referential_constraints"
)

func (c *catalog) readForeignKeys(control *session) error {
	if c.foreignKeys != nil {
		return nil
	}
	columns, err := control.Rows(selectForeignKeys)
	if err != nil {
		return err
	}
	byTable, byName := map[sqltext.Object][]*foreignKey{}, map[[3]string]*foreignKey{}
	for _, r := range columns {
		id := [3]string{r["db"], r["tbl"], r["name"]}
		k := byName[id]
		if k == nil {
			k = &foreignKey{name: r["name"], child: c.fold(r["db"], r["tbl"]), parent: c.fold(r["parent_db"], r["parent"])}
			byName[id], byTable[k.child] = k, append(byTable[k.child], k)
			if k.parent != k.child {
				byTable[k.parent] = append(byTable[k.parent], k)
			}
		}
		k.childColumns, k.parentColumns = append(k.childColumns, r["col"]), append(k.parentColumns, r["parent_col"])
	}
	rules, err := control.Rows(selectRules)
	if err != nil {
		return err
	}
	acts := func(rule string) bool { return rule != "RESTRICT" && rule != "NO ACTION" }
	for _, r := range rules {
		if k := byName[[3]string{r["db"], r["tbl"], r["name"]}]; k != nil {
			k.cascades[change.Update], k.cascades[change.Delete] = acts(r["on_update"]), acts(r["on_delete"])
		}
	}
	c.foreignKeys = byTable
	return nil
}
