package flow

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

const (
	// queueSize bounds the bytes between the source and the sink, and queueLength the batches in each queue.
	queueSize, queueLength = 16 << 20, 64
	// finalSaveTimeout is how long a flow that ends waits for its checkpoint. Without that it only has more to skip.
	finalSaveTimeout = 3 * time.Second
)

type transformer interface {
	Apply(ctx context.Context, t *change.Txn) error
}

// pipeline joins the stages of one attempt. It is the source's change.Outlet.
type pipeline struct {
	source      change.Source
	stage       transformer
	sink        change.Sink
	checkpoints *checkpointStore
	status      *statusTracker
	skips       *copySkips
	cfg         config.Flow

	ctx           context.Context
	queueBytes    *semaphore.Weighted
	read, changed chan batch
	acks          *ackTracker
	// settling takes requests to store the checkpoint now, each of which is closed once it is.
	settling chan chan struct{}
}

// batch is what one stage hands to the next.
type batch struct {
	txns    []*change.Txn
	size    int64
	copying bool
	// settled, if set, is to be closed once all so far is behind the checkpoint.
	settled chan struct{}
	// fault, if set, ends the attempt once all so far is applied.
	fault error
}

// run never returns nil.
func (p *pipeline) run(ctx context.Context) error {
	from := p.checkpoints.last.resumePoint
	p.queueBytes, p.acks, p.settling = semaphore.NewWeighted(queueSize), newAckTracker(from, p.status), make(chan chan struct{})
	p.read, p.changed = make(chan batch, queueLength), make(chan batch, queueLength)
	var g panics.Group
	g, p.ctx = panics.WithContext(ctx)
	g.Go(func() error {
		err := p.source.Run(p.ctx, from.Position, p)
		if err == nil {
			err = errors.New("the source has ended")
		}
		return send(p.ctx, p.read, batch{fault: err})
	})
	g.Go(p.transform)
	g.Go(p.write)
	g.Go(p.followAcks)
	g.Go(p.saveCheckpoints)
	err := p.skips.blameRow(g.Wait(), p.skips.written)
	if !errors.Is(err, change.ErrDeposed) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalSaveTimeout)
		defer cancel()
		_ = p.save(ctx) // err says more
		_ = p.checkpoints.flush(ctx)
	}
	return err
}

func send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func receive[T any](ctx context.Context, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// Send implements change.Outlet.
func (p *pipeline) Send(txns ...*change.Txn) error {
	next := batch{txns: txns}
	for _, t := range txns {
		next.size += int64(t.Size)
		if t.Position != nil {
			next.copying = p.source.State().Copying
		}
	}
	next.size = min(next.size, queueSize)
	if err := p.queueBytes.Acquire(p.ctx, next.size); err != nil {
		return err
	}
	return send(p.ctx, p.read, next)
}

// Settle implements change.Outlet.
func (p *pipeline) Settle() error {
	settled := make(chan struct{})
	err := send(p.ctx, p.read, batch{settled: settled})
	if err == nil {
		_, err = receive(p.ctx, settled)
	}
	return err
}

func (p *pipeline) transform() error {
	for {
		next, err := receive(p.ctx, p.read)
		if err != nil {
			return err
		}
		for i, t := range next.txns {
			if p.cfg.DDL == config.DDLIgnore {
				t.Statement = nil
			}
			if t.Empty() {
				continue
			} else if err := p.skips.around(t, func() error { return p.stage.Apply(p.ctx, t) }); err != nil {
				next.txns, next.fault = next.txns[:i], err
				break
			}
		}
		if err := send(p.ctx, p.changed, next); err != nil || next.fault != nil {
			return err
		}
	}
}

func (p *pipeline) write() error {
	for {
		next, err := receive(p.ctx, p.changed)
		if err != nil {
			return err
		}
		if txns := p.acks.track(next.txns, next.copying); len(txns) > 0 {
			if err := p.sink.Write(p.ctx, txns); change.IsHalt(err) {
				return nil // Done gives it, after what came before
			} else if err != nil {
				return err
			}
		}
		p.queueBytes.Release(next.size)
		if next.settled == nil && next.fault == nil {
			continue
		}
		if err := p.acks.drain(p.ctx); err != nil {
			return err
		} else if next.fault != nil {
			return next.fault
		}
		if err := send(p.ctx, p.settling, next.settled); err != nil {
			return err
		}
	}
}

// followAcks follows the sink's progress.
func (p *pipeline) followAcks() error {
	for done := (change.Progress{}); ; {
		var err error
		if done, err = p.sink.Done(p.ctx, done.Count); err != nil {
			return err
		}
		p.acks.acknowledge(done)
	}
}

// checkpointEvery is how often a checkpoint that has moved is stored.
const checkpointEvery = time.Second

func (p *pipeline) saveCheckpoints() error {
	tick := time.NewTicker(checkpointEvery)
	defer tick.Stop()
	for {
		var settled chan struct{}
		select {
		case <-p.ctx.Done():
			return p.ctx.Err()
		case <-tick.C:
		case settled = <-p.settling:
		}
		err := p.save(p.ctx)
		switch {
		case err != nil:
		case settled != nil && !p.cfg.ReadsRows(): // a source of rows relies on its row index instead
			err = p.checkpoints.flush(p.ctx)
		case p.checkpoints.due():
			_ = p.checkpoints.flush(p.ctx) // it stays due, so the flow's next checkpoint meets the same fault
		}
		if err != nil {
			return err
		} else if settled != nil {
			close(settled)
		}
	}
}

func (p *pipeline) save(ctx context.Context) error {
	next, last := p.acks.point(), p.checkpoints.last
	if string(next.Position) == string(last.Position) && (next.Position == nil || string(next.Receipt) == string(last.Receipt)) {
		return nil
	}
	if err := p.checkpoints.advance(ctx, next); err != nil {
		return err
	}
	p.status.checkpoint(p.source.Show(next.Position))
	return nil
}
