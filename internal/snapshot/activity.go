package snapshot

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/binweave/binweave/internal/cluster"
)

var (
	usesTables = regexp.MustCompile(`(?i)\b(?:FROM|INSERT|REPLACE|UPDATE|TABLE|INDEX)\s`)
	movesTable = regexp.MustCompile(`(?i)\b(?:RENAME|EXCHANGE)\b`)

	errLongStatement = errors.New("a long statement is running")
)

// awaitCalm gives long statements a second to end. A FLUSH behind one makes all
// new statements on its tables wait for it, even after the FLUSH has given up.
func awaitCalm(s *cluster.Session) error {
	for n := 0; ; n++ {
		threads, err := s.Rows("SHOW FULL PROCESSLIST")
		i := slices.IndexFunc(threads, func(r cluster.Row) bool {
			seconds, _ := strconv.Atoi(r["Time"]) // an applier's is its lag
			return seconds >= 2 && r["User"] != "system user" && usesTables.MatchString(r["Info"])
		})
		if err != nil || i < 0 {
			return err
		} else if n == 10 {
			return fmt.Errorf("%w on %s, in thread %s, for %s s so far", errLongStatement, s, threads[i]["Id"], threads[i]["Time"])
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// mustStayInPlace is mustBeInPlace for one who asks often. That reads a list
// of all tables, so it is left out while no statement that moves one has run.
func (sch *schema) mustStayInPlace(s *cluster.Session) error {
	rows, err := s.Rows("SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_rename_table', 'Com_alter_table')")
	counts := fmt.Sprint(rows)
	if err != nil || len(rows) == 2 && sch.settledAt.Load() == counts {
		return err
	}
	threads, err := s.Rows("SHOW FULL PROCESSLIST") // a statement is counted when it begins
	if err == nil {
		err = sch.mustBeInPlace(s)
	}
	if err == nil && !slices.ContainsFunc(threads, func(r cluster.Row) bool { return movesTable.MatchString(r["Info"]) }) {
		sch.settledAt.Store(counts)
	}
	return err
}
