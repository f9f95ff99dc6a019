package sqldb

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/config"
)

// Table is a table that a database has, with the nearest of MySQL's types for each column.
type Table struct {
	rowcodec.Table
	// Details has an entry for each column.
	Details []Detail
	// ID is the same for two spellings that the database takes for one table.
	ID string
	// Inherited is set for a PostgreSQL table whose queries include other tables' rows, which its key does not cover.
	Inherited bool
}

// Detail is what a rowcodec.Column cannot say of a column.
type Detail struct {
	// Read is the expression that gives the column as text or as bytes.
	Read string
	// Computed is set if the column takes no value.
	Computed bool
	// ID stays the same when the column is renamed. Only PostgreSQL has one.
	ID string

	// kind, precision and scale are the declared type. A string's precision is its length, and 0 is no limit.
	kind             string
	precision, scale int
}

// Describe returns nil if there is no table of a name, either as it is written or as it would be without quotes.
func (s *Session) Describe(ctx context.Context, schema, name string) (*Table, error) {
	return s.DescribeIf(ctx, schema, name, func(*Table) bool { return true })
}

// DescribeIf is Describe that skips the tables which the caller does not accept.
func (s *Session) DescribeIf(ctx context.Context, schema, name string, accept func(*Table) bool) (*Table, error) {
	for _, spelling := range slices.Compact([][2]string{{schema, name}, {s.fold(schema), name}, {s.fold(schema), s.fold(name)}}) {
		if t, err := s.describe(ctx, spelling[0], spelling[1]); err != nil || len(t.Columns) > 0 && accept(t) {
			return t, err
		}
	}
	return nil, nil
}

// maxPostgresName is the number of bytes at which PostgreSQL cuts a name.
const maxPostgresName = 63

// StoredName returns a name as the database keeps it.
func (s *Session) StoredName(ctx context.Context, name string) (string, error) {
	if s.Name != config.DialectPostgres || len(name) <= maxPostgresName {
		return name, nil
	}
	err := s.QueryRowContext(ctx, s.Bind("SELECT CAST(? AS text)::name::text"), name).Scan(&name) // the bytes are those of the database's encoding
	return name, err
}

func (s *Session) describe(ctx context.Context, schema, name string) (_ *Table, err error) {
	if schema, err = s.StoredName(ctx, schema); err != nil {
		return nil, err
	}
	if name, err = s.StoredName(ctx, name); err != nil {
		return nil, err
	}
	rows, err := s.Rows(ctx, s.catalog, schema, name)
	if err != nil {
		return nil, fmt.Errorf("reading the columns of %s.%s: %w", schema, name, err)
	}
	t, places := &Table{Table: rowcodec.Table{DB: schema, Name: name}, ID: s.Quote(schema, name)}, map[int]int{}
	if s.foldsCase {
		t.ID = strings.ToLower(t.ID)
	}
	for i, row := range rows {
		var d Detail
		d.kind, d.Computed = strings.CutSuffix(strings.ToLower(arguments.ReplaceAllString(strings.TrimSpace(row[1]), "")), " computed")
		d.precision, d.scale, places[i] = integer(row[2]), integer(row[3]), integer(row[4])
		if s.Name == config.DialectPostgres {
			d.ID, t.Inherited = row[5], row[6] == "1"
		}
		c := s.nearest(d.kind, d.precision, d.scale)
		c.Name, c.Nullable = row[0], places[i] == 0
		if places[i] > 0 {
			t.Key = append(t.Key, i)
		}
		d.Read = s.read(&c, d.kind)
		t.Columns, t.Details = append(t.Columns, c), append(t.Details, d)
	}
	slices.SortFunc(t.Key, func(a, b int) int { return places[a] - places[b] })
	return t, nil
}

// integer reads a number of the catalog, which some drivers give as a decimal or a float. NULL is 0.
func integer(text string) int {
	number, _ := strconv.ParseFloat(text, 64)
	return int(number)
}

// The widest DECIMAL of MySQL stands for any number, since other databases have wider ones.
const mostDigits, mostScale = 65, 30

// isAnyNumber reports a column whose values, if they were polled, may have more digits than its type says.
func isAnyNumber(c *rowcodec.Column) bool {
	return c.Type == rowcodec.Decimal && c.Size == mostDigits && c.Scale == mostScale
}

var arguments = regexp.MustCompile(`\(\d+\)`)

// nearest takes the name of a type in lower case, without its arguments. What it does not know is text.
func (d *Dialect) nearest(kind string, precision, scale int) rowcodec.Column {
	const micros = 6
	switch kind {
	case "boolean":
		return rowcodec.Column{Type: rowcodec.TinyInt}
	case "tinyint", "tinyint unsigned", "smallint", "year":
		return rowcodec.Column{Type: rowcodec.SmallInt}
	case "smallint unsigned", "mediumint", "mediumint unsigned", "int", "integer":
		return rowcodec.Column{Type: rowcodec.Int}
	case "int unsigned", "bigint":
		return rowcodec.Column{Type: rowcodec.BigInt}
	case "bigint unsigned":
		return rowcodec.Column{Type: rowcodec.BigInt, Unsigned: true}
	case "bit":
		if d.Name == config.DialectMySQL {
			return rowcodec.Column{Type: rowcodec.BigInt, Unsigned: true}
		}
	case "decimal", "numeric", "number", "decfloat":
		if precision == 0 || precision > mostDigits || scale < 0 || scale > min(mostScale, precision) || kind == "decfloat" {
			precision, scale = mostDigits, mostScale
		}
		return rowcodec.Column{Type: rowcodec.Decimal, Size: precision, Scale: scale}
	case "real", "float", "double", "double precision", "binary_float", "binary_double":
		return rowcodec.Column{Type: rowcodec.Double}
	case "date":
		return rowcodec.Column{Type: rowcodec.Date}
	case "time", "time without time zone":
		return rowcodec.Column{Type: rowcodec.Time, Scale: micros}
	case "timestamp":
		if d.Name == config.DialectMySQL {
			return rowcodec.Column{Type: rowcodec.Timestamp, Scale: micros}
		}
		fallthrough
	case "datetime", "timestamp without time zone", "oracle date":
		return rowcodec.Column{Type: rowcodec.DateTime, Scale: micros}
	case "timestamp with time zone", "timestamp with local time zone":
		return rowcodec.Column{Type: rowcodec.Timestamp, Scale: micros}
	case "json", "jsonb":
		return rowcodec.Column{Type: rowcodec.JSON, Size: 4}
	case "bytea", "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "raw", "long raw", "vector",
		"geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geomcollection", "geometrycollection":
		if d.Name != config.DialectPostgres || kind == "bytea" {
			return rowcodec.Column{Type: rowcodec.Blob, Size: 4, Charset: rowcodec.Binary}
		}
	}
	return rowcodec.Column{Type: rowcodec.Blob, Size: 4, Charset: "utf8mb4"}
}

func (d *Dialect) read(c *rowcodec.Column, kind string) string {
	name := d.Quote(c.Name)
	switch {
	case c.Charset == rowcodec.Binary:
		return name
	case d.Name == config.DialectMySQL && kind == "bit":
		return name + " + 0"
	case d.Name == config.DialectMySQL && kind == "float": // it would be printed with six digits
		return name + " + 0e0"
	case d.Name == config.DialectMySQL:
		return name
	case d.Name == config.DialectPostgres && kind == "boolean":
		return name + "::int"
	case d.Name == config.DialectPostgres && c.Type == rowcodec.Timestamp:
		return name + "::timestamp::text"
	case d.Name == config.DialectPostgres:
		return name + "::text"
	}
	switch c.Type {
	case rowcodec.Decimal:
		return "CAST(" + name + " AS VARCHAR(200))"
	case rowcodec.Date:
		return "TO_CHAR(" + name + ", 'YYYY-MM-DD')"
	case rowcodec.Time:
		return "REPLACE(CAST(" + name + " AS CHAR(8)), '.', ':')"
	case rowcodec.DateTime:
		return "TO_CHAR(CAST(" + name + " AS TIMESTAMP), " + timeFormat + ")"
	case rowcodec.Timestamp:
		return "TO_CHAR(" + name + " AT TIME ZONE 'UTC', " + timeFormat + ")"
	}
	return name
}
