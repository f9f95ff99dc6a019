package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// background runs loops until the test finishes it.
type background struct {
	t      *testing.T
	ctx    context.Context
	cancel context.CancelFunc
	group  errgroup.Group
	loops  int
}

func newBackground(t *testing.T) *background {
	b := &background{t: t}
	b.ctx, b.cancel = context.WithCancel(t.Context())
	t.Cleanup(func() { _ = b.group.Wait() })
	return b
}

// repeat calls step with n = 1, 2, …, with a random pause of up to pace before each.
func (b *background) repeat(pace time.Duration, step func(rnd *rand.Rand, n int) error) {
	b.loops++
	rnd := random(b.t, b.loops)
	b.group.Go(func() error {
		for n := 1; b.ctx.Err() == nil; n++ {
			time.Sleep(upTo(rnd, pace))
			if err := step(rnd, n); err != nil {
				b.t.Errorf("background load: %v", err)
				return err
			}
		}
		return nil
	})
}

// count adds the rows 1, 2, … to DB.t.
func (b *background) count(node *server, db string) {
	b.repeat(20*time.Millisecond, func(_ *rand.Rand, n int) error {
		return node.Exec(fmt.Sprintf("INSERT INTO %s.t VALUES (%d, SHA2(%[2]d, 256))", db, n))
	})
}

// disturb delays, holds and cuts the proxy's links at random.
func (b *background) disturb(p *mysqltest.Proxy) {
	b.repeat(400*time.Millisecond, func(rnd *rand.Rand, _ int) error {
		switch rnd.IntN(6) {
		case 0:
			p.Cut()
		case 1:
			p.CutAfter(rnd.Int64N(4096))
		case 2, 3:
			p.Hold()
			time.Sleep(upTo(rnd, 500*time.Millisecond))
			p.Release()
		default:
			p.Delay(upTo(rnd, 30*time.Millisecond))
		}
		return nil
	})
}

// finish lets each loop end its step, and waits for that.
func (b *background) finish() {
	b.t.Helper()
	b.cancel()
	must(b.t, b.group.Wait())
}

func upTo(rnd *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rnd.Int64N(int64(limit)))
}
