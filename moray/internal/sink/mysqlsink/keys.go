package mysqlsink

import (
	"bytes"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

// Two values that the server holds equal must give one key. Two that it does
// not may, which only orders their transactions without need.

var seed = maphash.MakeSeed()

func hashText(parts ...string) uint64 { return maphash.String(seed, strings.Join(parts, "\x00")) }

// hashPart is the share of an index's part number n in a key, which is the sum of those and the index's space.
func hashPart(n int, value []byte) uint64 { return maphash.Bytes(seed, value) * uint64(2*n+1) }

// findKeys gives a job the keys that order it among the others.
func (s *Sink) findKeys(j *job) error {
	if s.opts.Config.Workers == 1 {
		j.keys = []uint64{0} // the source's order
		return nil
	} else if j.txn.Copy {
		return nil
	}
	for i := range j.edits {
		if e := &j.edits[i]; !e.layout.linked.serial && !e.keysAreKnown() {
			// Those under way have only their own keys.
			if _, err := s.drain(); err != nil {
				return err
			}
			e.layout.linked.serial = true
		}
	}
	j.keys = make([]uint64, 0, len(j.edits))
	for i := range j.edits {
		e := &j.edits[i]
		if f := e.layout.linked; !f.serial {
			e.eachIndexEntry(func(x *index, value func(int) rowcodec.Value, link bool) { s.addKey(j, e.layout, x, value, link) })
		} else if len(j.keys) == 0 || j.keys[len(j.keys)-1] != f.key {
			j.keys = append(j.keys, f.key)
		}
	}
	return nil
}

// eachIndexEntry passes on each entry of an index that the edit takes, gives up or relies on.
func (e *edit) eachIndexEntry(each func(x *index, value func(column int) rowcodec.Value, link bool)) {
	l := e.layout
	old := func(column int) rowcodec.Value { return e.before[column] }
	for n := range len(l.unique) + len(l.links) {
		link := n >= len(l.unique)
		var x *index
		if link {
			x = &l.links[n-len(l.unique)]
		} else {
			x = &l.unique[n]
		}
		changes := e.changes(x)
		if e.before != nil && (changes || n == 0 && !link) { // the first is the row's identity
			each(x, old, link)
		}
		if e.after != nil && changes {
			each(x, e.result, link)
		}
	}
}

// changes reports whether the edit may change the row's entry in an index.
func (e *edit) changes(x *index) bool {
	return e.op != change.Update || slices.ContainsFunc(x.parts, func(p part) bool {
		before, after := e.before[p.column], e.after[p.column]
		if !present(after) {
			return e.layout.Columns[p.column].Generated
		}
		return before.Kind != after.Kind || !bytes.Equal(before.Bytes, after.Bytes)
	})
}

// keysAreKnown reports whether the edit shows all that it touches. A minimal
// image may not, a cascade does not, and without a key any row may be meant.
func (e *edit) keysAreKnown() bool {
	l := e.layout
	known := !l.uniqueOnExpression && (l.Key != nil || e.op == change.Insert)
	e.eachIndexEntry(func(x *index, value func(int) rowcodec.Value, _ bool) {
		known = known && (!x.cascades[e.op] || e.unchecked) && !slices.ContainsFunc(x.parts, func(p part) bool {
			v := value(p.column)
			return !present(v) || len(v.Bytes) > maxKeyString
		})
	})
	return known
}

func (s *Sink) addKey(j *job, l *layout, x *index, value func(int) rowcodec.Value, link bool) {
	if slices.ContainsFunc(x.parts, func(p part) bool { return value(p.column).Kind == rowcodec.Null }) {
		return // NULL is equal to nothing
	}
	key := x.space
	for n, p := range x.parts {
		c, v := &l.Columns[p.column], value(p.column).Bytes
		switch c.Type {
		case rowcodec.Char, rowcodec.VarChar, rowcodec.Blob:
			if c.Charset != rowcodec.Binary {
				s.weights.add(keyString{j, len(j.keys), n, c.Charset, l.collations[p.column], p.prefix, v})
				continue
			}
			if p.prefix > 0 {
				v = v[:min(p.prefix, len(v))]
			}
			v = bytes.TrimRight(v, "\x00") // BINARY pads with these
		case rowcodec.Float, rowcodec.Double: // -0 is 0
			if len(bytes.TrimLeft(v[:len(v)-1], "\x00")) == 0 && v[len(v)-1]&0x7f == 0 {
				v = nil
			}
		case rowcodec.TinyInt, rowcodec.SmallInt, rowcodec.MediumInt, rowcodec.Int, rowcodec.BigInt:
		default:
			if link { // the two ends may store the same value differently
				continue
			}
		}
		key += hashPart(n, v)
	}
	j.keys = append(j.keys, key)
}
