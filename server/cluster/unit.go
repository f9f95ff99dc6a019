package cluster

import (
	"errors"
	"fmt"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

// ParseUnit reads DB or DB.TABLE. A name that has a dot needs backquotes.
func ParseUnit(typed string) (u seqevent.Unit, err error) {
	u.DB, typed = cutName(strings.TrimSpace(typed))
	table, dotted := strings.CutPrefix(typed, ".")
	u.Table, typed = cutName(table)
	switch {
	case u.DB == "" || dotted && u.Table == "" || typed != "":
		return u, errors.New("name a database or a table as DB or DB.TABLE, with backquotes around a name that has a dot")
	case !sqltext.IsUserDatabase(u.DB):
		return u, fmt.Errorf("%s belongs to each node itself; name one of your own databases", u.DB)
	}
	return u, nil
}

// cutName takes a name in backquotes, or else all up to a dot: on a command line, my-shop needs no quotes.
func cutName(text string) (name, rest string) {
	tokens := sqltext.NewTokens([]byte(text), 0)
	name = tokens.Name()
	if rest, quoted := strings.CutPrefix(text, sqltext.QuoteName(name)); quoted && (rest == "" || rest[0] == '.') {
		return name, rest
	}
	name, _, _ = strings.Cut(text, ".")
	return name, text[len(name):]
}
