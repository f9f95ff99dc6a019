package schema

import (
	"bytes"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/charset"

	"github.com/binweave/binweave/moray/internal/change"
)

// unknownCharset is that of a column for which neither DDL nor metadata names one.
const unknownCharset = change.UnknownCharset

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
	c := change.Column{Type: change.Blob, Size: 4, Charset: charset}
	if decoded, err := c.AppendText([]byte{}, change.Value{Kind: change.Packed, Bytes: text}); err == nil {
		return decoded
	}
	return text
}

// encode is the inverse of decode.
func encode(text []byte, charset string) []byte {
	c := change.Column{Type: change.Blob, Size: 4, Charset: charset}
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
	c := change.Column{Type: change.Blob, Size: 4, Charset: charset}
	return bytes.Map(func(r rune) rune {
		if _, err := c.Pack([]byte(string(r))); err != nil {
			return '?'
		}
		return r
	}, text)
}

func isString(t change.Type) bool { return t == change.Char || t == change.VarChar || t == change.Blob }

func hasMembers(t change.Type) bool { return t == change.Enum || t == change.Set }

func isNumber(t change.Type) bool {
	return t >= change.TinyInt && t <= change.Double || t == change.BigInt || t == change.MediumInt || t == change.Decimal
}
