package redissink

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// limited returns the command that follows redislink.OwnKeys, if there is that word.
func limited(c change.Command) (_ change.Command, is bool) {
	if len(c.Args) > 1 && string(c.Args[0]) == redislink.OwnKeys {
		return change.Command{DB: c.DB, Args: c.Args[1:]}, true
	}
	return c, false
}

// needsScan reports a transaction that may take several scripts, and so must be a batch by itself.
func needsScan(txn *change.Txn) bool {
	return slices.ContainsFunc(txn.Commands, func(c change.Command) bool {
		c, isLimited := limited(c)
		return isLimited && redislink.IsSweeping(c)
	})
}

// commands adds, for each command, exactly one that counts in a note.
func (t *target) commands(ctx context.Context, txn *change.Txn) error {
	for i, c := range txn.Commands {
		t.script.counted = true
		if txn.ID == t.resume.id && t.script.skip(t.resume.ran) {
			continue
		}
		switch c, isLimited := limited(c); {
		case redislink.IsSweeping(c) && isLimited:
			if err := t.sweepOwn(ctx, txn, i, c); err != nil {
				return err
			}
		case redislink.IsSweeping(c):
			t.dropWritten()
			t.addSweeping(c)
		case isLimited && redislink.FlushesLibraries(c):
			if err := t.flushLibraries(ctx, txn, c); err != nil {
				return err
			}
		case isLimited && t.isComplete():
			t.deleteOwn(c)
		default:
			t.add(c)
		}
	}
	return nil
}

func (t *target) add(c change.Command) {
	if t.copy != nil && string(c.Args[0]) == "RESTORE" && len(c.Args) > 1 {
		t.noteCopied(c.DB, c.Args[1])
	}
	t.script.add(c.DB, c.Args...)
	if t.written != nil {
		redislink.Effects(c, t.note)
		for _, key := range redislink.MayEmpty(c) {
			t.written.suspect(c.DB, key)
		}
	}
	if string(c.Args[0]) == "FUNCTION" {
		t.noteLibrary(c)
	}
}

// addNoOp stands for a command that has nothing left to do.
func (t *target) addNoOp() { t.script.addWords(0, "HGET", t.key, completeField) }

// deleteOwn leaves other keys out of a DEL or UNLINK. A source passes on all the keys that one names, also those that it lacked.
func (t *target) deleteOwn(c change.Command) {
	keys := slices.DeleteFunc(slices.Clone(c.Args[1:]), func(key []byte) bool { return !t.wrote(c.DB, string(key)) })
	if len(keys) == 0 {
		t.addNoOp()
		return
	}
	t.add(change.Command{DB: c.DB, Args: slices.Concat(c.Args[:1], keys)})
}

// swapped returns the two databases of a SWAPDB, and nil for any other command.
func swapped(c change.Command) []int {
	if string(c.Args[0]) != "SWAPDB" || len(c.Args) != 3 {
		return nil
	}
	a, _ := strconv.Atoi(string(c.Args[1])) // the source has checked both
	b, _ := strconv.Atoi(string(c.Args[2]))
	return []int{a, b}
}

// addSweeping adds a FLUSHALL, FLUSHDB or SWAPDB as it is. The progress hash stays in database 0.
func (t *target) addSweeping(c change.Command) {
	t.script.add(c.DB, c.Args...)
	if dbs := swapped(c); dbs != nil && min(dbs[0], dbs[1]) == 0 && dbs[0] != dbs[1] {
		t.script.addOwn(max(dbs[0], dbs[1]), "MOVE", t.key, "0")
	}
}

// sweepOwn carries out a FLUSHALL, FLUSHDB or SWAPDB, which is a transaction's command at an index, for the flow's keys only.
func (t *target) sweepOwn(ctx context.Context, txn *change.Txn, index int, c change.Command) error {
	if err := t.runUpTo(ctx, txn, index); err != nil {
		return err
	}
	dbs := swapped(c)
	swaps := dbs != nil
	if string(c.Args[0]) == "FLUSHALL" {
		info, err := t.client.Describe(ctx)
		if err != nil {
			return err
		}
		dbs = redislink.Databases(info)
		if t.written != nil { // the list may have keys of a database that is empty by now
			dbs = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(dbs, maps.Keys(t.written.databases)))))
		}
	} else if !swaps {
		dbs = []int{c.DB}
	}
	if swaps || !t.isComplete() {
		err := t.scan(ctx, dbs, "", func(db int, key string) error {
			if key == t.key || t.wrote(db, key) || !swaps && isProgress(key) { // only a swap takes other flows' progress along
				return nil
			}
			return t.refuseSweeping(ctx, txn, index, c, redislink.Key{DB: db, Name: key})
		})
		if err != nil {
			return err
		}
	}
	if swaps {
		t.addSweeping(c)
		if t.written != nil {
			t.script.keyLog = t.written.swap(t.script.keyLog, dbs[0], dbs[1])
		}
		return nil
	}
	if err := t.remove(ctx, dbs, "", t.wrote); err != nil {
		return err
	}
	// Each script that has run since has begun the transaction's span anew.
	t.script.counted, t.script.spans[0].skipped = true, index
	t.addNoOp()
	for _, db := range dbs {
		if t.written != nil {
			t.script.keyLog = t.written.clear(t.script.keyLog, db)
		}
	}
	return nil
}

// runUpTo runs the commands before an index of a transaction that is a batch by itself, and stores that they have run.
func (t *target) runUpTo(ctx context.Context, txn *change.Txn, index int) error {
	if index == 0 {
		return nil
	}
	ran := resume{txn.ID, index}
	t.script.addOwn(0, "HSET", t.key, resumeField, ran.String())
	if err := t.flush(ctx); err != nil {
		return err
	}
	t.resume, t.script.counted, t.script.spans[0].skipped = ran, true, index
	return nil
}

// refuseSweeping returns the error for a command that would take along a key which is not on the flow's list.
func (t *target) refuseSweeping(ctx context.Context, txn *change.Txn, index int, c change.Command, other redislink.Key) error {
	what := fmt.Sprintf("%s would take the key %.80q of database %d along", c.Args[0], other.Name, other.DB)
	if !t.isComplete() {
		return change.Haltf(txn.ID, "", "%s, and the flow has no full list of the keys that it has written; if the target has no keys of its own, set copy: always; "+
			"otherwise do the same to the source's keys there by hand, and `binweave moray skip` it, which leaves out %d more commands of its transaction", what, len(txn.Commands)-index-1)
	} else if txn.Server == redislink.ServerID("") { // a new copy of an AOF would come to the same command
		return serial.TargetFaultf("", "%s, which is the target's own; run BGREWRITEAOF on the source, after which the flow takes a new copy", what)
	}
	// Without its record the target counts as having lost commands, and gets a full copy.
	if err := t.run(ctx, ""); err != nil {
		return err
	}
	return fmt.Errorf("%s, which is the target's own, so the flow takes a full copy instead", what)
}
