package handoff

import (
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// reference is a name that a definition uses: a table or a view, or else a routine.
type reference struct {
	sqltext.Object
	isRoutine bool
}

// references lists what a view or a stored program of a database may use, from its text. It goes by where a name
// stands, and so also lists built-in functions and the like: the caller must look each up. The strings in a
// program that prepares statements are read as SQL too.
func references(sql, db string, sqlMode uint64) (found []reference) {
	t := sqltext.NewTokens([]byte(sql), sqlMode)
	// inList says, for each open parenthesis, whether a comma is followed by a table.
	inList := []bool{false}
	var texts []string
	var wantsTable, prepares bool
	for !t.Done() {
		list, wanted := &inList[len(inList)-1], wantsTable
		wantsTable = false
		switch {
		case t.Take("("):
			inList, wantsTable = append(inList, wanted), wanted
		case t.Take(")"):
			inList = inList[:max(1, len(inList)-1)]
		case t.Take(","):
			wantsTable = *list
		case t.Take("FROM", "JOIN", "STRAIGHT_JOIN", "UPDATE", "TABLE", "TABLES"):
			*list, wantsTable = true, true
		case t.Take("INSERT", "REPLACE", "TRUNCATE", "USING"):
			if !t.At("(") { // or else it is a function, or a join's columns
				*list, wantsTable = true, true
			}
		case t.Take("INTO", "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "IF", "NOT", "EXISTS"):
			wantsTable = wanted
		case t.Take("KEY", "FOR"):
			if t.Take("UPDATE") { // ON DUPLICATE KEY UPDATE, or a locking read
				*list = false
			}
			t.Take("JOIN", "ORDER", "GROUP") // of an index hint
		case t.Take(";", "SELECT", "SET", "WHERE", "VALUES", "GROUP", "ORDER", "HAVING", "LIMIT", "WINDOW", "BEGIN"):
			*list = false
		case t.Take("PREPARE"):
			prepares = true
		case t.Take("CALL"):
			found = append(found, reference{t.Table(db).Object, true})
		case t.AtName():
			if name := t.Table(db).Object; wanted || t.At("(") {
				found = append(found, reference{name, !wanted})
			}
		case t.AtText():
			text, _ := t.Text()
			texts = append(texts, text)
		default:
			t.Next()
		}
	}
	if prepares {
		found = append(found, references(strings.Join(texts, ";"), db, sqlMode)...)
	}
	return found
}

// lexerMode returns the bits of an sql_mode that change how text splits into tokens.
func lexerMode(sqlMode string) (bits uint64) {
	const noBackslashEscapes = 1 << 20
	if strings.Contains(sqlMode, "ANSI_QUOTES") {
		bits |= sqltext.ModeANSIQuotes
	}
	if strings.Contains(sqlMode, "NO_BACKSLASH_ESCAPES") {
		bits |= noBackslashEscapes
	}
	return bits
}
