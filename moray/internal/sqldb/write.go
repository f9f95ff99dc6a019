package sqldb

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/change"
)

var plainName = regexp.MustCompile(`^[A-Za-z]\w*$`)

// usual returns a name for something new, such that people can write it without quotes where capitals are the custom.
func (d *Dialect) usual(name string) string {
	if d.oneRow != "" && plainName.MatchString(name) {
		return d.fold(name)
	}
	return name
}

// Create makes a table that can hold another's rows, and its schema if need be.
func (s *Session) Create(ctx context.Context, t *change.Table) error {
	var parts, key []string
	for i := range t.Columns {
		part := s.Quote(s.usual(t.Columns[i].Name)) + " " + s.typeFor(&t.Columns[i], slices.Contains(t.Key, i))
		if slices.Contains(t.Key, i) {
			part += " NOT NULL"
		}
		parts = append(parts, part)
	}
	for _, i := range t.Key {
		key = append(key, s.Quote(s.usual(t.Columns[i].Name)))
	}
	if key != nil {
		parts = append(parts, "PRIMARY KEY ("+strings.Join(key, ", ")+")")
	}
	create := "CREATE TABLE " + s.Quote(s.usual(t.DB), s.usual(t.Name)) + " (" + strings.Join(parts, ", ") + ")"
	_, err := s.ExecContext(ctx, create)
	if !Refused(err) || s.createSchema == "" {
		return err
	}
	// If this fails, another flow may have made the schema meanwhile.
	_, failure := s.ExecContext(ctx, fmt.Sprintf(s.createSchema, s.Quote(s.usual(t.DB))))
	if _, err = s.ExecContext(ctx, create); err == nil {
		return nil
	}
	return errors.Join(err, failure)
}

// typeFor returns the type for a column's values.
func (d *Dialect) typeFor(c *change.Column, key bool) string {
	pick := func(postgres, mysql, db2, oracle string) string {
		return map[string]string{config.DialectPostgres: postgres, config.DialectMySQL: mysql, config.DialectDb2: db2, config.DialectOracle: oracle}[d.Name]
	}
	decimal := func(digits, scale int) string {
		exact := fmt.Sprintf("DECIMAL(%d, %d)", digits, scale)
		switch {
		case digits <= 31:
			return exact
		case digits == 65 && scale == 30: // it stands for any number
			return pick("NUMERIC", exact, "VARCHAR(200)", "NUMBER")
		case digits <= 38:
			return pick(exact, exact, "VARCHAR(200)", exact)
		}
		return pick(exact, exact, "VARCHAR(200)", "VARCHAR2(200)")
	}
	switch c.Type {
	case change.TinyInt, change.SmallInt, change.MediumInt, change.Year:
		return "INTEGER"
	case change.Int, change.BigInt, change.Bit:
		if c.Type == change.Bit || c.Type == change.BigInt && c.Unsigned {
			return decimal(20, 0)
		}
		return pick("BIGINT", "BIGINT", "BIGINT", "NUMBER(19)")
	case change.Decimal:
		return decimal(c.Size, c.Scale)
	case change.Float, change.Double:
		return pick("DOUBLE PRECISION", "DOUBLE", "DOUBLE", "BINARY_DOUBLE")
	case change.Date:
		return "DATE"
	case change.Time: // MySQL's may be negative, and longer than a day
		return pick("INTERVAL", "TIME(6)", "VARCHAR(17)", "VARCHAR2(17)")
	case change.DateTime:
		return pick("TIMESTAMP", "DATETIME(6)", "TIMESTAMP", "TIMESTAMP")
	case change.Timestamp:
		return pick("TIMESTAMPTZ", "DATETIME(6)", "TIMESTAMP", "TIMESTAMP")
	case change.JSON:
		return pick("JSONB", "JSON", "CLOB(1G)", "CLOB")
	}
	// An index takes so much only: 1024 bytes in Db2 with its smallest pages, and 3072 in MySQL.
	const keySize, shortSize = 255, 1000
	size, short := max(c.Size, 1), c.Type == change.Char || c.Type == change.VarChar
	if key && (!short || size > 3*keySize) {
		size = keySize
	}
	switch short = key || short && size <= shortSize; {
	case c.Charset == change.Binary && short:
		return pick("BYTEA", fmt.Sprintf("VARBINARY(%d)", size), fmt.Sprintf("VARCHAR(%d) FOR BIT DATA", size), fmt.Sprintf("RAW(%d)", size))
	case c.Charset == change.Binary || c.Type == change.Geometry || c.Type == change.Vector:
		return pick("BYTEA", "LONGBLOB", "BLOB(1G)", "BLOB")
	case short:
		bytes := size
		if !strings.HasPrefix(c.Charset, "utf8") {
			bytes *= 3
		}
		return pick("TEXT", fmt.Sprintf("VARCHAR(%d) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", size), fmt.Sprintf("VARCHAR(%d)", bytes), fmt.Sprintf("VARCHAR2(%d CHAR)", size))
	}
	return pick("TEXT", "LONGTEXT CHARACTER SET utf8mb4", "CLOB(1G)", "CLOB")
}

// Shape is a table and some of its columns, with their names quoted.
type Shape struct {
	Table   string
	Columns []string
	// Key indexes Columns, and is empty for a table without one.
	Key []int
}

// MostRows is how many one Upsert takes.
func (s *Session) MostRows(shape *Shape) int {
	const mostRows, mostParameters = 200, 30000
	if s.oneRow != "" {
		return 1
	}
	return max(min(mostRows, mostParameters/len(shape.Columns)), 1)
}

// statement is SQL with its parameters.
type statement struct {
	*Session
	strings.Builder
	args []any
}

// list writes a format for each of some columns, with its name and a parameter for its value in a row.
func (b *statement) list(shape *Shape, columns []int, row []any, format, separator string) {
	for n, i := range columns {
		if n > 0 {
			b.WriteString(separator)
		}
		mark := ""
		if row != nil {
			b.args = append(b.args, row[i])
			mark = b.Mark(len(b.args))
		}
		fmt.Fprintf(b, format, shape.Columns[i], mark)
	}
}

// Upsert returns the statement that gives a table some rows, whose keys differ, in the place of any that it has.
func (s *Session) Upsert(shape *Shape, rows [][]any) (string, []any) {
	var all, others []int
	for i := range shape.Columns {
		if all = append(all, i); !slices.Contains(shape.Key, i) {
			others = append(others, i)
		}
	}
	b, merges := &statement{Session: s}, s.oneRow != "" && len(shape.Key) > 0
	if merges {
		b.WriteString("MERGE INTO " + shape.Table + " USING (SELECT 1 AS MORAY_ONE FROM " + s.oneRow + ") MORAY_ROW ON (")
		b.list(shape, shape.Key, rows[0], "%s = %s", " AND ")
		if b.WriteString(")"); others != nil {
			b.WriteString(" WHEN MATCHED THEN UPDATE SET ")
			b.list(shape, others, rows[0], "%s = %s", ", ")
		}
		b.WriteString(" WHEN NOT MATCHED THEN INSERT (")
	} else {
		b.WriteString("INSERT INTO " + shape.Table + " (")
	}
	b.list(shape, all, nil, "%s%s", ", ")
	opening := ") VALUES ("
	if s.Name == config.DialectPostgres { // an identity column takes the source's value too
		opening = ") OVERRIDING SYSTEM VALUE VALUES ("
	}
	for _, row := range rows {
		b.WriteString(opening)
		opening = "), ("
		b.list(shape, all, row, "%.0s%s", ", ")
	}
	switch b.WriteString(")"); {
	case merges || len(shape.Key) == 0:
	case s.Name == config.DialectMySQL:
		b.WriteString(" ON DUPLICATE KEY UPDATE ")
		b.list(shape, all, nil, "%s%s = VALUES(%[1]s)", ", ")
	default:
		b.WriteString(" ON CONFLICT (")
		if b.list(shape, shape.Key, nil, "%s%s", ", "); others == nil {
			b.WriteString(") DO NOTHING")
			break
		}
		b.WriteString(") DO UPDATE SET ")
		b.list(shape, others, nil, "%s%s = EXCLUDED.%[1]s", ", ")
	}
	return b.String(), b.args
}

// Delete returns the statement that removes the row with another's key.
func (s *Session) Delete(shape *Shape, row []any) (string, []any) {
	b := &statement{Session: s}
	b.WriteString("DELETE FROM " + shape.Table + " WHERE ")
	b.list(shape, shape.Key, row, "%s = %s", " AND ")
	return b.String(), b.args
}
