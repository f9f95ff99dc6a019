package schema

import (
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Entry is what one statement changed. It is stored as JSON, so the tags in this file must not change.
type Entry struct {
	Databases []database   `json:"databases,omitempty"`
	Tables    []tableEntry `json:"tables,omitempty"`
}

type tableEntry struct {
	DB    string `json:"db"`
	Name  string `json:"name"`
	Table *table `json:"table"`
}

type database struct {
	Name string `json:"name"`
	// Charset is empty if it is not known. It is Presumed if it comes from an IF NOT EXISTS that may have done nothing.
	Charset  string `json:"charset,omitempty"`
	Presumed bool   `json:"presumed,omitempty"`
	// Whole is set if the catalog has seen it empty, and so knows of all its tables.
	Whole bool `json:"whole,omitempty"`
	Gone  bool `json:"gone,omitempty"`
}

// table is a definition, which never changes once it is in a catalog. Without
// Columns it is unknown, and the zero value is a table never heard of.
type table struct {
	Columns  []column     `json:"columns,omitempty"`
	Indexes  []index      `json:"indexes,omitempty"`
	Foreign  []foreignKey `json:"foreign,omitempty"`
	Triggers []string     `json:"triggers,omitempty"`
	Charset  string       `json:"charset,omitempty"`
	// Presumed is a character set that it took from a database where that is so.
	Presumed string `json:"presumed,omitempty"`
	// Doubtful is set if it comes from an IF NOT EXISTS that may have done nothing.
	Doubtful bool `json:"doubtful,omitempty"`
	// Source is the digest of the given definition from which it descends.
	Source string `json:"source,omitempty"`
	// Lost says why it is unknown.
	Lost   string `json:"lost,omitempty"`
	View   bool   `json:"view,omitempty"`
	Gone   bool   `json:"gone,omitempty"`
	Former former `json:"former,omitzero"`
}

type column struct {
	Name string        `json:"name"`
	Type rowcodec.Type `json:"type"`
	// Length is the characters of a Char or VarChar.
	Length   int    `json:"length,omitempty"`
	Unsigned bool   `json:"unsigned,omitempty"`
	Charset  string `json:"charset,omitempty"`
	// Members are in UTF-8 unless the column is binary, which JSON's strings could not hold.
	Members   [][]byte `json:"members,omitempty"`
	NotNull   bool     `json:"not_null,omitempty"`
	Generated bool     `json:"generated,omitempty"`
	Stored    bool     `json:"stored,omitempty"`
	Invisible bool     `json:"invisible,omitempty"`
}

const primary = "PRIMARY"

type index struct {
	Name   string `json:"name"`
	Parts  []part `json:"parts"`
	Unique bool   `json:"unique,omitempty"`
	// Implied is set if MySQL made it for a foreign key.
	Implied bool `json:"implied,omitempty"`
}

// part is a column of an index or, without a name, an expression.
type part struct {
	Column string `json:"column,omitempty"`
	Prefix int    `json:"prefix,omitempty"`
}

// foreignKey decides nothing, but is part of the digest in Source, which stored histories hold.
type foreignKey struct {
	Name     string `json:"name"`
	Cascades bool   `json:"cascades,omitempty"`
}

func (t *table) known() bool { return len(t.Columns) > 0 }

// neverSeen reports whether nothing is known of the table but, perhaps, its triggers.
func (t *table) neverSeen() bool { return !t.known() && t.Lost == "" && !t.Gone && !t.View }

func (t *table) clone() *table {
	c := *t
	c.Columns, c.Indexes = slices.Clone(t.Columns), slices.Clone(t.Indexes)
	c.Foreign, c.Triggers = slices.Clone(t.Foreign), slices.Clone(t.Triggers)
	for i := range c.Indexes {
		c.Indexes[i].Parts = slices.Clone(c.Indexes[i].Parts)
	}
	return &c
}

func (t *table) find(name string) int {
	return slices.IndexFunc(t.Columns, func(c column) bool { return strings.EqualFold(c.Name, name) })
}

// definitions is all definitions, by database.
type definitions map[string]databaseContents

type databaseContents struct {
	database
	tables map[string]*table
	// triggers gives the table of each, by its name in lower case.
	triggers map[string]string
	// renamed has the tables that have former names of columns.
	renamed map[string]bool
}

func (c definitions) table(o sqltext.Object) *table {
	if t := c[o.DB].tables[o.Table]; t != nil {
		return t
	}
	return &table{Gone: c[o.DB].Whole}
}

func (c definitions) open(name string) databaseContents {
	if c[name].tables == nil {
		c[name] = databaseContents{database{Name: name}, map[string]*table{}, map[string]string{}, map[string]bool{}}
	}
	return c[name]
}

// empty drops the tables. Their former names stay, for when the database is made again.
func (db databaseContents) empty() {
	clear(db.triggers)
	for name, t := range db.tables {
		if t.Former.IsZero() {
			delete(db.tables, name)
		} else {
			db.tables[name] = &table{Gone: true, Former: t.Former}
		}
	}
}

func (c definitions) apply(e Entry) {
	for _, d := range e.Databases {
		db := c.open(d.Name)
		if d.Gone {
			db.empty()
		}
		db.database = d
		c[d.Name] = db
	}
	for _, t := range e.Tables {
		for _, name := range c.table(sqltext.Object{DB: t.DB, Table: t.Name}).Triggers {
			delete(c[t.DB].triggers, name)
		}
	}
	for _, t := range e.Tables {
		db := c.open(t.DB)
		if t.Table == nil || t.Table.Gone && db.Whole && t.Table.Former.IsZero() {
			delete(db.tables, t.Name)
			continue
		}
		db.tables[t.Name] = t.Table
		if len(t.Table.Former.Columns) > 0 {
			db.renamed[t.Name] = true
		}
		for _, name := range t.Table.Triggers {
			db.triggers[name] = t.Name
		}
	}
}
