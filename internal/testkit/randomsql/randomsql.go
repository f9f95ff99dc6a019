// Package randomsql makes up schemas, DDL and transactions for tests on real servers.
//
//   - A seed and a version always give the same statements.
//   - It never sees the server. A statement whose success depends on the rows is
//     the last of its step, and nothing later relies on it. Tables are also dropped
//     and made anew all the time, so the effect of any other refusal passes.
//   - Nothing in it may turn out otherwise on a replica, and no view is left broken.
//
// A Generator serves one goroutine. Those that share a server need a database each.
package randomsql

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

const (
	minTables, maxTables = 3, 7
	// journal is a table without a key that the triggers write to.
	journal = "journal"
)

// Generator holds what it takes the database to be.
type Generator struct {
	rand   *rand.Rand
	db     string
	major  int
	tables []*table
	// serial numbers the names that are never used again.
	serial int
	// ansi and bare say how the present step writes names: in double quotes, and without their database.
	ansi, bare bool
}

// New returns a generator for one database, which its first step creates, on a server of a version such as "8.4.2".
func New(seed uint64, db string, version string) *Generator {
	major, _ := strconv.Atoi(strings.Split(version, ".")[0])
	if version == "" {
		major = 8
	}
	return &Generator{rand: rand.New(rand.NewPCG(seed, 0)), db: db, major: major}
}

// Next returns the statements of one step, to be run in order in one session, new
// or not: a ROLLBACK of what may be left, its settings, and then a transaction or a change of the schema. After
// a refusal the caller may go on with the step or drop the rest of it.
func (g *Generator) Next() []string { return g.next(true) }

// NextRows is Next for a time in which the schema must stay as it is, once it has tables.
func (g *Generator) NextRows() []string { return g.next(false) }

func (g *Generator) next(defines bool) []string {
	g.ansi, g.bare = g.oneIn(8), g.serial > 0 && g.oneIn(2)
	mode := "ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION"
	if g.ansi {
		mode += ",ANSI_QUOTES"
	}
	step := []string{"ROLLBACK", fmt.Sprintf("SET NAMES utf8mb4, sql_mode = '%s', time_zone = '%s', explicit_defaults_for_timestamp = ON",
		mode, pick(g, "+00:00", "+08:00", "-03:30"))}
	if g.bare {
		step = append(step, "USE "+g.quote(g.db))
	}
	switch {
	case g.serial == 0:
		g.serial++
		return append(step, "CREATE DATABASE IF NOT EXISTS "+g.quote(g.db)+g.charset(),
			"CREATE TABLE IF NOT EXISTS "+g.qualify(journal)+" (fired VARCHAR(40) CHARSET utf8mb4)")
	case len(g.tables) == 0 || defines && len(g.tables) < minTables:
		return append(step, g.createTable()...)
	case defines && g.oneIn(4):
		return append(step, g.definition()...)
	}
	return append(step, g.transaction()...)
}

func (g *Generator) oneIn(n int) bool { return g.rand.IntN(n) == 0 }

// between includes both ends.
func (g *Generator) between(low, high int) int { return low + g.rand.IntN(high-low+1) }

func pick[T any](g *Generator, choices ...T) T { return choices[g.rand.IntN(len(choices))] }

// pickIf returns one of those that suit, or nil.
func pickIf[T any](g *Generator, choices []*T, suits func(*T) bool) *T {
	choices = slices.DeleteFunc(slices.Clone(choices), func(x *T) bool { return !suits(x) })
	if len(choices) == 0 {
		return nil
	}
	return pick(g, choices...)
}

func (g *Generator) quote(name string) string {
	mark := "`"
	if g.ansi {
		mark = `"`
	}
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}

func (g *Generator) qualify(name string) string {
	if g.bare {
		return g.quote(name)
	}
	return g.quote(g.db) + "." + g.quote(name)
}

func (g *Generator) list(columns []*column) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = g.quote(c.name)
	}
	return strings.Join(names, ", ")
}

var names = []string{
	"a", "b", "c", "d", "e", "f", "g", "h", "orders", "items", "note", "total", "Mixed",
	"select", "key", "first", "after", "partition", "two words", "back`tick", "it's", `say "so"`, "a.b", "größe", "订单", "1e3", "50%", "x;y", "/*z*/",
}

// freeName returns one that may have been in use before.
func (g *Generator) freeName(taken func(string) bool) string {
	for {
		if name := pick(g, names...); !taken(name) {
			return name
		}
	}
}

func (g *Generator) newName(prefix string) string {
	g.serial++
	return prefix + pick(g, "_", "_", " ", "é") + strconv.Itoa(g.serial)
}
