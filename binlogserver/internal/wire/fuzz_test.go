package wire

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// tape is a connection that plays back what is written to it.
type tape struct {
	net.Conn
	bytes.Buffer
}

func (t *tape) Read(b []byte) (int, error)     { return t.Buffer.Read(b) }
func (t *tape) Write(b []byte) (int, error)    { return t.Buffer.Write(b) }
func (*tape) SetReadDeadline(time.Time) error  { return nil }
func (*tape) SetWriteDeadline(time.Time) error { return nil }

var compressions = []uint32{0, mysql.CLIENT_COMPRESS, mysql.CLIENT_ZSTD_COMPRESSION_ALGORITHM}

func play(stream []byte, compression uint32) (*Conn, *tape) {
	t := &tape{}
	t.Buffer.Write(stream)
	c := NewConn(t, time.Minute)
	c.Compress(compression)
	return c, t
}

func record(t testing.TB, payload []byte, compression uint32) []byte {
	c, tape := play(nil, compression)
	c.Write(payload)
	if err := c.Flush(); err != nil {
		t.Fatal(err)
	}
	return tape.Bytes()
}

// FuzzRead takes its input first as what a client sent, and then as a payload to send.
func FuzzRead(f *testing.F) {
	for i, compression := range compressions {
		f.Add(record(f, []byte("\x03SELECT '"+strings.Repeat("ab", 200)+"'"), compression), uint8(i))
		f.Add(record(f, make([]byte, 5000), compression), uint8(i))
		f.Add(record(f, nil, compression), uint8(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, choice uint8) {
		const limit = 1000
		compression := compressions[int(choice)%len(compressions)]
		c, _ := play(data, compression)
		for {
			payload, err := c.ReadCommand(limit)
			if len(payload) > limit || err != nil && Code(err) == 0 && err != io.EOF && err != io.ErrUnexpectedEOF { //nolint:errorlint // never wrapped
				t.Fatalf("read %d bytes: %v", len(payload), err)
			}
			if err != nil {
				break
			}
		}
		c, _ = play(record(t, data, compression), compression)
		if got, err := c.ReadCommand(len(data)); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("it came back as %q, %v", got, err)
		}
	})
}

func FuzzHello(f *testing.F) {
	fixed := append(le.AppendUint32(nil, Offered), make([]byte, 28)...)
	f.Add(append(fixed, "repl\x00\x03abcshop\x00mysql_native_password\x00\x04\x01k\x01v"...))
	f.Fuzz(func(t *testing.T, payload []byte) {
		AsksForTLS(payload)
		h, err := ParseHello(payload)
		if err != nil {
			if Code(err) != mysql.ER_HANDSHAKE_ERROR {
				t.Fatal(err)
			}
			return
		}
		if h.Capabilities&^Offered != 0 || !bytes.HasPrefix(payload[helloFixedSize:], []byte(h.User+"\x00")) || !bytes.Contains(payload, h.AuthReply) {
			t.Fatalf("read as %+v", h)
		}
	})
}

func FuzzReplicationCommands(f *testing.F) {
	f.Add([]byte("\x07\x00\x00\x00\x01h\x01u\x01p\xea\x0c\x00\x00\x00\x00\x00\x00\x00\x00"))
	f.Add([]byte("\x04\x00\x00\x00\x01\x00\x07\x00\x00\x00./global-bin.000001\x00"))
	for _, text := range []string{"", "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:7", "3e11fa47-71ca-11e1-9e33-c80aa9429562:1:ops:2"} {
		set, err := binlog.ParseGTIDSet(text)
		if err != nil {
			f.Fatal(err)
		}
		head := []byte("\x02\x00\x07\x00\x00\x00\x01\x00\x00\x00f\x04\x00\x00\x00\x00\x00\x00\x00")
		f.Add(set.Encode(le.AppendUint32(head, uint32(len(set.Encode(nil))))))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if r, err := ParseRegistration(body); err == nil && !bytes.HasPrefix(body[5:], []byte(r.Host)) {
			t.Fatalf("registered as %+v", r)
		}
		for _, command := range []byte{mysql.COM_BINLOG_DUMP, mysql.COM_BINLOG_DUMP_GTID} {
			r, err := ParseDumpRequest(command, body)
			if err != nil {
				if Code(err) == 0 {
					t.Fatal(err)
				}
				continue
			}
			inFolder := strings.Contains(r.From.File, "/") && r.From.File != "/"
			if inFolder || strings.Contains(r.From.File, "\x00") || r.From.Offset < 0 || (r.Have == nil) != (command == mysql.COM_BINLOG_DUMP) {
				t.Fatalf("read as %+v", r)
			}
		}
	})
}

func FuzzParameters(f *testing.F) {
	f.Add(uint8(2), []byte("\x01\x00long"), []byte("\x00\x01\x00\x00\x00\x00\x01\x08\x80\xfd\x00\x01\x00\x00\x00\x00\x00\x00\x00"))
	f.Add(uint8(3), []byte{}, []byte("\x00\x01\x00\x00\x00\x04\x01\x0c\x00\x0b\x00\x06\x00\x04\xe8\x07\x02\x1d\x08\x01\x01\x00\x00\x00\x02\x03\x04"))
	f.Fuzz(func(t *testing.T, count uint8, long, execution []byte) {
		p := Parameters{Count: int(count)}
		if err := p.AddLongData(long); err == nil && p.LongDataSize() != len(long)-2 {
			t.Fatalf("kept %d bytes of long data", p.LongDataSize())
		}
		for range 2 { // the second may rely on the types of the first
			values, err := p.Bind(execution)
			if err == nil && len(values) != p.Count || p.LongDataSize() != 0 {
				t.Fatalf("bound %v", values)
			}
			execution = execution[len(execution)/2:]
		}
	})
}

// FuzzRow takes its input as a node's row, to be passed on in either protocol.
func FuzzRow(f *testing.F) {
	f.Add([]byte("\x02-1\xfb\x031.5\x1a2024-02-29 01:02:03.000004\x0a-838:59:59"), []byte{3, 253, 5, 12, 11})
	f.Fuzz(func(t *testing.T, payload, kinds []byte) {
		row, err := ParseRow(payload, len(kinds))
		if err != nil {
			return
		}
		c, _ := play(nil, 0)
		r := Result{Conn: c}
		for _, kind := range kinds {
			r.columns = append(r.columns, Typed("c", kind, 0))
		}
		if err := r.Row(row); err != nil {
			t.Fatal(err)
		}
		again, err := ParseRow(r.payload, len(kinds))
		if err != nil || !slices.EqualFunc(row, again, func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }) {
			t.Fatalf("%q came back as %q, %v", row, again, err)
		}
		if binary, err := appendBinaryRow(nil, r.columns, row); err == nil && binary[0] != mysql.OK_HEADER {
			t.Fatalf("the binary row is %q", binary)
		}
	})
}
