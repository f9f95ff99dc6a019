package mysqlsink

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

// Bits of sql_mode that one of MySQL 5.7 and 8.0 refuses.
const (
	modesGoneIn80  = 0x1003ff00
	modesSince80   = 1 << 32
	utf8mb4General = 45
)

// acceptsAnyTable lifts the target's rules for new tables, as a replica's applier does. A table
// that names no engine must not get one that lacks transactions and foreign keys.
const acceptsAnyTable = "default_storage_engine = IF(@@default_storage_engine IN ('RocksDB', 'ndbcluster'), @@default_storage_engine, 'InnoDB') " +
	"/*!80013 , sql_require_primary_key = 0 */ /*!80400 , restrict_fk_on_non_standard_key = 0 */"

// sessionOf returns the statement that gives a session the settings of another's DDL.
func sessionOf(st *change.Statement, zone string, version int) string {
	from := st.Session
	mode := from.SQLMode &^ modesGoneIn80
	if version < 80000 {
		mode = from.SQLMode &^ modesSince80
	}
	sql := fmt.Sprintf("SET sql_mode = %d, time_zone = %s, lc_time_names = %d, foreign_key_checks = %t, explicit_defaults_for_timestamp = %t, "+
		"auto_increment_increment = %d, auto_increment_offset = %d, timestamp = %d.%06d, lock_wait_timeout = 60, %s",
		mode, sqltext.Quote(zone), from.Locale, !from.NoForeignKeyChecks, !from.ImplicitTimestamps,
		max(from.Increment, 1), max(from.Offset, 1), from.Micros/1e6, from.Micros%1e6, acceptsAnyTable)
	if version >= 80011 {
		sql += fmt.Sprint(", default_collation_for_utf8mb4 = ", cmp.Or(from.UTF8MB4, utf8mb4General))
	}
	if st.Raw == "" {
		from.Client = 0
	}
	for _, v := range []struct {
		name string
		id   int
	}{{"character_set_client", from.Client}, {"collation_connection", from.Connection}, {"collation_server", from.Server}} {
		if version < 80000 && v.id >= 255 { // all of those are utf8mb4's
			v.id = utf8mb4General
		}
		if v.id != 0 {
			sql += fmt.Sprintf(", %s = %d", v.name, v.id)
		}
	}
	return sql
}

// convertsTimes finds what can make a table's DDL turn a local time into an instant, or the reverse.
// MySQL also logs the zone when a table merely has a TIMESTAMP default, which any zone leaves as it is.
var convertsTimes = regexp.MustCompile(`(?i)\b(?:timestamp|datetime|modify|change|now|sysdate|curdate|curtime|current_\w+|localtime\w*|from_unixtime)\b|\bas\s*\(|\(\s*\(`)

// timeZoneOf returns the time zone in which a statement means on the target what it did on the source.
// SYSTEM is each server's own, so the source has said which offsets from UTC its own has.
func timeZoneOf(control *session, st *change.Statement, action schema.Action) (string, error) {
	theirs := conn.SystemZone(st.Session.SystemZone)
	if theirs == "" {
		return cmp.Or(st.Session.TimeZone, "+00:00"), nil
	}
	row, err := control.Row(conn.SelectSystemZone)
	if err != nil || conn.SystemZone(row["zone"]) == theirs {
		return st.Session.TimeZone, err
	}
	offset, fixed := theirs.Offset()
	if !fixed && action.Noun == "TABLE" && convertsTimes.MatchString(st.SQL) {
		return "", change.Haltf(binlog.GTID{}, "", "the statement ran in the source's system time zone, which has daylight saving time and is not the target's, "+
			"so it would give the target other times; run it there by hand after SET time_zone to that zone's name, and `binweave moray skip` it; "+
			"to prevent this, set the source's time_zone to the name: %s", excerpt(st.SQL))
	}
	return offset, nil
}
