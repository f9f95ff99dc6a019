package flow

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/remote"
)

// receive serves the senders of a flow with a remote source, and returns only if
// it cannot listen or ctx ends. The checkpoint is the sender's, and so is the pace of retries.
func (f *Flow) receive(ctx context.Context, cfg config.Flow, orders Orders, log *conflictLog) error {
	listener, err := remote.Listen(ctx, cfg.Name, cfg.Source.Link, func(err error) { f.report(err) })
	if err != nil {
		return err
	}
	defer listener.Close()
	f.meter.fault(fmt.Errorf("waiting for the sender on %s", cfg.Source.Link.Addresses[0]))
	for retry := orders.Retry; ; {
		session, err := listener.Accept(ctx)
		if err != nil {
			return err
		} else if isNew(retry.Given, f.retried) {
			session.Claim.Retry, f.retried = retry.GTID, retry.Given
		}
		err = f.haltIfPanic(panics.Catch(func() error { return f.serve(session, cfg, orders, log) }))
		if session.Context().Err() == nil {
			f.report(err)
		} else if spoiled := session.Spoiled(); spoiled != nil {
			f.report(spoiled)
		}
		session.End(err)
	}
}

// serve is attempt for a session. It never returns nil.
func (f *Flow) serve(session *remote.Session, cfg config.Flow, orders Orders, log *conflictLog) error {
	ctx := session.Context()
	stage, err := newStage(cfg, false)
	if err != nil {
		return err
	}
	defer stage.Close()
	sink := f.newSink(cfg, log.add)
	defer sink.Close()
	var held change.Held
	if held, err = sink.Open(ctx, session.Claim); err == nil {
		sink, err = session.Begin(sink, f.start(cfg, held, orders))
	}
	if err != nil {
		return err
	}
	f.meter.watch(session, nil)
	defer f.meter.unwatch()
	p := &pipeline{source: session, stage: stage, sink: sink, ledger: &ledger{}, meter: &f.meter, skips: newCopySkips(cfg.Name, orders.Skip), ignoresDDL: cfg.DDL == config.DDLIgnore}
	return p.run(ctx)
}
