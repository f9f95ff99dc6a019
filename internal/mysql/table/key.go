package table

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/conn"
)

// Cells is a key's values as Select gives them. Nil is the table's beginning or end.
type Cells [][]byte

// KeyPart is a column of a key, with all that decides its order.
type KeyPart struct {
	Name      string `json:"name"`
	Type      string `json:"type"`
	Collation string `json:"collation,omitempty"`
}

var (
	integers = []string{"tinyint", "smallint", "mediumint", "int", "bigint"}
	number   = regexp.MustCompile(`^-?\d+(\.\d+)?(e[-+]?\d+)?$`)
	word     = regexp.MustCompile(`^\w*$`)

	errBadKey = errors.New("the key does not fit the table")
)

// KeyParts describes the key. Integers of any size are alike.
func (t *Table) KeyParts() (parts []KeyPart) {
	for _, i := range t.Key {
		part := KeyPart{t.Columns[i].Name, t.Columns[i].Type, strings.Replace(t.Details[i].Collation, "utf8mb3", "utf8", 1)}
		if slices.Contains(integers, part.Type) {
			part.Type = "int"
		}
		parts = append(parts, part)
	}
	return parts
}

// ChunkEnd returns the key up to which a server has so many rows after another key, or last if that comes
// earlier. Asking each server in turn gives a chunk in which none has more. A table without a key is one chunk.
func (t *Table) ChunkEnd(s *conn.Session, after, last Cells, rows int64) (Cells, error) {
	where, err := t.Between(after, last)
	if err != nil || t.Key == nil {
		return nil, err
	}
	keys := Table{Object: t.Object}
	for n, i := range t.Key {
		keys.Columns, keys.Key = append(keys.Columns, t.Columns[i]), append(keys.Key, n)
	}
	err = keys.Read(s, func(_ int, c Column) string { return c.Select() }, where, fmt.Sprintf(" LIMIT %d, 1", max(rows, 1)-1), func(cells [][]byte) error {
		last = nil
		for _, cell := range cells {
			last = append(last, slices.Clone(cell))
		}
		return nil
	})
	return last, err
}

// Is returns the condition for the key of a row, which is given as a literal for each column.
func (t *Table) Is(row []string) string {
	var terms []string
	for _, i := range t.Key {
		terms = append(terms, t.Columns[i].inUTC()+" = "+row[i])
	}
	return strings.Join(terms, " AND ")
}

// Between returns the condition for the rows after one key, up to and with another. The keys may have come from outside.
func (t *Table) Between(after, last Cells) (string, error) {
	lower, err := t.beyond(after, " > ", " > ")
	if err != nil {
		return "", err
	}
	upper, err := t.beyond(last, " < ", " <= ")
	return lower + " AND " + upper, err
}

// beyond compares a row's key with another. It is spelled out, because MySQL uses no index for (a, b) > (1, 2).
func (t *Table) beyond(key Cells, op, lastOp string) (string, error) {
	if key != nil && len(key) != len(t.Key) {
		return "", errBadKey
	}
	var cases []string
	equalSoFar := ""
	for n, cell := range key {
		c := t.Columns[t.Key[n]]
		if slices.Contains(numbers, c.Type) && !number.Match(cell) {
			return "", errBadKey
		}
		if n == len(key)-1 {
			op = lastOp
		}
		literal := string(c.AppendLiteral(nil, append([]byte{}, cell...))) // a key has no NULL
		cases = append(cases, equalSoFar+c.inUTC()+op+literal)
		equalSoFar += c.inUTC() + " = " + literal + " AND "
	}
	return "(" + cmp.Or(strings.Join(cases, " OR "), "TRUE") + ")", nil
}

// Comparable returns a key that has come from outside as an expression which,
// with no table at hand, compares with another as the key's index would.
func Comparable(parts []KeyPart, cells Cells) (string, error) {
	if len(parts) == 0 || len(cells) != len(parts) {
		return "", errBadKey
	}
	var terms []string
	for n, p := range parts {
		isNumber := slices.Contains(numbers, p.Type)
		if isNumber && !number.Match(cells[n]) || !word.MatchString(p.Collation) {
			return "", errBadKey
		}
		charset, _, _ := strings.Cut(p.Collation, "_")
		term := "_" + cmp.Or(charset, "binary") + " x'" + hex.EncodeToString(cells[n]) + "'"
		switch {
		case isNumber:
			term = string(Column{Type: p.Type}.AppendLiteral(nil, cells[n]))
		case p.Type == "time": // the other times sort as their text does
			term = "CAST(" + term + " AS TIME(6))"
		case p.Collation != "":
			term += " COLLATE `" + p.Collation + "`"
		}
		terms = append(terms, term)
	}
	return "(" + strings.Join(terms, ", ") + ")", nil
}
