package wire

import (
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

var tables = []*rowcodec.Table{
	{DB: "a", Name: "t", Key: []int{0}, Columns: []rowcodec.Column{{Name: "id", Type: rowcodec.Int, Unsigned: true}, {Name: "e", Type: rowcodec.Enum, Members: []string{"x"}}}},
	{DB: "a", Name: "é", Like: sqltext.Object{DB: "a", Table: "t"}, Columns: []rowcodec.Column{{Name: "v", Type: rowcodec.Blob, Size: 2, Charset: rowcodec.Binary}}},
}

func drawTxn(t *rapid.T) *change.Txn {
	flag := func() bool { return rapid.Bool().Draw(t, "flag") }
	some := rapid.SliceOfN(rapid.ByteRange(0, 1), 1, 2)
	id := func() binlog.GTID {
		series := binlog.Series{UUID: binlog.UUID{some.Draw(t, "uuid")[0]}, Tag: rapid.SampledFrom([]string{"", "tag"}).Draw(t, "tag")}
		return binlog.GTID{Series: series, Number: rapid.Int64Range(1, binlog.MaxGTIDNumber).Draw(t, "number")}
	}
	txn := &change.Txn{ID: id(), Server: id().UUID, More: flag(), Copy: flag(), Size: rapid.IntRange(0, 1<<30).Draw(t, "size"), Sweep: change.Sweep(rapid.IntRange(0, 2).Draw(t, "sweep"))}
	if flag() {
		txn.Time = time.UnixMicro(rapid.Int64Range(0, 1<<52).Draw(t, "time"))
	}
	if flag() {
		txn.Statement = &change.Statement{SQL: "DROP DATABASE é", Raw: "DROP DATABASE \xe9", Session: binlog.Session{Client: 8}, Tables: []string{"t"}, Partly: flag()}
	}
	for flag() {
		c := change.Change{Op: change.Op(rapid.IntRange(1, 3).Draw(t, "op")), Unchecked: flag(), Partial: flag(), Blind: flag(), Table: rapid.SampledFrom(tables).Draw(t, "table")}
		row := func(wanted bool) (row rowcodec.Row) {
			for i := 0; wanted && i < len(c.Table.Columns); i++ {
				if row = append(row, rowcodec.Value{Kind: rowcodec.Kind(rapid.IntRange(0, 4).Draw(t, "kind"))}); row[i].Kind > rowcodec.Null {
					row[i].Bytes = some.Draw(t, "value")[1:]
				}
			}
			return row
		}
		c.Before, c.After = row(c.Op != change.Insert), row(c.Op != change.Delete)
		if flag() {
			c.Needs = new(id())
		}
		txn.Changes = append(txn.Changes, c)
	}
	for flag() {
		txn.Commands = append(txn.Commands, change.Command{DB: rapid.IntRange(0, 300).Draw(t, "db"), Args: rapid.SliceOfN(some, 1, 3).Draw(t, "args")})
	}
	return txn
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var e Encoder
		var d Decoder
		for _, want := range rapid.SliceOf(rapid.Custom(drawTxn)).Draw(t, "txns") {
			data := e.Append(nil, want)
			cut := d
			if _, err := cut.Decode(data[:rapid.IntRange(1, len(data)-1).Draw(t, "cut")]); !errors.Is(err, ErrMalformed) {
				t.Fatalf("a transaction that is cut short gives %v", err)
			}
			if got, err := d.Decode(data); err != nil || !reflect.DeepEqual(got, []*change.Txn{want}) {
				t.Fatalf("got %+v, %v; want %+v", got, err, want)
			}
		}
	})
}

func TestMoreTablesThanTheDictionaryHolds(t *testing.T) {
	var e Encoder
	var d Decoder
	filled := 0
	if testing.Short() { // defining a table takes most of the time
		filled = maxTables - 10
		e.tables, d.tables = map[*rowcodec.Table]uint64{}, make([]*rowcodec.Table, filled)
		for place := range uint64(filled) {
			e.tables[&rowcodec.Table{}] = place + 1
		}
	}
	for i := filled; i < maxTables+2; i++ {
		name := fmt.Sprint(i)
		txn := &change.Txn{Changes: []change.Change{{Op: change.Insert, Table: &rowcodec.Table{Name: name}}, {Op: change.Insert, Table: tables[1], After: make(rowcodec.Row, 1)}}}
		got, err := d.Decode(e.Append(nil, txn))
		if err != nil || got[0].Changes[0].Table.Name != name || got[0].Changes[1].Table.Name != "é" || len(d.tables) > maxTables {
			t.Fatalf("table %d: %v, with %d in the dictionary", i, err, len(d.tables))
		}
	}
}
