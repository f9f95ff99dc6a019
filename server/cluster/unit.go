package cluster

import (
	"errors"
	"fmt"
	"strings"

	"github.com/binweave/binweave/seqevent"

	"github.com/binweave/binweave/internal/mysql/sqltext"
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

func cutName(text string) (name, rest string) {
	if inner, ok := strings.CutPrefix(text, "`"); ok {
		for i := 0; i < len(inner); i++ {
			switch after := inner[i+1:]; {
			case inner[i] != '`':
			case strings.HasPrefix(after, "`"):
				i++
			case after == "" || after[0] == '.':
				return strings.ReplaceAll(inner[:i], "``", "`"), after
			}
		}
	}
	name, _, _ = strings.Cut(text, ".")
	return name, text[len(name):]
}
