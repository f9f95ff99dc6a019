package binlogserver_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// dial connects without logging in.
func (s *source) dial() *net.TCPConn {
	conn := must(net.Dial("tcp", s.addr()))
	s.Cleanup(func() { conn.Close() })
	check(s, conn.SetDeadline(time.Now().Add(mysqltest.WaitLimit)))
	return conn.(*net.TCPConn)
}

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	s := serve(t, func(o *binlogserver.Options) { o.MaxConnections = 2 })
	admin, leaver := s.connect("admin"), s.connect("repl")
	open := func(n int) {
		eventually(t, fmt.Sprint(n, " connections"), func() bool { return admin.do("SHOW PROCESSLIST").RowNumber() == n })
	}
	_, err := client.Connect(s.addr(), "repl", secret, "")
	refused(t, "one too many", err, mysql.ER_CON_COUNT_ERROR, "the limit is 2")
	open(2)
	leaver.Close()
	open(1)
	s.connect("repl").gives("SELECT @@max_connections", "2")

	for range 4 {
		s.connect("admin").gives("SELECT 1", "1")
	}
	s.logsIn(mysqltest.V84, "admin", "ERROR 1040")
}

func TestSilentSocketsKeepNobodyOut(t *testing.T) {
	t.Parallel()
	s := serve(t, func(o *binlogserver.Options) { o.MaxConnections, o.HandshakeTimeout = 2, time.Hour })
	var silent []*net.TCPConn
	for range 20 {
		conn := s.dial()
		must(conn.Read(make([]byte, 1)))
		silent = append(silent, conn)
	}
	s.connect("repl").gives("SELECT 1", "1")
	s.connect("admin").gives("SELECT 1", "1")
	_, err := io.ReadAll(silent[0]) // the oldest has made room
	check(t, err)
}

func TestSlowLoginIsDropped(t *testing.T) {
	t.Parallel()
	s := serve(t, func(o *binlogserver.Options) { o.HandshakeTimeout = 50 * time.Millisecond })
	askForTLS := append(le.AppendUint32([]byte{32, 0, 0, 1}, mysql.CLIENT_PROTOCOL_41|mysql.CLIENT_SSL), make([]byte, 28)...)
	for what, sent := range map[string][]byte{"nothing": nil, "half a packet": {200, 0, 0, 1, 0}, "a request for TLS": askForTLS} {
		conn := s.dial()
		must(conn.Write(sent))
		if got, err := io.ReadAll(conn); err != nil || !bytes.Contains(got, []byte(mysql.AUTH_NATIVE_PASSWORD)) {
			t.Errorf("after %s: got %q, %v; want the greeting and the end", what, got, err)
		}
	}
}

func TestIdleSessionIsDropped(t *testing.T) {
	if testing.Short() {
		t.Skip("wait_timeout is a second at least, on a real socket")
	}
	t.Parallel()
	s := serve(t)
	dump, idle := s.reader("wait_timeout = 1").dump(7, 0, first, 4), s.reader("wait_timeout = 1")
	idle.isClosed()
	s.write(east + ":1")
	dump.reaches("e1")
}

func TestStatementSizeLimit(t *testing.T) {
	t.Parallel()
	const limit = 4096
	s := serve(t, func(o *binlogserver.Options) { o.MaxStatementSize = limit })
	padded := func(size int) string { return "SELECT 1" + strings.Repeat(" ", size-len("\x03SELECT 1")) }
	c := s.connect("repl")
	c.gives(padded(limit), "1")
	c.gives("SELECT @@max_allowed_packet", fmt.Sprint(limit))

	// Nor can a session pile up more in pieces.
	half := "'" + strings.Repeat("x", limit/2) + "'"
	c.do("SET @a = " + half)
	c.fails("SET @b = @a", mysql.ER_OUT_OF_RESOURCES, "user variables")
	must(c.Prepare("SELECT " + half))
	_, err := c.Prepare("SELECT " + half)
	refused(t, "a second large statement", err, mysql.ER_OUT_OF_RESOURCES, "prepared statements")
	small := must(c.Prepare("SELECT ?"))
	c.send(append(le.AppendUint32([]byte{mysql.COM_STMT_SEND_LONG_DATA}, small.ID), "\x00\x00"+half...))
	_, err = small.Execute(nil)
	refused(t, "long data", err, mysql.ER_OUT_OF_RESOURCES, "prepared statements")

	_, err = c.Execute(padded(limit + 1))
	refused(t, "one byte more", err, mysql.ER_NET_PACKET_TOO_LARGE, "")
	c.isClosed()
	for _, option := range []string{"--comments", "--compression-algorithms=zlib", "--compression-algorithms=zstd"} {
		_, err := s.tool(mysqltest.V84, "mysql", strings.NewReader("SELECT '"+strings.Repeat("x", 100000)+"'"), option)
		if !strings.Contains(fmt.Sprint(err), "ERROR 1153") {
			t.Errorf("the shell with %s: %.300v", option, err)
		}
	}
}

func TestDeepStatementsAreBounded(t *testing.T) {
	t.Parallel()
	c := serve(t).connect("repl")
	nested := func(depth int) string {
		return "SELECT " + strings.Repeat("(", depth) + "1" + strings.Repeat(")", depth) + " AS n"
	}
	c.gives(nested(20000), "1")
	c.fails(nested(1000000), mysql.ER_PARSE_ERROR, "words and symbols")
}

func TestMalformedPacketEndsItsConnectionAlone(t *testing.T) {
	t.Parallel()
	s := serve(t)
	bystander := s.reader().dump(7, 0, first, 4)
	bystander.reaches("previous")

	for sent, code := range map[string]uint16{
		"\x00\x00\x00\x01":                              mysql.ER_HANDSHAKE_ERROR,
		"\x05\x00\x00\x01hello":                         mysql.ER_HANDSHAKE_ERROR,
		"\x00\x00\x00\x07":                              mysql.ER_NET_PACKETS_OUT_OF_ORDER,
		"\xff\xff\xff\x01":                              mysql.ER_NET_PACKET_TOO_LARGE,
		"\x28\x00\x00\x01" + strings.Repeat("\x00", 40): mysql.ER_HANDSHAKE_ERROR,
	} {
		conn := s.dial()
		must(conn.Write([]byte(sent)))
		check(t, conn.CloseWrite())
		if got := must(io.ReadAll(conn)); !bytes.Contains(got, append(le.AppendUint16([]byte{mysql.ERR_HEADER}, code), '#')) {
			t.Errorf("a login with %q: got %q, want error %d", sent, got, code)
		}
	}
	for _, packet := range []string{"\x12\x04", "\x1e", "\x17\x01", "\x0c\x01", "\x1b", "\x17\x01\x00\x00\x00\x00\x01\x00\x00\x00\x00\x01\xfd\x00\x09x", "\x18\x01\x00\x00\x00\x09\x00"} {
		c := s.reader()
		must(c.Prepare("SELECT ?"))
		c.send([]byte(packet))
		c.endsWith(mysql.ER_MALFORMED_PACKET, "Malformed")
	}

	s.write(east + ":1")
	bystander.reaches("e1")
}
