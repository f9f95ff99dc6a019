package channel

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/conn"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

// frame cuts payloads into packets as a server does.
func frame(payloads ...[]byte) (wire []byte) {
	sequence := byte(1)
	for _, rest := range payloads {
		for n := mysql.MaxPayloadLen; n == mysql.MaxPayloadLen; sequence++ {
			n = min(len(rest), mysql.MaxPayloadLen)
			wire, rest = append(append(wire, byte(n), byte(n>>8), byte(n>>16), sequence), rest[:n]...), rest[n:]
		}
	}
	return wire
}

// unframe strips the wire in reads of the sizes that size gives.
func unframe(wire []byte, size func() int) (events []byte, err error) {
	p := packets{sequence: 1}
	for len(wire) > 0 && p.err == nil {
		n := min(size(), len(wire))
		events, wire = append(events, wire[:p.strip(wire[:n])]...), wire[n:]
	}
	return events, p.err
}

func TestPacketsLeaveOnlyEventsHoweverTheyAreRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		events := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 1, 40), 0, 300).Draw(t, "events")
		var payloads [][]byte
		for _, e := range events {
			payloads = append(payloads, append([]byte{mysql.OK_HEADER}, e...))
		}
		wire := frame(append(payloads, []byte("\xff\xd4\x04#HY000purged"))...)
		got, err := unframe(wire, func() int { return rapid.IntRange(1, 50).Draw(t, "read") })
		if !bytes.Equal(got, slices.Concat(events...)) || conn.ErrorCode(err) != 1236 {
			t.Fatalf("got %x and %v", got, err)
		}
	})
}

func TestEventsAroundTheSizeOfAPacket(t *testing.T) {
	for _, size := range []int{mysql.MaxPayloadLen - 1, mysql.MaxPayloadLen, mysql.MaxPayloadLen + 1} {
		payload := bytes.Repeat([]byte{mysql.ERR_HEADER}, size) // a continuation may look like an error
		payload[0] = mysql.OK_HEADER
		got, err := unframe(frame(payload, []byte("\x00next"), []byte{mysql.EOF_HEADER}), func() int { return 128 << 10 })
		if !bytes.Equal(got, append(payload[1:], "next"...)) || !errors.Is(err, io.EOF) {
			t.Errorf("a payload of %d bytes gives %d and %v", size, len(got), err)
		}
	}
}
