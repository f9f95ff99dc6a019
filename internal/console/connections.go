package console

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxConnections bounds the memory that clients without an account can take.
const maxConnections = 256

// connections keeps the number of open ones within maxConnections. The oldest that is not
// in the middle of a user's request makes room, so that silent sockets keep nobody out.
type connections struct {
	mu sync.Mutex
	// open has the oldest first.
	open    []net.Conn
	working map[net.Conn]bool
}

type connectionKey struct{}

// add is an http.Server's ConnContext.
func (c *connections) add(ctx context.Context, conn net.Conn) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = append(c.open, conn)
	if len(c.open) > maxConnections {
		oldest := slices.IndexFunc(c.open, func(other net.Conn) bool { return !c.working[other] }) // at the latest, the new one
		closeSocket(c.open[oldest])
		c.open = slices.Delete(c.open, oldest, oldest+1)
	}
	return context.WithValue(ctx, connectionKey{}, conn)
}

// closeSocket does not wait to send the last alert of TLS.
func closeSocket(conn net.Conn) {
	if secure, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = secure.NetConn()
	}
	conn.Close()
}

// changed is an http.Server's ConnState.
func (c *connections) changed(conn net.Conn, state http.ConnState) {
	if state != http.StateClosed {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = slices.DeleteFunc(c.open, func(other net.Conn) bool { return other == conn })
}

// protect keeps a request's connection from being closed for another, until done is called.
func (c *connections) protect(r *http.Request) (done func()) {
	conn, _ := r.Context().Value(connectionKey{}).(net.Conn)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.working[conn] = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.working, conn)
	}
}
