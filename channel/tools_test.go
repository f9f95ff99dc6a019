package channel

import (
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

func TestWhatTheUsualToolsWrite(t *testing.T) {
	const (
		replace = "REPLACE INTO `percona`.`checksums` (db, tbl, chunk, chunk_index, lower_boundary, upper_boundary, this_cnt, this_crc) SELECT "
		update  = "UPDATE `percona`.`checksums` SET chunk_time = '0.0012', master_crc = 'a1', master_cnt = '3'"
		ofOwn   = " WHERE db = 'binweave' AND tbl = 't'"
	)
	for _, c := range []struct {
		sql         string
		flags       record.Flags
		replacement string
	}{
		{sql: replace + `'shop', 't', '1', 'PRIMARY', 'a\', b', '9', COUNT(*) AS cnt, '0' FROM shop.t`},
		{sql: update + " WHERE db = 'shop' AND tbl = 't' AND chunk = '1'"},
		{sql: "DELETE FROM `percona`.`checksums` WHERE db = 'shop' AND tbl = 't'"},
		{sql: replace + "'binweave', 't', '1', NULL, NULL, NULL, COUNT(*), '0' FROM binweave.t", replacement: replace + "'binweave', 't', '1', NULL, NULL, NULL, 0, '0'"},
		{sql: replace + "'mysql', 'rds_x', 1, NULL, NULL, NULL, COUNT(*), '0' FROM mysql.rds_x", replacement: replace + "'mysql', 'rds_x', 1, NULL, NULL, NULL, 0, '0'"},
		{sql: update + ofOwn + " AND chunk = '1'", replacement: update + ", this_crc = 'a1', this_cnt = '3'" + ofOwn + " AND chunk = '1'"},
		{sql: "DELETE FROM `percona`.`checksums`" + ofOwn, replacement: "DELETE FROM `percona`.`checksums`" + ofOwn},
		{sql: "DELETE FROM `percona`.`checksums` WHERE db = 'shop' AND tbl = 't' OR shop.f()", flags: record.Statement},
		{sql: "REPLACE INTO percona.checksums SELECT * FROM shop.t", flags: record.Statement},
		{sql: "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,17) ON DUPLICATE KEY UPDATE value = 17", flags: record.Blank},
		{sql: "DELETE FROM mysql.rds_sysinfo where name = 'innodb_txn_key'", flags: record.Blank},
		{sql: "INSERT INTO shop.rds_heartbeat2 VALUES (1)", flags: record.Statement},
		{sql: "UPDATE mysql.rds_sysinfo s, shop.t t SET s.value = 1, t.v = 1", flags: record.Statement},
	} {
		var x effects
		x.statement(binlog.StepStatement, binlog.Query{SQL: []byte(c.sql)})
		if flags, violation := x.summary(); flags != c.flags || violation != "" || x.replacement != c.replacement {
			t.Errorf("%s\ngot flags %b, %q, %q", c.sql, flags, violation, x.replacement)
		}
	}
}
