package remote

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/sinktest"
)

// straight is the outlet of a flow that has nothing between its source and its sink.
type straight struct {
	ctx  context.Context
	sink change.Sink
}

func (s straight) Settle() error { return nil }

func (s straight) Send(txns ...*change.Txn) error {
	if err := s.sink.Write(s.ctx, txns); !change.IsHalt(err) {
		return err
	}
	return nil // Done gives it
}

func serve(session *Session, sink change.Sink) error {
	defer sink.Close()
	held, err := sink.Open(session.Context(), session.Claim)
	if err == nil {
		sink, err = session.Begin(sink, change.Start{Held: held, Skip: &binlog.GTIDSet{}})
	}
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(session.Context())
	g.Go(func() error { return session.Run(ctx, nil, straight{ctx, sink}) })
	g.Go(func() (err error) {
		for done := (change.Progress{}); err == nil; {
			done, err = sink.Done(ctx, done.Count)
		}
		return err
	})
	return g.Wait()
}

func TestConformance(t *testing.T) {
	s := mysqltest.Start(t, mysqltest.Config{})
	sinktest.Run(t, func(t *testing.T) sinktest.Target {
		port, err := mysqltest.ReservePort()
		if err != nil {
			t.Fatal(err)
		}
		cfg, target := config.Link{Addresses: []string{fmt.Sprint(mysqltest.Host, ":", port)}, Password: "0123456789abcdef"}, sinktest.MySQL(t, s)
		listener, err := Listen(t.Context(), "conform", cfg, func(err error) { t.Error(err) })
		if err != nil {
			t.Fatal(err)
		}
		var serving sync.WaitGroup
		newSink := target.New
		serving.Go(func() {
			for session, err := listener.Accept(t.Context()); err == nil; session, err = listener.Accept(t.Context()) {
				session.End(serve(session, newSink()))
			}
		})
		t.Cleanup(func() { listener.Close(); serving.Wait() })
		target.New = func() change.Sink { return NewSender(cfg) }
		return target
	})
}
