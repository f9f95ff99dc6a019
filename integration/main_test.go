package integration

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// program is the path of the binweave under test. BINWEAVE_PROGRAM names one that is built
// already, such as a release, to record its data or to see a new test fail on it.
var program string

func TestMain(m *testing.M) {
	// The tests mostly wait on servers, so more than one per core may run.
	_ = flag.Set("test.parallel", strconv.Itoa(min(2*runtime.NumCPU(), 8)))
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "binweave-integration-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program = os.Getenv("BINWEAVE_PROGRAM")
	if program == "" {
		program = filepath.Join(dir, "binweave")
		build := exec.Command("go", "build", "-o", program, "../cmd/binweave")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building binweave: %w\n%s", err, out)
		}
	}
	defer closeIdleServers()
	m.Run()
	return nil
}

// random returns one of the run's independent random streams.
func random(t *testing.T, stream int) *rand.Rand {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("BINWEAVE_SEED"), "1"), 10, 64)
	must(t, err)
	return rand.New(rand.NewPCG(seed, uint64(stream)))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits for something that the test has set going.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	if err := mysqltest.Poll(func() (bool, error) { return done(), nil }); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// wantWords checks that a message has each of the words, in any letter case.
func wantWords(t *testing.T, message string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(strings.ToLower(message), strings.ToLower(word)) {
			t.Errorf("%q is missing from: %s", word, message)
		}
	}
}
