package pattern

import "strings"

// Migrated returns the table for whose online schema change this one is named, or else the name
// itself. Unlike Base it knows gh-ost's changelog and checkpoint tables, which are no copies.
func Migrated(table string) string {
	if name, isHelper := strings.CutPrefix(table, "_"); isHelper && (strings.HasSuffix(name, "_ghc") || strings.HasSuffix(name, "_ghk")) && len(name) > len("_ghc") {
		return name[:len(name)-len("_ghc")]
	}
	return Base(table)
}
