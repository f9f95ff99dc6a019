package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// edit replaces text that occurs once in a file. In to, MUTATED is true for its own mutant alone, so one build serves all.
type edit struct{ file, from, to string }

var (
	noWait  = edit{"merge/owners.go", "return !merged && (", "return !MUTATED && !merged && ("}
	noGuard = edit{"merge/loop.go", `if judged.cause == "" {`, `if judged.cause == "" || MUTATED {`}

	mutants = []struct {
		name  string
		edits []edit
		// caught is what the failure must say.
		caught string
	}{
		{"no binlog sync", []edit{{"storage/commit.go", "w.try(w.binlog.sync)", "if w.try(w.binlog.flush); !MUTATED { w.try(w.binlog.sync) }"}}, "damaged|served bytes"},
		{"no journal sync", []edit{{"storage/journal.go", "if err := j.file.SyncData(); err != nil {", "if err := func() error { if MUTATED { return nil }; return j.file.SyncData() }(); err != nil {"}}, "damaged|served bytes"},
		{"no folder sync", []edit{{"storage/append.go", "return statefile.SyncDirs(fs, l.opts.Dir)", "if MUTATED { return nil }; return statefile.SyncDirs(fs, l.opts.Dir)"}}, "damaged|served bytes"},
		{"published before the commit", []edit{{"storage/commit.go", "return l.journal.commitNumbered(", "if MUTATED && w.failed == nil && len(w.closed) == 0 { w.held.head, w.held.executed = w.head, executed; l.publish() }; return l.journal.commitNumbered("}}, "served bytes"},
		{"a failed sync is tried again", []edit{{"storage/appendfile.go", "return f.file.SyncData()", "if MUTATED { _ = f.file.SyncData() }; return f.file.SyncData()"}}, "damaged|served bytes"},
		{"locks do not wait", []edit{noWait}, "halted|wrong order"},
		{"locks do not wait, and nothing is guarded", []edit{noWait, noGuard}, "wrong order"},
		{"cursors are not saved", []edit{{"merge/loop.go", "m.log.Put(keyCursor+in.name, in.front)", "if !MUTATED { m.log.Put(keyCursor+in.name, in.front) }"}}, "halted|repeated|relay|hangs"},
		{"a goroutine outlives the relay", []edit{{"relay/relay.go", "defer tick.Stop()", "defer tick.Stop(); if MUTATED { go func() { <-r.broken.Done() }() }"}}, "blocked goroutines remain"},
	}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// buildMutants builds this package's tests from the present source with all edits.
func buildMutants(t *testing.T) (program string) {
	root, err := filepath.Abs("../..")
	check(t, err)
	conditions := map[edit][]string{}
	for _, m := range mutants {
		for _, e := range m.edits {
			conditions[e] = append(conditions[e], "mutant == "+strconv.Quote(m.name))
		}
	}
	sources := map[string]string{}
	for e, names := range conditions {
		path := filepath.Join(root, e.file)
		if sources[path] == "" {
			text, err := os.ReadFile(path)
			check(t, err)
			sources[path] = string(text)
		}
		if n := strings.Count(sources[path], e.from); n != 1 {
			t.Fatalf("%s holds %q %d times, not once; adapt the mutant", e.file, e.from, n)
		}
		sources[path] = strings.Replace(sources[path], e.from, strings.ReplaceAll(e.to, "MUTATED", "("+strings.Join(names, " || ")+")"), 1)
		sources[filepath.Join(filepath.Dir(path), "mutant.go")] = "package " + filepath.Dir(e.file) + `; import "os"; var mutant = os.Getenv("BINWEAVE_MUTANT")`
	}
	dir, replace := t.TempDir(), map[string]string{}
	for path, text := range sources {
		replace[path] = filepath.Join(dir, strconv.Itoa(len(replace))+".go")
		check(t, os.WriteFile(replace[path], []byte(text), 0o600))
	}
	text, err := json.Marshal(map[string]any{"Replace": replace})
	check(t, err)
	overlay, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "mutants.test")
	check(t, os.WriteFile(overlay, text, 0o600))
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

func TestMutantsAreCaught(t *testing.T) {
	program := buildMutants(t)
	run := func(mutant string, schedules int) (string, error) {
		cmd := exec.Command(program, "-test.run=^TestSimulation$", "-test.cpu=1")
		cmd.Env = append(os.Environ(), "BINWEAVE_MUTANT="+mutant, "BINWEAVE_SEED=1", "BINWEAVE_SCHEDULES="+strconv.Itoa(schedules), "TMPDIR="+filepath.Dir(program))
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := run("", 50); err != nil {
		t.Fatalf("it fails with no mutant: %v\n%s", err, out)
	}
	for _, m := range mutants {
		out, _ := run(m.name, usualSchedules)
		seed := regexp.MustCompile(`BINWEAVE_SEED=(\d+)`).FindStringSubmatch(out)
		why := regexp.MustCompile(`(?m)(seed \d+|^panic): .*(` + m.caught + `).*`).FindString(out)
		if seed == nil || why == "" {
			t.Errorf("%s: not caught as %q:\n%s", m.name, m.caught, out)
		} else {
			t.Logf("%s: caught by schedule %s\n%.200s", m.name, seed[1], why)
		}
	}
}
