package rowcodec

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
)

// MySQL's binary JSON is a type byte and a value. An object or array is
//
//	count | size | key entries (offset, length u16) | value entries (type, offset) | keys | values
//
// where count, size and offsets take two bytes, or four in the large form. A
// value that fits in the place of its offset is put there.
const (
	jsonObject = iota
	jsonLargeObject
	jsonArray
	jsonLargeArray
	jsonLiteral
	jsonInt16
	jsonUint16
	jsonInt32
	jsonUint32
	jsonInt64
	jsonUint64
	jsonDouble
	jsonString
	jsonOpaque = 15
)

const maxDepth = 100

var (
	jsonLiterals = [...]string{"null", "true", "false"}
	jsonWidths   = [...]int{jsonLiteral: 1, jsonInt16: 2, jsonUint16: 2, jsonInt32: 4, jsonUint32: 4, jsonInt64: 8, jsonUint64: 8, jsonDouble: 8}
	errTooDeep   = fmt.Errorf("the JSON document is nested more than %d deep", maxDepth)
)

// node is a JSON value. Its kind is never a large one.
type node struct {
	kind byte
	// field is the column type of an opaque value.
	field byte
	// large and size are set by measure.
	large bool
	size  int
	// key is its name in an object, and data a scalar's bytes without their length.
	key   string
	data  []byte
	items []node
}

func (n *node) isContainer() bool { return n.kind < jsonLiteral }

// compareKeys is the order of an object's members.
func compareKeys(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

func inlined(kind byte, word int) bool {
	return kind >= jsonLiteral && kind < jsonString && jsonWidths[kind] <= word
}

func unpackJSON(b []byte) (node, error) {
	if len(b) == 0 {
		return node{kind: jsonLiteral, data: []byte{0}}, nil
	}
	budget := len(b)
	return unpackNode(b[0], b[1:], 1, &budget)
}

// unpackNode spends budget on the bytes that it reads, so that offsets which overlap cannot multiply them.
func unpackNode(kind byte, b []byte, depth int, budget *int) (node, error) {
	n := node{kind: kind}
	switch {
	case kind < jsonLiteral:
		return unpackContainer(kind, b, depth, budget)
	case kind < jsonString:
		if len(b) < jsonWidths[kind] || kind == jsonLiteral && int(b[0]) >= len(jsonLiterals) {
			return n, errDamaged
		}
		n.data = b[:jsonWidths[kind]]
		return n, nil
	case kind == jsonOpaque && len(b) > 0:
		n.field, b = b[0], b[1:]
	case kind != jsonString:
		return n, errDamaged
	}
	size, used := binary.Uvarint(b)
	if used <= 0 || size > uint64(min(len(b)-used, max(*budget, 0))) {
		return n, errDamaged
	}
	n.data = b[used : used+int(size)]
	*budget -= int(size)
	return n, nil
}

func unpackContainer(kind byte, b []byte, depth int, budget *int) (node, error) {
	n, word := node{kind: kind &^ 1}, 2<<(kind&1)
	if depth > maxDepth {
		return n, errTooDeep
	} else if len(b) < 2*word {
		return n, errDamaged
	}
	count, size, keyEntry := littleEndian(b[:word]), littleEndian(b[word:2*word]), n.keyEntry(word)
	header := uint64(2*word) + count*uint64(keyEntry+1+word)
	if size > uint64(len(b)) || header > size || header > uint64(max(*budget, 0)) {
		return n, errDamaged
	}
	*budget -= int(header)
	b, n.items = b[:size], make([]node, count)
	for i := range n.items {
		entry := b[2*word+len(n.items)*keyEntry+i*(1+word):][:1+word]
		value := entry[1:]
		if !inlined(entry[0], word) {
			value = b[min(littleEndian(value), size):]
		}
		var err error
		if n.items[i], err = unpackNode(entry[0], value, depth+1, budget); err != nil {
			return n, err
		}
		if keyEntry > 0 {
			entry = b[2*word+i*keyEntry:]
			at, length := littleEndian(entry[:word]), littleEndian(entry[word:keyEntry])
			*budget -= int(length)
			if at+length > size || *budget < 0 {
				return n, errDamaged
			}
			n.items[i].key = string(b[at : at+length])
		}
	}
	return n, nil
}

func (n *node) keyEntry(word int) int {
	if n.kind == jsonObject {
		return word + 2
	}
	return 0
}

func (n *node) pack() ([]byte, error) {
	if err := n.measure(1); err != nil {
		return nil, err
	}
	return n.appendPacked(append(make([]byte, 0, 1+n.size), n.storedKind())), nil
}

func (n *node) storedKind() byte {
	if n.large {
		return n.kind | 1
	}
	return n.kind
}

// measure picks the small form wherever it fits, as MySQL does.
func (n *node) measure(depth int) error {
	if !n.isContainer() {
		var length [binary.MaxVarintLen64]byte
		n.size = len(n.data)
		if n.kind >= jsonString {
			n.size += binary.PutUvarint(length[:], uint64(len(n.data)))
		}
		if n.kind == jsonOpaque {
			n.size++
		}
		return nil
	} else if depth > maxDepth {
		return errTooDeep
	}
	for i := range n.items {
		if key := n.items[i].key; len(key) > math.MaxUint16 {
			return refuse([]byte(key), "is too long for a JSON key")
		} else if err := n.items[i].measure(depth + 1); err != nil {
			return err
		}
	}
	for _, word := range [...]int{2, 4} {
		n.large, n.size = word == 4, 2*word+len(n.items)*(n.keyEntry(word)+1+word)
		for i := range n.items {
			n.size += len(n.items[i].key)
			if !inlined(n.items[i].kind, word) {
				n.size += n.items[i].size
			}
		}
		if int64(n.size) < 1<<(8*word) {
			return nil
		}
	}
	return fmt.Errorf("a JSON document of %d bytes is too large", n.size)
}

func (n *node) appendPacked(dst []byte) []byte {
	if !n.isContainer() {
		if n.kind == jsonOpaque {
			dst = append(dst, n.field)
		}
		if n.kind >= jsonString {
			dst = binary.AppendUvarint(dst, uint64(len(n.data)))
		}
		return append(dst, n.data...)
	}
	start, word := len(dst), 2<<(n.storedKind()&1)
	dst = append(dst, make([]byte, 2*word+len(n.items)*(n.keyEntry(word)+1+word))...)
	at := start
	put := func(value, size int) {
		for i := range size {
			dst[at] = byte(value >> (8 * i))
			at++
		}
	}
	put(len(n.items), word)
	put(n.size, word)
	for i := 0; i < len(n.items) && n.kind == jsonObject; i++ {
		put(len(dst)-start, word)
		put(len(n.items[i].key), 2)
		dst = append(dst, n.items[i].key...)
	}
	for i := range n.items {
		item := &n.items[i]
		put(int(item.storedKind()), 1)
		if item.kind == jsonInt16 {
			put(int(int16(littleEndian(item.data))), word)
		} else if inlined(item.kind, word) {
			put(int(littleEndian(item.data)), word)
		} else {
			put(len(dst)-start, word)
			dst = item.appendPacked(dst)
		}
	}
	return dst
}
