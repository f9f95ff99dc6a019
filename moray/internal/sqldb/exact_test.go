package sqldb

import (
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/config"
)

func TestHoldsOnlyWhatIsStoredExactly(t *testing.T) {
	for _, c := range []struct {
		kind             string
		precision, scale int
		held, changed    string // values with bars between them
	}{
		{"timestamp without time zone", 0, 0, "2026-01-01 00:00:01.000|2026-01-01|infinity", "2026-01-01 00:00:01.2"},
		{"timestamp with time zone", 0, 3, "2026-01-01 00:00:01.123000", "2026-01-01 00:00:01.1234"},
		{"date", 0, 0, "2026-01-01|2026-01-01 00:00:00.000", "2026-01-01 00:00:10|2026-01-01 00:00:00.1"},
		{"time", 0, 1, "-838:00:00.50", "10:00:00.55|2026-01-01 10:00:00"},
		{"interval", 0, 0, "10:00:00|1 day", "10:00:00.5"},
		{"numeric", 9, 2, "1|1.230|1e-2|NaN", "1.234|1e-3"},
		{"numeric", 9, -1, "10|0", "11"},
		{"numeric", 0, 0, "1.2345e-80", ""},
		{"integer", 32, 0, "7|7.00|1e3", "7.5"},
		{"real", 24, 0, "0.1|16777216|0.10000000149011612", "0.100000001|16777217"},
		{"double precision", 53, 0, "0.1|9007199254740992", "9007199254740993"},
		{"character", 4, 0, "a|ab  ", "a "},
		{"character varying", 2, 0, "a |abc", "ab "},
		{"text", 0, 0, "a ", ""},
	} {
		table := &Table{Details: []Detail{{kind: c.kind, precision: c.precision, scale: c.scale}}}
		table.Columns = []rowcodec.Column{dialects[config.DialectPostgres].nearest(c.kind, c.precision, c.scale)}
		for values, want := range map[string]bool{c.held: true, c.changed: false} {
			for value := range strings.SplitSeq(values, "|") {
				if value != "" && table.Holds(0, value, &rowcodec.Column{}) != want {
					t.Errorf("%s(%d, %d) holds %q: want %t", c.kind, c.precision, c.scale, value, want)
				}
			}
		}
	}
}

func TestIntegerHoldsOnlyOneSpellingOfAText(t *testing.T) {
	table := &Table{Table: rowcodec.Table{Columns: []rowcodec.Column{{Type: rowcodec.Int}}}, Details: []Detail{{kind: "integer"}}}
	for text, want := range map[string]bool{"7": true, "-7": true, "007": false, "+7": false, "\t7": false, "7.0": false} {
		if table.Holds(0, text, &rowcodec.Column{Charset: "utf8mb4"}) != want {
			t.Errorf("an integer holds %q: want %t", text, want)
		}
	}
}

func TestOnlyANarrowerColumnMayRound(t *testing.T) {
	samples := map[string]string{
		"bigint": "9007199254740993", "decimal(9,2)": "1234567.89", "float": "0.1", "double": "0.100000001", "varchar(9)": "1.55",
		"date": "2026-01-01", "time(1)": "10:00:00.5", "datetime(3)": "2026-01-01 10:00:00.123",
	}
	for _, c := range []struct {
		kind             string
		precision, scale int
		safe             string
	}{
		{"bigint", 64, 0, "bigint"},
		{"numeric", 30, 2, "bigint decimal(9,2)"},
		{"numeric", 30, 1, "bigint"},
		{"numeric", 30, -1, ""},
		{"real", 24, 0, "float"},
		{"double precision", 53, 0, "float double"},
		{"date", 0, 0, "date"},
		{"time", 0, 1, "time(1)"},
		{"time", 0, 0, ""},
		{"interval", 0, 0, ""},
		{"timestamp with time zone", 0, 3, "datetime(3)"},
		{"timestamp with time zone", 0, 2, ""},
		{"text", 0, 0, "bigint decimal(9,2) float double varchar(9) date time(1) datetime(3)"},
	} {
		table := &Table{Details: []Detail{{kind: c.kind, precision: c.precision, scale: c.scale}}}
		table.Columns = []rowcodec.Column{dialects[config.DialectPostgres].nearest(c.kind, c.precision, c.scale)}
		for declared, sample := range samples {
			from, err := rowcodec.Declare(declared, "utf8mb4")
			if err != nil {
				t.Fatal(err)
			}
			safe := slices.Contains(strings.Fields(c.safe), declared)
			if table.MayRound(0, &from) == safe || safe && table.Rounds(0, sample, &from) {
				t.Errorf("%s(%d, %d) keeps every %s: want %t", c.kind, c.precision, c.scale, declared, safe)
			}
		}
	}
}
