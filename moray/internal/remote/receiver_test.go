package remote

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// stuck is the outlet of a flow whose target takes nothing.
type stuck struct {
	ctx     context.Context
	reached chan struct{}
}

func (s stuck) Settle() error { return nil }

func (s stuck) Send(...*change.Txn) error {
	close(s.reached)
	<-s.ctx.Done()
	return s.ctx.Err()
}

func TestChangedBytesAreKnownWhileTheTargetIsBusy(t *testing.T) {
	offsets := map[string]int64{"type": 0, "major": 1, "minor": 2, "length": 4, "body": 10}
	if testing.Short() { // each link derives its keys from the password
		offsets = map[string]int64{"body": 10}
	}
	for part, offset := range offsets {
		t.Run(part, func(t *testing.T) { spoilRecord(t, offset) })
	}
}

// spoilRecord changes one byte of a TLS record.
func spoilRecord(t *testing.T, offset int64) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	linkAt := func(port int) config.Link {
		return config.Link{Addresses: []string{fmt.Sprint(mysqltest.Host, ":", port)}, Password: "0123456789abcdef"}
	}
	port, err := mysqltest.ReservePort()
	must(err)
	line, err := mysqltest.NewLine(port, 0)
	must(err)
	defer line.Close()
	listener, err := Listen(t.Context(), "dr", linkAt(port), func(err error) { t.Error(err) })
	must(err)
	defer listener.Close()

	sender, opened := NewSender(linkAt(line.Port)), make(chan error)
	defer sender.Close()
	go func() {
		_, err := sender.Open(t.Context(), change.Claim{Flow: "dr"})
		opened <- err
	}()
	session, err := listener.Accept(t.Context())
	must(err)
	none := &binlog.GTIDSet{}
	_, err = session.Begin(nil, change.Start{Held: change.Held{All: none, Any: none}, Skip: none})
	must(err)
	must(<-opened)

	target := stuck{session.Context(), make(chan struct{})}
	go func() { _ = session.Run(session.Context(), nil, target) }()
	txns := []*change.Txn{{ID: binlog.GTID{Series: change.Series("dr", "test"), Number: 1}}}
	must(sender.Write(t.Context(), txns))
	<-target.reached
	must(session.Corrupted())

	line.SpoilAfter(offset)
	must(sender.Write(t.Context(), txns))
	_ = sender.Write(t.Context(), txns) // a record that seems longer ends in this one
	if _, err := sender.Done(t.Context(), 0); !errors.Is(err, errChanged) {
		t.Errorf("the sender says %v", err)
	}
	must(mysqltest.Poll(func() (bool, error) { return errors.Is(session.Corrupted(), errChanged), nil }))
}
