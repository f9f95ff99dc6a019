package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// MySQL computes a generated column, a functional index or a check in the session that writes the row.
// The result may then depend on that session's time_zone, sql_mode, lc_time_names and more, often with no
// function in sight: a TIMESTAMP column AS (a DATETIME) does. So these lists name what is known to be the
// same in every session, and anything else counts as dependent.
var (
	// A time is read and written by time_zone, TIME_TRUNCATE_FRACTIONAL and ALLOW_INVALID_DATES.
	// A CHAR is read by PAD_CHAR_TO_FULL_LENGTH.
	stableOperands = strings.Fields(`TINYINT SMALLINT MEDIUMINT INT BIGINT DECIMAL FLOAT DOUBLE BIT YEAR ENUM SET JSON POINT GEOMETRY
		VARCHAR TINYTEXT TEXT MEDIUMTEXT LONGTEXT BINARY VARBINARY TINYBLOB BLOB MEDIUMBLOB LONGBLOB`)
	stableResults = append([]string{"CHAR"}, stableOperands...)
	// A check stores nothing, and must only pass. It sees a DATETIME alike in every time zone.
	stableInChecks = append([]string{"DATE", "TIME", "DATETIME"}, stableResults...)

	// The operator / is left out for div_precision_increment.
	stableWords = strings.Fields(`( ) , . + - * % = < > ! & | ^ ~ DIV MOD AND OR XOR NOT IS NULL TRUE FALSE IN BETWEEN LIKE
		CASE WHEN THEN ELSE END IF IFNULL ISNULL NULLIF COALESCE GREATEST LEAST ABS SIGN FLOOR CEILING ROUND TRUNCATE
		CAST CONVERT AS SIGNED UNSIGNED DECIMAL DOUBLE FLOAT CHAR BINARY JSON ARRAY CHARSET COLLATE USING
		CONCAT CONCAT_WS LOWER UPPER TRIM LTRIM RTRIM LEFT RIGHT SUBSTR SUBSTRING_INDEX REPLACE REVERSE LOCATE LENGTH CHAR_LENGTH
		HEX UNHEX MD5 SHA SHA2 CRC32 POINT ST_X ST_Y
		JSON_EXTRACT JSON_UNQUOTE JSON_VALUE RETURNING JSON_LENGTH JSON_TYPE JSON_VALID JSON_KEYS JSON_CONTAINS JSON_CONTAINS_PATH`)

	// These are whole expressions of a DATE or a DATETIME, which take a part of it as it is stored.
	stableDateParts = []string{"( CAST ( ? AS DATE ) )", "( YEAR ( ? ) )", "( MONTH ( ? ) )", "( DAYOFMONTH ( ? ) )"}
)

// DependsOnSession reports whether a table, as SHOW CREATE TABLE prints it, has an expression whose value
// may depend on the session that writes a row. DATE(ts) of a TIMESTAMP does, through the time zone.
func DependsOnSession(create string) bool { return readDefinition(create).dependsOnSession() }

// CorrectionSteps returns the positions of the stored generated columns, if the table DependsOnSession.
// MySQL 8 computes such a column again whenever a row event sets a column that it stems from, so a copy
// has to be corrected by an update for each step, which sets only that step's columns. A column that
// stems from another generated one begins a new step, since the update of that one would undo its own.
func CorrectionSteps(create string) (steps [][]int) {
	d := readDefinition(create)
	if !d.dependsOnSession() {
		return nil
	}
	isGenerated := func(word string) bool { return d.column(word).expression != nil }
	for i, c := range d.columns {
		if !c.stored {
			continue
		}
		// Without a key an update finds only a row that is right already, so one step tells all.
		if steps == nil || d.hasUniqueKey && slices.ContainsFunc(c.expression, isGenerated) {
			steps = append(steps, nil)
		}
		steps[len(steps)-1] = append(steps[len(steps)-1], i)
	}
	return steps
}

// definition is a table's columns and expressions. An expression is its tokens, in capitals and with their quotes.
type definition struct {
	columns         []columnDefinition
	indexes, checks [][]string
	hasUniqueKey    bool
}

type columnDefinition struct {
	name, typeName string
	// expression is nil unless the column is generated.
	expression []string
	stored     bool
}

func readDefinition(create string) (d definition) {
	// take passes one token, or a group in parentheses, and returns its tokens.
	take := func(t *sqltext.Tokens) (words []string) {
		inner := *t
		t.Skip()
		end, _ := t.Span()
		for from, to := inner.Span(); from < end; from, to = inner.Span() {
			words = append(words, strings.ToUpper(create[from:to]))
			inner.Next()
		}
		return words
	}
	t := sqltext.NewTokens([]byte(create), 0)
	for t.Seek("("); t.Take("(", ","); t.Seek(",", ")") {
		if t.AtName() && t.Keyword() == "" { // only a column's definition begins with a quoted name
			c := columnDefinition{name: take(&t)[0]}
			c.typeName = t.Keyword()
			t.Seek("AS", ",", ")")
			if t.Take("AS") {
				c.expression = take(&t)
				c.stored = t.At("STORED")
			}
			d.columns = append(d.columns, c)
			continue
		}
		d.hasUniqueKey = d.hasUniqueKey || t.At("PRIMARY", "UNIQUE")
		t.Seek("CHECK", "(")
		if t.Take("CHECK") {
			d.checks = append(d.checks, take(&t))
			continue
		}
		for parts := t; parts.Take("(", ","); parts.Seek(",", ")") {
			if parts.At("(") {
				d.indexes = append(d.indexes, take(&parts))
			}
		}
	}
	return d
}

// column returns the column that a token names, or the zero value.
func (d definition) column(word string) columnDefinition {
	if i := slices.IndexFunc(d.columns, func(c columnDefinition) bool { return c.name == word }); i >= 0 {
		return d.columns[i]
	}
	return columnDefinition{}
}

func (d definition) dependsOnSession() bool {
	for _, c := range d.columns {
		stableResult := slices.Contains(stableResults, c.typeName) || c.typeName == "DATE" && d.isDatePart(c.expression)
		if c.expression != nil && (!stableResult || !d.isStable(c.expression, stableOperands)) {
			return true
		}
	}
	return slices.ContainsFunc(d.indexes, func(e []string) bool { return !d.isStable(e, stableOperands) }) ||
		slices.ContainsFunc(d.checks, func(e []string) bool { return !d.isStable(e, stableInChecks) })
}

func (d definition) isDatePart(expression []string) bool {
	return slices.ContainsFunc(d.columns, func(c columnDefinition) bool {
		return (c.typeName == "DATE" || c.typeName == "DATETIME") &&
			slices.Contains(stableDateParts, strings.Replace(strings.Join(expression, " "), c.name, "?", 1))
	})
}

// isStable reports whether an expression is one of stableDateParts, or has only literals, stableWords, and columns of some types.
func (d definition) isStable(expression, operandTypes []string) bool {
	if d.isDatePart(expression) {
		return true
	}
	for i := 1; i < len(expression)-1; i++ { // within its parentheses
		word, previous := expression[i], expression[i-1]
		switch {
		case word[0] == '`':
			onlyTestedForNull := expression[i+1] == "IS" || i >= 2 && expression[i-2] == "ISNULL"
			if !onlyTestedForNull && !slices.Contains(operandTypes, d.column(word).typeName) {
				return false
			}
		case strings.ContainsAny(word[:1], "0123456789'_"): // a literal, or the character set that introduces one
		case previous == "CHARSET" || previous == "COLLATE" || previous == "USING":
		case !slices.Contains(stableWords, word):
			return false
		}
	}
	return true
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
