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
	// The trail, to which a flow can be rewound, has the first checkpoint after
	// any snapshot, and one for each trailStep of the last trailLength.
	trailStep, trailLength = time.Hour, 35 * 24 * time.Hour
	trailStart             = "start"
)

// point is a place from which a flow can go on.
type point struct {
	Position json.RawMessage `json:"position,omitempty"`
	Receipt  json.RawMessage `json:"receipt,omitempty"`
	// Time is the latest of any transaction that the two stand for.
	Time time.Time `json:"time,omitzero"`
	// Copying is set up to the end of a snapshot.
	Copying bool `json:"copying,omitempty"`
}

type checkpoint struct {
	point
	// Trailed is the Time of the trail's last point.
	Trailed time.Time `json:"trailed,omitzero"`
	// Returnable is set after a rewind until the flow moves. Then the later
	// points go, since the schema history that they rely on is written anew.
	Returnable bool `json:"returnable,omitempty"`
	// These say when the orders that were last followed were given.
	Rewound time.Time `json:"rewound,omitzero"`
	Retried time.Time `json:"retried,omitzero"`
	// Anew is set after a rewind of a flow that copies, and TargetLost once its target needs a full copy. Both last until the flow moves.
	Anew       bool `json:"anew,omitempty"`
	TargetLost bool `json:"target_lost,omitempty"`
	// Generation is a random name that the flow gets whenever it begins without a checkpoint.
	Generation string `json:"generation,omitempty"`
}

// ledger keeps a flow's checkpoint and its trail. It serves one goroutine.
type ledger struct {
	values store.Values
	folder string
	// copies is set if the source has no history to go back in, so that a rewind means a full copy.
	copies bool
	// stored is what load found, and last is that with the orders followed.
	stored, last checkpoint
	retry        binlog.GTID
	pacer        pacer
}

// load reads the checkpoint and follows the orders, but stores nothing: the flow may be another's by now.
func (l *ledger) load(ctx context.Context, orders Orders) error {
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
	if isNew(orders.Retry.Given, c.Retried) && inForce(orders.Retry.Generation, c.Generation) {
		c.Retried, l.retry = orders.Retry.Given, orders.Retry.GTID
	}
	if !isNew(orders.Rewind.Given, c.Rewound) {
		return nil
	}
	c.Rewound = orders.Rewind.Given
	if l.copies {
		// Without a checkpoint there is no telling whether the order was followed long ago.
		c.point, c.Anew, c.TargetLost = point{}, data != nil, false
		return nil
	}
	trail, err := l.trail(ctx)
	if err != nil || c.Position == nil || c.Copying {
		return err
	}
	trail["now"] = c.point
	best, found := trail[trailStart]
	for _, p := range trail {
		if p.Time.Before(orders.Rewind.To) && p.Time.After(best.Time) {
			best, found = p, true
		}
	}
	if found {
		c.point, c.Trailed, c.Returnable = best, best.Time, true
	}
	return nil
}

func isNew(given, followed time.Time) bool { return !given.IsZero() && !given.Equal(followed) }

// mustExplain halts a flow that would begin anew on a target that it has written before.
func (l *ledger) mustExplain(cfg config.Flow, held change.Held) error {
	remedy := "give the source a start without a snapshot"
	if l.copies {
		remedy = "`binweave moray rewind` the flow to go on from now"
	}
	if l.last.Position != nil || held.Any.IsEmpty() || !cfg.Snapshot && cfg.Source.MySQL.Start != (common.Start{}) ||
		l.copies && (cfg.Source.Redis.Copy != config.CopyNever || !l.last.Rewound.IsZero()) {
		return nil
	}
	return change.Haltf(binlog.GTID{}, "", "the flow has no checkpoint in its %s, yet a flow of this name has applied %s to the target; "+
		"bring the checkpoint back, or %s, or give the flow a new name", cfg.Progress, held.Any, remedy)
}

// confirm stores that the orders are followed.
func (l *ledger) confirm(ctx context.Context) error {
	rewound := !l.last.Rewound.Equal(l.stored.Rewound)
	if rewound && l.last.Returnable { // the source may have purged what the rewind needs
		if err := l.put(ctx, "trail/"+trailKey(l.stored.point), l.stored.point); err != nil {
			return err
		}
	}
	if rewound || !l.last.Retried.Equal(l.stored.Retried) || l.last.Generation != l.stored.Generation {
		return l.put(ctx, "checkpoint", l.last)
	}
	return nil
}

func trailKey(p point) string { return strconv.FormatInt(p.Time.Unix(), 10) }

// advance makes a point the checkpoint.
func (l *ledger) advance(ctx context.Context, p point) (err error) {
	c := l.last
	if string(p.Position) != string(c.Position) {
		c.Anew, c.TargetLost = false, false
	}
	c.point = p
	if c.Returnable {
		if c.Returnable = string(p.Position) == string(l.last.Position); !c.Returnable {
			err = l.prune(ctx, func(t time.Time) bool { return t.After(l.last.Time) })
		}
	}
	switch {
	case err != nil || p.Copying:
	case l.last.Copying:
		err, c.Trailed = l.put(ctx, "trail/"+trailStart, l.last.point), l.last.Time
	case l.last.Position == nil:
		err = l.put(ctx, "trail/"+trailStart, p)
	case p.Time.Sub(c.Trailed) >= trailStep:
		if err, c.Trailed = l.put(ctx, "trail/"+trailKey(p), p), p.Time; err == nil {
			err = l.prune(ctx, func(t time.Time) bool { return p.Time.Sub(t) > trailLength })
		}
	}
	if err == nil {
		// A checkpoint is routine if it differs from the last only by its point, and is not the first or a snapshot's end.
		routine := l.last.Position != nil && c.Copying == l.last.Copying && c.Trailed.Equal(l.last.Trailed) && !l.last.Returnable && !l.last.TargetLost
		err = l.putCheckpoint(ctx, c, routine)
	}
	if err == nil {
		l.last = c
	}
	return err
}

func (l *ledger) put(ctx context.Context, key string, value any) error {
	if err := l.values.Put(ctx, l.folder+"/"+key, statefile.Encode(checkpointVersion, value)); err != nil {
		return fmt.Errorf("storing the checkpoint: %w", err)
	}
	return nil
}

func (l *ledger) trail(ctx context.Context) (map[string]point, error) {
	stored, err := l.values.List(ctx, l.folder+"/trail")
	if err != nil {
		return nil, fmt.Errorf("reading earlier checkpoints: %w", err)
	}
	trail := map[string]point{}
	for key, data := range stored {
		var p point
		if err := statefile.Decode(data, checkpointVersion, &p); err != nil {
			return nil, change.Haltf(binlog.GTID{}, "", "%s/trail/%s: %w", l.folder, key, err)
		}
		trail[key] = p
	}
	return trail, nil
}

func (l *ledger) prune(ctx context.Context, goes func(time.Time) bool) error {
	trail, err := l.trail(ctx)
	for key, p := range trail {
		if err == nil && key != trailStart && goes(p.Time) {
			err = l.values.Delete(ctx, l.folder+"/trail/"+key)
		}
	}
	return err
}
