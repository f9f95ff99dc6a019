package retention

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/logtools/archive"
	"github.com/binweave/binweave/storage"
)

const (
	// tick is the pause between two checks of the log, and probeEvery that between two probes of an idle store.
	tick       = 500 * time.Millisecond
	probeEvery = time.Minute
)

// Keeper applies the policy to one log, and uploads its files.
type Keeper struct {
	Log    *storage.Log
	Limits config.Retention
	// Store is nil for no archive. ForgetAge is when archived files are purged, or 0 for never.
	Store     *archive.Store
	ForgetAge time.Duration
	// UUID returns the log's, or zero while it has none.
	UUID    func() binlog.UUID
	Readers func() []Reader
	Alarms  *alarm.Board
	Logger  *zap.Logger

	readers readers
	// stored is the last upload, while the log cannot record it.
	stored storage.File
}

// Run works until ctx ends, and then closes the store. What fails is an alarm, and is tried again.
func (k *Keeper) Run(ctx context.Context) {
	var uploads sync.WaitGroup
	defer uploads.Wait()
	if k.Store != nil {
		context.AfterFunc(ctx, k.Store.Close)
		uploads.Go(func() { k.runUploads(ctx) })
	}
	k.readers = readers{}
	if files := k.Log.Files(); len(files) > 1 {
		k.readers[unknown] = lastRead{files[0].Name, time.Now()}
	}
	for err := k.trim(time.Now()); ctx.Err() == nil; err = k.trim(time.Now()) {
		k.Alarms.Set(alarm.Retention, "", err)
		pause.For(ctx, tick)
	}
}

func (k *Keeper) runUploads(ctx context.Context) {
	var probed time.Time
	// An attempt may read a whole file, so they grow rare. With its jitter, a pause stays below a minute.
	retry := pause.Backoff(tick, 50*time.Second)
	retry.Multiplier = 1.25
	for {
		var err error
		if k.Store.Failed() || time.Since(probed) > probeEvery {
			probed = time.Now()
			if err = k.Store.Probe(); err == nil {
				k.checkEvicted()
			}
		}
		more := false
		if err == nil {
			more, err = k.uploadNext()
		}
		if ctx.Err() != nil {
			return
		}
		k.Alarms.Set(alarm.Archive, "", err)
		if err == nil {
			retry.Reset()
		}
		if !more {
			pause.For(ctx, retry.NextBackOff())
		}
	}
}

// checkEvicted notices a wrong bucket, or a lifecycle rule that is too eager, before a reader does.
func (k *Keeper) checkEvicted() {
	files := k.Log.Files()
	var missing error
	if n := leading(files, func(f storage.File) bool { return f.Evicted }); n > 0 {
		err := k.Store.Has(files[0].Archived)
		if err == nil {
			err = k.Store.Has(files[n-1].Archived)
		}
		if errors.Is(err, fs.ErrNotExist) {
			missing = fmt.Errorf("%w; check archive.bucket and its lifecycle rule, and put the object back or purge past it", err)
		}
	}
	k.Alarms.Set(alarm.ArchiveLost, "", missing)
}

// uploadNext archives the oldest closed file that is not, and reports whether it did.
func (k *Keeper) uploadNext() (bool, error) {
	files := k.Log.Files()
	i := slices.IndexFunc(files, func(f storage.File) bool { return f.Archived == "" })
	if i == len(files)-1 || k.UUID() == (binlog.UUID{}) {
		return false, nil
	}
	name := files[i].Name
	var err error
	if k.stored.Name != name {
		var key string
		if key, err = k.Store.Put(k.Log, k.UUID(), name); err == nil {
			k.stored = storage.File{Name: name, Archived: key}
		}
	}
	if err == nil {
		err = k.Log.SetArchived(name, k.stored.Archived)
	}
	if err == nil {
		k.Logger.Info("archived", zap.String("file", name), zap.String("object", k.stored.Archived))
		k.stored = storage.File{}
	} else if k.holds(name) {
		return false, fmt.Errorf("%s is not archived, and stays on this disk with all later files: %w", name, err)
	}
	return true, nil
}

// holds reports whether a file is still in the log. An operator may purge at any time.
func (k *Keeper) holds(name string) bool {
	return slices.ContainsFunc(k.Log.Files(), func(f storage.File) bool { return f.Name == name })
}

// trim applies the policy once.
func (k *Keeper) trim(now time.Time) error {
	files := k.Log.Files()
	if len(files) == 0 {
		return nil
	}
	if n := leading(files, func(f storage.File) bool { return f.Evicted }); n > 0 && k.Store == nil {
		return fmt.Errorf("the files before %s lie only in an archive, and the configuration has none, so they cannot be read and nothing is purged; "+
			"put archive back, or give them up with `binweave purge %[1]s`", files[n].Name)
	}
	k.readers.see(k.Readers(), now, k.Limits.GraceReconnect)
	needed, who := k.readers.slowest(files)
	do := policy{k.Limits, k.Store != nil, k.ForgetAge}.plan(files, needed, now)
	var held error
	if do.held > 0 && who != unknown {
		held = fmt.Errorf("%d files are kept past their limit for %s, which needs %s; let it catch up or end it, or they go once the grace is used up",
			do.held, who, files[needed].Name)
	}
	k.Alarms.Set(alarm.RetentionHeld, "", held)

	if do.purge > 0 {
		before := files[do.purge].Name
		if err := k.Log.Purge(before); err != nil && k.holds(before) {
			return fmt.Errorf("cannot purge the files before %s: %w", before, err)
		}
		k.Logger.Info("purged old files", zap.String("before", before))
		if needed < do.purge && who != unknown {
			k.Logger.Warn("purged files that a reader needs, as its grace is used up", zap.String("reader", who), zap.String("file", files[needed].Name))
		}
	}
	for _, f := range files[do.purge:max(do.purge, do.evict)] {
		if f.Evicted {
			continue
		}
		if err := k.evict(f); err != nil && k.holds(f.Name) {
			return fmt.Errorf("cannot take %s off this disk: %w", f.Name, err)
		}
	}
	if do.overdue > 0 {
		return fmt.Errorf("%d files are past their limit and the grace, and stay until they are archived; see to the alarm archive, "+
			"or else the store is slower than the log grows", do.overdue)
	}
	return nil
}

// evict asks the store first: since the upload, the object may have been deleted, or the bucket changed.
func (k *Keeper) evict(f storage.File) error {
	err := k.Store.Check(k.Log, f)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, archive.ErrDiffers) {
		k.Logger.Warn("a file must be archived again", zap.String("file", f.Name), zap.Error(err))
		return errors.Join(err, k.Log.SetArchived(f.Name, ""))
	} else if err != nil {
		return err
	}
	if err = k.Log.Evict(f.Name); err == nil {
		k.Logger.Info("left to the archive", zap.String("file", f.Name))
	}
	return err
}
