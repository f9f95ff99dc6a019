// Package retention archives the global log's closed files, and takes old ones off this disk.
//
//   - Files go oldest first, and the newest never.
//   - What a reader needs is spared, until it is past a limit by more than the grace.
//   - With an archive nothing goes that is not in it, and a file leaves this
//     disk only after the store has said once more that it has it.
//   - Each step is one commit of the log, so a crash at most repeats one.
//
// The policy has no clock and does no I/O. A Keeper applies it.
package retention

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/storage"
)

type policy struct {
	config.Retention
	archives bool
	// forgetAge is when archived files are purged, or 0 for never.
	forgetAge time.Duration
}

// plan counts files from the oldest on.
type plan struct {
	// purge leave the log, and evict this disk.
	purge, evict int
	// held would go too, but for the reader.
	held int
	// overdue are past the grace, and stay because one of them is not archived.
	overdue int
}

// plan decides on the log's files, of which readers need those from an index on.
func (p policy) plan(files []storage.File, needed int, now time.Time) (do plan) {
	if len(files) == 0 {
		return do
	}
	closed := files[:len(files)-1]
	due := p.pastLimits(files, now, 0, 0)
	past := p.pastLimits(files, now, p.GraceAge, p.GraceSize)
	if !p.archives {
		do.purge, do.held = spare(due, past, needed)
		return do
	}
	archived := leading(closed, func(f storage.File) bool { return f.Archived != "" })
	do.evict, do.held = spare(min(due, archived), min(past, archived), needed)
	do.overdue = max(past-archived, 0)
	if p.forgetAge > 0 {
		olderThan := func(grace time.Duration) int {
			return leading(closed[:archived], func(f storage.File) bool { return now.Sub(f.Modified) > max(p.forgetAge, p.MaxAge)+grace })
		}
		var held int
		do.purge, held = spare(olderThan(0), olderThan(p.GraceAge), needed)
		do.held = max(do.held, held)
	}
	return do
}

// pastLimits counts the closed files that must leave this disk, or have, for the rest to be within the limits and a grace.
func (p policy) pastLimits(files []storage.File, now time.Time, graceAge time.Duration, graceSize int64) int {
	var size int64
	for _, f := range files {
		if !f.Evicted {
			size += f.Size
		}
	}
	return leading(files[:len(files)-1], func(f storage.File) bool {
		if f.Evicted {
			return true
		}
		tooMuch := p.MaxSize > 0 && size > p.MaxSize+graceSize
		size -= f.Size
		return tooMuch || p.MaxAge > 0 && now.Sub(f.Modified) > p.MaxAge+graceAge
	})
}

// CheckArchived refuses a purge by hand of the files before the named one, unless the archive has them all.
func CheckArchived(files []storage.File, before string) error {
	var missing []string
	keep := slices.IndexFunc(files, func(f storage.File) bool { return f.Name == before }) // the purge reports a wrong name
	for _, f := range files[:max(keep, 0)] {
		if f.Archived == "" {
			missing = append(missing, f.Name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	names := strings.Join(missing, ", ")
	if len(missing) > 3 { // an SQL client shows only 512 bytes
		names = fmt.Sprintf("%d files, %s to %s", len(missing), missing[0], missing[len(missing)-1])
	}
	return fmt.Errorf("nothing was purged, since the archive does not have these yet: %s; wait until they are uploaded, which the alarm archive "+
		"or disk may hold up, or give them up for good with `binweave purge --force %s`", names, before)
}

// spare splits the files that are due into those that go and those that a reader holds.
func spare(due, past, needed int) (gone, held int) {
	gone = max(min(due, needed), past)
	return gone, due - gone
}

func leading(files []storage.File, match func(storage.File) bool) int {
	if i := slices.IndexFunc(files, func(f storage.File) bool { return !match(f) }); i >= 0 {
		return i
	}
	return len(files)
}
