package flow

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/remote"
	"github.com/binweave/binweave/moray/internal/transform"
)

// receive serves the senders of a flow with a remote source, and returns only if
// it cannot listen or ctx ends. The checkpoint is the sender's, and so is the pace of retries.
func (f *Flow) receive(ctx context.Context, cfg config.Flow, commands Commands, log *conflictLog) error {
	listener, err := remote.Listen(ctx, cfg.Name, cfg.Source.Link, func(err error) { f.report(err) })
	if err != nil {
		return err
	}
	defer listener.Close()
	f.status.noteError(fmt.Errorf("waiting for the sender on %s", cfg.Source.Link.Addresses[0]))
	for retry := commands.Retry; ; {
		session, err := listener.Accept(ctx)
		if err != nil {
			return err
		} else if isNew(retry.Given, f.retried) {
			session.Claim.Retry, f.retried = retry.GTID, retry.Given
		}
		err = f.haltIfPanic(panics.Catch(func() error { return f.serve(session, cfg, commands, log) }))
		if session.Context().Err() == nil {
			f.report(err)
		} else if spoiled := session.Corrupted(); spoiled != nil {
			f.report(spoiled)
		}
		session.End(err)
	}
}

// serve is attempt for a session. It never returns nil.
func (f *Flow) serve(session *remote.Session, cfg config.Flow, commands Commands, log *conflictLog) error {
	ctx := session.Context()
	stage, err := transform.New(cfg, false)
	if err != nil {
		return err
	}
	defer stage.Close()
	sink := f.newSink(cfg, log.add)
	defer sink.Close()
	start := change.Start{Dir: folder(f.opts.DataDir, cfg.Name), Skip: commands.SkipsFor("")} // a receiver has no generation
	if start.Held, err = sink.Open(ctx, session.Claim); err == nil {
		sink, err = session.Begin(sink, start)
	}
	if err != nil {
		return err
	}
	f.status.watch(session, nil)
	defer f.status.unwatch()
	p := &pipeline{source: session, stage: stage, sink: sink, checkpoints: &checkpointStore{}, status: &f.status, skips: newCopySkips(cfg.Name, start.Skip), cfg: cfg}
	return p.run(ctx)
}
