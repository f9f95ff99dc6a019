package redissink

import (
	"maps"
	"testing"

	"pgregory.net/rapid"
)

type place struct {
	db   int
	hash uint64
}

func contents(s *keySet) map[place]uint32 {
	all := map[place]uint32{}
	for db, entry := range s.all {
		all[place{db, entry.hash()}] = entry.table
	}
	return all
}

func TestKeySetAgreesWithAMapAndWithItsLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set, want := newKeySet(), map[place]uint32{}
		var log []byte
		dbs := rapid.SampledFrom([]int{0, 1, 300})
		// The hashes crowd into two buckets.
		hashes := rapid.Custom(func(t *rapid.T) uint64 { return rapid.Uint64Range(0, 31).Draw(t, "hash") << (60 - bucketBits) })
		for range rapid.IntRange(0, 60).Draw(t, "steps") {
			at, other := place{dbs.Draw(t, "db"), hashes.Draw(t, "key")}, dbs.Draw(t, "other")
			switch rapid.IntRange(0, 9).Draw(t, "op") {
			case 0:
				log = set.clear(log, at.db)
				maps.DeleteFunc(want, func(p place, _ uint32) bool { return p.db == at.db })
			case 1:
				log = set.swap(log, at.db, other)
				swapped := map[place]uint32{}
				for p, table := range want {
					if db, moves := map[int]int{at.db: other, other: at.db}[p.db]; moves {
						p.db = db
					}
					swapped[p] = table
				}
				want = swapped
			case 2, 3:
				log = set.remove(log, at.db, at.hash)
				delete(want, at)
			default:
				log, want[at] = set.add(log, at.db, at.hash, uint32(other)), uint32(other)
			}
			wanted, has := want[at]
			if table, found := set.table(at.db, at.hash); found != has || table != wanted {
				t.Fatalf("%v has table %d (%t), want %d (%t)", at, table, found, wanted, has)
			}
		}
		again := newKeySet()
		if err := again.replay(log); err != nil || !maps.Equal(contents(again), want) || !maps.Equal(contents(set), want) || set.count != len(want) {
			t.Fatalf("the set has %v, its log gives %v (%v), want %v", contents(set), contents(again), err, want)
		}
		if len(log) > 0 && newKeySet().replay(log[:len(log)-1]) == nil {
			t.Fatal("a log that is cut short is taken")
		}
	})
}
