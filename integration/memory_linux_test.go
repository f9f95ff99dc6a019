package integration

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/sys/unix"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// capMemory makes a process die once it has mapped 1 GiB for its heap and stacks, and logs its peak when the test ends.
func capMemory(t *testing.T, process *mysqltest.Process) {
	must(t, unix.Prlimit(process.Pid(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: 1 << 30, Max: 1 << 30}, nil))
	t.Cleanup(func() {
		if !process.Exited() {
			t.Logf("%s", regexp.MustCompile(`VmHWM:.*`).Find(readFile(t, fmt.Sprintf("/proc/%d/status", process.Pid()))))
		}
	})
}

// manyClients connects many times at once. No connection reads more than the start of an answer.
type manyClients struct {
	t    *testing.T
	port int
}

// sockets opens 1,400 connections that each send the same bytes, and stay open until the test ends.
func (c manyClients) sockets(sent string) {
	for range 1400 {
		conn, err := net.Dial("tcp", loopback(c.port))
		must(c.t, err)
		c.t.Cleanup(func() { conn.Close() })
		must(c.t, conn.SetDeadline(time.Now().Add(mysqltest.WaitLimit)))
		_, _ = conn.Write([]byte(sent)) // the server may hang up first
	}
}

// sessions logs in so many times, and then has all sessions act together. They stay open until the test ends.
func (c manyClients) sessions(n int, act func(*client.Conn), options ...client.Option) {
	var all []*client.Conn
	for range n {
		conn, err := client.Connect(loopback(c.port), mysqltest.ReplUser, mysqltest.ReplPassword, "", options...)
		must(c.t, err)
		c.t.Cleanup(func() { conn.Close() })
		must(c.t, conn.SetDeadline(time.Now().Add(mysqltest.WaitLimit)))
		must(c.t, conn.Conn.Conn.(*net.TCPConn).SetReadBuffer(4<<10))
		all = append(all, conn)
	}
	var acting sync.WaitGroup
	for _, conn := range all {
		acting.Go(func() { act(conn) })
	}
	acting.Wait()
}

// sending runs commands, of which the server may refuse any. It waits for one byte of the last answer, and reads no more.
func sending(statements []string, last string) func(*client.Conn) {
	return func(conn *client.Conn) {
		for _, statement := range statements {
			_, _ = conn.Execute(statement)
		}
		conn.ResetSequence()
		if conn.WritePacket(append(make([]byte, 4), last...)) == nil {
			_, _ = conn.Read(make([]byte, 1))
		}
	}
}

func querying(statements ...string) func(*client.Conn) {
	return sending(statements[:len(statements)-1], "\x03"+statements[len(statements)-1])
}

func listOf(item string, n int) string { return item + strings.Repeat(","+item, n-1) }

func packetHeader(size int, sequence byte) string {
	return string(binary.LittleEndian.AppendUint32(nil, uint32(size)|uint32(sequence)<<24))
}

// compressedPings is one small frame that holds so many bytes of commands.
func compressedPings(size int) []byte {
	plain := strings.Repeat(packetHeader(1, 0)+"\x0e", size/5)
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	_, _ = w.Write([]byte(plain)) // a buffer takes all
	w.Close()
	return []byte(packetHeader(packed.Len(), 0) + packetHeader(len(plain), 0)[:3] + packed.String())
}

func TestNoClientExhaustsMemory(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createSequenceTable(t, node)
	createTable(t, node, "d")
	insert(t, node, "d", 1, 1)
	logMegabytes := "UPDATE d.t SET v = REPEAT(RANDOM_BYTES(1000), 4000)"
	node.MustExec(t, logMegabytes, logMegabytes, lock(1, "a", 0), lock(2, "b", 0))

	large := "'" + strings.Repeat("a", 900_000) + "'"
	setLarge := "SET @a = " + large
	compressed := func(c *client.Conn) error { return c.SetCapability(mysql.CLIENT_COMPRESS) }
	dump := sending([]string{"SET @source_binlog_checksum = 'CRC32'"}, "\x12\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00")
	for name, load := range map[string]func(manyClients){
		"a wide row from a node": func(c manyClients) { c.sessions(1, querying("SELECT "+listOf("LPAD('', 15000000, 'x')", 28))) },
		"many rows from a node":  func(c manyClients) { c.sessions(120, querying("SELECT LPAD('', 8000000, 'x')")) },
		"many arguments":         func(c manyClients) { c.sessions(4, querying(setLarge, "SELECT CONCAT("+listOf("UPPER(@a)", 3000)+")")) },
		"many columns of owners": func(c manyClients) {
			c.sessions(4, querying(setLarge, "SELECT "+listOf("UPPER(@a)", 3000)+" FROM binweave.owners"))
		},
		"large variables": func(c manyClients) { c.sessions(1000, querying(setLarge, "SELECT @a")) },
		"GTID sets": func(c manyClients) {
			c.sessions(100, querying("SELECT GTID_SUBSET('"+node.UUID+strings.Repeat(":1", 400_000)+"', '')"))
		},
		"deep statements": func(c manyClients) {
			c.sessions(200, querying("SELECT "+strings.Repeat("-(", 16000)+"1"+strings.Repeat(")", 16000)))
		},
		"prepared statements": func(c manyClients) { c.sessions(1000, sending(nil, "\x16SELECT 1 WHERE "+large)) },
		"unfinished commands": func(c manyClients) {
			c.sessions(1000, func(conn *client.Conn) { _, _ = conn.Write([]byte(packetHeader(1<<20, 0) + large)) })
		},
		"compressed frames": func(c manyClients) {
			frame := compressedPings(16_000_000)
			c.sessions(200, func(conn *client.Conn) {
				_, _ = conn.Write(frame)
				_, _ = conn.Read(make([]byte, 1))
			}, compressed)
		},
		"stalled dumps": func(c manyClients) { c.sessions(1000, dump) },
		"stalled exports": func(c manyClients) {
			c.sessions(300, func(conn *client.Conn) {
				must(c.t, conn.SetReadDeadline(time.Now().Add(2*time.Second))) // most wait for their turn
				querying("BINWEAVE 'export' '{}'")(conn)
			})
		},
		"logins with many attributes": func(c manyClients) {
			var pairs []byte
			for i := range 16000 {
				pairs = append(pairs, 2, byte(i), byte(i>>8), 0)
			}
			hello := binary.LittleEndian.AppendUint32(nil, mysql.CLIENT_PROTOCOL_41|mysql.CLIENT_PLUGIN_AUTH|mysql.CLIENT_CONNECT_ATTRS)
			hello = mysql.AppendLengthEncodedInteger(append(append(hello, make([]byte, 28)...), "repl\x00\x00other\x00"...), uint64(len(pairs)))
			c.sockets(packetHeader(len(hello)+len(pairs), 1) + string(hello) + string(pairs))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := serve(t, asRoot("east", node.Port))
			capMemory(t, w.process)
			w.waitFor(executed(t, node))
			load(manyClients{t, w.port})

			// Those clients are still there, and others are served.
			w.wantAlive()
			result, err := w.logIn(readerUser, readerPassword).Execute("SELECT CONCAT(@@server_id, ''), GTID_SUBSET('', @@gtid_purged)")
			must(t, err)
			if got, _ := result.GetInt(0, 0); got != int64(w.port) {
				t.Fatalf("the server id is %d", got)
			}
			w.command("flush")
			wantValue(t, node, "SELECT COUNT(*) < 60 FROM information_schema.processlist", "1")
		})
	}
}

func TestNoHTTPClientExhaustsMemory(t *testing.T) {
	t.Parallel()
	forEachConsole(t, func(t *testing.T, s site, port int, process *mysqltest.Process) {
		capMemory(t, process)
		c := manyClients{t, port}
		c.sockets("GET / HTTP/1.1\r\nHost: h\r\nX: " + strings.Repeat("x", 1_000_000))
		var headers strings.Builder
		for i := range 1500 {
			fmt.Fprintf(&headers, "%x:\r\n", i)
		}
		c.sockets("POST /api/session HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\nContent-Length: 260000\r\n" + headers.String() + "\r\n\"" + strings.Repeat("x", 250_000))
		c.sockets("")
		s.want(200, "admin", "GET /api/status", "")
	})
}
