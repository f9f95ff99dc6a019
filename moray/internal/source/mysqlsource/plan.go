package mysqlsource

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/store"
)

// copyState is the part of a snapshot's state that moves with the position.
type copyState struct {
	// Series gives the snapshot's transactions their IDs: first the statements', then the chunks'.
	Series binlog.UUID `json:"series"`
	// Server is set if the snapshot goes by positions, which only that server knows.
	Server binlog.UUID `json:"server,omitzero"`
	// Names has the tables, by number, that have been made or renamed. A dropped one has the zero name.
	Names map[int]sqltext.Object `json:"names"`
	// Whole has those that the stream has filled from their beginning.
	Whole map[int]bool `json:"whole"`
	// Parents has the names from which a foreign key cascades, or once did.
	Parents map[string]bool `json:"parents"`
}

// page is a piece of the plan. Pages are only ever added, and each is stored before it is acted on.
type page struct {
	// Tables are numbered by their order in the plan.
	Tables     []sqltext.Object    `json:"tables,omitempty"`
	Statements []*change.Statement `json:"statements,omitempty"`
	Chunks     []chunk             `json:"chunks,omitempty"`
}

const (
	planVersion = 1
	pageSize    = 256 << 10
)

// chunk is the rows of a table that follow those of its last chunk. The tables of a cycle share an ID.
type chunk struct {
	ID    int64 `json:"id"`
	Table int   `json:"table"`
	// First discards the table's earlier chunks, and comes with the key that orders the new ones.
	First bool            `json:"first,omitempty"`
	Key   []table.KeyPart `json:"key,omitempty"`
	// Last is nil for the table's end.
	Last table.Cells `json:"last,omitempty"`
	// Rows is a guess.
	Rows int64 `json:"rows,omitempty"`
}

// planned is a table, under whatever name.
type planned struct {
	number int
	key    []table.KeyPart
	chunks []chunk
	// rowSize is what a row was last seen to take in memory.
	rowSize atomic.Int64
}

// plan is what a snapshot has set out to send, and how much of it the targets have.
type plan struct {
	*copyState
	values store.Values
	folder string
	pages  int
	// all and some are as in change.Held.
	all, some *binlog.GTIDSet

	statements []*change.Statement
	numbered   map[int]*planned
	named      map[sqltext.Object]*planned
	nextTable  int
	lastID     int64
}

func (s *Source) planFolder() string { return s.opts.Folder + "/snapshot" }

func (s *Source) readPlan(ctx context.Context, state *copyState) (*plan, error) {
	p := &plan{
		copyState: state, values: s.opts.Store, folder: s.planFolder(), all: s.opts.Held.All.Clone(), some: s.opts.Held.Any.Clone(),
		numbered: map[int]*planned{}, named: map[sqltext.Object]*planned{},
	}
	stored, err := p.values.List(ctx, p.folder)
	if err != nil {
		return nil, err
	}
	names := map[int]sqltext.Object{}
	for ; p.pages < max(len(stored), 1); p.pages++ {
		var pg page
		if data := stored[pageName(p.pages)]; data == nil {
			return nil, change.Haltf(binlog.GTID{}, "", "the checkpoint lies in a snapshot whose plan is gone; rewind to a time after the snapshot, or %s", remedyRecopy)
		} else if err := statefile.Decode(data, planVersion, &pg); err != nil {
			return nil, change.Haltf(binlog.GTID{}, "", "cannot read the snapshot's plan: %w", err)
		}
		for _, name := range pg.Tables {
			names[len(names)] = name
		}
		p.statements = append(p.statements, pg.Statements...)
		for _, c := range pg.Chunks {
			p.add(c)
		}
	}
	p.lastID = max(p.lastID, int64(len(p.statements)))
	maps.Copy(names, state.Names)
	for number, name := range names {
		p.nextTable = max(p.nextTable, number+1)
		if name != (sqltext.Object{}) {
			p.named[name] = p.table(number)
		}
	}
	return p, nil
}

const remedyRecopy = "remove the flow's tables from the target, and give the flow a new name to copy them again"

func pageName(n int) string { return fmt.Sprintf("%08d", n) }

func (p *plan) write(ctx context.Context, pg page) error {
	p.pages++
	return p.values.Put(ctx, p.folder+"/"+pageName(p.pages-1), statefile.Encode(planVersion, pg))
}

// deletePlan goes from the first page on, so that what a crash leaves is not taken for a plan.
func (s *Source) deletePlan(ctx context.Context) error {
	stored, err := s.opts.Store.List(ctx, s.planFolder())
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		if err := s.opts.Store.Delete(ctx, s.planFolder()+"/"+name); err != nil {
			return err
		}
	}
	return err
}

func (p *plan) table(number int) *planned {
	if p.numbered[number] == nil {
		p.numbered[number] = &planned{number: number}
	}
	return p.numbered[number]
}

func (p *plan) add(c chunk) {
	t := p.table(c.Table)
	if c.First {
		t.key, t.chunks = c.Key, nil
	}
	t.chunks, p.lastID = append(t.chunks, c), max(p.lastID, c.ID)
}

// create numbers a table of which nothing is copied.
func (p *plan) create(name sqltext.Object) *planned {
	t := p.table(p.nextTable)
	p.nextTable++
	p.named[name], p.Names[t.number] = t, name
	return t
}

func (p *plan) drop(name sqltext.Object) {
	if t := p.named[name]; t != nil {
		delete(p.named, name)
		p.Names[t.number] = sqltext.Object{}
	}
}

func (p *plan) id(n int64) binlog.GTID {
	return binlog.GTID{Series: binlog.Series{UUID: p.Series}, Number: n}
}

// begun reports whether any target has any of a table's chunks.
func (p *plan) begun(t *planned) bool {
	return t != nil && (p.Whole[t.number] || slices.ContainsFunc(t.chunks, func(c chunk) bool { return p.some.Contains(p.id(c.ID)) }))
}

// finished reports whether every target has all of a table.
func (p *plan) finished(t *planned) bool {
	return t != nil && (p.Whole[t.number] || len(t.chunks) > 0 && t.chunks[len(t.chunks)-1].Last == nil &&
		!slices.ContainsFunc(t.chunks, func(c chunk) bool { return !p.all.Contains(p.id(c.ID)) }))
}

// onlyChunkID returns the ID of a table that is planned as one chunk, or 0.
func (t *planned) onlyChunkID() int64 {
	if len(t.chunks) == 1 && t.chunks[0].Last == nil {
		return t.chunks[0].ID
	}
	return 0
}

// halfCopied reports a table of which a target may have some rows and lack others.
func (p *plan) halfCopied(t *planned) bool {
	return p.begun(t) && !p.finished(t) && t.onlyChunkID() == 0
}
