package flow

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/store"
)

const (
	checkpointVersion = 1
	// The history, to which a flow can be rewound, has the first checkpoint after
	// any snapshot, and one for each historyStep of the last historyLength.
	historyStep, historyLength = time.Hour, 35 * 24 * time.Hour
	historyStart               = "start"
)

// resumePoint is a place from which a flow can go on.
type resumePoint struct {
	Position json.RawMessage `json:"position,omitempty"`
	Receipt  json.RawMessage `json:"receipt,omitempty"`
	// Time is the latest of any transaction that the two stand for.
	Time time.Time `json:"time,omitzero"`
	// Copying is set up to the end of a snapshot.
	Copying bool `json:"copying,omitempty"`
}

type checkpoint struct {
	resumePoint
	// HistoryTime is the Time of the history's last point.
	HistoryTime time.Time `json:"trailed,omitzero"`
	// JustRewound is set after a rewind until the flow moves. Then the later
	// points go, since the schema history that they rely on is written anew.
	JustRewound bool `json:"returnable,omitempty"`
	// These say when the commands that were last followed were given.
	Rewound time.Time `json:"rewound,omitzero"`
	Retried time.Time `json:"retried,omitzero"`
	// Anew is set after a rewind of a flow that copies, and TargetLost once its target needs a full copy. Both last until the flow moves.
	Anew       bool `json:"anew,omitempty"`
	TargetLost bool `json:"target_lost,omitempty"`
	// Generation is a random name that the flow gets whenever it begins without a checkpoint.
	Generation string `json:"generation,omitempty"`
}

// checkpointStore keeps a flow's checkpoint and its history. It serves one goroutine.
type checkpointStore struct {
	values store.Values
	folder string
	// rewindsByCopy is set if the source has no history to go back in, so that a rewind means a full copy.
	rewindsByCopy bool
	// stored is what load found, and last is that with the commands followed.
	stored, last checkpoint
	retry        binlog.GTID

	// gap is how long a routine checkpoint is held back from a store that keeps every write. Losing one only
	// means that the flow reads more again after a crash, since the target's own progress says what is applied.
	gap time.Duration
	// heldBack is set while last is newer than the checkpoint that was written at writtenAt.
	heldBack  bool
	writtenAt time.Time
}

// load reads the checkpoint and follows the commands, but stores nothing: the flow may be another's by now.
func (l *checkpointStore) load(ctx context.Context, commands Commands) error {
	data, err := l.values.Get(ctx, l.folder+"/checkpoint")
	if err != nil {
		return fmt.Errorf("reading the checkpoint: %w", err)
	} else if data != nil {
		if err := statefile.Decode(data, checkpointVersion, &l.stored); err != nil {
			return change.Haltf(binlog.GTID{}, "", "%s/checkpoint: %w", l.folder, err)
		}
	}
	c := &l.last
	*c = l.stored
	c.Generation = cmp.Or(c.Generation, rand.Text())
	if isNew(commands.Retry.Given, c.Retried) && appliesTo(commands.Retry.Generation, c.Generation) {
		c.Retried, l.retry = commands.Retry.Given, commands.Retry.GTID
	}
	if !isNew(commands.Rewind.Given, c.Rewound) {
		return nil
	}
	c.Rewound = commands.Rewind.Given
	if l.rewindsByCopy {
		// Without a checkpoint there is no telling whether the command was followed long ago.
		c.resumePoint, c.Anew, c.TargetLost = resumePoint{}, data != nil, false
		return nil
	}
	history, err := l.history(ctx)
	if err != nil || c.Position == nil || c.Copying {
		return err
	}
	history["now"] = c.resumePoint
	best, found := history[historyStart]
	for _, p := range history {
		if p.Time.Before(commands.Rewind.To) && p.Time.After(best.Time) {
			best, found = p, true
		}
	}
	if found {
		c.resumePoint, c.HistoryTime, c.JustRewound = best, best.Time, true
	}
	return nil
}

func isNew(given, followed time.Time) bool { return !given.IsZero() && !given.Equal(followed) }

// checkNotStartingOver halts a flow that would begin anew on a target that it has written before.
func (l *checkpointStore) checkNotStartingOver(cfg config.Flow, held change.Held) error {
	remedy := "give the source a start without a snapshot"
	if l.rewindsByCopy {
		remedy = "`binweave moray rewind` the flow to go on from now"
	}
	if l.last.Position != nil || held.Any.IsEmpty() || !cfg.Snapshot && cfg.Source.MySQL.Start != (common.Start{}) ||
		l.rewindsByCopy && (cfg.Source.Redis.Copy != config.CopyNever || !l.last.Rewound.IsZero()) {
		return nil
	}
	return change.Haltf(binlog.GTID{}, "", "the flow has no checkpoint in its %s, yet a flow of this name has applied %s to the target; "+
		"bring the checkpoint back, or %s, or give the flow a new name", cfg.Progress, held.Any, remedy)
}

// confirm stores that the commands are followed.
func (l *checkpointStore) confirm(ctx context.Context) error {
	rewound := !l.last.Rewound.Equal(l.stored.Rewound)
	if rewound && l.last.JustRewound { // the source may have purged what the rewind needs
		if err := l.put(ctx, "trail/"+historyKey(l.stored.resumePoint), l.stored.resumePoint); err != nil {
			return err
		}
	}
	if rewound || !l.last.Retried.Equal(l.stored.Retried) || l.last.Generation != l.stored.Generation {
		return l.put(ctx, "checkpoint", l.last)
	}
	return nil
}

func historyKey(p resumePoint) string { return strconv.FormatInt(p.Time.Unix(), 10) }

// advance makes a point the checkpoint. It may leave the write of a routine one to flush.
func (l *checkpointStore) advance(ctx context.Context, p resumePoint) (err error) {
	c := l.last
	if string(p.Position) != string(c.Position) {
		c.Anew, c.TargetLost = false, false
	}
	c.resumePoint = p
	if c.JustRewound {
		if c.JustRewound = string(p.Position) == string(l.last.Position); !c.JustRewound {
			err = l.prune(ctx, func(t time.Time) bool { return t.After(l.last.Time) })
		}
	}
	switch {
	case err != nil || p.Copying:
	case l.last.Copying:
		err, c.HistoryTime = l.put(ctx, "trail/"+historyStart, l.last.resumePoint), l.last.Time
	case l.last.Position == nil:
		err = l.put(ctx, "trail/"+historyStart, p)
	case p.Time.Sub(c.HistoryTime) >= historyStep:
		if err, c.HistoryTime = l.put(ctx, "trail/"+historyKey(p), p), p.Time; err == nil {
			err = l.prune(ctx, func(t time.Time) bool { return p.Time.Sub(t) > historyLength })
		}
	}
	if err != nil {
		return err
	}
	// A checkpoint is routine if it differs from the last only by its point, and is not the first or a snapshot's end.
	routine := l.last.Position != nil && c.Copying == l.last.Copying && c.HistoryTime.Equal(l.last.HistoryTime) && !l.last.JustRewound && !l.last.TargetLost
	if routine && !l.due() {
		l.last, l.heldBack = c, true
		return nil
	}
	return l.write(ctx, c)
}

// due reports whether the gap after the last write is over.
func (l *checkpointStore) due() bool { return time.Since(l.writtenAt) >= l.gap }

// flush writes the checkpoint that is held back, if one is.
func (l *checkpointStore) flush(ctx context.Context) error {
	if !l.heldBack {
		return nil
	}
	return l.write(ctx, l.last)
}

func (l *checkpointStore) write(ctx context.Context, c checkpoint) error {
	err := l.put(ctx, "checkpoint", c)
	if err == nil {
		l.last, l.heldBack, l.writtenAt = c, false, time.Now()
	}
	return err
}

func (l *checkpointStore) put(ctx context.Context, key string, value any) error {
	if err := l.values.Put(ctx, l.folder+"/"+key, statefile.Encode(checkpointVersion, value)); err != nil {
		return fmt.Errorf("storing the checkpoint: %w", err)
	}
	return nil
}

func (l *checkpointStore) history(ctx context.Context) (map[string]resumePoint, error) {
	stored, err := l.values.List(ctx, l.folder+"/trail")
	if err != nil {
		return nil, fmt.Errorf("reading earlier checkpoints: %w", err)
	}
	history := map[string]resumePoint{}
	for key, data := range stored {
		var p resumePoint
		if err := statefile.Decode(data, checkpointVersion, &p); err != nil {
			return nil, change.Haltf(binlog.GTID{}, "", "%s/trail/%s: %w", l.folder, key, err)
		}
		history[key] = p
	}
	return history, nil
}

func (l *checkpointStore) prune(ctx context.Context, goes func(time.Time) bool) error {
	history, err := l.history(ctx)
	for key, p := range history {
		if err == nil && key != historyStart && goes(p.Time) {
			err = l.values.Delete(ctx, l.folder+"/trail/"+key)
		}
	}
	return err
}
