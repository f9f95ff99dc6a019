package wire

import (
	"errors"
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

// What a decoder accepts must be safe for a sink to index.
func FuzzDecode(f *testing.F) {
	for seed := range 8 {
		f.Add(new(Encoder).Append(nil, rapid.Custom(drawTxn).Example(seed)))
	}
	keyOutsideTable := &rowcodec.Table{Key: []int{1}, Columns: tables[1].Columns}
	f.Add(new(Encoder).Append(nil, &change.Txn{Changes: []change.Change{{Op: change.Insert, Table: keyOutsideTable, After: make(rowcodec.Row, 1)}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		txns, err := new(Decoder).Decode(data)
		if err != nil && !errors.Is(err, ErrMalformed) {
			t.Fatal(err)
		}
		for _, txn := range txns {
			for _, c := range txn.Changes {
				row := c.After
				if c.Op == change.Delete {
					row = c.Before
				}
				if len(row) != len(c.Table.Columns) {
					t.Fatalf("a row of %d values for %d columns", len(row), len(c.Table.Columns))
				}
				for _, i := range c.Table.Key {
					if i < 0 || i >= len(row) {
						t.Fatalf("column %d of %d is in the key", i, len(row))
					}
				}
			}
		}
	})
}
