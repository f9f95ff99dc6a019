package faultfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

const (
	pageSize   = 4 << 10
	sectorSize = 512
)

// inode is a file or a folder, as it is seen and as a power cut would find it.
type inode struct {
	cache, medium []byte
	dirty         map[int]bool // by the page's offset

	// entries is nil for a file. It is synced after the pending changes.
	entries, synced map[string]*inode
	pending         []change
}

// change is one atomic step of a folder. A rename has both names.
type change struct {
	remove, add string
	inode       *inode
}

func (c change) apply(entries map[string]*inode) {
	delete(entries, c.remove)
	if c.add != "" {
		entries[c.add] = c.inode
	}
}

func newFolder() *inode { return &inode{entries: map[string]*inode{}, synced: map[string]*inode{}} }

func (n *inode) change(c change) {
	c.apply(n.entries)
	n.pending = append(n.pending, c)
}

func resized(b []byte, size int) []byte {
	return append(b, make([]byte, max(size-len(b), 0))...)[:size]
}

// part returns up to size bytes of b from an offset, which may lie past its end.
func part(b []byte, at, size int) []byte { return b[min(at, len(b)):min(at+size, len(b))] }

func (n *inode) soil(from, to int) {
	if n.dirty == nil {
		n.dirty = map[int]bool{}
	}
	for at := from - from%pageSize; at < to; at += pageSize {
		n.dirty[at] = true
	}
}

func (n *inode) truncate(size int) {
	n.soil(min(size, len(n.cache)), size)
	n.cache = resized(n.cache, size)
}

func (n *inode) write(p []byte, at int) {
	if len(p) == 0 {
		return
	}
	if at+len(p) > len(n.cache) {
		n.truncate(at + len(p))
	}
	n.soil(at, at+len(p))
	copy(n.cache[at:], p)
}

func (n *inode) sync() {
	for _, c := range n.pending {
		c.apply(n.synced)
	}
	n.pending, n.medium = nil, resized(n.medium, len(n.cache))
	for at := range n.dirty {
		copy(part(n.medium, at, pageSize), part(n.cache, at, pageSize))
	}
	clear(n.dirty)
}

// failSync writes none, some or all of the dirty pages, and marks all clean.
func (n *inode) failSync(evict bool, random *rand.Rand) {
	writes := []int{0, 0, 50, 100}[random.IntN(4)]
	for _, at := range slices.Sorted(maps.Keys(n.dirty)) {
		if page := part(n.cache, at, pageSize); len(page) > 0 && random.IntN(100) < writes {
			n.medium = resized(n.medium, max(len(n.medium), at+len(page)))
			copy(n.medium[at:], page)
		} else if evict {
			clear(page)
			copy(page, part(n.medium, at, pageSize))
		}
	}
	clear(n.dirty)
}

// powerCut decides what survives of all that is unsynced.
type powerCut struct {
	keepPercent, unit int
	random            *rand.Rand
}

func (p powerCut) keeps() bool { return p.random.IntN(100) < p.keepPercent }

func (p powerCut) survivor(n *inode) *inode {
	if n.entries == nil {
		return p.file(n)
	}
	entries, kept := maps.Clone(n.synced), 0
	for range n.pending {
		if p.keeps() {
			n.pending[kept].apply(entries)
			kept++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entries[name] = p.survivor(entries[name])
	}
	return &inode{entries: entries, synced: maps.Clone(entries)}
}

func (p powerCut) file(n *inode) *inode {
	data := slices.Clone(n.medium)
	if p.keeps() { // the length is written apart from the pages
		data = resized(data, len(n.cache))
	}
	for _, page := range slices.Sorted(maps.Keys(n.dirty)) {
		for at := page; at < page+pageSize; at += p.unit {
			if b := part(n.cache, at, p.unit); len(b) > 0 && p.keeps() {
				data = resized(data, max(len(data), at+len(b)))
				copy(data[at:], b)
			}
		}
	}
	return &inode{cache: data, medium: slices.Clone(data)}
}
