package testcluster

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// Load is clients that make transfers in one table until it is stopped.
type Load struct {
	clients  errgroup.Group
	stopped  atomic.Bool
	receipts atomic.Int64

	mu      sync.Mutex
	last    time.Time
	longest time.Duration
}

// StartLoad starts clients that each make at most one transfer per pace.
func (r *Cluster) StartLoad(table string, clients int, pace time.Duration) *Load {
	l := &Load{last: time.Now()}
	for i := range clients {
		l.clients.Go(func() error {
			c := bank.Client{Nodes: r.Nodes, Random: rand.New(rand.NewPCG(1, uint64(i)))}
			defer c.Close()
			time.Sleep(pace * time.Duration(i) / time.Duration(clients))
			for tick := time.Tick(pace); !l.stopped.Load(); <-tick {
				ctx, cancel := context.WithTimeout(context.Background(), mysqltest.WaitLimit)
				err := c.Transfer(ctx, table, bank.Accounts+l.receipts.Add(1), false)
				cancel()
				if err != nil {
					return err
				}
				l.committed()
			}
			return nil
		})
	}
	return l
}

func (l *Load) committed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.last, l.longest = now, max(l.longest, now.Sub(l.last))
}

// LongestGap returns the longest time without a commit since it was last called.
func (l *Load) LongestGap() (gap time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	gap, l.longest = max(l.longest, time.Since(l.last)), 0
	return gap
}

// Stop returns the number of transfers made.
func (l *Load) Stop() (int64, error) {
	l.stopped.Store(true)
	err := l.clients.Wait()
	return l.receipts.Load(), err
}
