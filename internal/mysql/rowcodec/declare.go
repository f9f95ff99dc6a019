package rowcodec

import (
	"encoding/hex"
	"fmt"
	"math/big"
	"math/bits"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// The bits of sql_mode that bear on types.
const (
	modeRealAsFloat = 1 << 0
	modeMaxDB       = 1 << 12
)

// typeWords gives what the first word of each type means, without arguments.
var typeWords = func() map[string]Column {
	all := map[string]Column{}
	for words, c := range map[string]Column{
		"TINYINT INT1 BOOL BOOLEAN": {Type: TinyInt}, "SMALLINT INT2": {Type: SmallInt}, "MEDIUMINT MIDDLEINT INT3": {Type: MediumInt},
		"INT INTEGER INT4": {Type: Int}, "BIGINT INT8": {Type: BigInt}, "SERIAL": {Type: BigInt, Unsigned: true},
		"FLOAT FLOAT4": {Type: Float}, "DOUBLE FLOAT8 REAL": {Type: Double}, "DECIMAL DEC NUMERIC FIXED": {Type: Decimal, Size: 10},
		"BIT": {Type: Bit, Size: 1}, "YEAR SQL_TSI_YEAR": {Type: Year},
		"DATE": {Type: Date}, "TIME": {Type: Time}, "DATETIME": {Type: DateTime}, "TIMESTAMP": {Type: Timestamp},
		"CHAR CHARACTER": {Type: Char, Size: 1}, "VARCHAR VARCHARACTER": {Type: VarChar},
		"NCHAR NATIONAL": {Type: Char, Size: 1, Charset: "utf8mb3"}, "NVARCHAR": {Type: VarChar, Charset: "utf8mb3"},
		"BINARY": {Type: Char, Size: 1, Charset: Binary}, "VARBINARY": {Type: VarChar, Charset: Binary},
		"TINYTEXT": {Type: Blob, Size: 1}, "TEXT": {Type: Blob, Size: 2}, "MEDIUMTEXT LONG": {Type: Blob, Size: 3}, "LONGTEXT": {Type: Blob, Size: 4},
		"TINYBLOB": {Type: Blob, Size: 1, Charset: Binary}, "BLOB": {Type: Blob, Size: 2, Charset: Binary},
		"MEDIUMBLOB": {Type: Blob, Size: 3, Charset: Binary}, "LONGBLOB": {Type: Blob, Size: 4, Charset: Binary},
		"ENUM": {Type: Enum}, "SET": {Type: Set}, "JSON": {Type: JSON, Size: 4}, "VECTOR": {Type: Vector, Size: 4},
		"GEOMETRY POINT LINESTRING POLYGON MULTIPOINT MULTILINESTRING MULTIPOLYGON GEOMETRYCOLLECTION GEOMCOLLECTION": {Type: Geometry, Size: 4},
	} {
		for word := range strings.FieldsSeq(words) {
			all[word] = c
		}
	}
	return all
}()

// Declared is a type as SQL spells it, before attributes and a character set are applied.
// The Size of a Char or VarChar counts characters.
type Declared struct {
	Column
	// Raw marks the members that are written as bytes, and so are in the column's character set.
	Raw []bool
}

// ReadType takes a column's type, with its arguments.
func ReadType(r *sqltext.Tokens, sqlMode uint64) (Declared, error) {
	word := r.Keyword()
	d := Declared{Column: typeWords[word]}
	r.Next()
	switch {
	case d.Type == 0:
		return d, fmt.Errorf("%q is not a column type that binweave knows", word)
	case d.Type.HasMembers():
		err := d.readMembers(r)
		return d, err
	case word == "REAL" && sqlMode&modeRealAsFloat != 0:
		d.Type = Float
	case word == "TIMESTAMP" && sqlMode&modeMaxDB != 0:
		d.Type = DateTime
	case word == "LONG" && r.Take("VARBINARY"):
		d.Charset = Binary
	case word == "NATIONAL":
		r.Take("CHAR", "CHARACTER")
	}
	if d.Type == Char && r.Take("VARYING", "VARCHAR", "VARCHARACTER") {
		d.Type = VarChar
	}
	if inside := *r; inside.Take("(") {
		d.readSize(inside)
		r.Skip()
	}
	return d, nil
}

func (d *Declared) readSize(r sqltext.Tokens) {
	n, _ := strconv.Atoi(r.Name())
	switch d.Type {
	case Time, DateTime, Timestamp:
		d.Scale = n
	case Char, VarChar, Bit, Decimal:
		d.Size = n
		if r.Take(",") {
			d.Scale, _ = strconv.Atoi(r.Name())
		}
	case Float:
		if n > 24 && r.At(")") { // bits, where FLOAT(m,d) counts digits
			d.Type = Double
		}
	}
}

func (d *Declared) readMembers(r *sqltext.Tokens) error {
	for r.Take("(", ",") {
		member, quoted := r.Text()
		if !quoted {
			raw, ok := readBytes(r)
			if !ok {
				return fmt.Errorf("member %d is no string", len(d.Members)+1)
			}
			member = string(raw)
		}
		d.Members, d.Raw = append(d.Members, member), append(d.Raw, !quoted)
	}
	r.Take(")")
	n := len(d.Members)
	switch {
	case d.Type == Enum:
		d.Size = min((bits.Len(uint(n))+7)/8, 2)
	case n > 32:
		d.Size = max((n+7)/8, 8)
	default:
		d.Size = (n + 7) / 8
	}
	return nil
}

// readBytes reads x'41', 0x41, b'1000001' or 0b1000001.
func readBytes(r *sqltext.Tokens) ([]byte, bool) {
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

// Declare returns the column of a type as information_schema.COLUMNS spells it
// in COLUMN_TYPE, such as "decimal(10,2) unsigned", and of its character set or "".
func Declare(columnType, charset string) (Column, error) {
	r := sqltext.NewTokens([]byte(columnType), 0)
	d, err := ReadType(&r, 0)
	c := d.Column
	for r.Take("UNSIGNED", "ZEROFILL") {
		c.Unsigned = true
	}
	if err != nil || !r.Done() || !c.valid() {
		return Column{}, refuse([]byte(columnType), "is not a column type that binweave knows")
	}
	if name, old := strings.CutSuffix(columnType, " /* 5.5 binary format */"); old {
		return Column{}, fmt.Errorf("%s is stored as before MySQL 5.6; rebuild the table with ALTER TABLE … FORCE", name)
	}
	if c.Type.IsString() && c.Charset == "" {
		c.Charset = CharsetNamed(charset)
		if charsets[c.Charset] == nil && c.Charset != UnknownCharset {
			return Column{}, fmt.Errorf("%q is not a character set that binweave knows", charset)
		} else if c.Type != Blob {
			c.Size *= c.charset().widest
		}
	}
	return c, nil
}
