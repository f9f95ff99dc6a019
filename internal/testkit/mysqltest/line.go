package mysqltest

import (
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Line forwards TCP connections to a loopback port as a long line does: each byte
// arrives half a round trip later, however many are on their way.
type Line struct {
	Port int

	listener net.Listener
	running  sync.WaitGroup
	// sent counts the clients' bytes, and the one at spoilt is changed.
	sent, spoilt atomic.Int64
}

// NewLine listens on a new port. The caller must Close it, after the connections have ended.
func NewLine(target int, roundTrip time.Duration) (*Line, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(Host, "0"))
	if err != nil {
		return nil, err
	}
	l := &Line{Port: listener.Addr().(*net.TCPAddr).Port, listener: listener}
	l.spoilt.Store(-1)
	l.running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", net.JoinHostPort(Host, strconv.Itoa(target)))
			if err != nil {
				_ = client.Close()
				continue
			}
			l.running.Go(func() { carry(client, server, roundTrip/2, l.count) })
			l.running.Go(func() { carry(server, client, roundTrip/2, func([]byte) {}) })
		}
	})
	return l, nil
}

// Sent counts the bytes that clients have sent.
func (l *Line) Sent() int64 { return l.sent.Load() }

// SpoilAfter passes n more of the clients' bytes as they are, and changes one bit of the next.
func (l *Line) SpoilAfter(n int64) { l.spoilt.Store(l.Sent() + n) }

// Close returns when the line's goroutines have ended.
func (l *Line) Close() {
	_ = l.listener.Close()
	l.running.Wait()
}

func (l *Line) count(data []byte) {
	first := l.sent.Add(int64(len(data))) - int64(len(data))
	if at := l.spoilt.Load() - first; at >= 0 && at < int64(len(data)) {
		data[at] ^= 1
	}
}

func carry(from, to net.Conn, delay time.Duration, see func([]byte)) {
	type packet struct {
		data []byte
		due  time.Time
	}
	// Some 4 MiB may be on their way, as much as Linux lets a TCP window grow to.
	const size, most = 16 << 10, 256
	packets := make(chan packet, most)
	go func() {
		defer close(packets)
		for {
			data := make([]byte, size)
			n, err := from.Read(data)
			if err != nil {
				return
			}
			see(data[:n])
			packets <- packet{data[:n], time.Now().Add(delay)}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // the other direction ends then, and closes from
	}
	_ = to.Close()
}
