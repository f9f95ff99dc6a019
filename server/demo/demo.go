// Package demo holds two small binlogs that real nodes wrote, and goes on writing
// them for a server to show. The program in record makes them anew.
package demo

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
)

// The accounts of the demo's server. The first may only dump and read the status.
const (
	User     = "demo"
	Password = "demo"
	Admin    = "admin"
)

//go:embed binlogs
var binlogs embed.FS

const configuration = `listen: %q
http: %q
users:
  - {name: %s, password: %s, role: replica}
  - {name: %s, password: %s, role: admin}
channels:
  - {name: east, binlog_dir: binlogs/east}
  - {name: west, binlog_dir: binlogs/west}
`

// Unpack writes the binlogs into dir, with a configuration that merges them,
// and returns that file's path.
func Unpack(dir, listen, http, adminPassword string) (configFile string, err error) {
	if err := os.CopyFS(dir, binlogs); err != nil {
		return "", err
	}
	configFile = filepath.Join(dir, "binweave.yaml")
	return configFile, os.WriteFile(configFile, fmt.Appendf(nil, configuration, listen, http, User, Password, Admin, adminPassword), 0o600)
}
