package channel

import (
	"bytes"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

func TestAnAcknowledgementIsAskedOnlyAfterItsWholeEvent(t *testing.T) {
	// The last two fill one packet exactly, and spill into another.
	for size, read := range map[int]int{30: 1, mysql.MaxPayloadLen - 3: 64 << 10, mysql.MaxPayloadLen: 64 << 10} {
		event := bytes.Repeat([]byte{semiSyncAsks}, size)
		asking := frame([]byte("\x00\xef\x00one"), append([]byte("\x00\xef\x01"), event...))
		p := packets{sequence: 1, beforeAck: func() (binlog.Position, error) { return binlog.Position{}, nil }}
		var got []byte
		feed := func(wire []byte) {
			for piece := range slices.Chunk(wire, read) {
				got = append(got, piece[:p.strip(piece)]...)
			}
		}
		feed(asking[:len(asking)-1])
		if p.asked {
			t.Errorf("%d bytes: asked before the event's end", size)
		}
		feed(asking[len(asking)-1:])
		if !p.asked {
			t.Errorf("%d bytes: not asked", size)
		}
		feed(frame([]byte("\x00\xef\x00next"))) // its sequence number is 1 again
		if p.err != nil || !bytes.Equal(got, slices.Concat([]byte("one"), event, []byte("next"))) {
			t.Errorf("%d bytes: got %d and %v", size, len(got), p.err)
		}
	}
}
