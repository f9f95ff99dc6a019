package export

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
)

// bounds is a request, placed in the log.
type bounds struct {
	// The log is read from start, and taken from from, up to until.
	start       storage.Landmark
	from, until binlog.Position
	// limit is the last microsecond to take.
	limit int64
}

const noLimit = math.MaxInt64

func (j *job) findBounds(ctx context.Context, end binlog.Position) (err error) {
	j.until, j.limit = end, noLimit
	seek := storage.FromStart()
	if j.req.After != nil {
		seek = storage.NearLacking(j.req.After)
	} else if j.req.From != nil {
		first, err := j.find(ctx, *j.req.From, end)
		if err != nil {
			return fmt.Errorf("cannot start there: %w", err)
		}
		j.from, seek = first.Start, storage.NearPosition(first.Start)
	}
	if j.start, err = j.Log.Landmark(seek); err != nil {
		return err
	}
	if j.from.File != "" && j.from.Compare(j.start.Position) < 0 {
		return errOvertaken(storage.ErrNoFile)
	}
	if err := j.findStop(ctx, end); err != nil {
		return err
	}

	if j.start.Latest > j.limit {
		// The index has the times at which a standby applied, so the transactions themselves must be read.
		if j.start, err = j.Log.Landmark(storage.NearTime(j.limit + 1)); err != nil {
			return err
		}
	}

	lacking := j.start.Executed.Minus(j.have)
	switch oldest := j.Log.Files()[0].Name; {
	case j.req.After != nil && !lacking.IsEmpty():
		return errLacking(lacking)
	case j.req.After == nil && j.req.From == nil && !lacking.IsEmpty() && oldest != binlog.FileName(storage.BaseName, 1):
		return fmt.Errorf("the start of the log was purged, with %s; give the GTID set of your backup to --start-after, or take what is left with --start-at %s:4", lacking, oldest)
	case j.start.Latest > j.limit:
		return errPastStop("a transaction stamped " + formatTime(j.start.Latest))
	case j.from.Compare(j.until) > 0 || j.start.Position.Compare(j.until) > 0 && j.until != end:
		return errPastStop("the log beyond " + j.until.String())
	}
	return nil
}

func (j *job) findStop(ctx context.Context, end binlog.Position) error {
	stop := j.req.Stop
	if stop == nil {
		return nil
	} else if !stop.Time.IsZero() {
		j.limit = stop.Time.UnixMicro()
		if !j.req.Inclusive {
			j.limit--
		}
		return nil
	}
	entry, err := j.find(ctx, *stop, end)
	if err != nil {
		return fmt.Errorf("cannot stop there: %w", err)
	}
	j.until = entry.Start
	// For a position that lies in no transaction, the next one was found.
	found := entry.Origin.Start
	if stop.IsGlobal() {
		found = entry.Start
	}
	if entry.Length == 0 || j.req.Inclusive && stop.GTID.Number == 0 && found.Compare(stop.Position) > 0 {
		return nil
	} else if j.req.Inclusive {
		j.until.Offset += entry.Length
	}
	// It may be the damage that the export is to stop before.
	if t, err := inspect.Describe(j.Log, entry); err == nil {
		j.report.Stop = &t
		if !j.req.Inclusive && j.have.Contains(t.GTID) {
			return errPastStop(t.GTID.String())
		}
	}
	return nil
}

// find is inspect.Find, but knows the end of the log as a place too.
func (j *job) find(ctx context.Context, t inspect.Target, end binlog.Position) (storage.Entry, error) {
	at, oldest := t.Position, j.Log.Files()[0].Name
	if !t.IsGlobal() {
		return inspect.Find(ctx, j.Log, t)
	} else if at.Compare(binlog.Position{File: oldest}) < 0 {
		return storage.Entry{}, fmt.Errorf("%s was purged, and the log now begins with %s", at.File, oldest)
	}
	entry, err := inspect.Find(ctx, j.Log, t)
	if errors.Is(err, inspect.ErrNoneLater) {
		return storage.Entry{Start: end}, nil
	}
	return entry, err
}

// isLate reports whether a transaction is stamped after the stop.
func (j *job) isLate(g *binlog.GTIDEvent) bool {
	committed, exact := g.FirstCommit()
	if !exact && !j.req.Inclusive { // it may be at the very end of its second
		return committed+999_999 > j.limit
	}
	return committed > j.limit
}

func errOvertaken(err error) error { return fmt.Errorf("a purge has overtaken the export: %w", err) }

func errLacking(set *binlog.GTIDSet) error {
	return fmt.Errorf("the start lacks %s, which was purged from the global log or lies before a channel's start; an export would have a hole, so begin from a later backup", set)
}

func errPastStop(what string) error {
	return fmt.Errorf("the start lies past the stop: before it comes %s; a replay cannot go back, so begin from an earlier backup, or stop later", what)
}

func formatTime(micros int64) string { return time.UnixMicro(micros).UTC().Format(time.RFC3339Nano) }
