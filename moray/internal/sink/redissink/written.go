package redissink

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/tinylib/msgp/msgp"

	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// The flow's progress hash lists the keys that the flow has written, as the log of a keySet.
// The script that writes a key adds its entry, so the list is as durable as the keys.
const (
	// firstChunkField has the number of the log's first chunk. Without it there is no list.
	firstChunkField = "keys"
	// completeField is set if the flow has written no key that the list lacks.
	completeField = "keys_complete"
)

func chunkField(number int) string { return "keys:" + strconv.Itoa(number) }

const (
	// A chunk costs the target this many bytes besides its entries, and an entry at most entrySize.
	chunkOverhead, entrySize = 100, 16
	// chunkSize is that of the chunks of a log that is written anew.
	chunkSize = 128 << 10
	// logSlack is how many bytes a log may waste, however few keys it lists.
	logSlack = 256 << 10
	// fieldsAtOnce bounds the chunks that one command reads or deletes.
	fieldsAtOnce = 128
)

// written is the list of the keys that the flow has written.
type written struct {
	*keySet
	// The log has the chunks from first up to next, which take size bytes.
	first, next, size int
	// compactAt is the size at which the log is next looked at for waste.
	compactAt int
	complete  bool
	// suspects has the listed keys that may have ended with their last element, until a script has looked for them.
	suspects map[redislink.Key]bool
}

// loadWritten reads the list unless that is done. t.written stays nil if there is none.
func (t *target) loadWritten(ctx context.Context) error {
	if t.writtenLoaded {
		return nil
	}
	head, err := t.fields(ctx, firstChunkField, completeField)
	if err != nil {
		return err
	}
	t.written = nil
	if head[0] != "" {
		first, _ := strconv.Atoi(head[0]) // this sink has written it
		w := &written{keySet: newKeySet(), first: first, next: first, complete: head[1] != ""}
		if err := t.readChunks(ctx, w); err != nil {
			return err
		}
		t.written = w
	}
	t.writtenLoaded = true
	return nil
}

func chunkFields(first, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = chunkField(first + i)
	}
	return names
}

func (t *target) readChunks(ctx context.Context, w *written) error {
	for {
		chunks, err := t.fields(ctx, chunkFields(w.next, fieldsAtOnce)...)
		if err != nil {
			return err
		}
		for _, chunk := range chunks {
			if chunk == "" {
				return nil
			} else if err := w.replay([]byte(chunk)); err != nil {
				return serial.TargetFaultf("", "%s at %s: %w; delete that key, and `binweave moray rewind` the flow", t.key, t.client.Address, err)
			}
			w.next, w.size = w.next+1, w.size+chunkOverhead+len(chunk)
		}
	}
}

// startWritten begins a list, if the flow has none.
func (t *target) startWritten(complete bool) {
	if t.written == nil {
		t.written = &written{keySet: newKeySet()}
		t.script.addOwn(0, "HSET", t.key, firstChunkField, "0")
		t.setComplete(complete)
	}
}

func (t *target) setComplete(complete bool) {
	t.written.complete = complete
	if complete {
		t.script.addOwn(0, "HSET", t.key, completeField, "1")
	} else {
		t.script.addOwn(0, "HDEL", t.key, completeField)
	}
}

// dropWritten deletes the list, for a flow that has the target to itself.
func (t *target) dropWritten() {
	if t.written == nil {
		return
	}
	t.script.addOwn(0, "HDEL", t.key, firstChunkField, completeField)
	for names := range slices.Chunk(chunkFields(t.written.first, t.written.next-t.written.first), fieldsAtOnce) {
		t.script.addOwn(0, append([]string{"HDEL", t.key}, names...)...)
	}
	t.written, t.script.keyLog = nil, t.script.keyLog[:0]
}

// note lists a key that the script's last command has written, or takes one off that it has removed.
func (t *target) note(db int, key []byte, exists bool) {
	if exists {
		t.script.keyLog = t.written.add(t.script.keyLog, db, hashKey(key), 0)
	} else {
		t.script.keyLog = t.written.remove(t.script.keyLog, db, hashKey(key))
	}
}

func (w *written) suspect(db int, key []byte) {
	if _, listed := w.table(db, hashKey(key)); !listed {
		return
	} else if w.suspects == nil {
		w.suspects = map[redislink.Key]bool{}
	}
	w.suspects[redislink.Key{DB: db, Name: string(key)}] = true
}

// packSuspects returns a MessagePack array: for each suspect its database, its name, and the entry that takes it off the list.
func (w *written) packSuspects() []byte {
	packed := msgp.AppendArrayHeader(nil, uint32(3*len(w.suspects)))
	for key := range w.suspects {
		packed = msgp.AppendString(msgp.AppendInt(packed, key.DB), key.Name)
		packed = msgp.AppendStringFromBytes(packed, appendRemove(nil, key.DB, hashKey([]byte(key.Name))))
	}
	return packed
}

// appended accounts for the chunk that a script has added to the log: entries of that size, and those of the suspects that were gone.
func (w *written) appended(size int, gone string) error {
	size += len(gone)
	if size > 0 {
		w.next, w.size = w.next+1, w.size+chunkOverhead+size
	}
	return w.replay([]byte(gone))
}

// wrote reports whether a key is on the list.
func (t *target) wrote(db int, key string) bool {
	if t.written == nil {
		return false
	}
	_, found := t.written.table(db, hashKey([]byte(key)))
	return found
}

// isComplete reports whether every key that the flow has written is on the list.
func (t *target) isComplete() bool { return t.written != nil && t.written.complete }

// compactLog keeps the log within about twice the size that the target's keys need. The script is empty before and after.
func (t *target) compactLog(ctx context.Context) error {
	w := t.written
	if w == nil || w.size < max(w.compactAt, logSlack) {
		return nil
	}
	info, err := t.client.Describe(ctx)
	if err != nil {
		return err
	}
	// In a cache of rows, no command names a key that ends by its ttl.
	var present *keySet
	if keys := int(redislink.KeyCount(info)); w.count > keys+keys/2 {
		if present, err = t.presentKeys(ctx, info); err != nil {
			return err
		}
	} else if w.size > 2*w.count*entrySize {
		present = w.keySet
	}
	if present != nil {
		if err := t.rewriteLog(ctx, present); err != nil {
			return err
		}
	}
	w.compactAt = w.size + w.size/2
	return nil
}

// presentKeys returns the listed keys that the target has.
func (t *target) presentKeys(ctx context.Context, info map[string]string) (*keySet, error) {
	present := newKeySet()
	var unused []byte
	err := t.scan(ctx, redislink.Databases(info), "", func(db int, key string) error {
		hash := hashKey([]byte(key))
		if table, found := t.written.table(db, hash); found {
			unused = present.add(unused[:0], db, hash, table)
		}
		return nil
	})
	return present, err
}

// rewriteLog appends every key to the log, and then deletes the chunks before those, oldest first.
// Wherever it breaks off, the log has all the keys.
func (t *target) rewriteLog(ctx context.Context, keys *keySet) error {
	w := t.written
	old := w.next
	w.keySet, w.size = keys, 0
	for db, entry := range keys.all {
		t.script.keyLog = appendAdd(t.script.keyLog, db, entry.hash(), entry.table)
		if len(t.script.keyLog) >= chunkSize {
			if err := t.flush(ctx); err != nil {
				return err
			}
		}
	}
	if err := t.flush(ctx); err != nil {
		return err
	}
	for names := range slices.Chunk(chunkFields(w.first, old-w.first), fieldsAtOnce) {
		w.first += len(names)
		t.script.addOwn(0, "HSET", t.key, firstChunkField, fmt.Sprint(w.first))
		t.script.addOwn(0, append([]string{"HDEL", t.key}, names...)...)
		if err := t.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}
