package storage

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

// unlessShort returns how much a test does: usually all, and with -short only a sample.
func unlessShort(all, sample int) int {
	if testing.Short() {
		return sample
	}
	return all
}

// stride is the step of a test that tries every byte.
func stride() int { return unlessShort(1, 61) }
