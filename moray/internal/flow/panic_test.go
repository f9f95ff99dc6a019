package flow

import (
	"context"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// buggy is a source, a transform and a target, of which the one named panics at the first transaction.
type buggy string

func (b buggy) panicIn(part string) {
	if string(b) == part {
		panic("a bug in the " + part)
	}
}

func (b buggy) Run(ctx context.Context, _ []byte, out change.Outlet) error {
	b.panicIn("source")
	id := binlog.GTID{Series: change.Series("f", "test"), Number: 1}
	if err := out.Send(&change.Txn{ID: id, Changes: []change.Change{{Op: change.Insert}}}); err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}

func (buggy) State() change.SourceState { return change.SourceState{} }
func (buggy) Show([]byte) string        { return "" }

func (b buggy) Apply(context.Context, *change.Txn) error {
	b.panicIn("script")
	return nil
}

type buggyTarget struct{ buggy }

func (buggyTarget) Load(context.Context, string) (serial.Stored, error) { return serial.Stored{}, nil }
func (buggyTarget) Close()                                              {}

func (b buggyTarget) Apply(_ context.Context, batch serial.Batch) error {
	if !batch.Claims {
		b.panicIn("sink")
	}
	return nil
}

func TestAPanicHaltsOnlyItsFlow(t *testing.T) {
	for _, part := range []buggy{"source", "script", "sink"} {
		core, logs := observer.New(zap.ErrorLevel)
		f := New(Options{Logger: zap.New(core)})
		sink := serial.New(buggyTarget{part}, serial.Options{Dir: t.TempDir(), Size: 1 << 20, Count: 10})
		if _, err := sink.Open(t.Context(), change.Claim{Flow: "f", Seize: true}); err != nil {
			t.Fatal(err)
		}
		p := &pipeline{source: part, stage: part, sink: sink, checkpoints: &checkpointStore{}, status: &f.status, skips: newCopySkips("f", &binlog.GTIDSet{})}
		err := f.haltIfPanic(p.run(t.Context()))
		sink.Close()
		if !change.IsHalt(err) || !strings.Contains(err.Error(), "a bug in the "+string(part)) {
			t.Errorf("a panic in the %s gives %v", part, err)
		}
		if entries := logs.All(); len(entries) != 1 || !strings.Contains(entries[0].ContextMap()["stack"].(string), "panicIn") {
			t.Errorf("a panic in the %s logs %v", part, entries)
		}
	}
}
