package storage

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// The properties are seeded; -rapid.seed=0 draws new cases.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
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

// checkSlow is rapid.Check for a property whose cases are slow. With -short it draws five.
func checkSlow(t *testing.T, property func(*rapid.T)) {
	if testing.Short() {
		checks := flag.Lookup("rapid.checks").Value
		defer func(usual string) { _ = checks.Set(usual) }(checks.String())
		_ = checks.Set("25") // of which rapid runs a fifth
	}
	rapid.Check(t, property)
}
