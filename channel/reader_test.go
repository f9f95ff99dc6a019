package channel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

type offsets struct {
	nopVisitor
	seen []int64
}

func (o *offsets) begin(t *transaction, _ binlog.Event) error {
	o.seen = append(o.seen, t.start.Offset)
	return nil
}

func (o *offsets) end(t *transaction) error {
	o.seen = append(o.seen, t.end)
	return nil
}

// canned is a link that sends these events, whatever it is asked.
type canned []byte

func (canned) Close() {}
func (c canned) stream(context.Context, request) (eventStream, error) {
	return binlog.NewScanner(bytes.NewReader(c), 1<<10), nil
}

// A file passes 4 GiB when one transaction is that large, and log_pos then wraps.
func TestOffsetsCountPastFourGiB(t *testing.T) {
	start := binlog.Position{File: "binlog.000001", Offset: 1<<32 - 100}
	var h binlog.Header
	stream := binlog.AppendFormat(binlog.AppendRotate(nil, h, 0, start), h, 0)
	var want []int64
	for at, n := start.Offset, int64(1); n <= 2; n++ {
		g := binlog.GTIDEvent{GTID: binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: n}}
		txn := binlog.AppendXID(binlog.AppendQuery(g.Append(nil, at, 0), h, "BEGIN"), h, 1)
		stream, want, at = append(stream, txn...), append(want, at, at+int64(len(txn))), at+int64(len(txn))
	}
	visitor := &offsets{}
	r := reader{visitor: visitor}
	if err := r.run(t.Context(), canned(stream), request{}); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	if !slices.Equal(visitor.seen, want) || want[1] < 1<<32 {
		t.Fatalf("got %v, want %v", visitor.seen, want)
	}

	// A request has 32 bits for its position, so the file is read from its start.
	cursor := record.NewCursor()
	cursor.Position = binlog.Position{File: start.File, Offset: want[3]}
	var plan dumpPlan
	err := plan.askByPosition(resumeState{}, cursor, &node{})
	if err != nil || plan.from.Offset != binlog.FirstEvent || plan.skipUntil != cursor.Position {
		t.Fatalf("asks from %s and skips until %s: %v", plan.from, plan.skipUntil, err)
	}
}
