package sqldb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/config"
)

var plainName = regexp.MustCompile(`^[A-Za-z]\w*$`)

// customary returns a name for something new, such that people can write it without quotes where capitals are the custom.
func (d *Dialect) customary(name string) string {
	if d.oneRow != "" && plainName.MatchString(name) {
		return d.fold(name)
	}
	return name
}

// noPadCollation tells 'kim' from 'kim ', which MySQL's utf8mb4_bin does not. It came with 8.0.17.
const noPadCollation = "utf8mb4_0900_bin"

// Create makes a table that can hold another's rows, and its schema if need be.
// With verbatim, the table's name keeps its letter case also where capitals are the custom.
func (s *Session) Create(ctx context.Context, t *rowcodec.Table, verbatim bool) error {
	var parts, key []string
	for i := range t.Columns {
		part := s.Quote(s.customary(t.Columns[i].Name)) + " " + s.typeFor(&t.Columns[i], slices.Contains(t.Key, i))
		if slices.Contains(t.Key, i) {
			part += " NOT NULL"
		}
		parts = append(parts, part)
	}
	prefixes := s.keyPrefixes(t)
	for _, i := range t.Key {
		key = append(key, s.Quote(s.customary(t.Columns[i].Name))+prefixes[i])
	}
	if key != nil {
		parts = append(parts, "PRIMARY KEY ("+strings.Join(key, ", ")+")")
	}
	name := t.Name
	if !verbatim {
		name = s.customary(name)
	}
	create := "CREATE TABLE " + s.Quote(s.customary(t.DB), name) + " (" + strings.Join(parts, ", ") + ")"
	if s.Name == config.DialectMySQL { // the server's default may have no transactions, or short keys
		create += " ENGINE=InnoDB ROW_FORMAT=DYNAMIC"
	}
	_, err := s.ExecContext(ctx, create)
	if !Refused(err) || s.createSchema == "" {
		return err
	}
	// If this fails, another flow may have made the schema meanwhile.
	_, failure := s.ExecContext(ctx, fmt.Sprintf(s.createSchema, s.Quote(s.customary(t.DB))))
	if _, err = s.ExecContext(ctx, create); err == nil {
		return nil
	}
	return errors.Join(err, failure)
}

// characters returns the most that a string in a MySQL key is to hold, or its bytes if it is binary.
func characters(c *rowcodec.Column) int {
	const longestMember, longest = 255, 3072
	switch c.Type {
	case rowcodec.Char, rowcodec.VarChar:
		return min(max(c.Size/rowcodec.MaxCharBytes(c.Charset), 1), longest)
	case rowcodec.Enum:
		return longestMember
	}
	return longest
}

// keyPrefixes returns, by column, the length to put after those of a key that is too long for MySQL. The source's
// key was then on prefixes too, or in a narrower character set. If two rows differ only beyond these, the flow halts.
func (d *Dialect) keyPrefixes(t *rowcodec.Table) map[int]string {
	const indexBytes, otherBytes = 3072, 32 // the second is enough for any number or time
	if d.Name != config.DialectMySQL {
		return nil
	}
	texts := slices.DeleteFunc(slices.Clone(t.Key), func(i int) bool {
		c := &t.Columns[i]
		return c.Charset == "" && c.Type != rowcodec.Enum && c.Type != rowcodec.Set
	})
	room, prefixes := indexBytes-otherBytes*(len(t.Key)-len(texts)), map[int]string{}
	slices.SortFunc(texts, func(a, b int) int { return cmp.Compare(characters(&t.Columns[a]), characters(&t.Columns[b])) })
	for n, i := range texts {
		c, width := &t.Columns[i], 4
		if c.Charset == rowcodec.Binary {
			width = 1
		}
		length := min(characters(c), room/(len(texts)-n)/width)
		if length < characters(c) {
			prefixes[i] = fmt.Sprintf("(%d)", length)
		}
		room -= length * width
	}
	return prefixes
}

// mysqlKeyType returns the type for a string in a key, which compares by all of its bytes if the server can.
func (s *Session) mysqlKeyType(c *rowcodec.Column) string {
	collation := "utf8mb4_bin"
	if c.Charset == rowcodec.Binary {
		return fmt.Sprintf("VARBINARY(%d)", characters(c))
	} else if s.noPad {
		collation = noPadCollation
	}
	return fmt.Sprintf("VARCHAR(%d) CHARACTER SET utf8mb4 COLLATE %s", characters(c), collation)
}

// typeFor returns the type for a column's values.
func (s *Session) typeFor(c *rowcodec.Column, key bool) string {
	byDialect := func(postgres, mysql, db2, oracle string) string {
		return map[string]string{config.DialectPostgres: postgres, config.DialectMySQL: mysql, config.DialectDb2: db2, config.DialectOracle: oracle}[s.Name]
	}
	decimal := func(digits, scale int) string {
		exact := fmt.Sprintf("DECIMAL(%d, %d)", digits, scale)
		switch {
		case digits <= 31:
			return exact
		case isAnyNumber(c):
			return byDialect("NUMERIC", exact, "VARCHAR(200)", "NUMBER")
		case digits <= 38:
			return byDialect(exact, exact, "VARCHAR(200)", exact)
		}
		return byDialect(exact, exact, "VARCHAR(200)", "VARCHAR2(200)")
	}
	switch c.Type {
	case rowcodec.TinyInt, rowcodec.SmallInt, rowcodec.MediumInt, rowcodec.Year:
		return "INTEGER"
	case rowcodec.Int, rowcodec.BigInt, rowcodec.Bit:
		if c.Type == rowcodec.Bit || c.Type == rowcodec.BigInt && c.Unsigned {
			return decimal(20, 0)
		}
		return byDialect("BIGINT", "BIGINT", "BIGINT", "NUMBER(19)")
	case rowcodec.Decimal:
		return decimal(c.Size, c.Scale)
	case rowcodec.Float, rowcodec.Double:
		return byDialect("DOUBLE PRECISION", "DOUBLE", "DOUBLE", "BINARY_DOUBLE")
	case rowcodec.Date:
		return "DATE"
	case rowcodec.Time: // MySQL's may be negative, and longer than a day
		return byDialect("INTERVAL", "TIME(6)", "VARCHAR(17)", "VARCHAR2(17)")
	case rowcodec.DateTime:
		return byDialect("TIMESTAMP", "DATETIME(6)", "TIMESTAMP", "TIMESTAMP")
	case rowcodec.Timestamp:
		return byDialect("TIMESTAMPTZ", "DATETIME(6)", "TIMESTAMP", "TIMESTAMP")
	case rowcodec.JSON:
		return byDialect("JSONB", "JSON", "CLOB(1G)", "CLOB")
	}
	if key && s.Name == config.DialectMySQL {
		return s.mysqlKeyType(c)
	}
	// An index takes so much only: 1024 bytes in Db2 with its smallest pages.
	const keySize, shortSize = 255, 1000
	size, short := max(c.Size, 1), c.Type == rowcodec.Char || c.Type == rowcodec.VarChar
	if key && (!short || size > 3*keySize) {
		size = keySize
	}
	short = key || short && size <= shortSize
	switch {
	case c.Charset == rowcodec.Binary && short:
		return byDialect("BYTEA", fmt.Sprintf("VARBINARY(%d)", size), fmt.Sprintf("VARCHAR(%d) FOR BIT DATA", size), fmt.Sprintf("RAW(%d)", size))
	case c.Charset == rowcodec.Binary || c.Type == rowcodec.Geometry || c.Type == rowcodec.Vector:
		return byDialect("BYTEA", "LONGBLOB", "BLOB(1G)", "BLOB")
	case short:
		bytes := size
		if !strings.HasPrefix(c.Charset, "utf8") {
			bytes *= 3
		}
		return byDialect("TEXT", fmt.Sprintf("VARCHAR(%d) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", size), fmt.Sprintf("VARCHAR(%d)", bytes), fmt.Sprintf("VARCHAR2(%d CHAR)", size))
	}
	return byDialect("TEXT", "LONGTEXT CHARACTER SET utf8mb4", "CLOB(1G)", "CLOB")
}
