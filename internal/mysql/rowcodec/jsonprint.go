package rowcodec

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
)

// The column types of opaque times, which are those from before MySQL 5.6.
const (
	fieldTimestamp = 7
	fieldTime      = 11
	fieldDateTime  = 12
)

const opaquePrefix = "base64:type"

func appendQuoted[T string | []byte](dst []byte, text T) []byte {
	dst = append(dst, '"')
	for i := range len(text) {
		if c := text[i]; c >= ' ' && c != '"' && c != '\\' {
			dst = append(dst, c)
		} else if at := strings.IndexByte(escaped, c); at >= 0 {
			dst = append(dst, '\\', escapes[at])
		} else {
			dst = fmt.Appendf(dst, `\u%04x`, c)
		}
	}
	return append(dst, '"')
}

func (n *node) appendText(dst []byte) (_ []byte, err error) {
	switch n.kind {
	case jsonObject, jsonArray:
		dst = append(dst, "{ ["[n.kind])
		for i := 0; i < len(n.items) && err == nil; i++ {
			if i > 0 {
				dst = append(dst, ", "...)
			}
			if n.kind == jsonObject {
				dst = append(appendQuoted(dst, n.items[i].key), ": "...)
			}
			dst, err = n.items[i].appendText(dst)
		}
		return append(dst, "} ]"[n.kind]), err
	case jsonLiteral:
		return append(dst, jsonLiterals[n.data[0]]...), nil
	case jsonDouble:
		start := len(dst)
		if dst, err = appendFloat(dst, unpackFloat(n.data), 64); !bytes.ContainsAny(dst[start:], ".e") {
			dst = append(dst, ".0"...)
		}
		return dst, err
	case jsonString:
		return appendQuoted(dst, n.data), nil
	case jsonOpaque:
		return n.appendOpaque(dst)
	}
	return appendInteger(dst, n.data, n.kind%2 == 0), nil
}

// timeType returns the type as which an opaque value prints, or 0 if it is no time.
func (n *node) timeType() Type {
	switch n.field {
	case byte(Date):
		return Date
	case fieldTime:
		return Time
	case fieldDateTime, fieldTimestamp:
		return DateTime
	}
	return 0
}

func (n *node) appendOpaque(dst []byte) ([]byte, error) {
	t := n.timeType()
	switch {
	case n.field == byte(Decimal) && len(n.data) > 2:
		return appendDecimal(dst, n.data[2:], int(n.data[0]), int(n.data[1]))
	case t != 0 && len(n.data) == 8:
		var m moment
		packed := littleEndian(n.data)
		if int64(packed) < 0 {
			m.negative, packed = true, -packed
		}
		m.micro = packed & (1<<24 - 1)
		if t == Time {
			m.setClock(packed >> 24)
		} else {
			m.setStamp(packed >> 24)
		}
		return append(m.appendText(append(dst, '"'), t, 6), '"'), nil
	case t != 0 || n.field == byte(Decimal):
		return dst, errDamaged
	}
	const line = 57 // MySQL breaks base64 at 76 characters
	var lines []string
	for part := range slices.Chunk(n.data, line) {
		lines = append(lines, base64.StdEncoding.EncodeToString(part))
	}
	return appendQuoted(dst, fmt.Sprintf("%s%d:%s", opaquePrefix, n.field, strings.Join(lines, "\n"))), nil
}

// appendLiteral builds the document from SQL values, since text would lose
// their types, and MySQL's JSON parser may miss a double by its last bit.
func (n *node) appendLiteral(dst []byte) (_ []byte, err error) {
	dst = append(dst, "CAST("...)
	if n.kind == jsonString || n.kind == jsonLiteral {
		text, _ := n.appendText(nil)
		dst = appendHex(dst, "utf8mb4", text)
	} else {
		dst, err = n.appendSQL(dst)
	}
	return append(dst, " AS JSON)"...), err
}

func (n *node) appendSQL(dst []byte) (_ []byte, err error) {
	switch {
	case n.isContainer():
		dst = append(dst, [...]string{jsonObject: "JSON_OBJECT(", jsonArray: "JSON_ARRAY("}[n.kind]...)
		for i := 0; i < len(n.items) && err == nil; i++ {
			if i > 0 {
				dst = append(dst, ',')
			}
			if n.kind == jsonObject {
				dst = append(appendHex(dst, "utf8mb4", []byte(n.items[i].key)), ',')
			}
			dst, err = n.items[i].appendSQL(dst)
		}
		return append(dst, ')'), err
	case n.kind == jsonString:
		return appendHex(dst, "utf8mb4", n.data), nil
	case n.kind == jsonDouble:
		return appendDoubleLiteral(dst, unpackFloat(n.data))
	case n.kind != jsonOpaque || n.field == byte(Decimal):
		return n.appendText(dst)
	case n.timeType() == 0:
		return appendHex(dst, Binary, n.data), nil
	}
	text, err := n.appendOpaque(nil)
	as := map[Type]string{Date: "DATE", Time: "TIME(6)", DateTime: "DATETIME(6)"}[n.timeType()]
	return fmt.Appendf(dst, "CAST('%s' AS %s)", bytes.Trim(text, `"`), as), err
}
