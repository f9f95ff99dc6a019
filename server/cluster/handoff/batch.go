package handoff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
)

// units is what a request moves.
type units []seqevent.Unit

// String names the first few.
func (all units) String() string {
	const most = 5
	var names []string
	for _, u := range all[:min(len(all), most)] {
		names = append(names, u.String())
	}
	if len(all) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(all)-most)
	}
	return strings.Join(names, ", ")
}

func compareUnits(a, b seqevent.Unit) int {
	return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Table, b.Table))
}

// databases is sorted, and has each once.
func (all units) databases() (names []string) {
	for _, u := range all {
		names = append(names, u.DB)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// batch is the moves that are made together, in one pause. They have one new owner, until they are
// turned back. A database comes before its tables, which so rejoin it when they are locked.
type batch []*move

func collect[T any](b batch, part func(*move) T) (all []T) {
	for _, mv := range b {
		all = append(all, part(mv))
	}
	return all
}

func (b batch) units() units        { return collect(b, func(mv *move) seqevent.Unit { return mv.Unit }) }
func (b batch) databases() []string { return b.units().databases() }

func (b batch) released() []merge.Owner { return collect(b, (*move).released) }
func (b batch) done() []merge.Owner     { return collect(b, (*move).done) }

func (b batch) where(keep func(*move) bool) batch {
	return slices.DeleteFunc(slices.Clone(b), func(mv *move) bool { return !keep(mv) })
}

func (b batch) ofKind(kinds ...moveKind) batch {
	return b.where(func(mv *move) bool { return slices.Contains(kinds, mv.kind()) })
}

// kind is that of the move which leaves the batch the least choice.
func (b batch) kind() moveKind {
	for _, kind := range []moveKind{giveBack, takeover, transfer} {
		if len(b.ofKind(kind)) > 0 {
			return kind
		}
	}
	return claim
}

// locking returns the moves that end in a lock. A first claim in a batch that is turned back is only undone.
func (b batch) locking() batch {
	if b.kind() == giveBack {
		return b.ofKind(giveBack)
	}
	return b
}

// byNode groups the moves by their old or their new owner, in order.
func (b batch) byNode(node func(*move) string) (groups []batch) {
	for len(b) > 0 {
		first := node(b[0])
		groups = append(groups, b.where(func(mv *move) bool { return node(mv) == first }))
		b = b.where(func(mv *move) bool { return node(mv) != first })
	}
	return groups
}

func (b batch) byOldOwner() []batch { return b.byNode(func(mv *move) string { return mv.From }) }
func (b batch) byNewOwner() []batch { return b.byNode(func(mv *move) string { return mv.To }) }

// fenced lists the nodes that the moves fence. The old owners are last, to keep their pause short.
func (b batch) fenced() (channels []string) {
	for _, mv := range b {
		for _, channel := range mv.fenced() {
			if channel == mv.From {
				channels = append(slices.DeleteFunc(channels, func(c string) bool { return c == channel }), channel)
			} else if !slices.Contains(channels, channel) {
				channels = slices.Insert(channels, 0, channel)
			}
		}
	}
	return channels
}

// fencing returns the moves that fence a node.
func (b batch) fencing(channel string) batch {
	return b.where(func(mv *move) bool { return slices.Contains(mv.fenced(), channel) })
}

func (b batch) abandons(channel string) bool {
	return slices.ContainsFunc(b, func(mv *move) bool { return mv.abandons(channel) })
}
