package redissink

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// emptiedField has the redislink.Copy.Run of a source that was found to have lost its data.
// The flow stays halted until that source restarts, also if new keys fill it up again.
const emptiedField = "emptied"

// fullCopy is one that is under way.
type fullCopy struct {
	// exclusive is set if its end removes the target's own keys too.
	exclusive bool
	// copied has a hash of each key, of which the flow had written kept before.
	copied []uint64
	kept   int64
}

func copyHash(db int, key []byte) uint64 { return hashKey(key) + uint64(db) }

func (t *target) noteCopied(db int, key []byte) {
	t.copy.copied = append(t.copy.copied, copyHash(db, key))
	if t.wrote(db, string(key)) {
		t.copy.kept++
	}
}

func (t *target) sweep(ctx context.Context, txn *change.Txn) error {
	source, err := redislink.CopyOf(txn)
	if err != nil {
		return err
	} else if txn.Sweep == change.SweepEnd {
		return t.endCopy(ctx, source)
	} else if err := checkRights(ctx, t.client, true); err != nil {
		return err
	} else if err := checkDatabase(ctx, t.client, source.LastDB); err != nil {
		return err
	}
	t.copy = &fullCopy{exclusive: txn.Sweep == change.SweepBegin}
	if !t.copy.exclusive {
		return t.beginOwnCopy(ctx, source)
	}
	t.dropWritten()
	return t.scan(ctx, []int{0}, redislink.ProgressPrefix, func(_ int, key string) error {
		if key == t.key {
			return nil
		}
		return serial.TargetFaultf("", "the flow %s writes this target too, and a full copy would remove its keys; "+
			"remove copy: always or, if that flow is gone, delete the key %s there", strings.TrimPrefix(key, redislink.ProgressPrefix), key)
	})
}

// beginOwnCopy halts, before the source is made to fork, if that has too few keys.
func (t *target) beginOwnCopy(ctx context.Context, source redislink.Copy) error {
	emptied, err := t.fields(ctx, emptiedField)
	if err != nil {
		return err
	} else if !source.Anew && emptied[0] != "" && emptied[0] == source.Run {
		return errEmptied()
	}
	// The list may have keys that are gone, so it takes a scan to be sure.
	if !source.Anew && (!t.isComplete() || source.LostData(source.Keys, int64(t.written.count)-source.Keys)) {
		var have int64
		err := t.scanTarget(ctx, func(db int, key string) {
			if !t.isComplete() || t.wrote(db, key) {
				have++
			}
		})
		if err != nil {
			return err
		} else if source.LostData(source.Keys, have-source.Keys) {
			return t.haltEmptied(ctx, source)
		}
	}
	t.script.addOwn(0, "HDEL", t.key, emptiedField)
	t.startWritten(false)
	if source.Anew { // whatever is not on the list is the target's own from now on
		t.setComplete(true)
	}
	return nil
}

func errEmptied() error {
	return serial.TargetFaultf("", "the source has come back empty, or without most of the keys that the target has from it, %s", redislink.EmptiedAdvice)
}

func (t *target) haltEmptied(ctx context.Context, source redislink.Copy) error {
	t.script.addOwn(0, "HSET", t.key, emptiedField, source.Run)
	if err := t.flush(ctx); err != nil {
		return err
	}
	return errEmptied()
}

// endCopy removes the keys that the copy lacks.
func (t *target) endCopy(ctx context.Context, source redislink.Copy) error {
	c := t.copy
	if c == nil {
		return errors.New("a copy ends that has not begun")
	}
	t.copy = nil
	if t.isComplete() && t.written.count == len(c.copied) {
		return nil
	}
	slices.Sort(c.copied)
	lacks := func(db int, key string) bool {
		_, copied := slices.BinarySearch(c.copied, copyHash(db, []byte(key)))
		return !copied
	}
	if !c.exclusive {
		if err := t.checkLeftovers(ctx, source, c.kept, lacks); err != nil {
			return err
		}
	}
	info, err := t.client.Describe(ctx)
	if err != nil {
		return err
	}
	return t.remove(ctx, redislink.Databases(info), "", func(db int, key string) bool { return lacks(db, key) && (c.exclusive || t.wrote(db, key)) })
}

// checkLeftovers halts unless it is safe to remove the flow's keys that a copy lacks, and to keep the others.
func (t *target) checkLeftovers(ctx context.Context, source redislink.Copy, kept int64, lacks func(db int, key string) bool) error {
	var gone, unknown int64
	var example redislink.Key
	err := t.scanTarget(ctx, func(db int, key string) {
		switch {
		case !lacks(db, key):
		case t.wrote(db, key):
			gone++
		case !t.isComplete():
			unknown, example = unknown+1, redislink.Key{DB: db, Name: key}
		}
	})
	switch {
	case err != nil:
		return err
	case unknown > 0:
		return serial.TargetFaultf("", "the target has %d keys that the source lacks, such as %.80q of database %d, and the flow has no full list of the keys that it has written; "+
			"to remove them, set copy: always; to keep them as the target's own, run `binweave moray rewind FLOW --to start`", unknown, example.Name, example.DB)
	case source.LostData(kept, gone):
		return t.haltEmptied(ctx, source)
	}
	t.setComplete(true)
	return nil
}

func isProgress(key string) bool { return strings.HasPrefix(key, redislink.ProgressPrefix) }

// scan visits the keys of some databases that begin with a prefix.
func (t *target) scan(ctx context.Context, dbs []int, prefix string, visit func(db int, key string) error) error {
	return t.client.Keys(ctx, dbs, prefix, func(db int, keys []string) (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			err = visit(db, keys[i])
		}
		return err
	})
}

// scanTarget visits every key but those of flows' progress.
func (t *target) scanTarget(ctx context.Context, visit func(db int, key string)) error {
	info, err := t.client.Describe(ctx)
	if err != nil {
		return err
	}
	return t.scan(ctx, redislink.Databases(info), "", func(db int, key string) error {
		if !isProgress(key) {
			visit(db, key)
		}
		return nil
	})
}

// remove deletes some of the keys that begin with a prefix. The last of them are left in the script.
func (t *target) remove(ctx context.Context, dbs []int, prefix string, goes func(db int, key string) bool) error {
	return t.scan(ctx, dbs, prefix, func(db int, key string) error {
		if isProgress(key) || !goes(db, key) {
			return nil
		}
		t.script.addOwn(db, "UNLINK", key)
		if t.written != nil {
			t.note(db, []byte(key), false)
		}
		if t.script.count < batchCount {
			return nil
		}
		return t.flush(ctx)
	})
}
