package rowcodec

import (
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Type is a column's kind, by MySQL's own number for it.
type Type uint8

// The types. TEXT is a Blob, BINARY a Char and VARBINARY a VarChar: Charset tells them apart.
const (
	TinyInt   Type = 1
	SmallInt  Type = 2
	Int       Type = 3
	Float     Type = 4
	Double    Type = 5
	BigInt    Type = 8
	MediumInt Type = 9
	Date      Type = 10
	Year      Type = 13
	VarChar   Type = 15
	Bit       Type = 16
	Timestamp Type = 17
	DateTime  Type = 18
	Time      Type = 19
	Vector    Type = 242
	JSON      Type = 245
	Decimal   Type = 246
	Enum      Type = 247
	Set       Type = 248
	Blob      Type = 252
	Char      Type = 254
	Geometry  Type = 255
)

// IsInteger reports the five sizes of integer.
func (t Type) IsInteger() bool { return t >= TinyInt && t <= Int || t == BigInt || t == MediumInt }

// IsNumber reports the types that may be UNSIGNED.
func (t Type) IsNumber() bool { return t.IsInteger() || t == Float || t == Double || t == Decimal }

// IsString reports the types whose values are in a character set.
func (t Type) IsString() bool { return t == Char || t == VarChar || t == Blob }

// HasMembers reports ENUM and SET.
func (t Type) HasMembers() bool { return t == Enum || t == Set }

// Binary is the character set of strings that are no text.
const Binary = "binary"

// Column is all that is needed to read a column's packed values.
type Column struct {
	Name string `json:"name"`
	Type Type   `json:"type"`
	// Size is the most bytes of a Char or VarChar, the bytes of an Enum or Set,
	// the bits of a Bit, the digits of a Decimal, and the bytes that state the
	// length of a Blob, JSON, Geometry or Vector.
	Size int `json:"size,omitempty"`
	// Scale is the digits after the point of a Decimal or of a time.
	Scale    int  `json:"scale,omitempty"`
	Unsigned bool `json:"unsigned,omitempty"`
	// Charset is set for a Char, VarChar or Blob. MySQL's utf8 is utf8mb3 here.
	Charset string `json:"charset,omitempty"`
	// Members lists those of an Enum or Set, in UTF-8.
	Members   []string `json:"members,omitempty"`
	Nullable  bool     `json:"nullable,omitempty"`
	Generated bool     `json:"generated,omitempty"`
	// Former has, in lower case and oldest first, the names that the column has had on the source.
	Former []string `json:"former,omitempty"`
}

// valid reports whether Size and Scale are possible for the type.
func (c *Column) valid() bool {
	switch c.Type {
	case Time, DateTime, Timestamp:
		return c.Scale <= 6
	case Decimal:
		return c.Size >= 1 && c.Size <= maxDigits && c.Scale <= c.Size
	case Bit:
		return c.Size >= 1 && c.Size <= 64
	case Blob, JSON, Geometry, Vector:
		return c.Size >= 1 && c.Size <= 4
	case Enum:
		return c.Size >= 1 && c.Size <= 2
	case Set:
		return c.Size >= 1 && c.Size <= 8
	}
	return true
}

// Table is one version of a table. It never changes, so its address may key a cache.
type Table struct {
	DB, Name string
	Columns  []Column
	// Key indexes the columns that identify a row, and is empty if none do.
	Key []int
	// Former has the names that the table has had on the source, oldest first.
	Former []sqltext.Object
	// Like is set if a script named this table. A target that lacks it makes it like that one.
	Like sqltext.Object
}

func (t *Table) String() string { return t.DB + "." + t.Name }

// Object returns the table's name.
func (t *Table) Object() sqltext.Object { return sqltext.Object{DB: t.DB, Table: t.Name} }

// KeyOf returns a row in which all but the key's columns are absent.
func (t *Table) KeyOf(row Row) Row {
	key := make(Row, len(row))
	for _, i := range t.Key {
		key[i] = row[i]
	}
	return key
}

// Find returns a column's index, or -1. As in MySQL, letter case does not count.
func (t *Table) Find(name string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
}
