package table

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

var (
	// These match lines of SHOW CREATE TABLE: a TIMESTAMP column, and a generated column, a functional index or a check.
	timestampColumn = regexp.MustCompile("(?m)^  (`(?:[^`]|``)+`) timestamp\\b")
	expressionLine  = regexp.MustCompile("(?m)^  (?:`.* GENERATED ALWAYS AS |CONSTRAINT .* CHECK |(?:UNIQUE )?KEY .*?[(,])(\\(.*)$")
	// sessionFunction finds what reads time_zone, lc_time_names, default_week_format, div_precision_increment or block_encryption_mode.
	sessionFunction = regexp.MustCompile(`(?i)\b(?:from_unixtime|convert_tz|date_format|time_format|str_to_date|monthname|dayname|week|extract|aes_encrypt|aes_decrypt)\(| / `)
)

// DependsOnSession reports whether a table, as SHOW CREATE TABLE prints it, has an expression whose value
// may depend on the session that writes a row. DATE(ts) of a TIMESTAMP does, through the time zone.
func DependsOnSession(create string) bool {
	timestamps := timestampColumn.FindAllStringSubmatch(create, -1)
	for _, line := range expressionLine.FindAllStringSubmatch(create, -1) {
		expression := line[1]
		if sessionFunction.MatchString(expression) {
			return true
		}
		for _, column := range timestamps {
			if strings.Contains(expression, column[1]) {
				return true
			}
		}
	}
	return false
}

// InAnyZone returns the table with queries that give and compare TIMESTAMPs in UTC, whatever the session's time zone.
func (t *Table) InAnyZone() *Table {
	zoned := *t
	zoned.Columns = slices.Clone(t.Columns)
	for i, c := range zoned.Columns {
		zoned.Columns[i].anyZone = c.Type == "timestamp"
	}
	return &zoned
}

// inUTC names the column. UNIX_TIMESTAMP of a TIMESTAMP is its stored value, so it is exact even in an hour that occurs twice.
func (c Column) inUTC() string {
	if !c.anyZone {
		return sqltext.QuoteName(c.Name)
	}
	return fmt.Sprintf("IF(UNIX_TIMESTAMP(%s) > 0, CAST(CAST('1970-01-01' AS DATETIME) + INTERVAL UNIX_TIMESTAMP(%[1]s) SECOND AS CHAR), CAST(%[1]s AS CHAR))", sqltext.QuoteName(c.Name))
}
