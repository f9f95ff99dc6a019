package route

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/sinktest"
)

var byID = []config.Route{{Tables: []pattern.Pattern{{DB: "conform", Table: "*"}}, To: []string{"even", "odd"}, Key: "ID", By: config.RouteModulo}}

func TestConformance(t *testing.T) {
	servers := []*mysqltest.Server{mysqltest.Start(t, mysqltest.Config{}), mysqltest.Start(t, mysqltest.Config{})}
	newTarget := func(t *testing.T) sinktest.Target {
		even, odd := sinktest.MySQL(t, servers[0]), sinktest.MySQL(t, servers[1])
		return sinktest.Target{
			New: func() change.Sink { return New([]Target{{"even", even.New()}, {"odd", odd.New()}}, byID) },
			Rows: func() map[string]string {
				if n := servers[0].MustValue(t, "SELECT COUNT(*) FROM conform.t WHERE id % 2"); n != "0" {
					t.Errorf("%s rows are on the wrong target", n)
				}
				rows := even.Rows()
				maps.Copy(rows, odd.Rows())
				return rows
			},
			Refused: even.Refused, Wipe: odd.Wipe,
		}
	}
	sinktest.Run(t, newTarget)

	t.Run("applies all that comes before a row without a route", func(t *testing.T) {
		target := newTarget(t)
		sink := target.New()
		defer sink.Close()
		if _, err := sink.Open(t.Context(), change.Claim{Flow: "f", Token: "a", Seize: true}); err != nil {
			t.Fatal(err)
		}
		stray := *sinktest.Table
		stray.DB = "elsewhere"
		wrote := sink.Write(t.Context(), []*change.Txn{inserting(1, sinktest.Table, "1"), inserting(2, &stray, "2"), inserting(3, sinktest.Table, "3")})
		done, err := sink.Done(t.Context(), 0)
		if err != nil || done.Count != 1 || len(target.Rows()) != 1 {
			t.Fatalf("Done gives %d, %v, and the rows are %v", done.Count, err, target.Rows())
		}
		if _, err := sink.Done(t.Context(), 1); !errors.Is(err, errNoRoute) || !errors.Is(wrote, errNoRoute) {
			t.Fatalf("Write gives %v, and Done %v", wrote, err)
		}
	})
}

func inserting(n int64, table *rowcodec.Table, key string) *change.Txn {
	text := rowcodec.Value{Kind: rowcodec.Text, Bytes: []byte(key)}
	return &change.Txn{ID: binlog.GTID{Number: n}, Changes: []change.Change{{Op: change.Insert, Table: table, After: rowcodec.Row{text, text}}}}
}

func TestModuloTakesEveryInteger(t *testing.T) {
	routes := []config.Route{{Tables: byID[0].Tables, To: []string{"a", "b", "c"}, Key: "id", By: config.RouteModulo}}
	s := newSplitter([]Target{{Name: "a"}, {Name: "b"}, {Name: "c"}}, routes)
	for key, want := range map[string]int{"0": 0, "4": 1, "-1": 2, "-3": 0, "18446744073709551614": 2, "-9223372036854775808": 1} {
		if shares, err := s.txn(inserting(1, sinktest.Table, key)); err != nil || len(shares[want].Changes) != 1 {
			t.Errorf("%s does not go to sink %d: %v", key, want, err)
		}
	}
	if _, err := s.txn(inserting(1, sinktest.Table, "1.5")); err == nil || !strings.Contains(err.Error(), "by: crc32") {
		t.Errorf("a fraction gives %v", err)
	}
}
