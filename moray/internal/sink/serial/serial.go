// Package serial makes a change.Sink of a target that takes one batch at a time.
//
//   - The target keeps one record for the flow, and replaces it with each batch,
//     unless another writer has done so first. That is both progress and fence.
//   - A batch is whole transactions, in order: all that came during the last batch.
//   - Transactions with nothing in them cause no write, so two sites fall quiet.
//   - A halt names a transaction, which an operator may then skip, only if the target
//     has refused that transaction alone and has then taken a batch without any.
//
// # Names
//
// Two source tables must not share one object of the target: a table, an index or a
// topic. Batch.Names remembers, across restarts, which table each object belongs to.
// A Target that needs this does three things:
//
//   - In Apply it calls Names.Claim before it writes or empties an object, and halts
//     if that returns another table. A failed Apply undoes its claims, so Claim is
//     called in every batch and is not cached. It costs one map lookup.
//   - It stores the pages of Names.Unsaved in the same commit as the record, each under
//     its number, in place of the last page of that number. A target without
//     transactions stores them before it writes the objects.
//   - In Load it returns all stored pages in Stored.Names, in any order.
//
// The map is kept apart from the record, in NamePages pages. A batch that claims no new
// name writes no page, and a new name rewrites only its own page.
package serial

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
)

// Target is what a sink writes. It serves one goroutine.
type Target interface {
	// Load connects, and returns a flow's record.
	Load(ctx context.Context, flow string) (Stored, error)
	// Apply stores a batch with its record, or returns ErrMoved. A halt names the transaction
	// that is refused if it can, and leaves the record as it was. See also TargetFaultf.
	Apply(ctx context.Context, b Batch) error
	Close()
}

// Stored is what a target has of a flow.
type Stored struct {
	// Record is nil if there is none.
	Record []byte
	// Beyond, if set, holds transactions that are applied although the record lacks them.
	Beyond *binlog.GTIDSet
	// Names has the pages that earlier batches have stored.
	Names [][]byte
	// Expired names the place of a record that the target has deleted for its age, and not with the rows.
	Expired string
}

// Batch is transactions, and the record that stands for all up to them.
type Batch struct {
	Old, New []byte
	// Claims is set for the first of a session, which has no transactions.
	Claims bool
	// First is set until the target has stored a batch with transactions for the flow.
	First bool
	// Names says which source table each object of the target belongs to.
	Names *Names
	// parts is nil unless one of them has content.
	parts []txnPart
}

// Empty reports a batch that only replaces the record.
func (b Batch) Empty() bool { return b.parts == nil }

// Each visits the parts of the transactions that have anything in them. It may be called again.
func (b Batch) Each(visit func(*change.Txn) error) (err error) {
	for _, p := range b.parts {
		if p.spool != nil {
			err = p.spool.each(visit)
		}
		if err == nil && !p.txn.Empty() {
			err = visit(p.txn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Origins returns those of the parts that Each visits.
func (b Batch) Origins() (origins []change.Origin) {
	for _, p := range b.parts {
		if p.hasContent() {
			origins = append(origins, p.txn.Origin())
		}
	}
	return origins
}

// ErrMoved marks a record that is no longer Batch.Old.
var ErrMoved = errors.New("another writer has changed the flow's progress on the target")

// ErrTorn marks a halt after which the target has all that came before it, as the next Load will say.
var ErrTorn = errors.New("the target cannot undo what came before")

// Options says what a target is like.
type Options struct {
	// Name is the target's, for messages.
	Name string
	// Dir is for transactions too large for memory.
	Dir string
	// Size and Count bound a batch of several transactions, in bytes and in rows or commands.
	Size, Count int
	// Loose is set if a batch may be applied in part. Applying it again must then do no harm.
	Loose bool
	// Alone, if set, reports the transactions besides sweeps that must be a batch by themselves.
	Alone func(*change.Txn) bool
	// Began is as in change.Held, and nil if no flow reads the target.
	Began func(change.Origin) (bool, error)
}

// ExpiredSeries is the kind of change.Series that a halt for Stored.Expired names. It has no transactions.
const ExpiredSeries = "expired"

const recordVersion = 1

type record struct {
	Token string `json:"token"`
	// Session differs with each Open, so that a write that was under way at a break cannot land after it.
	Session string          `json:"session"`
	Applied *binlog.GTIDSet `json:"applied"`
	// Begun holds parts of a snapshot of which a loose target may have some rows.
	Begun *binlog.GTIDSet `json:"begun,omitempty"`
	// Unused is set from the flow's first Open until a batch with transactions is stored.
	Unused bool `json:"unused,omitempty"`
}

type receipt struct {
	Stored *binlog.GTIDSet `json:"stored"`
	// Empty holds the transactions since then, which had nothing in them.
	Empty *binlog.GTIDSet `json:"empty,omitempty"`
}

// Sink is a change.Sink.
type Sink struct {
	target Target
	opts   Options
	// held is what the target had at Open.
	held  *binlog.GTIDSet
	stop  context.CancelFunc
	work  sync.WaitGroup
	queue queue

	// These belong to the goroutine that applies. The record is ahead of stored by empty transactions.
	record  record
	raw     []byte
	stored  *binlog.GTIDSet
	applied int64
	names   *Names
}

// New returns a sink that is not yet open.
func New(target Target, opts Options) *Sink {
	return &Sink{target: target, opts: opts, stop: func() {}, queue: queue{opts: opts}}
}

// Open implements change.Sink.
func (s *Sink) Open(ctx context.Context, claim change.Claim) (held change.Held, err error) {
	ctx, s.stop = context.WithCancel(ctx)
	const tries = 20 // the last writer may be busy
	err = ErrMoved
	for i := 0; i < tries && errors.Is(err, ErrMoved); i++ {
		err = s.claim(ctx, claim)
	}
	if err != nil {
		return held, err
	}
	s.held = s.record.Applied.Clone()
	held = change.Held{All: s.held, Any: s.held.Clone(), Began: s.opts.Began}
	if held.Began == nil {
		held.Began = func(change.Origin) (bool, error) { return false, nil }
	}
	held.Any.AddSet(cmp.Or(s.record.Begun, &binlog.GTIDSet{}))
	s.work.Go(func() { s.queue.fail(panics.Catch(func() error { return s.run(ctx) })) })
	return held, nil
}

func (s *Sink) claim(ctx context.Context, claim change.Claim) error {
	found, err := s.target.Load(ctx, claim.Flow)
	if err != nil {
		return err
	}
	r, promised := record{Applied: &binlog.GTIDSet{}, Unused: found.Record == nil}, receipt{Stored: &binlog.GTIDSet{}}
	if found.Record != nil {
		if err := statefile.Decode(found.Record, recordVersion, &r); err != nil {
			return change.Haltf(binlog.GTID{}, "", "the flow's progress at %s: %w", s.opts.Name, err)
		} else if r.Applied == nil {
			return change.Haltf(binlog.GTID{}, "", "the flow's progress at %s: it is damaged", s.opts.Name)
		} else if !claim.Seize && r.Token != claim.Token {
			return change.ErrDeposed
		}
	}
	if claim.Receipt != nil && (json.Unmarshal(claim.Receipt, &promised) != nil || promised.Stored == nil) {
		return change.Haltf(binlog.GTID{}, "", "the checkpoint is of a flow with another kind of sink; give the flow a new name")
	}
	r.Applied.AddSet(cmp.Or(found.Beyond, &binlog.GTIDSet{}))
	if found.Expired != "" && !promised.Stored.IsEmpty() {
		// The halt needs a transaction for `resume --retry` to name.
		if id := (binlog.GTID{Series: change.Series(claim.Flow, ExpiredSeries), Number: 1}); claim.Retry != id {
			return change.Haltf(id, "", "retention has deleted the flow's progress from %s at %s; `binweave moray resume --retry` goes on from the flow's checkpoint, "+
				"which writes the last few seconds' transactions again if the flow was not stopped cleanly", found.Expired, s.opts.Name)
		}
		r.Applied.AddSet(promised.Stored)
	}
	if lost := promised.Stored.Minus(r.Applied); !lost.IsEmpty() {
		return change.Lost(s.opts.Name, lost)
	}
	r.Applied.AddSet(cmp.Or(promised.Empty, &binlog.GTIDSet{}))
	s.names, err = loadNames(found.Names)
	if err != nil {
		return change.Haltf(binlog.GTID{}, "", "the flow's list of tables at %s: %w", s.opts.Name, err)
	}
	r.Token, r.Session = claim.Token, uuid.NewString()
	s.raw = found.Record
	return s.store(ctx, r, Batch{Claims: true})
}

func (s *Sink) store(ctx context.Context, r record, b Batch) error {
	b.First = r.Unused
	r.Unused = r.Unused && b.Empty()
	b.Old, b.New, b.Names = s.raw, statefile.Encode(recordVersion, r), s.names
	if err := s.target.Apply(ctx, b); err != nil {
		s.names.rollBack()
		if change.IsHalt(err) {
			return err
		}
		return fmt.Errorf("the target at %s: %w", s.opts.Name, err)
	}
	s.names.commit()
	s.record, s.raw, s.stored = r, b.New, r.Applied
	return nil
}

// run never returns nil.
func (s *Sink) run(ctx context.Context) error {
	for {
		batch, err := s.queue.take(ctx)
		if err != nil {
			return err
		}
		err = s.applyUpToHalt(ctx, batch)
		closeSpools(batch)
		if err != nil {
			return err
		}
	}
}

func (s *Sink) apply(ctx context.Context, batch []txnPart) error {
	next, copies, count := s.record, &binlog.GTIDSet{}, int64(0)
	next.Applied = next.Applied.Clone()
	for _, p := range batch {
		if p.txn.Copy {
			copies.Add(p.txn.ID)
		}
		if !p.txn.More {
			next.Applied.Add(p.txn.ID)
			count++
		}
	}
	if s.opts.Loose && !copies.IsEmpty() {
		copies.AddSet(cmp.Or(s.record.Begun, &binlog.GTIDSet{}))
		begun := s.record
		begun.Begun, next.Begun = copies, copies.Minus(next.Applied)
		if err := s.store(ctx, begun, Batch{}); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(batch, txnPart.hasContent) {
		s.record = next
	} else if err := s.store(ctx, next, Batch{parts: batch}); err != nil {
		return err
	}
	s.applied += count
	encoded, err := json.Marshal(receipt{s.stored, s.record.Applied.Minus(s.stored)})
	s.queue.finish(change.Progress{Count: s.applied, Receipt: encoded})
	return err
}

// Write implements change.Sink.
func (s *Sink) Write(ctx context.Context, txns []*change.Txn) error {
	return s.queue.add(ctx, txns, s.held)
}

// Done implements change.Sink.
func (s *Sink) Done(ctx context.Context, n int64) (change.Progress, error) {
	return s.queue.done(ctx, n)
}

// Close implements change.Sink.
func (s *Sink) Close() {
	s.stop()
	s.work.Wait()
	s.queue.close()
	s.target.Close()
}
