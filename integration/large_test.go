//go:build large

package integration

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// largeRows rows of 1 MiB each pass 4 GiB.
const largeRows = 4200

func largeRow(id int) string {
	return fmt.Sprintf("INSERT INTO d.t VALUES (%d, REPEAT('%08[1]d', 131072))", id)
}

// patiently is eventually for steps that move gigabytes. The test's timeout bounds it.
func patiently(t *testing.T, what string, done func() bool) {
	began := time.Now()
	for !done() {
		time.Sleep(200 * time.Millisecond)
	}
	t.Logf("%s: %s", what, time.Since(began).Round(time.Second))
}

// TestTransactionOver4GiB needs 25 GB of disk: go test -tags large -timeout 30m -run Over4GiB ./integration
func TestTransactionOver4GiB(t *testing.T) {
	node := startServer(t, "")
	node.MustExec(t, "CREATE DATABASE d", "CREATE TABLE d.t (id INT PRIMARY KEY, v LONGBLOB) ENGINE = BLACKHOLE")
	statements := []string{"BEGIN"}
	for id := 1; id <= largeRows; id++ {
		statements = append(statements, largeRow(id))
	}
	node.MustExec(t, append(statements, "COMMIT")...)
	if got := lastGTID(t, node); got != node.UUID+":3" {
		t.Fatalf("the rows end in %s, so they are not one transaction", got)
	}
	last := largeRows

	for _, kind := range []string{"by GTID", "by position"} {
		t.Run(kind, func(t *testing.T) {
			link := proxyTo(t, node.Port)
			w := configure(t, byGTID("east", link.Port).with("auto_position", kind == "by GTID").with("heartbeat", "1m"))
			merged := func() bool {
				s := w.status()
				if c := s.Channels[0]; c.State == "halted" {
					t.Fatal(c.Error)
				}
				return contains(t, s.Global.GTIDSet, executed(t, node))
			}
			link.HoldAfter(1<<32 + 32<<20)
			w.start()
			patiently(t, "reading past 4 GiB", link.Holding)
			w.wantUnmerged(node.UUID + ":3")
			w.kill()
			link.Cut()
			link.Release()
			w.start()
			patiently(t, "merging it", merged)

			w.kill()
			last++
			node.MustExec(t, largeRow(last))
			w.start()
			patiently(t, "merging a later one after a restart", merged)
			wantLargeRows(t, w.port, kind == "by GTID", last)
			if kind == "by GTID" {
				return
			}
			t.Run("and to a real replica", func(t *testing.T) {
				replica := w.feedByPosition(startServer(t, ""))
				patiently(t, "applying it", func() bool {
					must(t, replica.ReplicationError())
					return contains(t, executed(t, replica), executed(t, node))
				})
				wantLargeRows(t, replica.Port, true, last)
			})
		})
	}
}

// wantLargeRows dumps a server's binlog, and checks that it has each row once, whole, in order and in its transaction.
func wantLargeRows(t *testing.T, port int, byGTID bool, last int) {
	began := time.Now()
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: 77, Host: mysqltest.Host, Port: uint16(port), User: mysqltest.ReplUser, Password: mysqltest.ReplPassword,
		VerifyChecksum: true, DisableRetrySync: true, EventCacheCount: 4, Logger: slog.New(slog.DiscardHandler),
	})
	defer syncer.Close()
	var stream *replication.BinlogStreamer
	var err error
	if byGTID {
		stream, err = syncer.StartSyncGTID(parseGTIDs(t, ""))
	} else {
		stream, err = syncer.StartSync(mysql.Position{Name: "global-bin.000001", Pos: 4})
	}
	must(t, err)
	var number int64
	for id := 1; id <= last; {
		ctx, cancel := context.WithTimeout(t.Context(), mysqltest.WaitLimit)
		e, err := stream.GetEvent(ctx)
		cancel()
		must(t, err)
		switch e := e.Event.(type) {
		case *replication.GTIDEvent:
			number = e.GNO
		case *replication.RowsEvent:
			for _, row := range e.Rows {
				value, _ := row[1].([]byte)
				if row[0] != int32(id) || number != int64(3+max(id-largeRows, 0)) || !bytes.Equal(value, bytes.Repeat(fmt.Appendf(nil, "%08d", id), 131072)) {
					t.Fatalf("row %v, of %d bytes and in transaction %d, stands where row %d should", row[0], len(value), number, id)
				}
				id++
			}
		}
	}
	t.Logf("checking %d rows: %s", last, time.Since(began).Round(time.Second))
}
