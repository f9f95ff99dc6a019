//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// process is a program whose output is kept over all its runs. It ends with the test.
type process struct {
	*mysqltest.Process
	t   *testing.T
	dir string
}

func newProcess(t *testing.T, name string) *process {
	p := &process{t: t, dir: t.TempDir()}
	t.Cleanup(func() {
		if p.Process == nil {
			return
		}
		p.Kill()
		if t.Failed() {
			lines := strings.Split(p.stderr(), "\n")
			t.Logf("the log of %s ends:\n%s", name, strings.Join(lines[max(0, len(lines)-30):], "\n"))
		}
	})
	return p
}

// start runs the command in the process's folder.
func (p *process) start(command ...string) {
	p.t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	stdout, stderr := p.open("stdout"), p.open("stderr")
	defer stdout.Close()
	defer stderr.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, stdout, stderr
	var err error
	p.Process, err = mysqltest.Spawn(cmd)
	must(p.t, err)
}

func (p *process) open(name string) *os.File {
	f, err := os.OpenFile(filepath.Join(p.dir, name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(p.t, err)
	return f
}

// wholeLines leaves out a line that is still being written.
func (p *process) wholeLines(name string) string {
	text, err := os.ReadFile(filepath.Join(p.dir, name))
	must(p.t, err)
	return string(text[:strings.LastIndexByte(string(text), '\n')+1])
}

func (p *process) stdout() string { return p.wholeLines("stdout") }
func (p *process) stderr() string { return p.wholeLines("stderr") }

// alive returns an error if the program has ended.
func (p *process) alive() error {
	if !p.Exited() {
		return nil
	}
	if err := p.Wait(); err != nil {
		return fmt.Errorf("it ended by itself: %w", err)
	}
	return errors.New("it ended by itself, with status 0")
}

// wantRefusal waits for the program to fail with all of the words, having printed no row.
func (p *process) wantRefusal(words ...string) {
	p.t.Helper()
	eventually(p.t, "the client giving up", func() (bool, error) { return p.Exited(), nil })
	if p.Wait() == nil {
		p.t.Error("the client ended with status 0")
	}
	for _, word := range words {
		if !strings.Contains(p.stderr(), word) {
			p.t.Errorf("the client's log lacks %q", word)
		}
	}
	if rows, err := parseJSON(p.stdout()); len(rows) > 0 || err != nil {
		p.t.Errorf("the client delivered %v, %v", rows, err)
	}
}
