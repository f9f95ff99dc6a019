package sqldb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/config"
)

// Shape is a table and some of its columns, with their names quoted.
type Shape struct {
	Table   string
	Columns []string
	// Key indexes Columns, and is empty for a table without one.
	Key []int
	// Types has the type of each column on the target.
	Types   []*rowcodec.Column
	details []*Detail
}

// AddColumn appends one of a table's columns to a shape.
func (s *Session) AddColumn(shape *Shape, t *Table, column int) {
	shape.Columns = append(shape.Columns, s.Quote(t.Columns[column].Name))
	shape.Types, shape.details = append(shape.Types, &t.Columns[column]), append(shape.details, &t.Details[column])
}

func (shape *Shape) all() (columns []int) {
	for i := range shape.Columns {
		columns = append(columns, i)
	}
	return columns
}

func (shape *Shape) isText(column int) bool {
	charset := shape.Types[column].Charset
	return charset != "" && charset != rowcodec.Binary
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

// whereKey finds the row with a key, and not one whose key the target's collation merely takes for the same.
func (b *statement) whereKey(shape *Shape, row []any) {
	b.WriteString(" WHERE ")
	b.list(shape, shape.Key, row, "%s = %s", " AND ")
	for _, i := range shape.Key {
		switch d := shape.details[i]; {
		case !shape.isText(i):
		case b.Name == config.DialectPostgres: // COALESCE gives the parameter the column's type, so that a UUID is spelt as it is stored
			b.list(shape, []int{i}, row, ` AND %s::text COLLATE "C" = COALESCE(%s, %[1]s)::text COLLATE "C"`, "")
		case b.Name == config.DialectMySQL && d.kind != "enum" && d.kind != "set":
			value := "%s"
			if d.isPadded() {
				value = "RTRIM(%s)"
			}
			b.list(shape, []int{i}, row, " AND CAST(CONVERT(%s USING utf8mb4) AS BINARY) = CAST("+value+" AS BINARY)", "")
		}
	}
}

// ErrKeyClash marks a row that has met one with another key. The target's key ignores letter case,
// trailing spaces or some of the source's columns, or MySQL has matched another unique index.
var ErrKeyClash = errors.New("a row would take the place of one with another key")

// An upsert that meets another key makes itself fail: in MySQL by adding 1 to the largest integer, and in PostgreSQL by dividing by 0.
const (
	largestInteger = "18446744073709551615"
	errOverflow    = 1690
	// PostgreSQL gives the second when two rows of one statement meet each other.
	stateDivisionByZero, stateCardinality = "22012", "21000"
)

// Upsert gives a table some rows, whose keys differ, in the place of any that it has.
// After ErrKeyClash the transaction must be rolled back.
func (s *Session) Upsert(ctx context.Context, shape *Shape, rows [][]any) error {
	texts := slices.DeleteFunc(slices.Clone(shape.Key), func(i int) bool { return !shape.isText(i) })
	if s.Name == config.DialectDb2 && slices.ContainsFunc(texts, func(i int) bool { return strings.HasSuffix(fmt.Sprint(rows[0][i]), " ") }) {
		return fmt.Errorf("%w, since Db2 ignores the space at its end", ErrKeyClash)
	}
	b := s.upsert(shape, rows, texts)
	_, err := s.ExecContext(ctx, b.String(), b.args...)
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok && e.Number == errOverflow {
		return ErrKeyClash
	} else if e, ok := errors.AsType[sqlStateError](err); ok && len(texts) > 0 && (e.SQLState() == stateDivisionByZero || e.SQLState() == stateCardinality) {
		return ErrKeyClash
	}
	return err
}

// upsert takes the columns of the key that are text.
func (s *Session) upsert(shape *Shape, rows [][]any, texts []int) *statement {
	all := shape.all()
	others := slices.DeleteFunc(shape.all(), func(i int) bool { return slices.Contains(shape.Key, i) })
	b, merges := &statement{Session: s}, s.oneRow != "" && len(shape.Key) > 0
	alias := ""
	if s.Name == config.DialectPostgres {
		alias = " AS moray_old"
	}
	if merges {
		b.WriteString("MERGE INTO " + shape.Table + " USING (SELECT 1 AS MORAY_ONE FROM " + s.oneRow + ") MORAY_ROW ON (")
		b.list(shape, shape.Key, rows[0], "%s = %s", " AND ")
		b.WriteString(")")
		if others != nil {
			b.WriteString(" WHEN MATCHED THEN UPDATE SET ")
			b.list(shape, others, rows[0], "%s = %s", ", ")
		}
		b.WriteString(" WHEN NOT MATCHED THEN INSERT (")
	} else {
		b.WriteString("INSERT INTO " + shape.Table + alias + " (")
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
	b.WriteString(")")
	switch {
	case merges || len(shape.Key) == 0:
	case s.Name == config.DialectMySQL:
		first := shape.Columns[shape.Key[0]]
		b.WriteString(" ON DUPLICATE KEY UPDATE " + first + " = IF(" + largestInteger + " + (NOT (")
		b.list(shape, shape.Key, nil, "%s%s <=> VALUES(%[1]s) AND ", "")
		b.list(shape, texts, nil, "CAST(%s%s AS BINARY) <=> CAST(VALUES(%[1]s) AS BINARY) AND ", "")
		b.WriteString("TRUE)), " + first + ", " + first + ")")
		b.list(shape, others, nil, ", %s%s = VALUES(%[1]s)", "")
	default:
		b.WriteString(" ON CONFLICT (")
		b.list(shape, shape.Key, nil, "%s%s", ", ")
		if len(others)+len(texts) == 0 {
			b.WriteString(") DO NOTHING")
			break
		} else if len(others) == 0 {
			others = texts // so that the keys are compared
		}
		b.WriteString(") DO UPDATE SET ")
		b.list(shape, others, nil, "%s%s = EXCLUDED.%[1]s", ", ")
		b.WriteString(" WHERE 1 = 1 / (")
		b.list(shape, texts, nil, `moray_old.%s%s::text COLLATE "C" = EXCLUDED.%[1]s::text COLLATE "C" AND `, "")
		b.WriteString("TRUE)::int")
	}
	return b
}

// Update gives the row that has the key of old all the values of another, and reports whether there was one.
func (s *Session) Update(ctx context.Context, shape *Shape, old, row []any) (bool, error) {
	b := &statement{Session: s}
	b.WriteString("UPDATE " + shape.Table + " SET ")
	b.list(shape, shape.all(), row, "%s = %s", ", ")
	b.whereKey(shape, old)
	result, err := s.ExecContext(ctx, b.String(), b.args...)
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

// Delete removes the row with another's key.
func (s *Session) Delete(ctx context.Context, shape *Shape, row []any) error {
	b := &statement{Session: s}
	b.WriteString("DELETE FROM " + shape.Table)
	b.whereKey(shape, row)
	_, err := s.ExecContext(ctx, b.String(), b.args...)
	return err
}

// HasRows reports whether a MySQL table with a key holds some rows as they are. Floats are not compared.
func (s *Session) HasRows(ctx context.Context, shape *Shape, rows [][]any) (bool, error) {
	b := &statement{Session: s}
	b.WriteString("SELECT COUNT(*) FROM " + shape.Table + " WHERE FALSE")
	for _, row := range rows {
		b.WriteString(" OR ")
		b.list(shape, shape.Key, row, "%s = %s", " AND ")
		for i, c := range shape.Types {
			format := " AND %s <=> %s"
			switch {
			case c.Type == rowcodec.Double:
				continue
			case c.Type == rowcodec.JSON:
				format = " AND %s <=> CAST(%s AS JSON)"
			case shape.isText(i):
				format = " AND CAST(CONVERT(%s USING utf8mb4) AS BINARY) <=> CAST(%s AS BINARY)"
			}
			b.list(shape, []int{i}, row, format, "")
		}
	}
	var found int
	err := s.QueryRowContext(ctx, b.String(), b.args...).Scan(&found)
	return found == len(rows), err
}
