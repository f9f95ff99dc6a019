package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/merge"
)

func TestEachClashIsNamedUpToALimit(t *testing.T) {
	c := &Cluster{SkippedDir: t.TempDir()}
	dir := filepath.Join(c.SkippedDir, "east")
	if err := os.Mkdir(dir, 0o750); err != nil {
		t.Fatal(err)
	}
	for n := 1; n <= namedClashes+1; n++ {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(n, merge.ClashSuffix)), []byte("a table may differ\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		message := fmt.Sprint(c.Clashes("east"))
		if strings.Count(message, "may differ") != min(n, namedClashes) || strings.Contains(message, "further notes") != (n > namedClashes) {
			t.Fatalf("with %d notes: %s", n, message)
		}
	}
}
