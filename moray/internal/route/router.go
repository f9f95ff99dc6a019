// Package route spreads a flow over several sinks, by table or by key.
//
//   - Each sink is given every transaction, with its own share of the rows or
//     none, and applies that share whole and once.
//   - The sinks commit apart from each other. A transaction is done once all have it.
package route

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// Target is a sink with the name by which routes know it.
type Target struct {
	Name string
	Sink change.Sink
}

// Router is a change.Sink.
type Router struct {
	targets []Target
	split   splitter
	// written counts whole transactions. It stays as it is once halted ends, whose cause says why.
	written atomic.Int64
	halted  context.Context
	halt    context.CancelCauseFunc
}

// New returns a router that is not yet open.
func New(targets []Target, routes []config.Route) *Router {
	r := &Router{targets: targets, split: newSplitter(targets, routes)}
	r.halted, r.halt = context.WithCancelCause(context.Background())
	return r
}

func (t Target) nameInError(err error) error {
	if halt, ok := errors.AsType[*change.HaltError](err); ok {
		return change.Haltf(halt.ID, halt.Table, "sink %s: %w", t.Name, halt.Err)
	} else if err != nil {
		return fmt.Errorf("sink %s: %w", t.Name, err)
	}
	return nil
}

// Open implements change.Sink.
func (r *Router) Open(ctx context.Context, claim change.Claim) (change.Held, error) {
	var receipts map[string]json.RawMessage
	if claim.Receipt != nil {
		known := json.Unmarshal(claim.Receipt, &receipts) == nil
		for _, t := range r.targets {
			if !known || receipts[t.Name] == nil {
				return change.Held{}, change.Haltf(binlog.GTID{}, "", "the checkpoint is of a flow without the sink %s, which would lack all that came before; "+
					"give the flow a new name", t.Name)
			}
		}
	}
	all := change.Held{Any: &binlog.GTIDSet{}, Began: r.began}
	for _, t := range r.targets {
		claim.Receipt = receipts[t.Name]
		held, err := t.Sink.Open(ctx, claim)
		if err != nil {
			return all, t.nameInError(err)
		}
		r.split.held = append(r.split.held, held)
		if all.All == nil {
			all.All = held.All
		}
		all.All = all.All.Minus(all.All.Minus(held.All))
		all.Any.AddSet(held.Any)
	}
	return all, nil
}

// began halts at a sink's own transaction if that may be due to another sink too.
func (r *Router) began(origin change.Origin) (bool, error) {
	has := make([]bool, len(r.targets))
	for i, held := range r.split.held {
		var err error
		if has[i], err = held.Began(origin); err != nil {
			return false, r.targets[i].nameInError(err)
		}
	}
	for _, rule := range r.split.rules {
		from, other := slices.IndexFunc(rule.to, func(i int) bool { return has[i] }), slices.IndexFunc(rule.to, func(i int) bool { return !has[i] })
		if rule.Key == "" && from >= 0 && other >= 0 {
			return false, change.Haltf(binlog.GTID{}, "", "the transaction is an echo for the sink %s, and new to the sink %s, to which a route copies the same tables; "+
				"give each of the two a flow of its own or, to leave it out for both, set echo: all", rule.To[from], rule.To[other])
		}
	}
	return slices.Contains(has, true), nil
}

// Write implements change.Sink.
func (r *Router) Write(ctx context.Context, txns []*change.Txn) error {
	shares := make([][]*change.Txn, len(r.targets))
	var unroutable, halt error
	for _, t := range txns {
		var parts []change.Txn
		if parts, unroutable = r.split.txn(t); unroutable != nil {
			break
		}
		for i := range parts {
			shares[i] = append(shares[i], &parts[i])
		}
		if !t.More {
			r.written.Add(1)
		}
	}
	for i, t := range r.targets {
		// After a halt, the other sinks still need what came before it.
		err := t.nameInError(t.Sink.Write(ctx, shares[i]))
		if err != nil && !change.IsHalt(err) {
			return err
		} else if halt == nil {
			halt = err
		}
	}
	if unroutable != nil {
		r.halt(unroutable)
	}
	return errors.Join(halt, unroutable)
}

// Done implements change.Sink.
func (r *Router) Done(ctx context.Context, n int64) (change.Progress, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.halted, func() {
		if n >= r.written.Load() {
			cancel(context.Cause(r.halted))
		}
	})()
	each := make([]change.Progress, len(r.targets))
	g, waiting := panics.WithContext(ctx)
	for i, t := range r.targets {
		g.Go(func() (err error) {
			each[i], err = t.Sink.Done(waiting, n)
			return t.nameInError(err)
		})
	}
	if err := g.Wait(); err != nil && ctx.Err() != nil {
		return change.Progress{}, context.Cause(ctx)
	} else if err != nil {
		return change.Progress{}, err
	}
	count, receipts := int64(math.MaxInt64), map[string]json.RawMessage{}
	for i, t := range r.targets {
		count, receipts[t.Name] = min(count, each[i].Count), each[i].Receipt
	}
	receipt, err := json.Marshal(receipts)
	return change.Progress{Count: count, Receipt: receipt}, err
}

// Close implements change.Sink.
func (r *Router) Close() {
	for _, t := range r.targets {
		t.Sink.Close()
	}
}
