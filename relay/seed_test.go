package relay

import (
	"flag"
	"testing"
)

// The properties are seeded; -rapid.seed=0 draws new cases.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	flag.Parse()
	if testing.Short() {
		_ = flag.Set("rapid.checks", "25") // of which rapid then runs a fifth
	}
	m.Run()
}
