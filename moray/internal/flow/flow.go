// Package flow runs one flow: a source, a transform and a sink, each on a
// goroutine of its own, with bounded queues between them.
//
//   - The checkpoint only passes what the sink has reported durable.
//   - All that comes before a halt is applied, and the flow goes on from there.
//   - After any fault all three are made anew from the checkpoint, so there is
//     one way to recover, the same as after a crash.
//   - A panic in any of them halts this flow, and leaves the process's others running.
package flow

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/route"
	"github.com/binweave/binweave/moray/internal/source/redissource"
	"github.com/binweave/binweave/moray/internal/store"
	"github.com/binweave/binweave/moray/internal/transform"
)

// Options is what a flow works with.
type Options struct {
	// DataDir is the process's. The flow uses flows/NAME in it.
	DataDir string
	// Store gets identity/NAME, and keys under progress/NAME if the flow's progress lives there.
	Store store.Values
	// WriteGap is how long a routine checkpoint may be held back from Store.
	WriteGap time.Duration
	Logger   *zap.Logger
}

// Flow is one process's hold on a flow.
type Flow struct {
	opts   Options
	claim  change.Claim
	status statusTracker
	// warned is set once this Run has logged what the targets will miss.
	warned bool
	// retried is when the last command to retry was given that a receiver, which has no checkpoint, has followed.
	retried time.Time
	// copies spaces out the full copies of a Redis during one Run.
	copies redissource.CopyLimiter
}

// New returns a flow for a process that has just come to hold it.
func New(opts Options) *Flow {
	return &Flow{opts: opts, claim: change.Claim{Token: uuid.NewString(), Seize: true}}
}

// Status may be called from any goroutine.
func (f *Flow) Status() Status { return f.status.status() }

func folder(dataDir, flow string) string { return filepath.Join(dataDir, "flows", flow) }

// Run carries changes until ctx ends, and tries again after every fault, more
// slowly after a halt. It returns nil, or change.ErrDeposed. It may be called again.
func (f *Flow) Run(ctx context.Context, cfg config.Flow, commands Commands) error {
	values, gap := f.opts.Store, f.opts.WriteGap
	if cfg.Progress == config.ProgressTarget {
		values, gap = store.InMySQL(cfg.Sinks[0].MySQL.Endpoint()), 0
		defer values.Close()
	}
	log := &conflictLog{folder: folder(f.opts.DataDir, cfg.Name), logged: f.status.conflict}
	defer log.close()
	f.status.noteError(nil)
	f.warned, f.copies = false, redissource.CopyLimiter{}
	faultWaits, haltWaits := pause.Backoff(50*time.Millisecond, 5*time.Second), pause.Backoff(2*time.Second, time.Minute)
	for {
		err := panics.Catch(func() error {
			if cfg.Source.Type == config.TypeRemote {
				return f.receive(ctx, cfg, commands, log)
			}
			return f.attempt(ctx, cfg, commands, &checkpointStore{values: values, folder: "progress/" + cfg.Name, rewindsByCopy: cfg.Source.Type != config.TypeMySQL, gap: gap}, log)
		})
		err = f.haltIfPanic(err)
		if ctx.Err() != nil {
			return nil
		} else if errors.Is(err, change.ErrDeposed) {
			return change.ErrDeposed
		}
		waits := faultWaits
		if halt, halted := errors.AsType[*change.HaltError](err); halted {
			waits = haltWaits
			f.copies.Halted()
			if cfg.ReadsRows() {
				halt.Instead = "change the row at the source"
				err = halt
			}
		}
		if f.report(err) {
			waits.Reset()
		}
		if !pause.For(ctx, waits.NextBackOff()) {
			return nil
		}
	}
}

// haltIfPanic logs where a panic has happened, and passes any other error on.
func (f *Flow) haltIfPanic(err error) error {
	caught, panicked := errors.AsType[*panics.Error](err)
	if !panicked {
		return err
	}
	f.opts.Logger.Error("the flow has panicked", zap.Error(caught), zap.ByteString("stack", caught.Stack))
	return change.Haltf(binlog.GTID{}, "", "%v; this is a bug in binweave, so please report it with the stack from the worker's log", err)
}

// report shows why an attempt has ended, and logs it if that is news.
func (f *Flow) report(err error) (news bool) {
	if news = f.status.noteError(err); news && change.IsHalt(err) {
		f.opts.Logger.Error("the flow is halted", zap.Error(err))
	} else if news {
		f.opts.Logger.Warn("the flow is interrupted, and tries again", zap.Error(err))
	}
	return news
}

// attempt runs the flow from its checkpoint. It never returns nil.
func (f *Flow) attempt(ctx context.Context, cfg config.Flow, commands Commands, l *checkpointStore, log *conflictLog) error {
	if err := l.load(ctx, commands); err != nil {
		return err
	}
	if l.stored.Generation != "" {
		f.status.generation(l.stored.Generation)
	}
	adopt, err := f.checkTargetOwners(ctx, cfg, l.last.Position == nil)
	if err != nil {
		return err
	}
	sink := f.newSink(cfg, log.add)
	defer sink.Close()
	claim := f.claim
	claim.Flow, claim.Receipt, claim.Retry = cfg.Name, l.last.Receipt, l.retry
	held, err := sink.Open(ctx, claim)
	if errors.Is(err, change.ErrLost) && cfg.CarriesCommands() && cfg.Source.Redis.Copy == config.CopyAlways {
		l.last.Receipt, l.last.TargetLost = nil, true
		if err := l.put(ctx, "checkpoint", l.last); err != nil {
			return err
		}
		return errors.New("the target has lost commands that it had applied, so it gets a full copy")
	} else if err != nil {
		return err
	}
	f.claim.Seize = false
	if err := l.checkNotStartingOver(cfg, held); err != nil {
		return err
	}
	start := change.Start{Dir: folder(f.opts.DataDir, cfg.Name), Held: held, Skip: commands.SkipsFor(l.last.Generation)}
	source, foldsCase, err := f.openSource(ctx, cfg, l, start)
	if err != nil {
		return err
	}
	if router, routes := sink.(*route.Router); routes && foldsCase {
		router.FoldCase()
	}
	stage, err := transform.New(cfg, foldsCase)
	if err != nil {
		return err
	}
	defer stage.Close()
	if err := adopt(); err != nil {
		return err
	} else if err := l.confirm(ctx); err != nil {
		return err
	}
	f.status.generation(l.last.Generation)
	if !f.warned {
		f.warnOfCascades(ctx, cfg)
		f.warned = true
	}
	f.status.watch(source, l.last.Position)
	defer f.status.unwatch()
	p := &pipeline{source: source, stage: stage, sink: sink, checkpoints: l, status: &f.status, skips: newCopySkips(cfg.Name, start.Skip), cfg: cfg}
	return p.run(ctx)
}
