package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/compare"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/server/cluster"
)

const (
	chunkRows = 2000
	// maxLockTime bounds how long a row stays locked while the replica catches up.
	maxLockTime = time.Second
	// lockableRows is the size up to which a table without a key is locked as a whole.
	lockableRows = 100_000
)

// tableCheck compares one table's rows, chunk by chunk.
type tableCheck struct {
	*verifier
	shape *table.Table
	// after is the last key compared.
	after       table.Cells
	differences int
}

// run goes on after the last key compared, unless DDL has changed the key since.
func (t *tableCheck) run(ctx context.Context, shape *table.Table) error {
	if t.shape != nil && !slices.Equal(t.shape.KeyParts(), shape.KeyParts()) {
		t.after = nil
	}
	t.shape = shape
	for {
		nodes, _, err := t.referenceNodes(shape.Object, 0)
		if err != nil {
			return err
		}
		var last table.Cells
		for _, s := range append(slices.Clone(nodes), t.target) {
			if last, err = shape.ChunkEnd(s, t.after, last, chunkRows); err != nil {
				return err
			}
		}
		suspects, count, err := t.suspects(ctx, nodes, last)
		if err != nil {
			return err
		}
		for _, key := range suspects {
			if err := t.recheck(ctx, key, shape.Key != nil || count <= lockableRows); err != nil {
				return err
			}
			if t.differences >= t.limit && shape.Key != nil {
				return t.found(&compare.Difference{Object: shape.Object, Kind: compare.Differs,
					Detail: fmt.Sprintf("the rest was not compared, after %d differences; --limit raises that", t.differences)})
			}
		}
		t.after, t.report.Rows = last, t.report.Rows+count
		if err := t.emit(t.report); err != nil || last == nil {
			return err
		}
	}
}

func (t *tableCheck) readTarget(where string) (*compare.Rows, error) {
	return compare.Read([]*conn.Session{t.target}, t.shape, where, false)
}

// suspects returns the conditions of the rows of a chunk that differ, also after the replica has caught up.
func (t *tableCheck) suspects(ctx context.Context, nodes []*conn.Session, last table.Cells) (keys []string, count int64, _ error) {
	where, err := t.shape.Between(t.after, last)
	if err != nil {
		return nil, 0, err
	}
	want, err := compare.Read(nodes, t.shape, where, false)
	if err != nil {
		return nil, 0, err
	}
	for caughtUp := false; ; caughtUp = true {
		got, err := t.readTarget(where)
		if err != nil {
			return nil, 0, err
		}
		if keys := compare.Keys(want, got); len(keys) == 0 || caughtUp {
			return keys, want.Count, nil
		}
		if err := t.sync(ctx, t.target, nodes...); err != nil {
			return nil, 0, err
		}
	}
}

// recheck compares one row at matching positions. It takes one row at a time, so that its lock can join no deadlock.
func (t *tableCheck) recheck(ctx context.Context, key string, lock bool) error {
	deadline := time.Now().Add(catchUpTimeout)
	for attempt := 0; ; attempt++ {
		difference, err := t.atMatchingPositions(ctx, key, attempt, lock)
		switch {
		case err == nil && difference != nil:
			t.differences++
			return t.found(difference)
		case !errors.Is(err, errMoved) && !conn.Busy(err) || time.Now().After(deadline):
			return err
		}
		if err := t.sync(ctx, t.target, t.sources.Healthy...); err != nil {
			return err
		}
	}
}

func (t *tableCheck) atMatchingPositions(ctx context.Context, key string, attempt int, lock bool) (_ *compare.Difference, err error) {
	owner, _ := t.cluster.Merger.Owner(t.shape.Object)
	nodes, shared, err := t.referenceNodes(t.shape.Object, attempt)
	if err != nil {
		return nil, err
	}
	if lock {
		for _, s := range nodes {
			defer func() { err = errors.Join(err, s.Exec("ROLLBACK")) }()
			if err := s.Exec("BEGIN"); err != nil {
				return nil, err
			}
		}
	}
	want, err := compare.Read(nodes, t.shape, key, lock)
	if err != nil {
		return nil, err
	}
	if err := t.awaitTarget(ctx, nodes); err != nil {
		return nil, err
	}
	got, err := t.readTarget(key)
	if err != nil {
		return nil, err
	}
	if now, _ := t.cluster.Merger.Owner(t.shape.Object); now != owner {
		return nil, errMoved
	}
	if shared { // another node may have written the row: the lock then holds up this one's applier
		brief, cancel := context.WithTimeout(ctx, maxLockTime)
		defer cancel()
		if err := t.cluster.CatchUp(brief, nodes[0]); errors.Is(err, cluster.ErrBehind) {
			return nil, errMoved
		} else if err != nil {
			return nil, err
		}
	}
	if !lock { // the rows must have stood still by themselves
		if now, err := compare.Read(nodes, t.shape, key, false); err != nil {
			return nil, err
		} else if len(compare.Keys(want, now)) > 0 {
			return nil, errMoved
		}
	}
	return compare.Row(key, want, got), nil
}

// awaitTarget waits until the replica has all that some nodes have committed, for as long as a row may stay locked.
func (t *tableCheck) awaitTarget(ctx context.Context, nodes []*conn.Session) (err error) {
	brief, cancel := context.WithTimeout(ctx, maxLockTime)
	defer cancel()
	defer func() {
		if err != nil && brief.Err() != nil && ctx.Err() == nil {
			err = errMoved
		}
	}()
	for _, s := range nodes {
		// A transaction frees its rows a moment before its GTID passes from gtid_owned to gtid_executed.
		text, err := s.Value("SELECT @@GLOBAL.gtid_owned")
		if err != nil {
			return err
		}
		owned, err := binlog.ParseOwnedGTIDs(text)
		if err != nil {
			return err
		}
		set, err := s.Executed()
		if err != nil {
			return err
		}
		set.AddSet(owned.Filter(func(series binlog.Series) bool { return series.UUID == s.UUID }))
		if err := t.cluster.Merged(brief, s.Name, set); err != nil {
			return err
		}
	}
	return t.cluster.CatchUp(brief, t.target)
}
