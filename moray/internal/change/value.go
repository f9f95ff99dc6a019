package change

import "errors"

var errUnwritten = errors.New("unwritten")

// Declare returns the column of a type as information_schema.COLUMNS spells it
// in COLUMN_TYPE, such as "decimal(10,2) unsigned", and of its character set or "".
func Declare(columnType, charset string) (Column, error) { return Column{}, errUnwritten }

// AppendText appends a Packed or Text value as MySQL prints it: in UTF-8, with
// a TIMESTAMP in UTC, a BIT as a number, and binary strings and shapes as their bytes.
func (c *Column) AppendText(dst []byte, v Value) ([]byte, error) { return dst, errUnwritten }

// AppendLiteral appends a Null or Packed value as SQL that is equal to it and
// to no other, in a session with utf8mb4, UTC and backslash escapes.
func (c *Column) AppendLiteral(dst []byte, v Value) ([]byte, error) { return dst, errUnwritten }

// Pack is the inverse of AppendText. It refuses what the column cannot hold exactly.
func (c *Column) Pack(text []byte) ([]byte, error) { return nil, errUnwritten }

// Takes reports whether every Packed value of another column is one of c as it stands.
func (c *Column) Takes(from *Column) bool { return false }

// Convert returns a value of another column as one of c, which is never Text.
// It refuses what c cannot hold exactly, but leaves NULL to the caller.
func (c *Column) Convert(v Value, from *Column) (Value, error) { return v, errUnwritten }

// Show returns a row for people to read, with long values cut short.
func (t *Table) Show(row Row) map[string]*string { return nil }

// ApplyPatch returns the Packed JSON document that a Patch makes of another.
func ApplyPatch(document, patch []byte) ([]byte, error) { return nil, errUnwritten }

// PackJSON is Pack for a document whose text does not tell all. It calls types
// once, with the paths of the scalars in doubt, for what JSON_TYPE says of each.
func PackJSON(text []byte, types func(paths []string) ([]string, error)) ([]byte, error) {
	return nil, errUnwritten
}
