package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/binweave/binweave/merge"
)

// repairThroughFence says how to write on a node what it does not own. The server puts a missing fence back within a second.
const repairThroughFence = "in one line that begins with SET sql_log_bin = 0 and lifts the fence " +
	"(ALTER SCHEMA … READ ONLY = 0, or DROP TRIGGER for the table's binweave_fence_ triggers; see docs/alarms.md)"

// Quarantined fails for a node that has writes which the log has left out, until the operator moves their files away.
func Quarantined(skippedDir, channel string) error {
	dir := filepath.Join(skippedDir, channel)
	files, _ := os.ReadDir(dir) // a node that never diverged has no folder
	if !slices.ContainsFunc(files, func(file os.DirEntry) bool { return !strings.HasSuffix(file.Name(), merge.ClashSuffix) }) {
		return nil
	}
	return fmt.Errorf("node %s has writes that were quarantined, and that no other has; undo them there, %s, or rebuild it, and then move %s away", channel, repairThroughFence, dir)
}

// namedClashes is how many of a node's clashes one message names.
const namedClashes = 20

// Clashes fails for a node that ran DDL in another order than the global log's, until the operator deletes the merger's notes on that.
func (c *Cluster) Clashes(channel string) error {
	dir := filepath.Join(c.SkippedDir, channel)
	files, _ := os.ReadDir(dir) // most nodes have no folder
	var notes []string
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), merge.ClashSuffix) {
			continue
		}
		if len(notes) == namedClashes {
			notes = append(notes, dir+" has further notes")
			break
		}
		path := filepath.Join(dir, file.Name())
		if text, err := os.ReadFile(path); err == nil {
			notes = append(notes, fmt.Sprintf("%s; compare its definition and rows with the owner's, repair them on that node with sql_log_bin=0 as docs/alarms.md shows, and then delete %s", strings.TrimSpace(string(text)), path))
		}
	}
	if len(notes) == 0 {
		return nil
	}
	return errors.New(strings.Join(notes, "; also, "))
}
