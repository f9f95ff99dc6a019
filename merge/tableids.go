package merge

import (
	"hash/maphash"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// maxTableIDs bounds what is remembered for a channel. A table that is
// forgotten just gets a new id.
const maxTableIDs = 16384

var shapeSeed = maphash.MakeSeed()

// tableIDs maps one channel's table ids to those of the global log, where an
// id never names two tables, since clients cache by it.
type tableIDs map[uint64]tableID

type tableID struct{ global, shape uint64 }

// rewrite gives a table map or rows event its global id. A new one follows *last.
func (ids tableIDs) rewrite(e binlog.Event, last *uint64) {
	switch t := e.Type(); {
	case t == binlog.TypeTableMap:
		// The shape is compared since prepared XA rows outlive their node's restart.
		source, shape := e.TableID(), maphash.Bytes(shapeSeed, e.TableShape())
		id, known := ids[source]
		if !known || id.shape != shape {
			*last = nextTableID(*last)
			id = tableID{*last, shape}
			ids[source] = id
		}
		e.SetTableID(id.global)
	case t.HoldsRows():
		if id, known := ids[e.TableID()]; known {
			e.SetTableID(id.global)
		}
	}
}

// nextTableID skips the value by which older clients know a rows event
// that has no table.
func nextTableID(last uint64) uint64 {
	if last+1 == 1<<24-1 {
		last++
	}
	return last + 1
}
