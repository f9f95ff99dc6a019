package table

import (
	"cmp"
	"encoding/hex"
	"errors"
	"regexp"
	"slices"
	"strings"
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

// Literals returns a key that has come from outside as SQL.
func (t *Table) Literals(cells Cells) (key Key, err error) {
	if cells != nil && len(cells) != len(t.Key) {
		return nil, errBadKey
	}
	for n, cell := range cells {
		c := t.Columns[t.Key[n]]
		if slices.Contains(numbers, c.Type) && !number.Match(cell) {
			return nil, errBadKey
		}
		key = append(key, string(c.AppendLiteral(nil, append([]byte{}, cell...))))
	}
	return key, nil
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
