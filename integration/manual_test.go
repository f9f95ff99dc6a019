package integration

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// manual returns each page's text by its path.
func manual(t *testing.T) map[string]string {
	paths, err := filepath.Glob("../docs/*.md")
	must(t, err)
	pages := map[string]string{}
	for _, path := range append(paths, "../README.md", "../CONTRIBUTING.md") {
		pages[path] = string(readFile(t, path))
	}
	return pages
}

func TestManualHasNoDeadLink(t *testing.T) {
	t.Parallel()
	pages, dropped := manual(t), regexp.MustCompile(`[^\w -]`)
	for path, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			found := link[2] == ""
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(pages[target], -1) {
				found = found || strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == link[2]
			}
			if _, err := os.Stat(target); err != nil || !found {
				t.Errorf("%s links to %s#%s, which is not there", path, link[1], link[2])
			}
		}
	}
}

// Each command of the manual must be one that the program has, with flags that it takes.
func TestManualNamesRealCommands(t *testing.T) {
	t.Parallel()
	helps := map[string]string{}
	for path, text := range manual(t) {
		for _, m := range regexp.MustCompile("(?m)(?:^|`|sudo |bin/)binweave ([a-z][a-z-]*(?: [a-z][a-z-]*)?)([^`|#\n]*)(?:[`|#]|$)").FindAllStringSubmatch(text, -1) {
			if prose := m[0][0] == 'b' && strings.ContainsAny(m[2], ".,") && !strings.Contains(m[2], "--"); prose {
				continue
			} else if helps[m[1]] == "" {
				helps[m[1]] = succeed(t, append(strings.Fields(m[1]), "--help")...)
			}
			words, help := strings.Fields(m[1]), helps[m[1]]
			if !strings.Contains(help, "  binweave "+words[0]) || strings.Contains(help, "Available Commands") && len(words) > 1 {
				t.Errorf("%s: there is no command `binweave %s`", path, m[1])
			}
			wantWords(t, help, regexp.MustCompile(`--[a-z-]+`).FindAllString(m[2], -1)...)
		}
	}
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	t.Parallel()
	var source strings.Builder
	must(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			source.Write(readFile(t, path))
		}
		return err
	}))
	rows := regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(string(readFile(t, "../docs/troubleshooting.md")), -1)
	for _, quoted := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(strings.Join(rows, ""), -1) {
		if !strings.Contains(source.String(), quoted[1]) {
			t.Errorf("no message has %q", quoted[1])
		}
	}
	if len(rows) < 20 {
		t.Errorf("only %d rows were found", len(rows))
	}
}
