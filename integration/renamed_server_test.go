package integration

import (
	"bytes"
	"io"
	"net"
	"testing"
)

// renamedServer returns a port at which a server greets its clients with another version.
func renamedServer(t *testing.T, s *server, version string) int {
	listener, err := net.Listen("tcp", loopback(0))
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		upstream, err := net.Dial("tcp", s.Addr())
		if err != nil {
			return
		}
		defer upstream.Close()
		header := make([]byte, 4)
		_, _ = io.ReadFull(upstream, header)
		greeting := make([]byte, header[0]) // it is shorter than 256 bytes
		if _, err := io.ReadFull(upstream, greeting); err != nil {
			return
		}
		greeting = bytes.Replace(greeting, []byte(s.Version), []byte(version), 1)
		header[0] = byte(len(greeting))
		_, _ = client.Write(append(header, greeting...))
		go func() { _, _ = io.Copy(upstream, client) }()
		_, _ = io.Copy(client, upstream)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}
