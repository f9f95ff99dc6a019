package schema

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

// The bits of sql_mode that bear on definitions.
const (
	modeRealAsFloat = 1 << 0
	modeANSIQuotes  = 1 << 2
	modeMaxDB       = 1 << 12
)

// types gives what the first word of each type means.
var types = func() map[string]column {
	all := map[string]column{}
	for words, c := range map[string]column{
		"TINYINT INT1 BOOL BOOLEAN": {Type: rowcodec.TinyInt}, "SMALLINT INT2": {Type: rowcodec.SmallInt},
		"MEDIUMINT MIDDLEINT INT3": {Type: rowcodec.MediumInt}, "INT INTEGER INT4": {Type: rowcodec.Int},
		"BIGINT INT8": {Type: rowcodec.BigInt}, "SERIAL": {Type: rowcodec.BigInt, Unsigned: true, NotNull: true},
		"FLOAT FLOAT4": {Type: rowcodec.Float}, "DOUBLE FLOAT8 REAL": {Type: rowcodec.Double},
		"DECIMAL DEC NUMERIC FIXED": {Type: rowcodec.Decimal}, "BIT": {Type: rowcodec.Bit},
		"DATE": {Type: rowcodec.Date}, "TIME": {Type: rowcodec.Time}, "DATETIME": {Type: rowcodec.DateTime},
		"TIMESTAMP": {Type: rowcodec.Timestamp}, "YEAR SQL_TSI_YEAR": {Type: rowcodec.Year},
		"CHAR CHARACTER": {Type: rowcodec.Char}, "VARCHAR VARCHARACTER": {Type: rowcodec.VarChar},
		"NCHAR NATIONAL": {Type: rowcodec.Char, Charset: "utf8mb3"}, "NVARCHAR": {Type: rowcodec.VarChar, Charset: "utf8mb3"},
		"BINARY": {Type: rowcodec.Char, Charset: rowcodec.Binary}, "VARBINARY": {Type: rowcodec.VarChar, Charset: rowcodec.Binary},
		"TINYTEXT TEXT MEDIUMTEXT LONGTEXT LONG": {Type: rowcodec.Blob},
		"TINYBLOB BLOB MEDIUMBLOB LONGBLOB":      {Type: rowcodec.Blob, Charset: rowcodec.Binary},
		"ENUM":                                   {Type: rowcodec.Enum}, "SET": {Type: rowcodec.Set}, "JSON": {Type: rowcodec.JSON}, "VECTOR": {Type: rowcodec.Vector},
		"GEOMETRY POINT LINESTRING POLYGON MULTIPOINT MULTILINESTRING MULTIPOLYGON GEOMETRYCOLLECTION GEOMCOLLECTION": {Type: rowcodec.Geometry},
	} {
		for word := range strings.FieldsSeq(words) {
			all[word] = c
		}
	}
	return all
}()

// columnClause is a column as a statement defines it, before it has its table's character set.
type columnClause struct {
	column
	// raw marks the members that are written as bytes.
	raw []bool
	// replaces is the old name in a CHANGE or MODIFY.
	replaces string
	first    bool
	after    string
}

// readColumn reads a name, a type and attributes.
func (a *alteration) readColumn(replaces string) error {
	r := &a.reader
	name, word := r.column(), r.Keyword()
	c := columnClause{column: types[word], replaces: replaces}
	c.Name = name
	if name == "" || c.Type == 0 {
		return fmt.Errorf("column %s has a type that binweave does not know, %q", quote(name), word)
	}
	r.Next()
	if err := c.readType(r, word); err != nil {
		return fmt.Errorf("column %s: %w", quote(name), err)
	}
	a.readAttributes(&c, word == "SERIAL")
	a.columns = append(a.columns, c)
	return nil
}

func (c *columnClause) readType(r *reader, word string) error {
	mode := r.Session.SQLMode
	switch {
	case word == "REAL" && mode&modeRealAsFloat != 0:
		c.Type = rowcodec.Float
	case word == "TIMESTAMP" && mode&modeMaxDB != 0:
		c.Type = rowcodec.DateTime
	case word == "TIMESTAMP":
		c.NotNull = r.Session.ImplicitTimestamps
	case word == "LONG" && r.Take("VARBINARY"):
		c.Charset = rowcodec.Binary
	case word == "NATIONAL":
		r.Take("CHAR", "CHARACTER")
	}
	if c.Type == rowcodec.Char {
		c.Length = 1
		if r.Take("VARYING", "VARCHAR", "VARCHARACTER") {
			c.Type = rowcodec.VarChar
		}
	}
	if hasMembers(c.Type) {
		return c.readMembers(r)
	}
	if inside := *r; inside.Take("(") {
		n, _ := strconv.Atoi(inside.Name())
		if c.Type == rowcodec.Char || c.Type == rowcodec.VarChar {
			c.Length = n
		} else if c.Type == rowcodec.Float && n > 24 && inside.At(")") { // bits, where FLOAT(m,d) counts digits
			c.Type = rowcodec.Double
		}
	}
	return nil
}

func (c *columnClause) readMembers(r *reader) error {
	for r.Take("(", ",") {
		text, quoted := r.Text()
		member := []byte(text)
		if !quoted {
			var ok bool
			if member, ok = readBytes(r); !ok {
				return fmt.Errorf("member %d is no string", len(c.Members)+1)
			}
		}
		c.Members, c.raw = append(c.Members, member), append(c.raw, !quoted)
	}
	r.Take(")")
	return nil
}

// readBytes reads x'41', 0x41, b'1000001' or 0b1000001.
func readBytes(r *reader) ([]byte, bool) {
	word := strings.TrimPrefix(r.Keyword(), "0")
	if word == "" {
		return nil, false
	}
	r.Next()
	digits, quoted := r.Text()
	if !quoted {
		digits = word[1:]
	}
	if word[0] == 'X' {
		b, err := hex.DecodeString(strings.Repeat("0", len(digits)%2) + digits)
		return b, err == nil
	}
	n, ok := new(big.Int).SetString("0"+digits, 2)
	if !ok || word[0] != 'B' {
		return nil, false
	}
	return n.FillBytes(make([]byte, (len(digits)+7)/8)), true
}

func (a *alteration) readAttributes(c *columnClause, unique bool) {
	r := &a.reader
	key, collation := false, ""
	for !r.ended() && !r.At(",", ")", "PARTITION") {
		if r.At("REFERENCES") { // only MySQL 9 heeds it here
			a.foreign = append(a.foreign, foreignKey{Cascades: readReference(r)})
			continue
		} else if name, ok := readCharset(r); ok {
			c.Charset = name
			continue
		}
		word := r.Keyword()
		r.Skip()
		switch word {
		case "UNSIGNED", "ZEROFILL":
			c.Unsigned = isNumber(c.Type)
		case "ASCII":
			c.Charset = "latin1"
		case "UNICODE":
			c.Charset = "ucs2"
		case "BYTE":
			c.Charset = rowcodec.Binary
		case "COLLATE":
			collation = charsetNamed(readWord(r))
		case "NOT":
			c.NotNull = r.Take("NULL") || c.NotNull
		case "NULL":
			c.NotNull = false
		case "AUTO_INCREMENT":
			c.NotNull = true
		case "SERIAL": // DEFAULT VALUE
			c.NotNull, unique = true, true
		case "DEFAULT":
			r.Skip()
		case "CONSTRAINT":
			r.Seek("CHECK")
		case "UNIQUE":
			r.Take("KEY")
			unique = true
		case "KEY":
			key = true
		case "AS":
			c.Generated = true
			c.NotNull = c.NotNull && c.Type != rowcodec.Timestamp
		case "STORED":
			c.Stored = true
		case "VISIBLE", "INVISIBLE":
			c.Invisible = word == "INVISIBLE"
		case "FIRST":
			c.first = true
		case "AFTER":
			c.after = r.Name()
		}
	}
	c.Charset = cmp.Or(c.Charset, collation)
	if key {
		a.indexes = append(a.indexes, index{Name: primary, Unique: true, Parts: []part{{Column: c.Name}}})
	}
	if unique {
		a.indexes = append(a.indexes, index{Unique: true, Parts: []part{{Column: c.Name}}})
	}
}

// settle returns the column in a table whose default is inherited, and which may be converted.
func (c *columnClause) settle(inherited, converted string) column {
	out := c.column
	if !isString(c.Type) && !hasMembers(c.Type) {
		out.Charset = ""
		return out
	}
	if out.Charset = cmp.Or(c.Charset, inherited, unknownCharset); out.Charset != rowcodec.Binary {
		out.Charset = cmp.Or(converted, out.Charset)
	}
	for i, member := range out.Members {
		if c.raw[i] {
			member = decode(member, out.Charset)
		} else {
			member = degrade(member, out.Charset)
		}
		if out.Charset != rowcodec.Binary {
			member = bytes.TrimRight(member, " ")
		}
		out.Members[i] = append([]byte{}, member...)
	}
	return out
}

// readWord reads a name that may also be written as a string.
func readWord(r *reader) string {
	r.Take("=")
	if text, ok := r.Text(); ok {
		return text
	}
	return r.Name()
}

// readCharset reads CHARACTER SET x, if r stands at that.
func readCharset(r *reader) (string, bool) {
	ahead := *r
	if !ahead.Take("CHARSET") && (!ahead.Take("CHARACTER", "CHAR") || !ahead.Take("SET")) {
		return "", false
	}
	*r = ahead
	return charsetNamed(readWord(r)), true
}
