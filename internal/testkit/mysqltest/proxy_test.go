package mysqltest

import (
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"testing"
	"time"
)

// greeter returns a proxy to a server that sends ten digits to each client, and a way to dial it.
func greeter(t *testing.T) (*Proxy, func() net.Conn) {
	listener, err := net.Listen("tcp", net.JoinHostPort(Host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "0123456789")
			conn.Close()
		}
	}()
	p, err := NewProxy(listener.Addr().(*net.TCPAddr).Port)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p, func() net.Conn {
		conn, err := net.Dial("tcp", net.JoinHostPort(Host, strconv.Itoa(p.Port)))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		return conn
	}
}

func wantRest(t *testing.T, r io.Reader, want string) {
	t.Helper()
	if got, err := io.ReadAll(r); string(got) != want || err != nil {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func wantSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes, %v; want silence", n, err)
	}
	_ = conn.SetReadDeadline(time.Time{})
}

func TestProxyCutsOnceAtTheByte(t *testing.T) {
	p, dial := greeter(t)
	p.CutAfter(4)
	wantRest(t, dial(), "0123")
	wantRest(t, dial(), "0123456789")
	if p.Cuts() != 1 || p.Accepted() != 2 {
		t.Fatalf("counted %d cuts and %d connections", p.Cuts(), p.Accepted())
	}
}

func TestProxyHoldLosesNothing(t *testing.T) {
	p, dial := greeter(t)
	p.HoldAfter(3)
	conn := dial()
	wantRest(t, io.LimitReader(conn, 3), "012")
	wantSilence(t, conn)
	p.Release()
	wantRest(t, conn, "3456789")
}

func TestProxyStallSparesNewConnections(t *testing.T) {
	p, dial := greeter(t)
	p.HoldAfter(1)
	conn := dial()
	wantRest(t, io.LimitReader(conn, 1), "0")
	p.Stall()
	p.Release()
	wantRest(t, dial(), "0123456789")
	wantSilence(t, conn)
}
