// Package configtest makes the files that tests of a configuration need.
package configtest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// Folder makes the files and the variable that the tests' configurations name.
func Folder(t *testing.T) string {
	t.Setenv("NODE_PASSWORD", "from env")
	dir := t.TempDir()
	for name, content := range map[string]string{"admin.password": "from file\n", "empty": "\n", "ca.pem": "", "cert.pem": "", "key.pem": ""} {
		Write(t, dir, name, content)
	}
	return dir
}

// Fataler is a test or a property.
type Fataler interface{ Fatal(...any) }

// Write saves a file, and returns its path.
func Write(t Fataler, dir, name, content string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Equal fails the test unless two values are deeply equal.
func Equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		g, _ := json.Marshal(got)
		w, _ := json.Marshal(want)
		t.Errorf("\n got %s\nwant %s", g, w)
	}
}
