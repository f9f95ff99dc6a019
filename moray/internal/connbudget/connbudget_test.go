package connbudget

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// server counts its connections.
type server struct{ open, most, opened atomic.Int64 }

type conn struct{ *server }

func (c conn) Close() { c.open.Add(-1) }

func (s *server) connect() (conn, error) {
	s.opened.Add(1)
	if n := s.open.Add(1); n > s.most.Load() {
		s.most.Store(n)
	}
	return conn{s}, nil
}

func limitedTo(limit int) *Budget {
	b := &Budget{}
	b.SetLimit(limit)
	return b
}

func TestBusyPoolsAllGetTheirTurnWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s server
		budget := limitedTo(3)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var turns [10]atomic.Int64
		var all sync.WaitGroup
		for i := range turns {
			pool := NewPool(budget, s.connect)
			for range 1 + i%3*4 {
				all.Go(func() {
					for {
						c, err := pool.Get(ctx)
						if err != nil {
							return
						}
						time.Sleep(5 * time.Millisecond)
						turns[i].Add(1)
						pool.Put(c)
					}
				})
			}
		}
		all.Wait()
		for i := range turns {
			if n := turns[i].Load(); n < 30 {
				t.Errorf("pool %d had %d turns", i, n)
			}
		}
		budget.CloseIdle(0)
		if s.most.Load() != 3 || s.open.Load() != 0 || budget.Used() != 0 {
			t.Errorf("%d connections at most, and %d left, of which the budget counts %d", s.most.Load(), s.open.Load(), budget.Used())
		}
	})
}

func TestALightLoadKeepsOneConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s server
		budget := limitedTo(8)
		pool := NewPool(budget, s.connect)
		first, _ := pool.Get(t.Context())
		second, _ := pool.Get(t.Context())
		pool.Put(first)
		pool.Put(second)
		for range 10 {
			time.Sleep(time.Second)
			c, _ := pool.Get(t.Context())
			pool.Put(c)
			budget.CloseIdle(5 * time.Second)
		}
		if s.open.Load() != 1 || s.opened.Load() != 2 {
			t.Errorf("%d connections are open, of %d", s.open.Load(), s.opened.Load())
		}
	})
}

func TestGetNowOverdrawsUntilTheConnectionIsPutBack(t *testing.T) {
	var s server
	budget := limitedTo(1)
	pool := NewPool(budget, s.connect)
	held, _ := pool.Get(t.Context())
	extra, err := pool.GetNow(t.Context())
	if err != nil || s.open.Load() != 2 {
		t.Fatalf("%d connections: %v", s.open.Load(), err)
	}
	pool.Put(extra)
	pool.Put(held)
	if s.open.Load() != 1 {
		t.Errorf("%d connections stay open", s.open.Load())
	}
}

func TestAFailedLoginFreesItsPlace(t *testing.T) {
	refusal := errors.New("refused")
	budget := limitedTo(1)
	_, err := NewPool(budget, func() (conn, error) { return conn{}, refusal }).Get(t.Context())
	if !errors.Is(err, refusal) || budget.Used() != 0 {
		t.Errorf("%v, with %d places used", err, budget.Used())
	}
}
