package verify

import (
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

func TestCommittingTransactionsCountAsExecuted(t *testing.T) {
	const own, other = "aaaaaaaa-0000-0000-0000-000000000001", "12345678-0000-0000-0000-000000000002"
	node, err := binlog.ParseUUID(own)
	if err != nil {
		t.Fatal(err)
	}
	for owned, want := range map[string]string{
		"":                                  ":1-5",
		own + ":6#11:8#12":                  ":1-6:8",
		other + ":3#9," + own + ":6#11":     ":1-6",
		own + ":6#11" + other + ":7#9:8#10": ":1-6",
	} {
		if got, err := withOwned(own+":1-5", owned, node); err != nil || got.String() != own+want {
			t.Errorf("%s: %v, %v; want %s", owned, got, err, want)
		}
	}
}
