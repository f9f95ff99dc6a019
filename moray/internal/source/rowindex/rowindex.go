// Package rowindex remembers which rows a flow has given its target, for a source
// that sees rows as they are and not what happened to them.
//
//   - The index has every key that the target may have: a key is synced to it before it is sent.
//   - A row counts as given only once the target has confirmed it.
//   - An index that is not the checkpoint's keeps its keys, and vouches for no row.
//
// It is a Pebble database in the folder "book":
//
//	"mark"                   the Mark, as stamped JSON
//	"given"                  the GTID of the last transaction that the target confirmed
//	0, section, 0, row's key digest of the row (8), digest of its timestamp (8); zeros until the target confirms it
package rowindex

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

const (
	version = 1
	// A transaction ends at either of these.
	fullCount, fullSize = 5000, 4 << 20
)

var markKey, givenKey = []byte("mark"), []byte("given")

// Mark is a state of an index, for a position to name.
type Mark struct {
	// Edition salts the digests, and Turn counts the commits.
	Edition string `json:"edition"`
	Turn    int64  `json:"turn"`
	// Follows is the edition whose keys this one has taken over whole.
	Follows string `json:"follows,omitempty"`
	// Recipe is a digest of what the flow makes of the rows.
	Recipe uint64 `json:"recipe"`
}

// Index is a flow's row index. It serves one goroutine.
type Index struct {
	// Lost is set if the position names an index, and this one lacks some of it or is ahead of the target.
	Lost bool
	// Stale is set if the flow makes other rows than it did, so that all must be read again.
	Stale bool

	dir  string
	db   *pebble.DB
	mark Mark
	// staged has the entries to come, with nil for one that goes.
	staged  map[string][]byte
	changes []change.Change
	size    int
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

// Open opens a flow's index, given the mark of its position if it has one.
func Open(flow config.Flow, start change.Start, expected Mark) (*Index, error) {
	x := &Index{dir: filepath.Join(start.Dir, "book"), staged: map[string][]byte{}}
	var err error
	if x.db, err = pebble.Open(x.dir, &pebble.Options{Logger: quietLogger{pebble.DefaultLogger}}); err != nil {
		return nil, fmt.Errorf("%s: %w", x.dir, err)
	}
	given, failure := x.get(givenKey)
	data, err := x.get(markKey)
	if data != nil {
		err = statefile.Decode(data, version, &x.mark)
	}
	if err = errors.Join(err, failure); err != nil {
		x.Close()
		return nil, change.Haltf(binlog.GTID{}, "", "%s: %w", x.dir, err)
	}
	last, unparsed := binlog.ParseGTID(string(given))
	recipe := xxhash.Sum64(statefile.Encode(version, []any{flow.Source.Redis.Tables, flow.Filters, flow.Lua.Text, flow.Renames, flow.Routes}))
	// A new edition is made before the position can name it, so a crash in between must not look like a loss.
	same := x.mark.Edition == expected.Edition && x.mark.Turn >= expected.Turn || x.mark.Follows == expected.Edition
	x.Lost = expected != Mark{} && (!same || unparsed == nil && !start.Held.All.Contains(last))
	x.Stale = expected.Recipe != recipe || x.mark.Edition != expected.Edition
	if x.Lost || x.Stale {
		x.mark = Mark{Edition: rand.Text(), Recipe: recipe}
		if !x.Lost {
			x.mark.Follows = expected.Edition
		}
		if err := errors.Join(x.db.Set(markKey, statefile.Encode(version, x.mark), nil), x.db.Delete(givenKey, nil)); err != nil {
			x.Close()
			return nil, fmt.Errorf("%s: %w", x.dir, err)
		}
	}
	return x, nil
}

// Loss says what a lost index means, and what to do.
func (x *Index) Loss() error {
	return fmt.Errorf("%s is not the record of the target's rows, as after a move to another machine or a restore of the target, so rows deleted meanwhile cannot be told; "+
		"bring that folder from where the flow ran, or `binweave moray rewind` the flow, which copies anew and may leave those rows on the target", x.dir)
}

// Mark returns the state after the last Commit.
func (x *Index) Mark() Mark { return x.mark }

// Close drops what is staged.
func (x *Index) Close() { _ = x.db.Close() } // what matters is synced

func (x *Index) get(key []byte) ([]byte, error) {
	if entry, ok := x.staged[string(key)]; ok {
		return entry, nil
	}
	entry, closer, err := x.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", x.dir, err)
	}
	defer closer.Close()
	return slices.Clone(entry), nil
}

func entryKey(section string, key []byte) []byte {
	return slices.Concat([]byte("\x00"+section+"\x00"), key)
}

// Digest stands for some values in this index. It is never 0.
func (x *Index) Digest(values ...rowcodec.Value) uint64 {
	sum := xxhash.New()
	_, _ = sum.WriteString(x.mark.Edition) // it cannot fail
	for _, v := range values {
		_, _ = sum.Write(binary.AppendUvarint([]byte{byte(v.Kind)}, uint64(len(v.Bytes))))
		_, _ = sum.Write(v.Bytes)
	}
	return sum.Sum64() | 1
}

// Has reports whether the target has a row with a timestamp, given by its Digest.
func (x *Index) Has(section string, key []byte, stamp uint64) (bool, error) {
	entry, err := x.get(entryKey(section, key))
	return entry != nil && binary.LittleEndian.Uint64(entry[8:]) == stamp, err
}

// Put stages a row, unless the target has it as it is.
func (x *Index) Put(section string, key []byte, table *rowcodec.Table, row rowcodec.Row, stamp uint64) error {
	key = entryKey(section, key)
	old, err := x.get(key)
	entry := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, x.Digest(row...)), stamp)
	if err != nil || slices.Equal(old, entry) {
		return err
	}
	c := change.Change{Op: change.Insert, Table: table, After: row}
	if old != nil {
		c.Op, c.Before = change.Update, table.KeyOf(row)
	}
	x.stage(key, entry, c)
	return nil
}

// Delete stages the end of a row, of which only the key counts. Unless always is set, the target must have been given it.
func (x *Index) Delete(section string, key []byte, table *rowcodec.Table, row rowcodec.Row, always bool) error {
	key = entryKey(section, key)
	old, err := x.get(key)
	if err == nil && (old != nil || always) {
		x.stage(key, nil, change.Change{Op: change.Delete, Table: table, Before: table.KeyOf(row)})
	}
	return err
}

func (x *Index) stage(key, entry []byte, c change.Change) {
	const valueSize = 32
	// The rows come in no order that foreign keys could rely on.
	c.Blind, c.Unchecked = true, true
	x.staged[string(key)], x.changes, x.size = entry, append(x.changes, c), x.size+len(key)+2*valueSize*len(c.Table.Columns)
	for _, v := range c.After {
		x.size += len(v.Bytes)
	}
}

// Full reports that it is time to Commit.
func (x *Index) Full() bool { return len(x.changes) >= fullCount || x.size >= fullSize }

// Commit applies what is staged as a transaction that next makes, and waits for the target.
func (x *Index) Commit(out change.Outlet, next func() *change.Txn) error {
	if len(x.changes) == 0 {
		return nil
	}
	x.mark.Turn++
	pending, confirmed := x.db.NewBatch(), x.db.NewBatch()
	defer pending.Close()
	defer confirmed.Close()
	// Writes to a plain Pebble batch cannot fail.
	_ = pending.Set(markKey, statefile.Encode(version, x.mark), nil)
	for key, entry := range x.staged {
		_ = pending.Set([]byte(key), make([]byte, 16), nil)
		if entry == nil {
			_ = confirmed.Delete([]byte(key), nil)
		} else {
			_ = confirmed.Set([]byte(key), entry, nil)
		}
	}
	if err := pending.Commit(pebble.Sync); err != nil {
		return fmt.Errorf("%s: %w", x.dir, err)
	}
	t := next()
	t.Changes, t.Size = x.changes, x.size
	_ = confirmed.Set(givenKey, []byte(t.ID.String()), nil)
	x.staged, x.changes, x.size = map[string][]byte{}, nil, 0
	if err := out.Send(t); err != nil {
		return err
	} else if err := out.Settle(); err != nil {
		return err
	}
	return confirmed.Commit(pebble.NoSync)
}

// Seen is the keys that a scan of a whole table has found, in eight bytes each.
type Seen struct{ hashes []uint64 }

// Add adds one.
func (s *Seen) Add(key []byte) { s.hashes = append(s.hashes, xxhash.Sum64(key)) }

// Repeats reports whether a key was added twice.
func (s *Seen) Repeats() bool {
	slices.Sort(s.hashes)
	n := len(s.hashes)
	s.hashes = slices.Compact(s.hashes)
	return len(s.hashes) < n
}

// Unseen visits, some at a time, the keys of a section that were committed and not seen.
func (x *Index) Unseen(section string, seen *Seen, visit func(keys [][]byte) error) error {
	slices.Sort(seen.hashes)
	prefix := entryKey(section, nil)
	entries, err := x.db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: append(slices.Clone(prefix[:len(prefix)-1]), 1)})
	if err != nil {
		return err
	}
	var keys [][]byte
	for ok := entries.First(); ok && err == nil; {
		key := entries.Key()[len(prefix):]
		if _, found := slices.BinarySearch(seen.hashes, xxhash.Sum64(key)); !found {
			keys = append(keys, slices.Clone(key))
		}
		ok = entries.Next()
		if len(keys) == fullCount || !ok && len(keys) > 0 {
			keys, err = nil, visit(keys)
		}
	}
	return errors.Join(err, entries.Close())
}
