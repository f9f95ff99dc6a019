package flow

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/moray/internal/change"
)

func logged(dataDir string) (gtids string, err error) {
	err = Conflicts(dataDir, "f", func(c change.Conflict) error { gtids += c.GTID; return nil })
	return gtids, err
}

func TestConflictLogHasAHaltOnceAndKeepsTwoFiles(t *testing.T) {
	dir := t.TempDir()
	l := &conflictLog{folder: folder(dir, "f"), logged: func() {}}
	defer l.close()
	for _, step := range []struct{ add, want string }{{"aab", "ab"}, {"c", "abc"}, {"d", "cd"}} {
		for _, gtid := range strings.Split(step.add, "") {
			must(t, l.add(change.Conflict{GTID: gtid, Outcome: change.OutcomeStopped}))
		}
		if got, err := logged(dir); got != step.want || err != nil {
			t.Fatalf("the log has %q, want %q: %v", got, step.want, err)
		}
		l.size = conflictLogSize
	}
}

func TestConflictLogIsReadPastDamage(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(folder(dir, "f"), 0o700))
	must(t, os.WriteFile(filepath.Join(folder(dir, "f"), conflictFile), []byte(`{"gtid":"a"}`+"\n{\"gt\n"+`{"gtid":"b"}`+"\n"+`{"gtid":"unfin`), 0o600))
	if got, err := logged(dir); got != "ab" || err == nil || !strings.Contains(err.Error(), "line 2 is damaged") {
		t.Fatalf("the log has %q: %v", got, err)
	}
}
