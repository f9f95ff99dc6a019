package moray

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/moray/internal/config"
)

func saved(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// tried returns the results, and then the notes with the error.
func tried(t *testing.T, script, samples string) (string, string) {
	t.Helper()
	var results, notes strings.Builder
	err := Try(t.Context(), Trial{
		Script: saved(t, t.TempDir(), "s.lua", script), Timeout: time.Minute, Samples: strings.NewReader(samples), Results: &results, Notes: &notes,
	})
	if err != nil {
		notes.WriteString(err.Error())
	}
	return results.String(), notes.String()
}

func TestExamplesOfTheLuaPage(t *testing.T) {
	page, err := os.ReadFile("../docs/moray-lua.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("```lua\n([^`]*)```\n\n```json\n([^`]*)```\n\n```json\n([^`]*)```").FindAllStringSubmatch(string(page), -1)
	if n := strings.Count(string(page), "```lua"); n == 0 || n != len(examples) {
		t.Fatalf("%d of %d scripts have samples and results", len(examples), n)
	}
	for _, e := range examples {
		if got, notes := tried(t, e[1], e[2]); got != e[3] {
			t.Errorf("%s\ngives\n%s%s", e[1], got, notes)
		}
	}

	keys, dir := regexp.MustCompile("```yaml\n([^`]*)```").FindStringSubmatch(string(page))[1], t.TempDir()
	saved(t, dir, "mask.lua", examples[0][1])
	flow := "name: f\nsource: {type: mysql, host: a, user: u}\nsink: {type: mysql, host: b, user: u}\n" + keys
	cfg, err := config.LoadMoray(saved(t, dir, "moray.yaml", "data_dir: data\nflows:\n  - "+strings.ReplaceAll(flow, "\n", "\n    ")))
	if err != nil || len(cfg.Flows[0].Filters) != 2 || len(cfg.Flows[0].Renames) != 2 {
		t.Errorf("the page's keys do not load: %v", err)
	}
}

func TestTry(t *testing.T) {
	const (
		same = "function transform(c) return c end"
		head = `{"op": "insert", "db": "test", "table": "test", "after": `
		one  = head + `{"id": 1}}` + "\n"
	)
	for _, c := range []struct{ script, samples, results, notes string }{
		{"\ufeff" + same + "\r\n", "\ufeff{\"after\": {\"id\": 1}}\r\n\r\n[{\"OP\": \"Insert\", \"before\": null,\r\n\"after\": {\"id\": 1}}] []", one + one, ""},
		{same, "\xff\xfe" + strings.Join(strings.Split(`{"after": {"id": 1}}`, ""), "\x00") + "\x00", one, ""},
		{
			"function transform(c) for k, v in pairs(c.after) do print(k, type(v)) end return c end",
			`{"after": {"a": 1.50, "b": 1e3, "c": "12", "d": {"y":[1],"x":"<"}, "e": true, "f": -9223372036854775808}}`,
			head + `{"a": 1.50, "b": 1e3, "c": "12", "d": {"x": "<", "y": [1]}, "e": 1, "f": -9223372036854775808}}` + "\n",
			"a\tstring\nb\tnumber\nc\tstring\nd\tstring\ne\tnumber\nf\tstring\n",
		},
		{"function transform(c) c.after.id = mask(c.after.id); c.after.n = '' return c end", `{"after": {"id": 12, "n": 1}}`, head + `{"id": "**", "n": ""}}` + "\n", ""},
		{"function transform(c) end", one, "", "sample 1 is dropped\n"},
		{"function transform(c)\n  assert(c.after.id == 1, 'no')\n  return c\nend", one + `{"after": {"id": 2}}` + one, one, "sample 2: table test.test: s.lua:2: no"},
		{"function transform(c) c.after.id = 2 return c end", `{"before": {"id": 1}, "after": {"id": 1}, "key": ["id"]}`, "", "sample 1: table test.test: s.lua: the script changes id"},
		{"\nfunction (", one, "", "s.lua:2: syntax error"},
		{strings.Repeat(" ", maxScript+1), one, "", "512 KiB"},
		{same, " \n", "", "there are no samples"},
		{same, one + `{"after": `, one, "sample 2: cannot read it as JSON"},
		{same, `{"id": 1}`, "", `sample 1: unknown field "id"`},
		{same, `[1]`, "", "sample 1: a sample cannot be a JSON number"},
		{same, `{"after": [1]}`, "", "before and after are objects"},
		{same, `{"op": "update", "after": {"id": 1}}`, "", `op "update" does not go with its rows`},
		{same, `{"after": {"id": 1, "ID": 2}}`, "", "twice"},
		{same, `{"after": {"id": 1}, "key": ["k"]}`, "", `key names "k"`},
		{same, "{\"after\": {\"a\": \"\xe9\"}}", "", "not in UTF-8"},
	} {
		if results, notes := tried(t, c.script, c.samples); results != c.results || !strings.Contains(notes, c.notes) || c.notes == "" && notes != "" {
			t.Errorf("%.80q on %q\n got %s%s\nwant %s%s", c.script, c.samples, results, notes, c.results, c.notes)
		}
	}
}
