// Package rowindex remembers which rows a flow has given its target, for a source
// that sees rows as they are and not what happened to them.
//
//   - The book has every key that the target may have: a key is synced to it before it is sent.
//   - A row counts as given only once the target has confirmed it.
//   - A book that is not the checkpoint's keeps its keys, and vouches for no row.
//
// It is a Pebble database in the folder "book":
//
//	"mark"                   the Mark, as stamped JSON
//	"given"                  the GTID of the last transaction that the target confirmed
//	0, section, 0, row's key digest of the row (8), digest of its timestamp (8); zeros if unsure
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

// Mark is a state of a book, for a position to name.
type Mark struct {
	// Edition salts the digests, and Turn counts the commits.
	Edition string `json:"edition"`
	Turn    int64  `json:"turn"`
	// Follows is the edition whose keys this one has taken over whole.
	Follows string `json:"follows,omitempty"`
	// Recipe is a digest of what the flow makes of the rows.
	Recipe uint64 `json:"recipe"`
}

// Book serves one goroutine.
type Book struct {
	// Lost is set if the position names a book, and this one lacks some of it or is ahead of the target.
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

type silent struct{ pebble.Logger }

func (silent) Infof(string, ...any) {}

// Open opens a flow's book, given the mark of its position if it has one.
func Open(flow config.Flow, start change.Start, expected Mark) (*Book, error) {
	b := &Book{dir: filepath.Join(start.Dir, "book"), staged: map[string][]byte{}}
	var err error
	if b.db, err = pebble.Open(b.dir, &pebble.Options{Logger: silent{pebble.DefaultLogger}}); err != nil {
		return nil, fmt.Errorf("%s: %w", b.dir, err)
	}
	given, failure := b.get(givenKey)
	data, err := b.get(markKey)
	if data != nil {
		err = statefile.Decode(data, version, &b.mark)
	}
	if err = errors.Join(err, failure); err != nil {
		b.Close()
		return nil, change.Haltf(binlog.GTID{}, "", "%s: %w", b.dir, err)
	}
	last, none := binlog.ParseGTID(string(given))
	recipe := xxhash.Sum64(statefile.Encode(version, []any{flow.Source.Redis.Tables, flow.Filters, flow.Lua.Text, flow.Renames, flow.Routes}))
	// A new edition is made before the position can name it, so a crash in between must not look like a loss.
	same := b.mark.Edition == expected.Edition && b.mark.Turn >= expected.Turn || b.mark.Follows == expected.Edition
	b.Lost = expected != Mark{} && (!same || none == nil && !start.Held.All.Contains(last))
	if b.Stale = expected.Recipe != recipe || b.mark.Edition != expected.Edition; b.Lost || b.Stale {
		b.mark = (Mark{Edition: rand.Text(), Recipe: recipe})
		if !b.Lost {
			b.mark.Follows = expected.Edition
		}
		if err := errors.Join(b.db.Set(markKey, statefile.Encode(version, b.mark), nil), b.db.Delete(givenKey, nil)); err != nil {
			b.Close()
			return nil, fmt.Errorf("%s: %w", b.dir, err)
		}
	}
	return b, nil
}

// Loss says what a lost book means, and what to do.
func (b *Book) Loss() error {
	return fmt.Errorf("%s is not the record of the target's rows, as after a move to another machine or a restore of the target, so rows deleted meanwhile cannot be told; "+
		"bring that folder from where the flow ran, or `binweave moray rewind` the flow, which copies anew and may leave those rows on the target", b.dir)
}

// Mark returns the state after the last Commit.
func (b *Book) Mark() Mark { return b.mark }

// Close drops what is staged.
func (b *Book) Close() { _ = b.db.Close() } // what matters is synced

func (b *Book) get(key []byte) ([]byte, error) {
	if entry, ok := b.staged[string(key)]; ok {
		return entry, nil
	}
	entry, closer, err := b.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", b.dir, err)
	}
	defer closer.Close()
	return slices.Clone(entry), nil
}

func entryKey(section string, key []byte) []byte {
	return slices.Concat([]byte("\x00"+section+"\x00"), key)
}

// Digest stands for some values in this book. It is never 0.
func (b *Book) Digest(values ...rowcodec.Value) uint64 {
	sum := xxhash.New()
	_, _ = sum.WriteString(b.mark.Edition) // it cannot fail
	for _, v := range values {
		_, _ = sum.Write(binary.AppendUvarint([]byte{byte(v.Kind)}, uint64(len(v.Bytes))))
		_, _ = sum.Write(v.Bytes)
	}
	return sum.Sum64() | 1
}

// Has reports whether the target has a row with a timestamp, given by its Digest.
func (b *Book) Has(section string, key []byte, stamp uint64) (bool, error) {
	entry, err := b.get(entryKey(section, key))
	return entry != nil && binary.LittleEndian.Uint64(entry[8:]) == stamp, err
}

// Put stages a row, unless the target has it as it is.
func (b *Book) Put(section string, key []byte, table *rowcodec.Table, row rowcodec.Row, stamp uint64) error {
	key = entryKey(section, key)
	old, err := b.get(key)
	entry := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, b.Digest(row...)), stamp)
	if err != nil || slices.Equal(old, entry) {
		return err
	}
	c := change.Change{Op: change.Insert, Table: table, After: row}
	if old != nil {
		c.Op, c.Before = change.Update, keyOnly(table, row)
	}
	b.stage(key, entry, c)
	return nil
}

// Delete stages the end of a row, of which only the key counts. Unless always is set, the target must have been given it.
func (b *Book) Delete(section string, key []byte, table *rowcodec.Table, row rowcodec.Row, always bool) error {
	key = entryKey(section, key)
	old, err := b.get(key)
	if err == nil && (old != nil || always) {
		b.stage(key, nil, change.Change{Op: change.Delete, Table: table, Before: keyOnly(table, row)})
	}
	return err
}

func keyOnly(table *rowcodec.Table, row rowcodec.Row) rowcodec.Row {
	key := make(rowcodec.Row, len(row))
	for _, i := range table.Key {
		key[i] = row[i]
	}
	return key
}

func (b *Book) stage(key, entry []byte, c change.Change) {
	const valueSize = 32
	// The rows come in no order that foreign keys could rely on.
	c.Blind, c.Unchecked = true, true
	b.staged[string(key)], b.changes, b.size = entry, append(b.changes, c), b.size+len(key)+2*valueSize*len(c.Table.Columns)
	for _, v := range c.After {
		b.size += len(v.Bytes)
	}
}

// Full reports that it is time to Commit.
func (b *Book) Full() bool { return len(b.changes) >= fullCount || b.size >= fullSize }

// Commit applies what is staged as a transaction that next makes, and waits for the target.
func (b *Book) Commit(out change.Outlet, next func() *change.Txn) error {
	if len(b.changes) == 0 {
		return nil
	}
	b.mark.Turn++
	unsure, sure := b.db.NewBatch(), b.db.NewBatch()
	defer unsure.Close()
	defer sure.Close()
	// A batch without an index takes anything.
	_ = unsure.Set(markKey, statefile.Encode(version, b.mark), nil)
	for key, entry := range b.staged {
		_ = unsure.Set([]byte(key), make([]byte, 16), nil)
		if entry == nil {
			_ = sure.Delete([]byte(key), nil)
		} else {
			_ = sure.Set([]byte(key), entry, nil)
		}
	}
	if err := unsure.Commit(pebble.Sync); err != nil {
		return fmt.Errorf("%s: %w", b.dir, err)
	}
	t := next()
	t.Changes, t.Size = b.changes, b.size
	_ = sure.Set(givenKey, []byte(t.ID.String()), nil)
	b.staged, b.changes, b.size = map[string][]byte{}, nil, 0
	if err := out.Send(t); err != nil {
		return err
	} else if err := out.Settle(); err != nil {
		return err
	}
	return sure.Commit(pebble.NoSync)
}

// Seen is the keys that a look at a whole table has found, in eight bytes each.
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
func (b *Book) Unseen(section string, seen *Seen, visit func(keys [][]byte) error) error {
	slices.Sort(seen.hashes)
	prefix := entryKey(section, nil)
	entries, err := b.db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: append(slices.Clone(prefix[:len(prefix)-1]), 1)})
	if err != nil {
		return err
	}
	var keys [][]byte
	for ok := entries.First(); ok && err == nil; {
		key := entries.Key()[len(prefix):]
		if _, found := slices.BinarySearch(seen.hashes, xxhash.Sum64(key)); !found {
			keys = append(keys, slices.Clone(key))
		}
		if ok = entries.Next(); len(keys) == fullCount || !ok && len(keys) > 0 {
			keys, err = nil, visit(keys)
		}
	}
	return errors.Join(err, entries.Close())
}
