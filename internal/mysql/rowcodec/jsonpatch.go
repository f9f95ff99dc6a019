package rowcodec

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
)

// A patch is a list of: operation u8 | path | value, unless it removes.
// The path and the value each follow a length in the protocol's packed form.
const (
	patchReplace = iota
	patchInsert
	patchRemove
)

var errBadPatch = errors.New("the partial JSON update is damaged")

// ApplyPatch returns the Packed JSON document that a Patch makes of another.
func ApplyPatch(document, patch []byte) ([]byte, error) {
	root, err := unpackJSON(document)
	if err != nil {
		return nil, err
	}
	for len(patch) > 0 {
		op := patch[0]
		path, rest, ok := cutSized(patch[1:])
		var packed []byte
		if ok && op != patchRemove {
			packed, rest, ok = cutSized(rest)
		}
		value, err := unpackJSON(packed)
		if !ok || err != nil || op > patchRemove || !bytes.HasPrefix(path, []byte("$")) {
			return nil, errBadPatch
		} else if !root.patch(op, path[1:], value) {
			return nil, refuse(path, "is a path of a partial JSON update that does not fit the document")
		}
		patch = rest
	}
	return root.pack()
}

func cutSized(b []byte) (field, rest []byte, ok bool) {
	if len(b) == 0 {
		return nil, nil, false
	}
	size, b := uint64(b[0]), b[1:]
	if size > 250 {
		width := [...]int{0, 2, 3, 8, 0}[size-251]
		if width == 0 || len(b) < width {
			return nil, nil, false
		}
		size, b = littleEndian(b[:width]), b[width:]
	}
	if size > uint64(len(b)) {
		return nil, nil, false
	}
	return b[:size], b[size:], true
}

func (n *node) patch(op byte, path []byte, value node) bool {
	for len(path) > 0 {
		key, at, rest, ok := n.step(path)
		path = rest
		if !ok {
			return false
		} else if at < 0 {
			continue
		}
		found := at < len(n.items) && n.items[at].key == key
		switch {
		case len(path) == 0 && op == patchInsert && (!found || n.kind == jsonArray):
			value.key = key
			n.items = slices.Insert(n.items, min(at, len(n.items)), value)
			return true
		case !found:
			return false
		case len(path) == 0 && op == patchRemove:
			n.items = slices.Delete(n.items, at, at+1)
			return true
		}
		n = &n.items[at]
	}
	value.key = n.key
	*n = value
	return op == patchReplace
}

// step reads a path's first leg, and returns where among the items it is or
// would be. That is -1 for the node itself: to MySQL, [0] of what is no array.
func (n *node) step(path []byte) (key string, at int, rest []byte, ok bool) {
	p := jsonParser{rest: path}
	switch {
	case p.skip(`."`):
		key = string(p.string())
	case p.skip("."):
		end := bytes.IndexAny(p.rest, ".[")
		if end < 0 {
			end = len(p.rest)
		}
		key, p.rest = string(p.rest[:end]), p.rest[end:]
	case p.skip("["):
		fromEnd := p.skip("last")
		p.skip("-")
		digits, rest := cutDigits(p.rest)
		at, err := strconv.Atoi("0" + string(digits))
		rest, ok = bytes.CutPrefix(rest, []byte("]"))
		ok = ok && err == nil
		if n.kind != jsonArray {
			return "", -1, rest, ok && at == 0
		} else if fromEnd {
			at = max(len(n.items)-1-at, 0)
		}
		return "", at, rest, ok
	default:
		return "", 0, nil, false
	}
	at, _ = slices.BinarySearchFunc(n.items, key, func(item node, key string) int { return compareKeys(item.key, key) })
	return key, at, p.rest, p.err == nil && n.kind == jsonObject
}
