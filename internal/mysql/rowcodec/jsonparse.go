package rowcodec

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// What may follow a backslash, and what that stands for.
const escapes, escaped = `"\/bfnrt`, "\"\\/\b\f\n\r\t"

var printedTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|(\d{4}-\d\d-\d\d |-?\d?)\d\d:\d\d:\d\d\.\d{6})$`)

// PackJSON is Pack for a document whose text does not tell all. It calls types
// once, with the paths of the scalars in doubt, for what JSON_TYPE says of each.
// It does not call it if none is in doubt. A scalar whose type is "" is taken as it looks.
func PackJSON(text []byte, types func(paths []string) ([]string, error)) ([]byte, error) {
	if !utf8.Valid(text) {
		return nil, refuse(text, "is not valid UTF-8")
	}
	p := jsonParser{rest: text}
	document := p.value(1)
	p.space()
	if len(p.rest) > 0 {
		p.fail()
	}
	if p.err != nil {
		return nil, p.err
	}
	var doubts []*node
	var paths []string
	document.walk([]byte("$"), func(n *node, path []byte) {
		if n.kind == jsonDouble || types != nil && n.kind == jsonString && looksOpaque(n.data) {
			doubts, paths = append(doubts, n), append(paths, string(path))
		}
	})
	names := make([]string, len(paths))
	if types != nil && len(paths) > 0 {
		var err error
		if names, err = types(paths); err != nil {
			return nil, err
		} else if len(names) != len(paths) {
			return nil, fmt.Errorf("asked for %d JSON types, and got %d", len(paths), len(names))
		}
	}
	for i, n := range doubts {
		if err := n.settle(names[i]); err != nil {
			return nil, err
		}
	}
	return document.pack()
}

func looksOpaque(text []byte) bool {
	return bytes.HasPrefix(text, []byte(opaquePrefix)) || len(text) >= 10 && text[0] <= '9' && printedTime.Match(text)
}

func (n *node) walk(path []byte, scalar func(*node, []byte)) {
	if !n.isContainer() {
		scalar(n, path)
	}
	for i := range n.items {
		if item := &n.items[i]; n.kind == jsonObject {
			item.walk(appendQuoted(append(path, '.'), item.key), scalar)
		} else {
			item.walk(append(strconv.AppendInt(append(path, '['), int64(i), 10), ']'), scalar)
		}
	}
}

// settle packs a scalar that is still text, as the type that JSON_TYPE names or, without one, as it looks.
func (n *node) settle(name string) (err error) {
	text := n.data
	field, isTime := map[string]byte{"DATE": byte(Date), "TIME": fieldTime, "DATETIME": fieldDateTime, "TIMESTAMP": fieldTimestamp}[name]
	switch {
	case n.kind == jsonString && (name == "STRING" || name == ""):
	case n.kind == jsonDouble && n.settleInteger(name):
	case n.kind == jsonDouble && name == "":
		// Nobody has said that this is a double, so digits that one would lose are kept.
		if n.data, err = (&Column{Type: Double}).packFloat(text); err == nil && !bytes.ContainsAny(text, "eE") &&
			!sameNumber(text, strconv.AppendFloat(nil, unpackFloat(n.data), 'e', -1, 64)) {
			n.data = text
			return n.settle("DECIMAL")
		}
	case n.kind == jsonDouble && name == "DOUBLE":
		n.data, err = (&Column{Type: Double}).packFloat(text)
	case n.kind == jsonDouble && name == "DECIMAL":
		whole, fraction, _ := bytes.Cut(bytes.TrimPrefix(text, []byte("-")), []byte("."))
		digits := len(whole) + len(fraction)
		if digits > 81 { // nine groups of nine
			return refuse(text, "has more digits than a JSON number holds")
		}
		b, err := packDecimal(text, digits, len(fraction), false)
		n.kind, n.field, n.data = jsonOpaque, byte(Decimal), append([]byte{byte(digits), byte(len(fraction))}, b...)
		return err
	case n.kind == jsonString && isTime:
		n.kind, n.field = jsonOpaque, field
		m, ok := parseMoment(text, n.timeType())
		if !ok {
			return refuse(text, "is not a JSON %s", name)
		}
		packed := m.stamp()<<24 | m.micro
		if m.negative {
			packed = -packed
		}
		n.data = packLittle(packed, 8)
	default:
		number, encoded, _ := strings.Cut(strings.TrimPrefix(string(text), opaquePrefix), ":")
		column, numberErr := strconv.ParseUint(number, 10, 8)
		if n.data, err = base64.StdEncoding.DecodeString(encoded); err != nil || numberErr != nil || n.kind != jsonString {
			return refuse(text, "is not a JSON %s", name)
		}
		n.kind, n.field = jsonOpaque, byte(column)
	}
	return err
}

// jsonParser keeps what encoding/json would repair or refuse: it fails on half a
// surrogate pair, and takes the bare line breaks that MySQL prints in base64.
type jsonParser struct {
	rest []byte
	err  error
}

func (p *jsonParser) fail() {
	if p.err == nil {
		p.err = fmt.Errorf("the text is not JSON: %w", refuse(p.rest, "is unexpected"))
	}
	p.rest = nil
}

func (p *jsonParser) space() { p.rest = bytes.TrimLeft(p.rest, " \t\r\n") }

func (p *jsonParser) skip(word string) (found bool) {
	p.rest, found = bytes.CutPrefix(p.rest, []byte(word))
	return found
}

func (p *jsonParser) token(word string) bool {
	p.space()
	return p.skip(word)
}

func (p *jsonParser) value(depth int) node {
	switch {
	case p.token("{"):
		return p.container(jsonObject, "}", depth)
	case p.skip("["):
		return p.container(jsonArray, "]", depth)
	case p.skip(`"`):
		return node{kind: jsonString, data: p.string()}
	}
	for i, word := range jsonLiterals {
		if p.skip(word) {
			return node{kind: jsonLiteral, data: []byte{byte(i)}}
		}
	}
	return p.number()
}

func (p *jsonParser) container(kind byte, end string, depth int) node {
	n := node{kind: kind}
	if depth > maxDepth {
		p.rest, p.err = nil, errTooDeep
	}
	for p.err == nil && !p.token(end) {
		if len(n.items) > 0 && !p.skip(",") || kind == jsonObject && !p.token(`"`) {
			p.fail()
		}
		key := ""
		if kind == jsonObject {
			key = string(p.string())
			if !p.token(":") {
				p.fail()
			}
		}
		item := p.value(depth + 1)
		item.key = key
		n.items = append(n.items, item)
	}
	if kind == jsonObject { // of equal keys the last wins
		slices.Reverse(n.items)
		slices.SortStableFunc(n.items, func(a, b node) int { return compareKeys(a.key, b.key) })
		n.items = slices.CompactFunc(n.items, func(a, b node) bool { return a.key == b.key })
	}
	return n
}

// string reads from after the opening quote.
func (p *jsonParser) string() (text []byte) {
	for p.err == nil {
		n := 0
		for n < len(p.rest) && p.rest[n] >= ' ' && p.rest[n] != '"' && p.rest[n] != '\\' {
			n++
		}
		if text == nil {
			text = p.rest[:n:n]
		} else {
			text = append(text, p.rest[:n]...)
		}
		switch p.rest = p.rest[n:]; {
		case p.skip(`"`):
			return text
		case p.skip(`\u`):
			text = utf8.AppendRune(text, p.codePoint())
		case len(p.rest) > 1 && p.rest[0] == '\\' && strings.IndexByte(escapes, p.rest[1]) >= 0:
			text, p.rest = append(text, escaped[strings.IndexByte(escapes, p.rest[1])]), p.rest[2:]
		case bytes.HasPrefix(text, []byte(opaquePrefix)) && p.skip("\n"):
			text = append(text, '\n')
		default:
			p.fail()
		}
	}
	return nil
}

func (p *jsonParser) codePoint() rune {
	unit := func() rune {
		n, err := strconv.ParseUint(string(p.rest[:min(4, len(p.rest))]), 16, 16)
		if err != nil || len(p.rest) < 4 {
			p.fail()
			return 0
		}
		p.rest = p.rest[4:]
		return rune(n)
	}
	r := unit()
	if utf16.IsSurrogate(r) {
		if !p.skip(`\u`) {
			p.fail()
		} else if r = utf16.DecodeRune(r, unit()); r == utf8.RuneError {
			p.fail()
		}
	}
	return r
}

// number leaves it as text, for settle. Digits alone may be any kind of number: MySQL 5.7 prints 1.0 as 1.
func (p *jsonParser) number() node {
	text := p.rest
	digits := func() (run []byte) {
		if run, p.rest = cutDigits(p.rest); len(run) == 0 {
			p.fail()
		}
		return run
	}
	p.skip("-")
	if !p.skip("0") {
		digits()
	}
	if p.skip(".") {
		digits()
	}
	if p.skip("e") || p.skip("E") {
		_ = p.skip("+") || p.skip("-")
		digits()
	}
	return node{kind: jsonDouble, data: text[:len(text)-len(p.rest)]}
}

// settleInteger reports whether a number is an integer, and then packs it as narrowly as MySQL does.
func (n *node) settleInteger(name string) bool {
	i, notSigned := strconv.ParseInt(string(n.data), 10, 64)
	u, notUnsigned := strconv.ParseUint(string(n.data), 10, 64)
	switch {
	case notSigned == nil && (name == "INTEGER" || name == "" && i <= math.MaxUint32):
		n.kind, u = jsonInt64, uint64(i)
		if i == int64(int16(i)) {
			n.kind = jsonInt16
		} else if i == int64(int32(i)) {
			n.kind = jsonInt32
		}
	case notUnsigned == nil && (name == "UNSIGNED INTEGER" || name == ""):
		n.kind = jsonUint64
		if u <= math.MaxUint16 {
			n.kind = jsonUint16
		} else if u <= math.MaxUint32 {
			n.kind = jsonUint32
		}
	default:
		return false
	}
	n.data = packLittle(u, jsonWidths[n.kind])
	return true
}
