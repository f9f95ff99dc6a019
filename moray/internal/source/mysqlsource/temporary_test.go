package mysqlsource

import (
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/schema"
)

func TestWhichEventsShowARealTable(t *testing.T) {
	for _, c := range []struct {
		sql    string
		logged binlog.Session
		want   bool
	}{
		{"TRUNCATE t", binlog.Session{UTF8MB4: 255}, true},
		{"TRUNCATE t", binlog.Session{}, false},                                                 // MySQL 5.7
		{"TRUNCATE t", binlog.Session{UTF8MB4: 255, ListsDatabases: true, HasXID: true}, false}, // that of a temporary table has an XID too
		{"ALTER TABLE t DROP v", binlog.Session{ListsDatabases: true}, false},
		{"ALTER TABLE t DROP v", binlog.Session{ListsDatabases: true, HasXID: true}, true},
		{"DROP INDEX i ON t", binlog.Session{}, false},
		{"ALTER TABLE t DROP PARTITION p", binlog.Session{}, true},
		{"ALTER TABLE t COMMENT 'partition'", binlog.Session{}, false},
		{"ANALYZE TABLE t", binlog.Session{}, true},
	} {
		if got := showsRealTable(schema.Describe(&schema.Statement{SQL: c.sql}), c.logged); got != c.want {
			t.Errorf("%s with %+v: got %t", c.sql, c.logged, got)
		}
	}
}
