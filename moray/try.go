package moray

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	recode "golang.org/x/text/transform"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/transform"
	"github.com/binweave/binweave/moray/internal/transform/sample"
)

// maxScript is what a flow's configuration allows.
const maxScript = 512 << 10

// DefaultLuaTimeout is that of a flow without lua_timeout.
var DefaultLuaTimeout = config.DefaultFlow("").LuaTimeout

// Trial is a run of a Lua script on sample changes. docs/moray-lua.md gives their form.
type Trial struct {
	// Script is the path of its file.
	Script string
	// Timeout is a flow's lua_timeout.
	Timeout time.Duration
	Samples io.Reader
	// Results gets a line of JSON for each change that comes out. Notes gets
	// what the script prints, and a line for each sample that it drops.
	Results, Notes io.Writer
}

// Try runs a script as a flow would, and stops at the first error.
func Try(ctx context.Context, trial Trial) error {
	text, err := readScript(trial.Script)
	if err != nil {
		return err
	}
	cfg := config.Flow{Lua: config.Document{Path: trial.Script, Text: text}, LuaTimeout: trial.Timeout}
	stage, err := transform.NewPrinting(cfg, false, func(line string) { fmt.Fprintln(trial.Notes, line) })
	if err != nil {
		return err
	}
	defer stage.Close()
	n := 0
	for t, err := range sample.Read(withoutBOM(trial.Samples)) {
		n++
		if err == nil {
			err = stage.Apply(ctx, t)
		}
		if err != nil {
			return fmt.Errorf("sample %d: %w", n, err)
		} else if err := printResults(trial, n, t.Changes); err != nil {
			return err
		}
	}
	if n == 0 {
		return errors.New("there are no samples; write one on each line, such as " + sample.Example)
	}
	return nil
}

func printResults(trial Trial, n int, changes []change.Change) (err error) {
	if len(changes) == 0 {
		_, err = fmt.Fprintf(trial.Notes, "sample %d is dropped\n", n)
	}
	for i := 0; i < len(changes) && err == nil; i++ {
		_, err = fmt.Fprintln(trial.Results, sample.Format(changes[i]))
	}
	return err
}

// withoutBOM also reads the UTF-16 that PowerShell writes.
func withoutBOM(r io.Reader) io.Reader { return recode.NewReader(r, unicode.BOMOverride(recode.Nop)) }

func readScript(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the script: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(withoutBOM(f), maxScript+1))
	if err != nil {
		return "", fmt.Errorf("cannot read the script: %w", err)
	} else if len(text) > maxScript {
		return "", fmt.Errorf("%s is larger than the %d KiB that a script may have", path, maxScript>>10)
	}
	return string(text), nil
}
