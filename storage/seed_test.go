package storage

import (
	"flag"
	"testing"
)

// The properties are seeded; -rapid.seed=0 draws new cases.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

// stride is the step of a test that tries every byte. With -short it tries a sample.
func stride() int {
	if testing.Short() {
		return 17
	}
	return 1
}
