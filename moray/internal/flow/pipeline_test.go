package flow

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/store"
)

// handedSource lets the test use its outlet.
type handedSource struct {
	buggy
	outlet chan change.Outlet
}

func (s handedSource) Run(ctx context.Context, _ []byte, out change.Outlet) error {
	s.outlet <- out
	<-ctx.Done()
	return ctx.Err()
}

// idleSink is given nothing but positions, and so never has anything done.
type idleSink struct{ change.Sink }

func (idleSink) Done(ctx context.Context, _ int64) (change.Progress, error) {
	<-ctx.Done()
	return change.Progress{}, ctx.Err()
}

func TestAHeldBackCheckpointIsWrittenAtSettleWhenDueAndAtTheEnd(t *testing.T) {
	// A source of rows leaves its second position held back although it has settled.
	for sourceType, afterSettle := range map[string]int{config.TypeMySQL: 2, config.TypePoll: 1} {
		synctest.Test(t, func(t *testing.T) {
			values := store.InFolder(t.TempDir())
			l, source := open(t, values, Commands{}), handedSource{outlet: make(chan change.Outlet)}
			l.gap = 10 * time.Second
			p := &pipeline{
				source: source, sink: idleSink{}, checkpoints: l, status: &statusTracker{},
				skips: newCopySkips("f", &binlog.GTIDSet{}), cfg: config.Flow{Source: config.Source{Type: sourceType}},
			}
			ctx, stop := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() { ended <- p.run(ctx) }()
			out := <-source.outlet
			reach := func(n int) { must(t, out.Send(&change.Txn{Position: fmt.Append(nil, n)})) }
			wantStoredAfter := func(wait time.Duration, n int) {
				t.Helper()
				time.Sleep(wait)
				synctest.Wait()
				open(t, values, Commands{}).wantAt(t, n)
			}

			for n := 1; n <= 2; n++ {
				reach(n)
				must(t, out.Settle())
			}
			wantStoredAfter(0, afterSettle)
			reach(3)
			wantStoredAfter(l.gap/2, afterSettle)
			wantStoredAfter(l.gap/2, 3)
			reach(4)
			wantStoredAfter(l.gap/2, 3)
			stop()
			<-ended
			wantStoredAfter(0, 4)
		})
	}
}
