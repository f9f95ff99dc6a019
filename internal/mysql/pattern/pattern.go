// Package pattern matches tables against a flow's patterns.
//
// The copies that gh-ost and pt-online-schema-change make of a table match
// whatever that table does, so a swap is filtered, masked and routed as it is.
package pattern

import (
	"path"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// StateDB is the database in which Moray keeps its own tables on a target.
const StateDB = "moray"

// Base returns the table of which this one is named as a copy, or else the name itself.
func Base(table string) string { return sqltext.CopiedTable(table) }

// Pattern matches tables. In both parts * stands for any text and ? for one
// character, and a backslash makes the next character plain.
type Pattern struct {
	DB    string `json:"db"`
	Table string `json:"table"`
}

// Patterns is a list of which any may match.
type Patterns struct {
	List []Pattern
	// FoldsCase is set for names from a server that ignores their letter case.
	FoldsCase bool
}

// Match reports whether a table matches. The empty table stands for the
// database, which matches if any of its tables may.
func (p Patterns) Match(db, table string) bool {
	base := Base(table)
	return slices.ContainsFunc(p.List, func(x Pattern) bool {
		return p.glob(x.DB, db) && (table == "" || p.glob(x.Table, table) || p.glob(x.Table, base))
	})
}

// Whole reports whether every table of a database matches.
func (p Patterns) Whole(db string) bool {
	return slices.ContainsFunc(p.List, func(x Pattern) bool { return x.Table == "*" && p.glob(x.DB, db) })
}

// plain takes from path.Match what it has beyond * and ?. No name holds a zero byte.
var (
	plainPattern = strings.NewReplacer(`\[`, `\[`, `\\`, `\\`, "[", `\[`, "/", "\x00")
	plainName    = strings.NewReplacer("/", "\x00")
)

func (p Patterns) glob(pattern, name string) bool {
	if p.FoldsCase {
		pattern, name = strings.ToLower(pattern), strings.ToLower(name)
	}
	matched, _ := path.Match(plainPattern.Replace(pattern), plainName.Replace(name))
	return matched
}

// Selection is the tables that a flow carries.
type Selection struct{ include, exclude Patterns }

// Select returns the tables that match include, or all if it is empty, less those that match exclude.
func Select(include, exclude []Pattern, foldsCase bool) Selection {
	return Selection{Patterns{include, foldsCase}, Patterns{exclude, foldsCase}}
}

// Has reports whether a table is carried or, for the empty table, any of its database may be.
func (s Selection) Has(db, table string) bool {
	return sqltext.IsUserDatabase(db) && db != StateDB && (len(s.include.List) == 0 || s.include.Match(db, table)) &&
		!s.exclude.Whole(db) && (table == "" || !s.exclude.Match(db, table))
}

// HasAll reports whether all the tables of a database are carried, whatever their names.
func (s Selection) HasAll(db string) bool { return s.HasPrograms(db) && !s.exclude.Match(db, "") }

// HasPrograms reports whether a database's routines and events are carried.
func (s Selection) HasPrograms(db string) bool {
	return s.Has(db, "") && (len(s.include.List) == 0 || s.include.Whole(db))
}
