// Package relay holds what each channel has taken and the merger has not yet
// committed: one queue of bytes per channel, and spools for large transactions.
//
//   - A queue that the merger keeps up with stays in memory. One that waits
//     goes to Pebble, up to a quota, so that its channel keeps draining its node.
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

var versionKey = []byte("version")

// Options says where a relay lies and how much it may hold.
type Options struct {
	// FS is the real disk if nil.
	FS  vfs.FS
	Dir string
	// Quota bounds each channel's unread bytes. One transaction may exceed it.
	// With 0, a queue never goes to disk.
	Quota  int64
	Logger *zap.Logger
}

// Relay is the store behind all queues.
type Relay struct {
	db    *pebble.DB
	quota int64
	// dirty is set by a write that no flush has covered.
	dirty atomic.Bool

	mu     sync.Mutex
	queues map[string]*Queue
}

// Open opens or makes a relay.
func Open(opts Options) (*Relay, error) {
	o := &pebble.Options{
		FS:                          opts.FS,
		Logger:                      logger{opts.Logger.Sugar()},
		FormatMajorVersion:          pebble.FormatValueSeparation,
		DisableWAL:                  true,
		MemTableSize:                8 << 20,
		MemTableStopWritesThreshold: 3,
		CacheSize:                   8 << 20,
		// Pages are read once, in order, so many small tables cost little.
		L0StopWritesThreshold: 1000,
	}
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	o.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		// Compactions then move keys and never rewrite pages.
		return pebble.ValueSeparationPolicy{Enabled: true, MinimumSize: 4 << 10, MaxBlobReferenceDepth: 1000, TargetGarbageRatio: 1}
	}
	db, err := pebble.Open(opts.Dir, o)
	if err != nil {
		return nil, fmt.Errorf("cannot open the relay in %s: %w; if it is damaged, delete that folder and the channels fetch its contents again", opts.Dir, err)
	}
	r := &Relay{db: db, quota: opts.Quota, queues: map[string]*Queue{}}
	if err := r.stamp(opts.Dir); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return r, nil
}

func (r *Relay) stamp(dir string) error {
	version, closer, err := r.db.Get(versionKey)
	if errors.Is(err, pebble.ErrNotFound) {
		return r.db.Set(versionKey, []byte(formatVersion), pebble.NoSync) // flushed with the first page
	} else if err != nil {
		return err
	}
	defer closer.Close()
	if string(version) != formatVersion {
		return fmt.Errorf("the relay in %s has format version %s, and this binweave reads version %s; use the newer binweave that wrote it", dir, version, formatVersion)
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
		}
		if err := r.tend(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("relay: %w", err)
		}
	}
}

func (r *Relay) tend(ctx context.Context) error {
	queues, waiting := r.all(), false
	for _, q := range queues {
		waits, err := q.persistOld()
		if err != nil {
			return err
		}
		waiting = waiting || waits
	}
	if waiting && r.dirty.Swap(false) {
		if err := r.db.Flush(); err != nil {
			return err
		}
	}
	for _, q := range queues {
		// Deleting alone frees nothing until a compaction happens to pass by.
		if q.wantsCompaction() {
			from, to := q.keys.bounds()
			if err := r.db.Compact(ctx, from, to, false); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Relay) all() []*Queue {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.queues))
}

// Drop deletes a channel's queue and spools for good. Nobody may be using them.
func (r *Relay) Drop(channel string) error {
	r.mu.Lock()
	q := r.queues[channel]
	delete(r.queues, channel)
	r.mu.Unlock()
	if q != nil {
		q.discard()
	}
	from, to := keysOf(channel).bounds()
	if err := r.db.DeleteRange(from, to, pebble.NoSync); err != nil {
		return err
	}
	return r.db.Compact(context.Background(), from, to, false) // flushes first
}

// Close writes out all that is unmerged. Run and the queues' users must have ended.
func (r *Relay) Close() error {
	var err error
	for _, q := range r.all() {
		err = errors.Join(err, q.persistAll())
	}
	return errors.Join(err, r.db.Flush(), r.db.Close())
}

func (r *Relay) set(key, value []byte) error {
	r.dirty.Store(true)
	return r.db.Set(key, value, pebble.NoSync)
}

// read copies a stored page into p, from the given offset in the page.
func (r *Relay) read(key []byte, offset int64, p []byte) (int, error) {
	page, closer, err := r.db.Get(key)
	if err != nil {
		return 0, fmt.Errorf("cannot read the relay: %w", err)
	}
	defer closer.Close()
	if offset >= int64(len(page)) {
		return 0, errors.New("cannot read the relay: a page is too short")
	}
	return copy(p, page[offset:]), nil
}

// logger passes Pebble's messages on. Its routine ones are of no use to an operator.
type logger struct{ *zap.SugaredLogger }

func (l logger) Infof(format string, args ...any)  { l.Debugf("relay: "+format, args...) }
func (l logger) Errorf(format string, args ...any) { l.SugaredLogger.Errorf("relay: "+format, args...) }
func (l logger) Fatalf(format string, args ...any) { l.Panicf("relay: "+format, args...) }
