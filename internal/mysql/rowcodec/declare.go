package rowcodec

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// declared has each type as it is without arguments.
var declared = map[string]Column{
	"tinyint": {Type: TinyInt}, "smallint": {Type: SmallInt}, "mediumint": {Type: MediumInt}, "int": {Type: Int}, "bigint": {Type: BigInt},
	"float": {Type: Float}, "double": {Type: Double}, "decimal": {Type: Decimal, Size: 10}, "bit": {Type: Bit, Size: 1},
	"year": {Type: Year}, "date": {Type: Date}, "time": {Type: Time}, "datetime": {Type: DateTime}, "timestamp": {Type: Timestamp},
	"char": {Type: Char, Size: 1}, "varchar": {Type: VarChar},
	"binary": {Type: Char, Size: 1, Charset: Binary}, "varbinary": {Type: VarChar, Charset: Binary},
	"tinytext": {Type: Blob, Size: 1}, "text": {Type: Blob, Size: 2}, "mediumtext": {Type: Blob, Size: 3}, "longtext": {Type: Blob, Size: 4},
	"tinyblob": {Type: Blob, Size: 1, Charset: Binary}, "blob": {Type: Blob, Size: 2, Charset: Binary},
	"mediumblob": {Type: Blob, Size: 3, Charset: Binary}, "longblob": {Type: Blob, Size: 4, Charset: Binary},
	"enum": {Type: Enum}, "set": {Type: Set}, "json": {Type: JSON, Size: 4}, "vector": {Type: Vector, Size: 4},
	"geometry": shape, "point": shape, "linestring": shape, "polygon": shape, "multipoint": shape, "multilinestring": shape,
	"multipolygon": shape, "geometrycollection": shape, "geomcollection": shape,
}

var (
	shape      = Column{Type: Geometry, Size: 4}
	typeSyntax = regexp.MustCompile(`(?is)^([a-z]+)(?:\((.*)\))?((?: unsigned| zerofill)*)( /\*.*\*/)?$`)
	memberText = regexp.MustCompile(`(?s)^'((?:[^'\\]|''|\\.)*)'(?:,|$)`)
	unescape   = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\0`, "\x00", `\n`, "\n", `\r`, "\r")
)

// Declare returns the column of a type as information_schema.COLUMNS spells it
// in COLUMN_TYPE, such as "decimal(10,2) unsigned", and of its character set or "".
func Declare(columnType, charset string) (Column, error) {
	unknown := refuse([]byte(columnType), "is not a column type that binweave knows")
	m := typeSyntax.FindStringSubmatch(columnType)
	if m == nil {
		return Column{}, unknown
	}
	c, ok := declared[strings.ToLower(m[1])]
	if !ok {
		return Column{}, unknown
	} else if strings.Contains(m[4], "5.5 binary") {
		return Column{}, fmt.Errorf("%s is stored as before MySQL 5.6; rebuild the table with ALTER TABLE … FORCE", m[1])
	}
	c.Unsigned = m[3] != ""
	if c.Type == Enum || c.Type == Set {
		if !c.declareMembers(m[2]) {
			return Column{}, unknown
		}
		return c, nil
	} else if m[2] != "" && !c.declareSize(m[2]) {
		return Column{}, unknown
	}
	if c.isString() && c.Charset == "" {
		if c.Charset = strings.ToLower(charset); c.Charset == "utf8" {
			c.Charset = "utf8mb3"
		}
		if charsets[c.Charset] == nil && c.Charset != UnknownCharset {
			return Column{}, fmt.Errorf("%q is not a character set that binweave knows", charset)
		} else if c.Type != Blob {
			c.Size *= c.charset().widest
		}
	}
	return c, nil
}

func (c *Column) declareSize(arguments string) bool {
	first, second, _ := strings.Cut(arguments, ",")
	size, err := strconv.ParseUint(first, 10, 16)
	switch c.Type {
	case Time, DateTime, Timestamp:
		c.Scale = int(size)
		return err == nil && size <= 6
	case Decimal:
		scale, scaleErr := strconv.ParseUint("0"+second, 10, 8)
		c.Size, c.Scale = int(size), int(scale)
		return err == nil && scaleErr == nil && size > 0 && size <= maxDigits && scale <= size
	case Bit:
		c.Size = int(size)
		return err == nil && size > 0 && size <= 64
	case Char, VarChar:
		c.Size = int(size)
	}
	return err == nil
}

func (c *Column) declareMembers(list string) bool {
	for list != "" {
		m := memberText.FindStringSubmatch(list)
		if m == nil {
			return false
		}
		c.Members, list = append(c.Members, unescape.Replace(m[1])), list[len(m[0]):]
	}
	n := len(c.Members)
	if c.Type == Enum {
		c.Size = 1 + min(n/256, 1)
		return n > 0
	}
	if c.Size = (n + 7) / 8; c.Size > 4 {
		c.Size = 8
	}
	return n > 0 && n <= 64
}
