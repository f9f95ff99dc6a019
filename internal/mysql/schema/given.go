package schema

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// readGiven plays a script in UTF-8. What precedes any USE is in the database "".
func readGiven(text string, folds bool) definitions {
	given, db := definitions{}, ""
	for sql := range statements([]byte(strings.ReplaceAll(text, "\r\n", "\n"))) {
		s := &Statement{SQL: string(sql), DB: db}
		// A string where the first name belongs shows a dump made under ANSI_QUOTES.
		r := sqltext.NewTokens(sql, 0)
		r.TakeAll("USE", "CREATE", "ALTER", "DROP", "TABLE", "DATABASE", "IF", "NOT", "EXISTS")
		if r.AtText() {
			s.Session.SQLMode = sqltext.ModeANSIQuotes
		}
		if r = sqltext.NewTokens(sql, s.Session.SQLMode); r.Take("USE") {
			db = r.Name()
		} else {
			given.apply(follow(given, nil, s, folds))
		}
	}
	return given
}

// givenTable returns the given definition of a table, or nil.
func (c definitions) givenTable(o sqltext.Object) *table {
	t := c.table(o)
	if !t.known() {
		t = c.table(sqltext.Object{Table: o.Table})
	}
	if !t.known() {
		return nil
	}
	t = t.clone()
	digest := sha256.Sum256(t.marshal())
	t.Source, t.Doubtful = hex.EncodeToString(digest[:8]), false
	return t
}

// statements splits a script as the mysql client does.
func statements(script []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		delimiter := []byte(";")
		for len(script) > 0 {
			r := sqltext.NewTokens(script, 0)
			if _, to := r.Span(); r.At("DELIMITER") {
				var line []byte
				line, script, _ = bytes.Cut(script[to:], []byte("\n"))
				if words := bytes.Fields(line); len(words) > 0 {
					delimiter = words[0]
				}
				continue
			}
			end := len(script)
			for ; !r.Done(); r.Next() {
				from, to := r.Span()
				if c := script[from]; c == '\'' || c == '"' || c == '`' {
					continue
				}
				// It may start inside a token, as in END$$, and end after it.
				if i := bytes.Index(script[from:min(to+len(delimiter)-1, len(script))], delimiter); i >= 0 {
					end = from + i
					break
				}
			}
			if !yield(script[:end]) {
				return
			}
			script = script[min(end+len(delimiter), len(script)):]
		}
	}
}
