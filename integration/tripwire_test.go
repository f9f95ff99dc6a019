package integration

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// tripwire stands between binweave and its nodes, and acts at a chosen statement.
type tripwire struct {
	mu      sync.Mutex
	matches func(node *server, statement string) bool
	after   bool
	act     func(node *server)
}

// arm has act called once: when a statement matches, before the node gets it or
// after it has run. That connection is then cut.
func (w *tripwire) arm(after bool, matches func(node *server, statement string) bool, act func(node *server)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.matches, w.after, w.act = matches, after, act
}

// watch calls act, once, before a statement that has the text. The statement goes on.
func (w *tripwire) watch(text string, act func()) {
	done := false
	w.arm(false, func(_ *server, statement string) bool {
		if !done && strings.Contains(statement, text) {
			done = true
			act()
		}
		return false
	}, nil)
}

func (w *tripwire) trips(node *server, statement string) (act func(*server), after bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.matches == nil || !w.matches(node, statement) {
		return nil, false
	}
	w.matches = nil
	return w.act, w.after
}

// before returns a port that leads to a node.
func (w *tripwire) before(t *testing.T, node *server) int {
	listener, err := net.Listen("tcp", mysqltest.Host+":0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go w.relay(client, node)
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func (w *tripwire) relay(client net.Conn, node *server) {
	defer client.Close()
	upstream, err := net.Dial("tcp", node.Addr())
	if err != nil {
		return
	}
	defer upstream.Close()
	var atAnswer atomic.Pointer[func(*server)]
	go func() {
		defer client.Close()
		for buffer := make([]byte, 32<<10); ; {
			n, err := upstream.Read(buffer)
			if act := atAnswer.Load(); act != nil {
				(*act)(node)
				return
			}
			if _, lost := client.Write(buffer[:n]); err != nil || lost != nil {
				return
			}
		}
	}()
	for {
		packet := make([]byte, 4)
		if _, err := io.ReadFull(client, packet); err != nil {
			return
		}
		packet = append(packet, make([]byte, int(packet[0])|int(packet[1])<<8|int(packet[2])<<16)...)
		if _, err := io.ReadFull(client, packet[4:]); err != nil {
			return
		}
		if act, after := w.trips(node, string(packet[4:])); act != nil && after {
			atAnswer.Store(&act)
		} else if act != nil {
			act(node)
			return
		}
		if _, err := upstream.Write(packet); err != nil {
			return
		}
	}
}
