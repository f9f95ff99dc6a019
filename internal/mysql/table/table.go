// Package table reads a table's rows as SQL literals that carry every value
// exactly, in chunks of its key.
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

// Column is what tells how to read and write a value.
type Column struct {
	Name string
	// Type is without its length, as in varchar.
	Type, Charset string
	// Members lists those of an ENUM or a SET, which are read by number.
	Members string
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
	Columns []Column
	// Key indexes the columns that identify a row, and is empty if none do.
	Key []int
	// Details has an entry for each column.
	Details []Detail
}

// Detail is the rest of a column's definition.
type Detail struct {
	// Declared is the whole type, as in decimal(10,2) unsigned.
	Declared, Collation string
	// Extra is as SHOW COLUMNS gives it.
	Extra               string
	Nullable, Generated bool
}

// Virtual reports a generated column that is computed whenever it is read.
func (d Detail) Virtual() bool { return strings.Contains(d.Extra, "VIRTUAL GENERATED") }

// Describe reads a table's shape, without its virtual columns.
func Describe(s *conn.Session, u sqltext.Object) (*Table, error) { return describe(s, u, false) }

// DescribeAll is Describe with them.
func DescribeAll(s *conn.Session, u sqltext.Object) (*Table, error) { return describe(s, u, true) }

func describe(s *conn.Session, u sqltext.Object, all bool) (*Table, error) {
	t := &Table{Object: u}
	columns, err := s.Rows("SHOW FULL COLUMNS FROM " + t.SQLName())
	if err != nil {
		return nil, err
	}
	virtual := map[string]bool{}
	for _, c := range columns {
		virtual[c["Field"]] = strings.Contains(c["Extra"], "VIRTUAL GENERATED")
		if generated := virtual[c["Field"]] || strings.Contains(c["Extra"], "STORED GENERATED"); all || !virtual[c["Field"]] {
			kind := c["Type"][:strings.IndexAny(c["Type"]+" ", "( ")]
			charset, _, _ := strings.Cut(c["Collation"], "_")
			column := Column{Name: c["Field"], Type: kind, Charset: strings.Replace(charset, "utf8mb3", "utf8", 1)}
			if kind == "enum" || kind == "set" {
				column.Members = c["Type"][len(kind):]
			}
			t.Columns = append(t.Columns, column)
			t.Details = append(t.Details, Detail{c["Type"], c["Collation"], c["Extra"], c["Null"] == "YES", generated})
		}
	}
	parts, err := s.Rows("SHOW INDEX FROM " + t.SQLName()) // the primary key comes first
	usable := true
	for i, p := range parts {
		column := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == p["Column_name"] && !virtual[c.Name] })
		t.Key, usable = append(t.Key, column), usable && column >= 0 && p["Non_unique"] == "0" && p["Null"] == "" && p["Sub_part"] == ""
		if i+1 < len(parts) && parts[i+1]["Key_name"] == p["Key_name"] {
			continue
		} else if usable {
			break
		}
		t.Key, usable = nil, true
	}
	return t, err
}

// SQLName is the table's quoted name.
func (t *Table) SQLName() string { return sqltext.QuoteName(t.DB, t.Table) }

var (
	numbers = []string{"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "float", "double", "year", "enum", "set", "bit"}
	times   = []string{"date", "time", "datetime", "timestamp"}
)

// Select is the expression that reads the column without loss, in a query that Stream runs.
func (c Column) Select() string {
	switch c.Type {
	case "float", "double": // with all digits, and the sign of zero
		return sqltext.QuoteName(c.Name) + " * 1e0"
	case "enum", "set", "bit": // these sort by number, and two members may be spelled alike
		return "CAST(" + sqltext.QuoteName(c.Name) + " AS UNSIGNED)"
	}
	return c.inUTC()
}

// Stream is Session.Stream with text as it is stored. Not every character survives the
// way to UTF-8 and back, and CAST AS BINARY gives NULL for more than max_allowed_packet.
// It leaves the session with ALLOW_INVALID_DATES, since a key may be a date that does not exist.
func Stream(s *conn.Session, query string, each func([][]byte) error) error {
	if err := s.Exec("SET character_set_results = NULL, sql_mode = 'ALLOW_INVALID_DATES'"); err != nil {
		return err
	}
	err := s.Stream(query, each)
	return cmp.Or(err, s.Exec("SET character_set_results = utf8mb4"))
}

func (c Column) isUTF8() bool { return strings.HasPrefix(c.Charset, "utf8") }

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
	case c.Type == "json" || slices.Contains(times, c.Type) || c.isUTF8() && utf8.Valid(value),
		(c.Charset == "ascii" || c.Charset == "latin1") && !slices.ContainsFunc(value, func(b byte) bool { return b >= utf8.RuneSelf }):
		return append(append(append(dst, '\''), mysql.Escape(string(value))...), '\'')
	}
	return append(hex.AppendEncode(append(dst, "_"+cmp.Or(c.Charset, "binary")+" x'"...), value), '\'')
}

// Key is the literals of a row's key. Nil is the table's beginning or end.
type Key []string

// KeyOf takes the key from a row of all columns.
func (t *Table) KeyOf(row [][]byte) (key Key) {
	for _, i := range t.Key {
		key = append(key, string(t.Columns[i].AppendLiteral(nil, row[i])))
	}
	return key
}

// Is is the condition for the row with a key.
func (t *Table) Is(key Key) string { return t.compare(key, len(key)-1, "=") }

// compare is the condition that a row's key starts as key does, and that its part n is op that of key.
func (t *Table) compare(key Key, n int, op string) string {
	var terms []string
	for i, column := range t.Key[:n+1] {
		terms = append(terms, t.Columns[column].inUTC()+map[bool]string{false: " = ", true: " " + op + " "}[i == n]+key[i])
	}
	return strings.Join(terms, " AND ")
}

// Between is the condition for the rows after one key, up to and with another.
// It is spelled out, because MySQL uses no index for (a, b) > (1, 2).
func (t *Table) Between(after, last Key) string {
	bound := func(key Key, op, lastOp string) string {
		var cases []string
		for n := range key {
			cases = append(cases, t.compare(key, n, map[bool]string{false: op, true: lastOp}[n == len(key)-1]))
		}
		return "(" + cmp.Or(strings.Join(cases, " OR "), "TRUE") + ")"
	}
	return bound(after, ">", ">") + " AND " + bound(last, "<", "<=")
}

// Query selects an expression of each column, from the rows that match, in the key's order.
func (t *Table) Query(expression func(i int, c Column) string, where string) string {
	var list, order []string
	for i, c := range t.Columns {
		list = append(list, expression(i, c))
	}
	for _, i := range t.Key {
		order = append(order, sqltext.QuoteName(t.Columns[i].Name))
	}
	return fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s", cmp.Or(strings.Join(list, ", "), "1"), t.SQLName(), where, cmp.Or(strings.Join(order, ", "), "NULL"))
}
