package storage

import (
	"maps"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/varint"
)

// recentLimit bounds the changes that are kept for copies. One that is further behind gets the whole state.
const recentLimit = 8 << 20

// changes is what one numbered commit did to the shared state, which was that of commit after.
type changes struct {
	after   int64
	payload []byte
}

// shared reports whether a key is the same in all copies of a log. Each has its own files.
func shared(key string) bool {
	return key != keyPurged && key != keyUndo && !strings.HasPrefix(key, keyFile)
}

// eachChange passes on the puts and deletes of an intact payload.
func eachChange(payload []byte, visit func(op int, key string, value []byte)) {
	for in := (varint.Reader{Rest: payload}); len(in.Rest) > 0; {
		if op, key, value := int(in.Uint()), in.Bytes(), in.Bytes(); op != opExtend {
			visit(op, string(key), value)
		}
	}
}

func (r record) payload() []byte { return r[min(len(r), frameHeaderSize):] }

// commitNumbered is commit for a record that moves the log's head. An undoable
// one is taken back together with any others since the published one.
func (j *journal) commitNumbered(r record, number, published int64, undoable bool) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if undoable {
		undo := j.state.inverse(r.payload())
		if published < j.number {
			undo = append(undo, j.state[keyUndo]...)
		}
		r.add(opPut, keyUndo, undo)
	} else if j.state[keyUndo] != nil {
		r.add(opDelete, keyUndo, nil)
	}
	if err := j.commitLocked(r); err != nil {
		return err
	}
	if j.copied {
		j.remember(r.payload())
	}
	j.number = number
	return nil
}

// inverse returns the payload that takes another back.
func (s state) inverse(payload []byte) []byte {
	var undo record
	eachChange(payload, func(_ int, key string, _ []byte) {
		if was, ok := s[key]; ok {
			undo.add(opPut, key, was)
		} else {
			undo.add(opDelete, key, nil)
		}
	})
	return undo.payload()
}

func (j *journal) remember(payload []byte) {
	var kept record
	eachChange(payload, func(op int, key string, value []byte) {
		if shared(key) {
			kept.add(op, key, value)
		}
	})
	j.recent, j.recentSize = append(j.recent, changes{j.number, kept.payload()}), j.recentSize+len(kept.payload())
	for j.recentSize > recentLimit {
		j.recentSize -= len(j.recent[0].payload)
		j.recent[0], j.recent = changes{}, j.recent[1:]
	}
}

// since returns what has changed in the shared state after a commit or, if
// that is not known, all of it. The caller holds j.mu.
func (j *journal) since(number int64) (payload []byte, whole bool) {
	j.copied = true
	var r record
	i, known := slices.BinarySearchFunc(j.recent, number, func(c changes, n int64) int { return int(c.after - n) })
	if !known {
		for _, key := range slices.Sorted(maps.Keys(j.state)) {
			if shared(key) {
				r.add(opPut, key, j.state[key])
			}
		}
		return r.payload(), true
	}
	sent := map[string]bool{}
	for _, c := range j.recent[i:] {
		eachChange(c.payload, func(_ int, key string, _ []byte) {
			if value, ok := j.state[key]; ok && !sent[key] {
				r.add(opPut, key, value)
			} else if !sent[key] {
				r.add(opDelete, key, nil)
			}
			sent[key] = true
		})
	}
	return r.payload(), false
}
