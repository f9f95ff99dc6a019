package mysqltest

import (
	"io"
	"net"
	"strconv"
	"sync"
	"time"
)

// Proxy forwards TCP connections to a loopback port and misbehaves on request.
// Delays, holds and byte counts apply to what the server sends, which is where a
// binlog flows. Its methods may be called from any goroutine.
type Proxy struct {
	Port int

	targets  []int
	listener net.Listener
	running  sync.WaitGroup

	mu        sync.Mutex
	changed   *sync.Cond
	links     map[*link]bool
	closed    bool
	delay     time.Duration
	allowance int64 // bytes to pass before holding or cutting; negative is unlimited
	cutAtZero bool
	accepted  int
	cuts      int
}

// link is one client's connection and the server connection that belongs to it.
type link struct {
	client, server  net.Conn
	stalled, closed bool
}

// NewProxy listens on a new port and forwards each connection to one of the
// targets, in turn among those that accept. The caller must Close it.
func NewProxy(targets ...int) (*Proxy, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(Host, "0"))
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		Port:      listener.Addr().(*net.TCPAddr).Port,
		targets:   targets,
		listener:  listener,
		links:     map[*link]bool{},
		allowance: -1,
	}
	p.changed = sync.NewCond(&p.mu)
	p.running.Go(p.accept)
	return p, nil
}

// Delay makes every read from the server wait d before it is passed on.
func (p *Proxy) Delay(d time.Duration) { p.update(func() { p.delay = d }) }

// Hold passes nothing more, on old connections or new, until Release. No byte is lost.
func (p *Proxy) Hold() { p.HoldAfter(0) }

// HoldAfter passes exactly n more bytes and then holds.
func (p *Proxy) HoldAfter(n int64) { p.update(func() { p.allowance, p.cutAtZero = n, false }) }

// Release ends a hold, and cancels a HoldAfter or CutAfter that is still to come.
func (p *Proxy) Release() { p.update(func() { p.allowance = -1 }) }

// Holding reports whether a hold has begun.
func (p *Proxy) Holding() (holding bool) {
	p.update(func() { holding = p.allowance == 0 && !p.cutAtZero })
	return holding
}

// Cut closes every open connection. New ones are still accepted.
func (p *Proxy) Cut() { p.update(p.cut) }

// CutAfter passes exactly n more bytes and then cuts, once. It ends a hold.
func (p *Proxy) CutAfter(n int64) { p.update(func() { p.allowance, p.cutAtZero = n, true }) }

// Stall makes the open connections silent for good without closing them, as a
// lost route does. New connections work.
func (p *Proxy) Stall() {
	p.update(func() {
		for l := range p.links {
			l.stalled = true
		}
	})
}

// Accepted counts the connections made so far.
func (p *Proxy) Accepted() (n int) {
	p.update(func() { n = p.accepted })
	return n
}

// Cuts counts the cuts that closed at least one connection.
func (p *Proxy) Cuts() (n int) {
	p.update(func() { n = p.cuts })
	return n
}

// Close cuts everything and returns when the proxy's goroutines have ended.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.update(func() {
		p.closed = true
		p.cut()
	})
	p.running.Wait()
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *Proxy) cut() {
	if len(p.links) > 0 {
		p.cuts++
	}
	for l := range p.links {
		p.drop(l)
	}
}

func (p *Proxy) drop(l *link) {
	l.closed = true
	_ = l.client.Close()
	_ = l.server.Close()
	delete(p.links, l)
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		server, err := p.dial()
		if err != nil {
			_ = client.Close()
			continue
		}
		l := &link{client: client, server: server}
		p.update(func() {
			p.accepted++
			p.links[l] = true
			if p.closed {
				p.drop(l)
			}
		})
		p.running.Go(func() {
			_, _ = io.Copy(server, client)
			p.update(func() { p.drop(l) })
		})
		p.running.Go(func() {
			p.forward(l)
			p.update(func() {
				if !l.stalled { // a stalled client must not learn that the server has gone
					p.drop(l)
				}
			})
		})
	}
}

func (p *Proxy) dial() (server net.Conn, err error) {
	for i := range p.targets {
		port := p.targets[(p.Accepted()+i)%len(p.targets)]
		if server, err = net.Dial("tcp", net.JoinHostPort(Host, strconv.Itoa(port))); err == nil {
			break
		}
	}
	return server, err
}

// forward copies from the server to the client until either is gone.
func (p *Proxy) forward(l *link) {
	buf := make([]byte, 64<<10)
	for {
		n, err := l.server.Read(buf)
		if err != nil {
			return
		}
		for data := buf[:n]; len(data) > 0; {
			allowed, delay := p.admit(l, len(data))
			time.Sleep(delay)
			if _, err := l.client.Write(data[:allowed]); err != nil || allowed == 0 {
				return
			}
			data = data[allowed:]
		}
	}
}

// admit waits until some of n bytes may pass and says how many: none if the link was cut.
func (p *Proxy) admit(l *link, n int) (int, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !l.closed && (l.stalled || p.allowance == 0 && !p.cutAtZero) {
		p.changed.Wait()
	}
	switch {
	case l.closed:
		return 0, 0
	case p.allowance == 0:
		p.allowance = -1
		p.cut()
		p.changed.Broadcast()
		return 0, 0
	case p.allowance > 0:
		n = int(min(int64(n), p.allowance))
		p.allowance -= int64(n)
	}
	return n, p.delay
}
