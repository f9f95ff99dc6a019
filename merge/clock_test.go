package merge

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// A dependency may be rounded up, but only one that is older than clockSpan.
func TestClockKeepsEveryDependency(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var c clock
		var sources, globals []int64
		var source, global int64
		for range rapid.IntRange(1, 60).Draw(t, "transactions") {
			lastCommitted := rapid.Int64Range(0, source+1).Draw(t, "last_committed")
			source += rapid.OneOf(rapid.Int64Range(2, 4), rapid.Int64Range(2, 2*clockSpan)).Draw(t, "filtered out")
			global += rapid.Int64Range(1, 5).Draw(t, "other channels")
			if c.continues(source) {
				var want int64
				for i, earlier := range sources {
					if earlier <= lastCommitted {
						want = globals[i]
					}
				}
				got := c.resolve(lastCommitted)
				if got < want || got >= global || got != want && lastCommitted > c.last-clockSpan {
					t.Fatalf("last_committed %d becomes %d, want %d; sources %v, globals %v", lastCommitted, got, want, sources, globals)
				}
			}
			c.note(source, global)
			sources, globals = append(sources, source), append(globals, global)
		}
	})
}

func TestOneTableIDNeverNamesTwoTables(t *testing.T) {
	event := func(kind binlog.Type, id uint64, rest string) binlog.Event {
		e := binlog.Event(binlog.AppendEvent(nil, binlog.Header{}, kind, 0, 0, make([]byte, 8), []byte(rest)))
		e.SetTableID(id)
		return e
	}
	rapid.Check(t, func(t *rapid.T) {
		channels, named := []tableIDs{{}, {}}, map[uint64]string{}
		last := rapid.SampledFrom([]uint64{0, 1<<24 - 3}).Draw(t, "counter")
		for range 30 {
			ids, source := channels[rapid.IntRange(0, 1).Draw(t, "channel")], rapid.Uint64Range(1, 3).Draw(t, "id")
			shape := rapid.SampledFrom([]string{"orders", "stock", "orders with a new column"}).Draw(t, "table")
			tableMap, rows := event(binlog.TypeTableMap, source, shape), event(binlog.TypeWriteRows, source, "rows")
			ids.rewrite(tableMap, &last)
			ids.rewrite(rows, &last)
			id := tableMap.TableID()
			if was, used := named[id]; used && was != shape || rows.TableID() != id || id == 1<<24-1 {
				t.Fatalf("%s gets id %d, its rows %d; that named %q", shape, id, rows.TableID(), was)
			}
			named[id] = shape
		}
	})
}
