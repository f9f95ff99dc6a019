package preflight

import (
	"fmt"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// journalTable is a node's own, unlogged record of an exchange. It has a row for each object that was
// created there, but for those in a database that was. A last row of kindGTIDs says that all nodes have all rows.
const (
	journalTable = "binweave.setup_copies"
	kindGTIDs    = "GTIDS"
)

var createJournal = []string{
	"SET sql_log_bin = 0",
	"CREATE DATABASE IF NOT EXISTS binweave",
	"CREATE TABLE IF NOT EXISTS " + journalTable + ` (
  id   INT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  kind VARCHAR(16) NOT NULL,
  db   VARCHAR(64) NOT NULL,
  name MEDIUMTEXT NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin`,
}

type journal struct {
	objects []object
	// gtids is the set at which the copies stand, and nil until they are complete.
	gtids *binlog.GTIDSet
}

func readJournal(s *conn.Session) (j journal, _ error) {
	rows, err := s.Rows("SELECT kind, db, name FROM " + journalTable + " ORDER BY id")
	if conn.Gone(err) {
		return j, nil
	}
	for _, row := range rows {
		if row["kind"] != kindGTIDs {
			j.objects = append(j.objects, object{row["kind"], row["db"], row["name"]})
		} else if j.gtids, err = binlog.ParseGTIDSet(row["name"]); err != nil {
			return j, fmt.Errorf("%s of %s: %w", journalTable, s, err)
		}
	}
	return j, err
}

func writeJournal(s *conn.Session, o object) error {
	return s.Exec(fmt.Sprintf("INSERT INTO %s (kind, db, name) VALUES (%s, %s, %s)", journalTable, sqltext.Quote(o.kind), sqltext.Quote(o.db), sqltext.Quote(o.name)))
}

// undo returns the SQL that removes the copies.
func (j journal) undo() string {
	statements := []string{"SET sql_log_bin = 0, foreign_key_checks = 0;"}
	for _, o := range j.objects {
		statements = append(statements, "DROP "+o.kind+" IF EXISTS "+o.sqlName()+";")
	}
	return strings.Join(append(statements, "DROP TABLE "+journalTable+";"), " ")
}
