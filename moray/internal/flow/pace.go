package flow

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
)

// pacer holds routine checkpoints back from a store that keeps every write. Losing one only means that
// the flow reads more again after a crash, since the target's own progress says what is applied.
// The zero pacer holds nothing back.
type pacer struct {
	gap time.Duration

	mu sync.Mutex
	// pending is the newest checkpoint if that is not stored, and stored is when the last one was.
	pending *checkpoint
	stored  time.Time
}

// putCheckpoint stores a checkpoint now or, if it is routine, within the gap.
func (l *checkpointStore) putCheckpoint(ctx context.Context, c checkpoint, routine bool) error {
	l.pacer.mu.Lock()
	l.pacer.pending = &c
	early := time.Since(l.pacer.stored) < l.pacer.gap
	l.pacer.mu.Unlock()
	if routine && early {
		return nil
	}
	return l.flush(ctx)
}

// flush stores the checkpoint that is held back, if one is. It may be called from any goroutine.
func (l *checkpointStore) flush(ctx context.Context) error {
	l.pacer.mu.Lock()
	defer l.pacer.mu.Unlock()
	if l.pacer.pending == nil {
		return nil
	} else if err := l.put(ctx, "checkpoint", l.pacer.pending); err != nil {
		return err
	}
	l.pacer.pending, l.pacer.stored = nil, time.Now()
	return nil
}

// untilDue returns how long it is until the gap after the last stored checkpoint is over.
func (p *pacer) untilDue() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.gap - time.Since(p.stored)
}

// runPaced runs a pipeline, and stores the checkpoints that are held back: when they are due, when
// a source that reads transactions settles, and at the end. A source of rows relies on its row index instead.
func runPaced(ctx context.Context, p *pipeline, readsRows bool) error {
	l := p.checkpoints
	if l.pacer.gap == 0 {
		return p.run(ctx)
	} else if !readsRows {
		p.source = settlingSource{p.source, l}
	}
	running, stop := context.WithCancel(ctx)
	var flusher sync.WaitGroup
	flusher.Go(func() {
		for pause.For(running, max(l.pacer.untilDue(), checkpointEvery)) {
			if l.pacer.untilDue() <= 0 {
				_ = l.flush(running) // it stays due, so the flow's next checkpoint meets the same fault
			}
		}
	})
	err := p.run(ctx)
	stop()
	flusher.Wait()
	if !errors.Is(err, change.ErrDeposed) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalSaveTimeout)
		defer cancel()
		_ = l.flush(ctx) // err says more
	}
	return err
}

// settlingSource is one whose Settle returns only once the checkpoint is stored.
type settlingSource struct {
	change.Source
	checkpoints *checkpointStore
}

func (s settlingSource) Run(ctx context.Context, from []byte, out change.Outlet) error {
	return s.Source.Run(ctx, from, settlingOutlet{out, func() error { return s.checkpoints.flush(ctx) }})
}

type settlingOutlet struct {
	change.Outlet
	flush func() error
}

func (o settlingOutlet) Settle() error {
	if err := o.Outlet.Settle(); err != nil {
		return err
	}
	return o.flush()
}
