//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// programs is the folder that holds binweave and the clients.
var programs string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) (err error) {
	if programs, err = os.MkdirTemp("", "binweave-interop-"); err != nil {
		return err
	}
	defer os.RemoveAll(programs)
	for _, build := range []*exec.Cmd{
		exec.Command("go", "build", "-o", program("binweave"), "../../cmd/binweave"),
		exec.Command("clients/build.sh", programs),
	} {
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		build.Stdout, build.Stderr = os.Stderr, os.Stderr
		if err := build.Run(); err != nil {
			return fmt.Errorf("%s: %w", build, err)
		}
	}
	m.Run()
	return nil
}

func program(path string) string { return filepath.Join(programs, path) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits for something that the test has set going.
func eventually(t *testing.T, what string, done func() (bool, error)) {
	t.Helper()
	if err := mysqltest.Poll(done); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
