package handoff

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/server/cluster"
)

// request is a Request that is being served.
type request struct {
	Request
	// units is sorted, and has each once.
	units units
	// giveUp ends the waits for blockers. The time that goes into preparing triggers moves it on.
	giveUp time.Time
	emit   func(Result) error
	// reported is when the request began, or last reported its progress.
	reported time.Time
	// small lists the places that the request has prepared, and that have few enough tables to be tidied before it returns.
	small []site
}

const (
	// dryRunTimeout bounds each wait of a dry run, which then reports it as lag.
	dryRunTimeout    = 3 * time.Second
	progressInterval = 2 * time.Second
)

// waiting bounds a wait for a blocker to pass.
func (r *request) waiting(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.DryRun {
		return context.WithTimeout(ctx, min(dryRunTimeout, r.Timeout))
	}
	return context.WithDeadline(ctx, r.giveUp)
}

func (r *request) report(p Progress) error {
	if !r.Progress || time.Since(r.reported) < progressInterval {
		return nil
	}
	r.reported = time.Now()
	return r.emit(Result{Progress: &p})
}

// Move returns once the new owner takes writes, and emits a result for each unit.
func (m *Mover) Move(ctx context.Context, req Request, emit func(Result) error) error {
	if err := m.cluster.Leads(); err != nil {
		return err
	}
	target, err := m.cluster.Find(req.To)
	if err != nil {
		return err
	}
	req.To, req.Timeout = target.Name, cmp.Or(req.Timeout, DefaultTimeout)
	r := &request{Request: req, giveUp: time.Now().Add(req.Timeout), emit: emit, reported: time.Now()}
	j := m.newJob(cmp.Or(req.MaxPause, DefaultMaxPause))
	defer j.close()
	to, err := j.session(r.To)
	if err != nil {
		return err
	}
	if r.Drain != "" {
		r.units, err = j.unitsOf(ctx, r)
	} else {
		r.units, err = parseUnits(to, req)
	}
	if err != nil || len(r.units) == 0 {
		return err
	}
	slices.SortFunc(r.units, compareUnits)
	r.units = slices.Compact(r.units)
	serve := j.run
	if r.DryRun {
		serve = j.dryRun
	}
	results, err := serve(ctx, r)
	if err != nil {
		return err
	}
	return each(results, emit)
}

func parseUnits(to *conn.Session, req Request) (all units, _ error) {
	names := req.Units
	if req.Unit != "" || len(names) == 0 {
		names = append([]string{req.Unit}, names...)
	}
	for _, name := range names {
		unit, err := cluster.ParseUnit(name)
		if err != nil {
			return nil, err
		}
		all = append(all, to.Fold(unit))
	}
	return all, nil
}

// unitsOf lists what the node to be drained owns, or was giving up in a move that is unfinished.
func (j *job) unitsOf(ctx context.Context, r *request) (owned units, _ error) {
	node, err := j.cluster.Find(r.Drain)
	if err != nil {
		return nil, err
	} else if node.Name == r.To {
		return nil, fmt.Errorf("%s cannot be drained to itself; name another channel with --to", r.To)
	}
	// It may just have created a database. If it is lost, the plan says so.
	if s, err := j.session(node.Name); err == nil && node.Trouble == "" {
		ctx, cancel := r.waiting(ctx)
		defer cancel()
		if err := j.cluster.Drain(ctx, s); err != nil && !r.Force {
			return nil, err
		}
	}
	owners, _ := j.cluster.Merger.Owners()
	for _, o := range owners {
		if o.Channel == node.Name && !o.Released {
			owned = append(owned, o.Unit)
		}
	}
	for _, mv := range j.journal.read().Moves {
		if mv.From == node.Name || mv.To == node.Name {
			owned = append(owned, mv.Unit)
		}
	}
	return owned, nil
}

// enter refuses a second request for a database.
func (m *Mover) enter(r *request) (leave func(), _ error) {
	databases := r.units.databases()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, db := range databases {
		if other := m.requested[db]; other != "" {
			return nil, fmt.Errorf("another handoff, of %s, is in progress; try again when it has ended", other)
		}
	}
	for _, db := range databases {
		m.requested[db] = fmt.Sprintf("%s to %s", r.units, r.To)
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, db := range databases {
			delete(m.requested, db)
		}
	}, nil
}

// finishEarlier ends the unfinished moves in a request's databases, but for those that a forced request replaces.
func (m *Mover) finishEarlier(ctx context.Context, r *request) error {
	ctx, cancel := r.waiting(ctx)
	defer cancel()
	errs := map[uint64]error{}
	for _, earlier := range m.journal.read().movesIn(r.units.databases()...) {
		if id := earlier.batchID(); errs[id] == nil {
			errs[id] = m.resume(ctx, id)
		}
	}
	for _, earlier := range m.journal.read().movesIn(r.units.databases()...) {
		if !r.Force || !slices.Contains(r.units, earlier.Unit) {
			return fmt.Errorf("an earlier handoff of %s to %s is unfinished: %w; if a node is lost, hand %[1]s off with --force", earlier.Unit, earlier.To, errs[earlier.batchID()])
		}
	}
	return nil
}
