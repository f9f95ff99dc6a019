package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/seqevent"
)

// IsUsers reports a database that is neither MySQL's nor binweave's.
func IsUsers(db string) bool {
	return !slices.Contains([]string{"mysql", "sys", "information_schema", "performance_schema", seqevent.Schema}, strings.ToLower(db))
}

// Databases lists the users' databases, sorted.
func (s *Session) Databases() ([]string, error) {
	all, err := s.Column("SHOW DATABASES")
	slices.Sort(all)
	return slices.DeleteFunc(all, func(db string) bool { return !IsUsers(db) }), err
}

// Tables lists a database's tables, sorted and without views.
func (s *Session) Tables(db string) ([]string, error) {
	all, err := s.Column("SHOW FULL TABLES FROM " + Name(db) + " WHERE Table_type = 'BASE TABLE'")
	slices.Sort(all)
	return all, err
}

// Contents lists the users' databases, each followed by its tables.
func (s *Session) Contents() (all []seqevent.Unit, err error) {
	databases, err := s.Databases()
	for _, db := range databases {
		tables, err := s.Tables(db)
		if err != nil && !Failed(err, mysql.ER_BAD_DB_ERROR) {
			return nil, err
		}
		for _, table := range append([]string{""}, tables...) {
			all = append(all, seqevent.Unit{DB: db, Table: table})
		}
	}
	return all, err
}

// ParseUnit reads DB or DB.TABLE. A name that has a dot needs backquotes.
func ParseUnit(typed string) (u seqevent.Unit, err error) {
	u.DB, typed = cutName(strings.TrimSpace(typed))
	table, dotted := strings.CutPrefix(typed, ".")
	u.Table, typed = cutName(table)
	switch {
	case u.DB == "" || dotted && u.Table == "" || typed != "":
		return u, errors.New("name a database or a table as DB or DB.TABLE, with backquotes around a name that has a dot")
	case !IsUsers(u.DB):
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

// Fold spells a unit as the server's binlog does.
func (s *Session) Fold(u seqevent.Unit) seqevent.Unit {
	if s.FoldsCase {
		return seqevent.Unit{DB: strings.ToLower(u.DB), Table: strings.ToLower(u.Table)}
	}
	return u
}
