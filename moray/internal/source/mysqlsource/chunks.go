package mysqlsource

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/moray/internal/change"
)

const (
	// chunkSize is what a chunk is meant to take in memory. One of twice that goes in parts.
	chunkSize = 2 << 20
	// pageChunks is the most chunks that are planned ahead.
	pageChunks = 32
)

// job is one transaction of the copy.
type job struct {
	id    int64
	spans []chunkRange
}

// chunkRange is a chunk, as it is read from the view.
type chunkRange struct {
	*tableLayout
	snapshot.Range
}

// planner turns tables into jobs, and stores their chunks before it lets them go.
type planner struct {
	*copier
	jobs chan<- job
	// waiting has the jobs that are released once their chunks, in unstored, are stored. That happens
	// when there are batchSize of them, which starts small so that the size of rows is soon known.
	unstored  []chunk
	waiting   []job
	batchSize int
	// shared has the jobs that are planned already, since a cycle's has several tables.
	shared map[int64]*job
	ids    []int64
}

// copyWave returns once the targets have the tables.
func (c *copier) copyWave(ctx context.Context, groups [][]*sourceTable) error {
	g, ctx := panics.WithContext(ctx)
	jobs := make(chan job)
	p := &planner{copier: c, jobs: jobs, batchSize: c.workers(), shared: map[int64]*job{}}
	g.Go(func() error {
		defer close(jobs)
		for _, group := range groups {
			if err := p.planGroup(ctx, group); err != nil {
				return err
			}
		}
		for _, j := range p.shared {
			p.waiting = append(p.waiting, *j)
		}
		return p.release(ctx)
	})
	var turn sync.Mutex
	var failure error
	for range c.workers() {
		g.Go(func() error {
			for j := range jobs {
				if err := (&loader{copier: c, sendLock: &turn, failure: &failure}).load(ctx, j); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	for _, id := range p.ids {
		c.plan.all.Add(c.plan.id(id))
		c.plan.some.Add(c.plan.id(id))
	}
	return c.out.Settle()
}

func (p *planner) planGroup(ctx context.Context, group []*sourceTable) error {
	var whole job
	for _, t := range group {
		l, err := p.describe(ctx, t)
		if err != nil {
			return err
		}
		all, begun := chunkRange{l, snapshot.Range{Table: t.object()}}, p.plan.begun(t.planned)
		switch id, indivisible := t.onlyChunkID(), len(group) > 1 || l.indivisible(); {
		case begun && id != 0: // one target has it, and another has not
			if p.shared[id] == nil {
				p.shared[id] = &job{id: id}
			}
			p.shared[id].spans = append(p.shared[id].spans, all)
		case begun && (indivisible || !slices.Equal(t.key, l.key)):
			return change.Haltf(binlog.GTID{}, t.name.String(), "its key or its foreign keys changed while it was half copied; %s", remedyRecopy)
		case indivisible:
			if whole.id == 0 {
				whole.id = p.plan.idOf(group)
			}
			p.record(chunk{ID: whole.id, Table: t.number, First: true, Rows: t.Rows})
			whole.spans = append(whole.spans, all)
		default:
			if err := p.divide(ctx, all, slices.Equal(t.key, l.key)); err != nil {
				return err
			}
		}
	}
	if whole.id == 0 {
		return nil
	}
	return p.enqueue(ctx, whole)
}

// idOf returns the ID for tables that go as one transaction. It is that of the
// last attempt if it can be, so that attempts leave no gaps in the targets' sets.
func (p *plan) idOf(group []*sourceTable) int64 {
	id, sharers := group[0].onlyChunkID(), 0
	if id != 0 && !slices.ContainsFunc(group, func(t *sourceTable) bool { return t.onlyChunkID() != id }) {
		for _, t := range p.numbered {
			if t.onlyChunkID() == id {
				sharers++
			}
		}
	}
	if sharers != len(group) || p.some.Contains(p.id(id)) {
		return p.lastID + 1
	}
	return id
}

// indivisible reports a table without a key, or one in which a cascade could cross the border of a chunk unseen.
func (l *tableLayout) indivisible() bool {
	return l.key == nil || slices.ContainsFunc(l.references, func(r sqltext.Reference) bool {
		return r.Cascades && r.Parent.Object == l.name ||
			r.CascadesUpdate && slices.ContainsFunc(l.key, func(part table.KeyPart) bool {
				return slices.ContainsFunc(r.Columns, func(name string) bool { return strings.EqualFold(name, part.Name) })
			})
	})
}

// divide offers the chunks that a target lacks: those that are planned, and then new ones.
func (p *planner) divide(ctx context.Context, next chunkRange, planned bool) (err error) {
	t := next.sourceTable
	for i := 0; planned && i < len(t.chunks); i++ {
		c := t.chunks[i]
		next.Last = c.Last
		if !p.plan.all.Contains(p.plan.id(c.ID)) {
			err = p.enqueue(ctx, job{c.ID, []chunkRange{next}})
		}
		next.After = c.Last
		if err != nil || c.Last == nil {
			return err
		}
	}
	for {
		size := t.rowSize.Load()
		if size == 0 {
			size = t.RowSize + int64(next.overhead)
		}
		c := chunk{ID: p.plan.lastID + 1, Table: t.number, Rows: max(chunkSize/size/int64(len(t.Nodes)), 1)}
		if c.Last, err = p.view.Bound(ctx, next.Table, next.After, c.Rows); err != nil {
			return err
		}
		if c.Last == nil {
			c.Rows = t.Rows % c.Rows
		}
		next.Last = c.Last
		if next.After == nil {
			c.First, c.Key = true, next.key
		}
		p.record(c)
		if err := p.enqueue(ctx, job{c.ID, []chunkRange{next}}); err != nil || c.Last == nil {
			return err
		}
		next.After = c.Last
	}
}

func (p *planner) record(c chunk) {
	p.plan.add(c)
	p.unstored = append(p.unstored, c)
}

func (p *planner) enqueue(ctx context.Context, j job) error {
	if p.waiting = append(p.waiting, j); len(p.waiting) < p.batchSize {
		return nil
	}
	p.batchSize = min(2*p.batchSize, pageChunks)
	return p.release(ctx)
}

func (p *planner) release(ctx context.Context) error {
	if len(p.unstored) > 0 {
		if err := p.plan.write(ctx, page{Chunks: p.unstored}); err != nil {
			return err
		}
	}
	for _, j := range p.waiting {
		select {
		case p.jobs <- j:
			p.ids = append(p.ids, j.id)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	p.unstored, p.waiting = nil, nil
	return nil
}
