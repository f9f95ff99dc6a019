package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/binweave/binweave/merge"
)

// Clashes fails for a node that ran DDL in another order than the global log's, until the operator deletes the merger's notes on that.
func (c *Cluster) Clashes(channel string) error {
	dir := filepath.Join(c.SkippedDir, channel)
	files, _ := os.ReadDir(dir) // most nodes have no folder
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), merge.ClashSuffix) {
			continue
		}
		path := filepath.Join(dir, file.Name())
		if text, err := os.ReadFile(path); err == nil {
			return fmt.Errorf("%s; compare its definition and rows with the owner's, repair them on that node with sql_log_bin=0, and then delete %s", strings.TrimSpace(string(text)), path)
		}
	}
	return nil
}
