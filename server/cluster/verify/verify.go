// Package verify compares a replica's rows with their owners', while writes go on.
//
// Chunks are read without locks, so a row may differ only because it has just
// changed. Such a row is read again under a shared lock on its owner, and
// compared once the replica has applied all that the owner had then. Only what
// differs at that matching position is reported.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/compare"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
)

// DefaultLimit is the Limit of a request that sets none.
const DefaultLimit = 100

// catchUpTimeout bounds each wait for the replica to catch up.
const catchUpTimeout = time.Minute

// Request asks for a comparison.
type Request struct {
	Target config.Channel `json:"target"`
	// Only lists units as DB or DB.TABLE, and is empty for all.
	Only []string `json:"only"`
	// Limit is the number of differences after which the rest of a table is left out.
	Limit int `json:"limit"`
}

// Report is the progress so far, with a difference if one was just found.
type Report struct {
	Difference *compare.Difference `json:"difference,omitempty"`
	Tables     int                 `json:"tables"`
	AllTables  int                 `json:"all_tables"`
	Rows       int64               `json:"rows"`
}

type verifier struct {
	cluster *cluster.Cluster
	sources *cluster.Sources
	target  *conn.Session
	limit   int
	emit    func(Report) error
	report  Report
	// holders lists the nodes that have each table.
	holders map[seqevent.Unit][]*conn.Session
}

// Run passes on each difference as it is found.
func Run(ctx context.Context, c *cluster.Cluster, req Request, emit func(Report) error) (err error) {
	v := &verifier{cluster: c, limit: cmp.Or(req.Limit, DefaultLimit), emit: emit}
	req.Target.Name = ""
	if v.target, err = conn.Connect(ctx, req.Target.Endpoint()); err != nil {
		return err
	}
	defer v.target.Close()
	if v.sources, err = c.OpenSources(ctx, conn.ToVerify); err != nil {
		return err
	}
	defer v.sources.Close()
	if err := v.sync(ctx, v.target, v.sources.Healthy...); err != nil {
		return err
	}
	units, err := v.list(req.Only)
	if err != nil {
		return err
	}
	v.report.AllTables = len(units)
	for _, u := range units {
		if err := v.table(ctx, u); err != nil {
			return fmt.Errorf("cannot verify %s: %w", u, err)
		}
		v.report.Tables++
	}
	return emit(v.report)
}

// sync waits until a server has the global log, with all that some nodes have committed so far.
func (v *verifier) sync(ctx context.Context, s *conn.Session, nodes ...*conn.Session) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	return v.cluster.Sync(ctx, s, nodes...)
}

// list returns the tables, on the nodes or on the replica, of the databases that a node has or owns.
func (v *verifier) list(only []string) ([]seqevent.Unit, error) {
	v.holders = map[seqevent.Unit][]*conn.Session{}
	all := map[seqevent.Unit]bool{}
	for _, s := range append(slices.Clone(v.sources.Healthy), v.target) {
		contents, err := s.Contents()
		if err != nil {
			return nil, err
		}
		for _, u := range contents {
			if s != v.target {
				v.holders[u] = append(v.holders[u], s)
			}
			if _, owned := v.cluster.Merger.Owner(u); u.Table != "" && (owned || v.holders[seqevent.Unit{DB: u.DB}] != nil) {
				all[u] = true
			}
		}
	}
	chosen := map[seqevent.Unit]bool{}
	for _, typed := range only {
		want, err := cluster.ParseUnit(typed)
		if err != nil {
			return nil, err
		}
		want, found := v.sources.All[0].Fold(want), false
		for u := range all {
			if u.DB == want.DB && (want.Table == "" || want.Table == u.Table) {
				chosen[u], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no table matches %s; check the name, in which letter case counts", want)
		}
	}
	if len(only) > 0 {
		all = chosen
	}
	return slices.SortedFunc(maps.Keys(all), func(a, b seqevent.Unit) int { return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Table, b.Table)) }), nil
}

// referenceNodes returns the nodes whose rows together are the table's. Where any
// subscribing node would do, attempt picks one, and shared is set.
func (v *verifier) referenceNodes(u seqevent.Unit, attempt int) (nodes []*conn.Session, shared bool, err error) {
	if owner, ok := v.cluster.Merger.Owner(u); ok && !owner.Unproven {
		if s := v.sources.Named(owner.Channel); s != nil {
			return []*conn.Session{s}, false, nil
		}
		return nil, false, fmt.Errorf("its owner, node %s, cannot be reached", owner.Channel)
	}
	nodes = v.holders[u]
	if len(nodes) == 0 {
		nodes = v.sources.Healthy // it may be new
	}
	if copies := slices.DeleteFunc(slices.Clone(nodes), func(s *conn.Session) bool { return !slices.Contains(v.sources.Subscribed, s) }); len(copies) > 0 {
		return copies[attempt%len(copies):][:1], true, nil
	}
	return nodes, false, nil
}

// errMoved marks a comparison whose two sides may not have been at matching positions.
var errMoved = errors.New("it keeps changing; try again under less load")

// table compares one table, from where it was whenever DDL comes between.
func (v *verifier) table(ctx context.Context, u seqevent.Unit) error {
	const attempts, confirmations = 20, 3
	rows := tableCheck{verifier: v}
	for n, mismatches := 1, 0; ; n++ {
		shape, difference, err := v.shapes(ctx, u)
		switch {
		case err == nil && difference != nil:
			mismatches++
			if mismatches == confirmations {
				return v.found(difference)
			}
			continue
		case err == nil && shape != nil:
			mismatches, err = 0, rows.run(ctx, shape)
		}
		if n >= attempts || !conn.Gone(err) && !conn.Busy(err) && !errors.Is(err, errMoved) && !conn.Failed(err, mysql.ER_BAD_FIELD_ERROR, mysql.ER_TABLE_DEF_CHANGED) {
			return err
		}
	}
}

// shapes returns the table's shape, which is nil if neither side has it, or how the sides differ.
func (v *verifier) shapes(ctx context.Context, u seqevent.Unit) (*table.Table, *compare.Difference, error) {
	nodes, shared, err := v.referenceNodes(u, 0)
	if err != nil {
		return nil, nil, err
	}
	want, got, err := v.describe(nodes, u)
	if err != nil || compare.Shapes(want, got) == nil {
		return want, nil, err
	}
	// One side may only be behind: the difference counts if both stand still while they catch up.
	err = v.sync(ctx, v.target, v.sources.Healthy...)
	if err == nil && shared {
		err = v.sync(ctx, nodes[0])
	}
	if err != nil {
		return nil, nil, err
	}
	wantNow, gotNow, err := v.describe(nodes, u)
	if err != nil {
		return nil, nil, err
	} else if compare.Shapes(want, wantNow) != nil || compare.Shapes(got, gotNow) != nil {
		return nil, nil, errMoved
	}
	return nil, compare.Shapes(want, got), nil
}

// describe reads the replica's shape first, so that the nodes' shape is no older.
func (v *verifier) describe(nodes []*conn.Session, u seqevent.Unit) (want, got *table.Table, err error) {
	if got, err = compare.Describe([]*conn.Session{v.target}, u); err != nil {
		return nil, nil, err
	}
	want, err = compare.Describe(nodes, u)
	return want, got, err
}

func (v *verifier) found(d *compare.Difference) error {
	report := v.report
	report.Difference = d
	return v.emit(report)
}
