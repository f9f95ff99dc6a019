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
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
)

// DefaultLimit is the Limit of a request that sets none.
const DefaultLimit = 100

// patience bounds each wait for the replica to catch up.
const patience = time.Minute

// Request asks for a comparison.
type Request struct {
	Target config.Channel `json:"target"`
	// Only lists units as DB or DB.TABLE, and is empty for all.
	Only []string `json:"only"`
	// Limit is the number of differences after which the rest of a table is left out.
	Limit int `json:"limit"`
}

// Difference is a row or a table that the replica has otherwise.
type Difference struct {
	seqevent.Unit
	// Key is the row's, as an SQL condition. It is empty for the table as a whole.
	Key string `json:"key"`
	// Kind is missing, extra or differs.
	Kind   string `json:"kind"`
	Detail string `json:"detail"`
}

// The kinds of difference.
const (
	kindMissing = "missing"
	kindExtra   = "extra"
	kindDiffers = "differs"
)

// Report is the progress so far, with a difference if one was just found.
type Report struct {
	Difference *Difference `json:"difference,omitempty"`
	Tables     int         `json:"tables"`
	AllTables  int         `json:"all_tables"`
	Rows       int64       `json:"rows"`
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
	if err := v.sync(ctx, v.sources.Sound); err != nil {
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

// sync waits until the replica has what some nodes have committed so far.
func (v *verifier) sync(ctx context.Context, nodes []*conn.Session) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, s := range nodes {
		if err := v.cluster.Drain(ctx, s); err != nil {
			return err
		}
	}
	return v.cluster.CatchUp(ctx, v.target)
}

// list returns the tables, on the nodes or on the replica, of the databases that a node has or owns.
func (v *verifier) list(only []string) ([]seqevent.Unit, error) {
	v.holders = map[seqevent.Unit][]*conn.Session{}
	all := map[seqevent.Unit]bool{}
	for _, s := range append(slices.Clone(v.sources.Sound), v.target) {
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

// truth returns the nodes whose rows together are the table's. Where any
// subscribing node would do, turn picks one, and shared is set.
func (v *verifier) truth(u seqevent.Unit, turn int) (nodes []*conn.Session, shared bool, err error) {
	if owner, ok := v.cluster.Merger.Owner(u); ok && !owner.Unproven {
		if s := v.sources.Named(owner.Channel); s != nil {
			return []*conn.Session{s}, false, nil
		}
		return nil, false, fmt.Errorf("its owner, node %s, cannot be reached", owner.Channel)
	}
	nodes = v.holders[u]
	if len(nodes) == 0 {
		nodes = v.sources.Sound // it may be new
	}
	if copies := slices.DeleteFunc(slices.Clone(nodes), func(s *conn.Session) bool { return !slices.Contains(v.sources.Subscribed, s) }); len(copies) > 0 {
		return copies[turn%len(copies):][:1], true, nil
	}
	return nodes, false, nil
}

// errMoved marks a comparison whose two sides may not have been at matching positions.
var errMoved = errors.New("it keeps changing; try again under less load")

// table compares one table, from where it was whenever DDL comes between.
func (v *verifier) table(ctx context.Context, u seqevent.Unit) error {
	const attempts, confirmations = 20, 3
	w := walk{verifier: v}
	for n, mismatches := 1, 0; ; n++ {
		shape, difference, err := v.shapes(ctx, u)
		switch {
		case err == nil && difference != nil:
			mismatches++
			if mismatches == confirmations {
				return v.found(*difference)
			}
			continue
		case err == nil && shape != nil:
			mismatches, err = 0, w.run(ctx, shape)
		}
		if n >= attempts || !conn.Gone(err) && !conn.Busy(err) && !errors.Is(err, errMoved) && !conn.Failed(err, mysql.ER_BAD_FIELD_ERROR, mysql.ER_TABLE_DEF_CHANGED) {
			return err
		}
	}
}

// shapes returns the table's shape, which is nil if neither side has it, or how the sides differ.
func (v *verifier) shapes(ctx context.Context, u seqevent.Unit) (*table.Table, *Difference, error) {
	nodes, shared, err := v.truth(u, 0)
	if err != nil {
		return nil, nil, err
	}
	want, err := describe(nodes, u)
	if err != nil {
		return nil, nil, err
	}
	got, err := describe([]*conn.Session{v.target}, u)
	if err != nil || alike(want, got) {
		return want, nil, err
	}
	// One side may only be behind: the difference counts if both stand still while they catch up.
	if err = v.sync(ctx, v.sources.Sound); err == nil && shared {
		brief, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		err = v.cluster.CatchUp(brief, nodes[0])
	}
	if err != nil {
		return nil, nil, err
	}
	gotNow, errTarget := describe([]*conn.Session{v.target}, u)
	wantNow, err := describe(nodes, u)
	switch err = cmp.Or(err, errTarget); {
	case err != nil:
		return nil, nil, err
	case !alike(want, wantNow) || !alike(got, gotNow):
		return nil, nil, errMoved
	case got == nil:
		return nil, &Difference{Unit: u, Kind: kindMissing, Detail: "the replica lacks the table, or its user may not see it"}, nil
	case want == nil:
		return nil, &Difference{Unit: u, Kind: kindExtra, Detail: "only the replica has the table"}, nil
	default:
		return nil, &Difference{Unit: u, Kind: kindDiffers, Detail: fmt.Sprintf("the columns are %v, and should be %v", got.Columns, want.Columns)}, nil
	}
}

// describe returns the shape on the first server that has the table, or nil.
func describe(servers []*conn.Session, u seqevent.Unit) (*table.Table, error) {
	for _, s := range servers {
		if t, err := table.Describe(s, u); !conn.Gone(err) {
			return t, err
		}
	}
	return nil, nil
}

func alike(a, b *table.Table) bool {
	return a == b || a != nil && b != nil && slices.Equal(a.Columns, b.Columns)
}

func (v *verifier) found(d Difference) error {
	report := v.report
	report.Difference = &d
	return v.emit(report)
}
