package seed

import (
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
)

func TestANodeSuppliesWhatNoOtherOwns(t *testing.T) {
	east := supplies([]merge.Owner{
		{Unit: seqevent.Unit{DB: "shop"}, Channel: "west"},
		{Unit: seqevent.Unit{DB: "shop", Table: "orders"}, Channel: "east"},
	}, "east")
	for name, want := range map[[2]string]bool{{"shop", "orders"}: true, {"shop", "items"}: false, {"shop", ""}: false, {"logs", "orders"}: true} {
		if got := east(name[0], name[1]); got != want {
			t.Errorf("%s: %t, want %t", name, got, want)
		}
	}
}

func TestEventsArriveDisabledAndTheGTIDSetComesLast(t *testing.T) {
	var sql string
	w := &writer{summary: Summary{GTIDSet: "set"}, emit: func(p Piece) error { sql += string(p.SQL); return nil }}
	w.view = &snapshot.View{Definitions: []snapshot.Definition{
		{Kind: snapshot.KindDatabase, DB: "d", SQL: "CREATE DATABASE d"},
		{Kind: snapshot.KindTable, DB: "d", Name: "t", SQL: "CREATE TABLE t"},
		{Kind: snapshot.KindEvent, DB: "d", Name: "e", SQL: "CREATE EVENT e ON COMPLETION PRESERVE ENABLE DO SELECT 1"},
	}}
	if err := w.write(t.Context()); err != nil {
		t.Fatal(err)
	}
	rest := sql
	for _, want := range []string{"sql_log_bin = 0", "CREATE DATABASE d;", "CREATE TABLE t;", "PRESERVE DISABLE DO", "gtid_purged"} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%s is missing or out of order in:\n%s", want, sql)
		}
	}

	w.view.Definitions[1].Fault = "it is broken"
	if err := w.write(t.Context()); err == nil || err.Error() != "cannot copy table d.t: it is broken" {
		t.Errorf("a definition with a fault gave %v", err)
	}
}
