package channel

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
)

// This file knows what the usual tools and hosting services write into a node's binlog.

// isHostTable reports a table in which a hosting service keeps one server's own state, such as
// RDS's mysql.rds_heartbeat2. Other servers lack it, or have their own rows under the same keys.
func isHostTable(db, table []byte) bool {
	return string(db) == "mysql" && (bytes.HasPrefix(table, []byte("rds_")) || string(table) == "ha_health_check")
}

// pt-table-checksum logs three statements as text, so that each replica computes a checksum of its
// own. They write nothing but its table of results. Each pattern has the groups db and tbl, for what is checked.
const (
	quotedName   = "`([^`]|``)*`"
	resultsTable = "(?:" + quotedName + `\.` + quotedName + `|[\w$]+\.[\w$]+)`
	literal      = `(?:NULL|\d+|'(?:[^'\\]|\\.|'')*')`
	checkedDB    = `'(?P<db>(?:[^'\\]|\\.|'')*)'`
	checkedTable = `'(?P<tbl>(?:[^'\\]|\\.|'')*)'`
)

var (
	checksumDelete  = regexp.MustCompile(`(?s)^DELETE FROM ` + resultsTable + ` WHERE db = ` + checkedDB + ` AND tbl = ` + checkedTable + `$`)
	checksumReplace = regexp.MustCompile(`(?s)^REPLACE INTO ` + resultsTable + ` \(db, tbl, chunk, chunk_index, lower_boundary, upper_boundary, this_cnt, this_crc\) ` +
		`SELECT (?:/\*[! ]99997\*/ )?` + checkedDB + `, ` + checkedTable + `(?:, ` + literal + `){4},`)
	checksumUpdate = regexp.MustCompile(`(?s)^UPDATE ` + resultsTable + ` SET chunk_time = [^,]+, (?:master|source)_crc = (?P<crc>` + literal + `), (?:master|source)_cnt = (?P<cnt>` + literal + `)` +
		`(?P<where> WHERE db = ` + checkedDB + ` AND tbl = ` + checkedTable + ` AND chunk = ` + literal + `)$`)
)

// readChecksum reports whether a statement is pt-table-checksum's. The tool also checks tables that the global log
// leaves out, and would stop every server that lacks them. For those, portable is a statement that gives the node's own result.
func readChecksum(sql []byte) (isChecksum bool, portable string) {
	for _, kind := range []*regexp.Regexp{checksumDelete, checksumReplace, checksumUpdate} {
		m := kind.FindSubmatch(sql)
		if m == nil {
			continue
		}
		group := func(name string) []byte { return m[kind.SubexpIndex(name)] }
		switch {
		case string(group("db")) != seqevent.Schema && !isHostTable(group("db"), group("tbl")):
			return true, ""
		case kind == checksumReplace:
			return true, string(m[0]) + " 0, '0'"
		case kind == checksumUpdate:
			where := string(group("where"))
			return true, strings.TrimSuffix(string(sql), where) + ", this_crc = " + string(group("crc")) + ", this_cnt = " + string(group("cnt")) + where
		default:
			return true, string(sql) // its default database is the one checked
		}
	}
	return false, ""
}

// portable returns the event to hand over in place of one that effects has just seen.
func (a *assembler) portable(e binlog.Event, q binlog.Query) binlog.Event {
	sql := a.effects.replacement
	a.effects.replacement = ""
	a.scratch = binlog.AppendQueryWithoutDB(a.scratch[:0], e, q, sql)
	return a.scratch
}
