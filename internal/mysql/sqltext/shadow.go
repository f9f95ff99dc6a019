package sqltext

import (
	"regexp"
	"strings"
)

// gh-ost and pt-online-schema-change name the tables that they make after the one that they alter.
var shadowName = regexp.MustCompile(`(?s)^_(?:(.+?)(?:_\d{14})?_del|(.+)_gho|_*(.+)_(?:new|old))$`)

// CopiedTable returns the table of which this one is named as a copy, or else the name itself.
func CopiedTable(table string) string {
	if strings.HasPrefix(table, "_") {
		if m := shadowName.FindStringSubmatch(table); m != nil {
			return m[1] + m[2] + m[3]
		}
	}
	return table
}

// MigratedTable is CopiedTable, and also knows gh-ost's changelog and checkpoint tables, which are no copies.
func MigratedTable(table string) string {
	if name, isHelper := strings.CutPrefix(table, "_"); isHelper && (strings.HasSuffix(name, "_ghc") || strings.HasSuffix(name, "_ghk")) && len(name) > len("_ghc") {
		return name[:len(name)-len("_ghc")]
	}
	return CopiedTable(table)
}
