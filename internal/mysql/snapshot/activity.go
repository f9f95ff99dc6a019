package snapshot

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/binweave/binweave/internal/mysql/conn"
)

var movesTable = regexp.MustCompile(`(?i)\b(?:RENAME|EXCHANGE)\b`)

// mustStayInPlace is mustBeInPlace for one who asks often. That reads a list
// of all tables, so it is left out while no statement that moves one has run.
func (sch *schema) mustStayInPlace(s *conn.Session) error {
	rows, err := s.Rows("SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_rename_table', 'Com_alter_table')")
	counts := fmt.Sprint(rows)
	if err != nil || len(rows) == 2 && sch.settledAt.Load() == counts {
		return err
	}
	threads, err := s.Rows("SHOW FULL PROCESSLIST") // a statement is counted when it begins
	if err == nil {
		err = sch.mustBeInPlace(s)
	}
	if err == nil && !slices.ContainsFunc(threads, func(r conn.Row) bool { return movesTable.MatchString(r["Info"]) }) {
		sch.settledAt.Store(counts)
	}
	return err
}
