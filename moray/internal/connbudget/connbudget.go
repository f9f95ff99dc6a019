// Package connbudget shares a server's connections among the flows of one process.
//
//   - A connection is opened when it is first needed, and kept for its pool until it has been idle for a while.
//   - While the budget is used up, idle connections are closed to make room, and otherwise callers wait their turn.
//   - A caller that holds a connection must not wait for another: it uses Pool.GetNow.
//
// All methods may be called from any goroutine.
package connbudget

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxOvertaken is how long a waiter may be overtaken by others that can use a connection as it is.
const maxOvertaken = 100 * time.Millisecond

// Conn is a connection.
type Conn interface{ Close() }

// Budget is the connections to one server. The zero value allows none until SetLimit is called.
type Budget struct {
	mu sync.Mutex
	// used counts the connections that are in use, idle, or being opened.
	used, limit int
	// idle and waiting are oldest first. At least one of them is empty.
	idle    []idleConn
	waiting []*waiter
}

type idleConn struct {
	pool  any
	conn  Conn
	since time.Time
}

type waiter struct {
	pool  any
	since time.Time
	// grant gets a connection of the pool, or nil for the right to open one.
	grant chan Conn
}

// Used returns the number of connections.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// SetLimit changes the budget. Connections beyond a lower limit are closed as they are put back.
func (b *Budget) SetLimit(limit int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = limit
	b.admit()
}

// admit gives what room there is to the oldest waiters. The caller holds the lock.
func (b *Budget) admit() {
	for len(b.waiting) > 0 && b.used < b.limit {
		b.used++
		b.waiting[0].grant <- nil
		b.waiting = b.waiting[1:]
	}
}

// release closes a connection, unless it is nil, and frees its place.
func (b *Budget) release(conn Conn) {
	if conn != nil {
		conn.Close()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used--
	b.admit()
}

// CloseIdle closes the connections that have not been used for some time.
func (b *Budget) CloseIdle(age time.Duration) {
	b.closeIdle(func(c idleConn) bool { return time.Since(c.since) >= age })
}

func (b *Budget) closeIdle(chosen func(idleConn) bool) {
	var closing []Conn
	b.mu.Lock()
	b.idle = slices.DeleteFunc(b.idle, func(c idleConn) bool {
		closes := chosen(c)
		if closes {
			closing = append(closing, c.conn)
		}
		return closes
	})
	b.mu.Unlock()
	for _, conn := range closing {
		b.release(conn)
	}
}

// request returns a waiter whose turn may have come already, and a connection that the caller closes to make room.
func (b *Budget) request(pool any, exceed bool) (w *waiter, evicted Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	w = &waiter{pool: pool, since: time.Now(), grant: make(chan Conn, 1)}
	for i, c := range slices.Backward(b.idle) { // the newest, so that the others grow old
		if c.pool == pool {
			b.idle = slices.Delete(b.idle, i, i+1)
			w.grant <- c.conn
			return w, nil
		}
	}
	switch {
	case b.used >= b.limit && len(b.idle) > 0:
		evicted = b.idle[0].conn
		b.idle = slices.Delete(b.idle, 0, 1)
		w.grant <- nil
	case b.used < b.limit || exceed:
		b.used++
		w.grant <- nil
	default:
		b.waiting = append(b.waiting, w)
	}
	return w, evicted
}

// abandon takes a waiter out of the queue, or gives back what it has just been given.
func (b *Budget) abandon(w *waiter) {
	b.mu.Lock()
	i := slices.Index(b.waiting, w)
	if i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
	}
	b.mu.Unlock()
	if i < 0 {
		b.release(<-w.grant)
	}
}

// keep reports whether a connection that is put back stays open, for a waiter of its pool or as an idle one.
func (b *Budget) keep(pool any, conn Conn) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used > b.limit {
		return false
	} else if len(b.waiting) == 0 {
		b.idle = append(b.idle, idleConn{pool, conn, time.Now()})
		return true
	}
	i := slices.IndexFunc(b.waiting, func(w *waiter) bool { return w.pool == pool })
	if i < 0 || i > 0 && time.Since(b.waiting[0].since) > maxOvertaken {
		return false
	}
	b.waiting[i].grant <- conn
	b.waiting = slices.Delete(b.waiting, i, i+1)
	return true
}

// Pool is connections that can stand in for each other.
type Pool[C Conn] struct {
	budget *Budget
	open   func() (C, error)
}

// NewPool returns a pool that has no connection yet.
func NewPool[C Conn](budget *Budget, open func() (C, error)) *Pool[C] {
	return &Pool[C]{budget: budget, open: open}
}

// Get returns a connection, which the caller gives to Put or Discard.
func (p *Pool[C]) Get(ctx context.Context) (C, error) { return p.get(ctx, false) }

// GetNow is Get that exceeds the budget instead of waiting.
func (p *Pool[C]) GetNow(ctx context.Context) (C, error) { return p.get(ctx, true) }

func (p *Pool[C]) get(ctx context.Context, exceed bool) (none C, _ error) {
	w, evicted := p.budget.request(p, exceed)
	if evicted != nil {
		evicted.Close()
	}
	select {
	case <-ctx.Done():
		p.budget.abandon(w)
		return none, context.Cause(ctx)
	case conn := <-w.grant:
		if conn != nil {
			return conn.(C), nil
		}
	}
	conn, err := p.open()
	if err != nil {
		p.budget.release(nil)
	}
	return conn, err
}

// Put gives back a connection that can be used again.
func (p *Pool[C]) Put(conn C) {
	if !p.budget.keep(p, conn) {
		p.Discard(conn)
	}
}

// Discard closes a connection.
func (p *Pool[C]) Discard(conn C) { p.budget.release(conn) }

// Close closes the pool's idle connections.
func (p *Pool[C]) Close() { p.budget.closeIdle(func(c idleConn) bool { return c.pool == p }) }
