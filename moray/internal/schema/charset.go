package schema

import (
	"bytes"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/charset"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

// unknownCharset is that of a column for which neither DDL nor metadata names one.
const unknownCharset = rowcodec.UnknownCharset

// charsetNamed returns the character set of that name, or of the collation of that name.
func charsetNamed(name string) string {
	name, _, _ = strings.Cut(strings.ToLower(name), "_")
	if name == "utf8" {
		return "utf8mb3"
	}
	return name
}

// charsetOf returns the character set of a collation's id, or "".
func charsetOf(id int) string {
	if id >= 255 && id <= 323 { // the parser's list ends before MySQL's
		return "utf8mb4"
	} else if c, err := charset.GetCollationByID(id); err == nil {
		return charsetNamed(c.CharsetName)
	}
	return ""
}

// decode returns text in UTF-8, or as it is if it is no text of that character set.
func decode(text []byte, charset string) []byte {
	c := rowcodec.Column{Type: rowcodec.Blob, Size: 4, Charset: charset}
	if decoded, err := c.AppendText([]byte{}, rowcodec.Value{Kind: rowcodec.Packed, Bytes: text}); err == nil {
		return decoded
	}
	return text
}

// encode is the inverse of decode.
func encode(text []byte, charset string) []byte {
	c := rowcodec.Column{Type: rowcodec.Blob, Size: 4, Charset: charset}
	if encoded, err := c.Pack(text); err == nil {
		return encoded
	}
	return text
}

// degrade puts, as MySQL does, a question mark for each character that one of the usual narrow sets lacks.
func degrade(text []byte, charset string) []byte {
	if !slices.Contains([]string{"ascii", "latin1", "utf8mb3", "ucs2"}, charset) {
		return text
	}
	c := rowcodec.Column{Type: rowcodec.Blob, Size: 4, Charset: charset}
	return bytes.Map(func(r rune) rune {
		if _, err := c.Pack([]byte(string(r))); err != nil {
			return '?'
		}
		return r
	}, text)
}

func isString(t rowcodec.Type) bool {
	return t == rowcodec.Char || t == rowcodec.VarChar || t == rowcodec.Blob
}

func hasMembers(t rowcodec.Type) bool { return t == rowcodec.Enum || t == rowcodec.Set }

func isNumber(t rowcodec.Type) bool {
	return t >= rowcodec.TinyInt && t <= rowcodec.Double || t == rowcodec.BigInt || t == rowcodec.MediumInt || t == rowcodec.Decimal
}
