package table

import (
	"regexp"
	"strings"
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
