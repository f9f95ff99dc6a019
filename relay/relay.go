// Package relay holds what each channel has taken and the merger has not yet
// committed: one queue of bytes per channel, and spools for large transactions.
//
//   - A queue that the merger keeps up with, or comes to soon, stays in memory.
//     One that is held up goes to Pebble, up to a quota, so that its channel keeps draining its node.
//   - Pebble runs without a write-ahead log. A crash loses about the last two
//     seconds of a queue, always from its end, and the channel fetches them again.
//   - A spool is on disk no later than the queue bytes appended after it.
//
// Each queue has one writer and one reader. The keys are:
//
//	"version"                                   1
//	channel | 0 | 'q' | page u64                a page of the queue
//	channel | 0 | 's' | spool u64 | page u64    a page of a spool
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"
)

const (
	formatVersion = "1"
	pageSize      = 128 << 10
	// persistInterval is how long waiting bytes stay in memory alone, at least.
	persistInterval = time.Second
	// compactAfter is how many deleted bytes are worth a compaction.
	compactAfter = 16 << 20
)

// Remedy is what to do about a damaged relay.
const Remedy = "move the relay folder away, and the channels fetch its contents again; " +
	"keep it until they have, since it holds the only copy of what a node has lost or purged"

var versionKey = []byte("version")

// Options says where a relay lies and how much it may hold.
type Options struct {
	// FS is the real disk if nil.
	FS  vfs.FS
	Dir string
	// Quota bounds each channel's unread bytes. One transaction may exceed it.
	// With 0, a queue never goes to disk, though spools do.
	Quota  int64
	Logger *zap.Logger
}

// Relay is the store behind all queues.
type Relay struct {
	db    *pebble.DB
	disk  *freezingFS
	dir   string
	quota int64
	// dirty is set by a write that no flush has covered.
	dirty atomic.Bool
	// broken ends with the first error of the disk, or of Pebble's background work.
	broken context.Context

	mu     sync.Mutex
	queues map[string]*Queue
}

// Open opens or makes a relay.
func Open(opts Options) (*Relay, error) {
	opts.FS = cmp.Or(opts.FS, vfs.Default)
	if err := checkMarker(opts.FS, opts.Dir); err != nil {
		return nil, fmt.Errorf("cannot open the relay in %s: %w; %s", opts.Dir, err, Remedy)
	}
	broken, fail := context.WithCancelCause(context.Background())
	failWrite := func(err error) { fail(fmt.Errorf("cannot write the relay in %s: %w", opts.Dir, err)) }
	disk := &freezingFS{FS: opts.FS, broken: broken, fail: failWrite}
	o := &pebble.Options{
		EventListener: &pebble.EventListener{
			BackgroundError: failWrite,
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				fail(fmt.Errorf("cannot read the relay in %s: %w; %s", opts.Dir, info.Details, Remedy))
			},
		},
		FS:                          disk,
		Logger:                      logger{cmp.Or(opts.Logger, zap.NewNop()).Sugar()},
		FormatMajorVersion:          pebble.FormatValueSeparation,
		DisableWAL:                  true,
		MemTableSize:                8 << 20,
		MemTableStopWritesThreshold: 3,
		CacheSize:                   8 << 20,
		// Pages are read once, in order, so many small tables cost little.
		L0StopWritesThreshold: 1000,
		// They would be read again without a pause after an error, and maintain knows what to compact.
		DisableTableStats: true,
	}
	// An Open that fails would not wait for a compaction, which would then panic.
	scheduler := &compactions{broken: broken, running: true}
	o.Experimental.CompactionScheduler = scheduler
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	o.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		// Compactions then move keys and never rewrite pages.
		return pebble.ValueSeparationPolicy{Enabled: true, MinimumSize: 4 << 10, MaxBlobReferenceDepth: 1000, TargetGarbageRatio: 1}
	}
	db, err := pebble.Open(opts.Dir, o)
	if err != nil {
		disk.closeAll()
		return nil, causeOr(broken, fmt.Errorf("cannot open the relay in %s: %w; %s", opts.Dir, err, Remedy))
	}
	scheduler.Done()
	r := &Relay{db: db, disk: disk, dir: opts.Dir, quota: opts.Quota, broken: broken, queues: map[string]*Queue{}}
	if err := causeOr(broken, r.checkVersion()); err != nil {
		defer disk.closeAll()
		return nil, errors.Join(err, db.Close())
	}
	return r, nil
}

// causeOr prefers the error that has broken the relay to err, which is then only its consequence.
func causeOr(broken context.Context, err error) error {
	if broken.Err() != nil {
		return context.Cause(broken)
	}
	return err
}

// checkVersion refuses a relay of another format, and writes the version into a new one.
func (r *Relay) checkVersion() error {
	version, closer, err := r.db.Get(versionKey)
	if errors.Is(err, pebble.ErrNotFound) {
		return r.db.Set(versionKey, []byte(formatVersion), pebble.NoSync) // flushed with the first page
	} else if err != nil {
		return err
	}
	defer closer.Close()
	if string(version) != formatVersion {
		return fmt.Errorf("the relay in %s has format version %s, and this binweave reads version %s; use the newer binweave that wrote it", r.dir, version, formatVersion)
	}
	return nil
}

// Run makes waiting bytes durable and gives disk space back, until ctx ends.
func (r *Relay) Run(ctx context.Context) error {
	tick := time.NewTicker(persistInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		case <-r.broken.Done():
		}
		if err := r.maintain(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("relay: %w", err)
		}
	}
}

func (r *Relay) maintain(ctx context.Context) error {
	queues, waiting := r.all(), false
	for _, q := range queues {
		waits, err := q.persistOld()
		if err != nil {
			return err
		}
		waiting = waiting || waits
	}
	if waiting && r.dirty.Swap(false) {
		if err := r.flush(); err != nil {
			return err
		}
	}
	for _, q := range queues {
		// Deleting alone frees nothing until a compaction happens to pass by.
		if q.wantsCompaction() {
			if err := r.compact(ctx, q.keys); err != nil {
				return err
			}
		}
	}
	return context.Cause(r.broken)
}

// flush makes all writes so far durable.
func (r *Relay) flush() error {
	done, err := r.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-done:
	case <-r.broken.Done():
	}
	return context.Cause(r.broken)
}

func (r *Relay) compact(ctx context.Context, k keys) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.broken, cancel)()
	err := r.flush()
	if err == nil {
		from, to := k.bounds()
		err = r.db.Compact(ctx, from, to, false)
	}
	return causeOr(r.broken, err)
}

func (r *Relay) all() []*Queue {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.queues))
}

// retire makes sure that a channel's open queue, if any, stores nothing more.
func (r *Relay) retire(channel string) {
	r.mu.Lock()
	q := r.queues[channel]
	delete(r.queues, channel)
	r.mu.Unlock()
	if q != nil {
		q.discard()
	}
}

// Drop deletes a channel's queue and spools for good. Nobody may be using them.
func (r *Relay) Drop(channel string) error {
	r.retire(channel)
	from, to := keysOf(channel).bounds()
	if err := r.db.DeleteRange(from, to, pebble.NoSync); err != nil {
		return err
	}
	return r.compact(context.Background(), keysOf(channel))
}

// Close writes out all that is unmerged. Run and the queues' users must have ended.
func (r *Relay) Close() (err error) {
	defer r.disk.closeAll()
	defer recoverDamage(&err)
	for _, q := range r.all() {
		err = errors.Join(err, q.persistAll())
	}
	return errors.Join(err, r.flush(), r.db.Close())
}

func (r *Relay) set(key, value []byte) error {
	if r.broken.Err() != nil {
		return context.Cause(r.broken)
	}
	defer r.dirty.Store(true) // not before: a flush in between would clear it
	return r.db.Set(key, value, pebble.NoSync)
}

// peek copies a stored page into p, from the given offset in the page, and
// returns the page's length. That is 0 if there is no such page.
func (r *Relay) peek(key []byte, offset int64, p []byte) (n int, length int64, err error) {
	n, length, err = r.get(key, offset, p)
	if err != nil {
		return 0, 0, r.unreadable(err)
	}
	return n, length, nil
}

func (r *Relay) get(key []byte, offset int64, p []byte) (n int, length int64, err error) {
	defer recoverDamage(&err)
	page, closer, err := r.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return 0, 0, nil
	} else if err == nil {
		length = int64(len(page))
		n = copy(p, page[min(offset, length):])
		err = closer.Close() // Get gives an unreadable value as empty, and its error here
	}
	return n, length, err
}

// read is peek for bytes that must be there.
func (r *Relay) read(key []byte, offset int64, p []byte) (int, error) {
	n, length, err := r.peek(key, offset, p)
	if err == nil && offset >= length {
		err = r.unreadable(errors.New("a page is missing or too short"))
	}
	return n, err
}

func (r *Relay) unreadable(err error) error {
	return fmt.Errorf("cannot read the relay in %s: %w; %s", r.dir, err, Remedy)
}

// logger passes Pebble's messages on. Its routine ones are of no use to an operator.
type logger struct{ *zap.SugaredLogger }

func (l logger) Infof(format string, args ...any)  { l.Debugf("relay: "+format, args...) }
func (l logger) Errorf(format string, args ...any) { l.SugaredLogger.Errorf("relay: "+format, args...) }
func (l logger) Fatalf(format string, args ...any) { l.Panicf("relay: "+format, args...) }
