// Package table reads a table's rows exactly, in chunks of its key. It is the one
// row reader, behind both snapshot.View and package compare.
//
// It knows of a column's type only the first word, which decides how a value is selected
// and written as a literal. Sizes and members are for rowcodec.Declare to parse.
package table

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Column is what tells how to read and write a value. Like Table and Detail, it is sent to Moray as JSON.
type Column struct {
	Name string `json:"Name"`
	// Type is without its length, as in varchar.
	Type    string `json:"Type"`
	Charset string `json:"Charset"`
	// Members lists those of an ENUM or a SET, which are read by number.
	Members string `json:"Members"`
	// anyZone is set for a TIMESTAMP that is read in a session whose time zone is not UTC.
	anyZone bool
}

func (c Column) String() string {
	return strings.TrimSpace(c.Name + " " + c.Type + c.Members + " " + c.Charset)
}

// inexactMember finds a ?, which may stand for any emoji, or a member in hex, which MySQL prints without each byte's leading zero.
var inexactMember = regexp.MustCompile(`\?|[(,]x'`)

// MayBeInexact reports whether a definition, or a column's Members, may not be printed as it is.
func MayBeInexact(definition string) bool { return inexactMember.MatchString(definition) }

// Table is a table's shape.
type Table struct {
	sqltext.Object
	Columns []Column `json:"Columns"`
	// Key indexes the columns that identify a row, and is empty if none do.
	Key []int `json:"Key"`
	// Details has an entry for each column.
	Details []Detail `json:"Details"`
}

// Detail is the rest of a column's definition.
type Detail struct {
	// Declared is the whole type, as in decimal(10,2) unsigned.
	Declared  string `json:"Declared"`
	Collation string `json:"Collation"`
	// Extra is as SHOW COLUMNS gives it.
	Extra     string `json:"Extra"`
	Nullable  bool   `json:"Nullable"`
	Generated bool   `json:"Generated"`
}

// Virtual reports a generated column that is computed whenever it is read.
func (d Detail) Virtual() bool { return strings.Contains(d.Extra, "VIRTUAL GENERATED") }

// Describe reads a table's shape, without its virtual columns.
func Describe(s *conn.Session, u sqltext.Object) (*Table, error) { return describe(s, u, false) }

// DescribeAll is Describe with them.
func DescribeAll(s *conn.Session, u sqltext.Object) (*Table, error) { return describe(s, u, true) }

func describe(s *conn.Session, u sqltext.Object, withVirtual bool) (*Table, error) {
	t := &Table{Object: u}
	columns, err := s.Rows("SHOW FULL COLUMNS FROM " + t.SQLName())
	if err != nil {
		return nil, err
	}
	for _, c := range columns {
		detail := Detail{Declared: c["Type"], Collation: c["Collation"], Extra: c["Extra"], Nullable: c["Null"] == "YES"}
		detail.Generated = detail.Virtual() || strings.Contains(detail.Extra, "STORED GENERATED")
		charset, _, _ := strings.Cut(detail.Collation, "_")
		column := Column{Name: c["Field"], Type: detail.Declared[:strings.IndexAny(detail.Declared+" ", "( ")], Charset: strings.Replace(charset, "utf8mb3", "utf8", 1)}
		if column.Type == "enum" || column.Type == "set" {
			column.Members = detail.Declared[len(column.Type):]
		}
		if withVirtual || !detail.Virtual() {
			t.Columns, t.Details = append(t.Columns, column), append(t.Details, detail)
		}
	}
	parts, err := s.Rows("SHOW INDEX FROM " + t.SQLName()) // the primary key comes first
	t.Key = t.chooseKey(parts)
	return t, err
}

// chooseKey returns the first unique index that is on whole, stored columns without NULL.
func (t *Table) chooseKey(parts []conn.Row) (key []int) {
	for i, p := range parts {
		column := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == p["Column_name"] })
		if column >= 0 && (t.Details[column].Virtual() || p["Non_unique"] != "0" || p["Null"] != "" || p["Sub_part"] != "") {
			column = -1
		}
		key = append(key, column)
		if i+1 < len(parts) && parts[i+1]["Key_name"] == p["Key_name"] {
			continue
		} else if !slices.Contains(key, -1) {
			return key
		}
		key = nil
	}
	return nil
}

// SQLName is the table's quoted name.
func (t *Table) SQLName() string { return sqltext.QuoteName(t.DB, t.Table) }

var (
	numbers = []string{"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "float", "double", "year", "enum", "set", "bit"}
	times   = []string{"date", "time", "datetime", "timestamp"}
)

// Select is the expression that reads the column without loss, in a query that Read runs.
func (c Column) Select() string {
	switch c.Type {
	case "float", "double": // with all digits, and the sign of zero
		return sqltext.QuoteName(c.Name) + " * 1e0"
	case "enum", "set", "bit": // these sort by number, and two members may be spelled alike
		return "CAST(" + sqltext.QuoteName(c.Name) + " AS UNSIGNED)"
	}
	return c.inUTC()
}

// Read passes on an expression of each column, for the rows that match and in the key's order. suffix ends the query.
//
// Text comes as it is stored: not every character survives the way to UTF-8 and back.
// The session is left with ALLOW_INVALID_DATES, since a key may be such a date.
func (t *Table) Read(s *conn.Session, expression func(i int, c Column) string, where, suffix string, each func(cells [][]byte) error) error {
	var list, order []string
	for i, c := range t.Columns {
		list = append(list, expression(i, c))
	}
	for _, i := range t.Key {
		order = append(order, sqltext.QuoteName(t.Columns[i].Name))
	}
	if err := s.Exec("SET character_set_results = NULL, sql_mode = 'ALLOW_INVALID_DATES'"); err != nil {
		return err
	}
	err := s.Stream(fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s%s",
		cmp.Or(strings.Join(list, ", "), "1"), t.SQLName(), where, cmp.Or(strings.Join(order, ", "), "NULL"), suffix), each)
	errRestore := s.Exec("SET character_set_results = utf8mb4")
	if err != nil {
		return err
	}
	return errRestore
}

// AppendLiteral appends the value that Select gave.
func (c Column) AppendLiteral(dst, value []byte) []byte {
	switch {
	case value == nil:
		return append(dst, "NULL"...)
	case c.Type == "float" || c.Type == "double":
		dst = append(dst, value...)
		if !slices.Contains(value, 'e') {
			dst = append(dst, "e0"...)
		}
		return dst
	case slices.Contains(numbers, c.Type):
		return append(dst, value...)
	case c.Type == "json" || slices.Contains(times, c.Type) || strings.HasPrefix(c.Charset, "utf8") && utf8.Valid(value),
		(c.Charset == "ascii" || c.Charset == "latin1") && !slices.ContainsFunc(value, func(b byte) bool { return b >= utf8.RuneSelf }):
		return append(append(append(dst, '\''), mysql.Escape(string(value))...), '\'')
	}
	return append(hex.AppendEncode(append(dst, "_"+cmp.Or(c.Charset, "binary")+" x'"...), value), '\'')
}
