package preflight

import (
	"fmt"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

func TestTheAdoptionWindowIsTheEndOfTheLogOnDisk(t *testing.T) {
	for want, files := range map[string][]storage.File{
		"a:4":   {{Name: "a", Size: 500}, {Name: "b", Size: 500}},
		"b:4":   {{Name: "a", Size: 500, Evicted: true}, {Name: "b", Size: 500}},
		"b:700": {{Name: "a", Size: 500}, {Name: "b", Size: 1000}, {Name: "c", Size: adoptionWindow - 300}},
	} {
		if got := windowStart(files).String(); got != want {
			t.Errorf("%v: got %s, want %s", files, got, want)
		}
	}
}

func TestOnlyWritesSinceTheLastDropMakeAWriter(t *testing.T) {
	scan := writerScan{foldsCase: func(channel string) bool { return channel == "west" }, writers: map[string][]string{}}
	for _, s := range [][2]string{
		{"east", "CREATE DATABASE both"}, {"west", "TRUNCATE Both.t"},
		{"east", "CREATE DATABASE again"}, {"east", "DROP DATABASE again"}, {"west", "CREATE DATABASE again"},
		{"east", "ANALYZE TABLE again.t"}, {"east", "DROP DATABASE gone"},
	} {
		scan.see(s[0], binlog.AppendQuery(nil, binlog.Header{}, s[1]))
	}
	if got, want := fmt.Sprint(scan.writers), "map[again:[west] both:[east west] gone:[]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
