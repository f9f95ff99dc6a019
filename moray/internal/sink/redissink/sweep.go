package redissink

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

// marks is the keys of a copy, in eight bytes each.
type marks struct {
	seed   maphash.Seed
	hashes []uint64
}

func (m *marks) hash(db int, key []byte) uint64 { return maphash.Bytes(m.seed, key) + uint64(db) }

// add does nothing outside a copy.
func (m *marks) add(c change.Command) {
	if m != nil && string(c.Args[0]) == "RESTORE" && len(c.Args) > 1 {
		m.hashes = append(m.hashes, m.hash(c.DB, c.Args[1]))
	}
}

func (t *target) sweep(ctx context.Context, sweep change.Sweep) error {
	if sweep == change.SweepBegin {
		t.marks = &marks{seed: maphash.MakeSeed()}
		return t.scan(ctx, 0, redislink.ProgressPrefix, func(key string) error {
			if key == t.key {
				return nil
			}
			return change.Haltf(binlog.GTID{}, "", "the flow %s writes this target too, and a full copy would remove its keys; "+
				"set copy: first or, if that flow is gone, delete the key %s there", strings.TrimPrefix(key, redislink.ProgressPrefix), key)
		})
	}
	m := t.marks
	if t.marks = nil; m == nil {
		return errors.New("a copy ends that has not begun")
	}
	slices.Sort(m.hashes)
	info, err := t.client.Describe(ctx)
	for _, db := range redislink.Databases(info) {
		if err == nil {
			err = t.remove(ctx, db, "", func(key string) bool {
				_, copied := slices.BinarySearch(m.hashes, m.hash(db, []byte(key)))
				return !copied
			})
		}
	}
	return err
}

// scan visits the keys that begin with a prefix.
func (t *target) scan(ctx context.Context, db int, prefix string, visit func(key string) error) error {
	return t.client.Keys(ctx, db, prefix, func(keys []string) (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			err = visit(keys[i])
		}
		return err
	})
}

// remove deletes some of the keys that begin with a prefix. The last of them are left in the script.
func (t *target) remove(ctx context.Context, db int, prefix string, goes func(key string) bool) error {
	return t.scan(ctx, db, prefix, func(key string) error {
		if strings.HasPrefix(key, redislink.ProgressPrefix) || !goes(key) {
			return nil
		} else if t.script.addWords(db, "UNLINK", key); t.script.count < batchCount {
			return nil
		}
		return t.flush(ctx)
	})
}
