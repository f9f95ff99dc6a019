package config

import (
	"flag"
	"testing"
)

// The properties are seeded; -rapid.seed=0 draws new cases.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}
