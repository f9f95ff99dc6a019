package statefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLoad(t *testing.T) {
	f := File{Path: filepath.Join(t.TempDir(), "state.json"), Version: 1}
	state := map[string]string{"kept": "yes"}
	if err := f.Load(&state); err != nil || state["kept"] != "yes" {
		t.Fatalf("with no file: %v, %v", state, err)
	}
	var loaded map[string]string
	if err := f.Save(state); err != nil || f.Load(&loaded) != nil || loaded["kept"] != "yes" {
		t.Fatalf("after a save: %v, %v", loaded, err)
	}
	for text, want := range map[string]string{
		`{"version": 2, "state": {}}`:          "format version 2",
		`{"version": 1, "state": ["hunter2"]}`: "damaged",
		`{"version": 1, "state": {"hunter2`:    "damaged",
	} {
		if err := os.WriteFile(f.Path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := f.Load(&loaded); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
