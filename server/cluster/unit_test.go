package cluster

import (
	"testing"

	"github.com/binweave/binweave/seqevent"
)

func TestParseUnit(t *testing.T) {
	for typed, want := range map[string]seqevent.Unit{
		"shop":            {DB: "shop"},
		" Shop.Orders\r":  {DB: "Shop", Table: "Orders"}, //nolint:gocritic // as it may be typed
		"`v1.2`":          {DB: "v1.2"},
		"`v1.2`.`a.b`":    {DB: "v1.2", Table: "a.b"},
		"`a``.b`.t":       {DB: "a`.b", Table: "t"},
		"we`ird.it's":     {DB: "we`ird", Table: "it's"},
		"`unclosed.table": {DB: "`unclosed", Table: "table"},
		"":                {},
		".t":              {},
		"shop.":           {},
		"a.b.c":           {},
		"MySQL.user":      {},
		"binweave":        {},
	} {
		got, err := ParseUnit(typed)
		if refused := want == (seqevent.Unit{}); refused != (err != nil) || !refused && got != want {
			t.Errorf("%q: got %#v, %v; want %#v", typed, got, err, want)
		}
	}
}
