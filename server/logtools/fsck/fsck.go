// Package fsck checks a data directory, or the output of a merge, that no
// server has open. It changes nothing, and goes on after damage.
package fsck

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/storage"
)

// Report is the result of a check.
type Report struct {
	Damaged bool `json:"damaged"`
	// Files, Transactions and SequenceEvents count what was read.
	Files          int   `json:"files"`
	Transactions   int64 `json:"transactions"`
	SequenceEvents int   `json:"sequence_events"`
	// Findings have paths relative to the directory.
	Findings []storage.Finding `json:"findings"`
}

// Layout says where the parts of a directory lie. Only the log must exist.
type Layout struct {
	Root   string
	Log    storage.Options
	Relay  string
	States []State
}

// State is a JSON file, with a value of its type to load it into.
type State struct {
	statefile.File
	Into any
	// IfLost is what to do if there is no copy.
	IfLost string
}

type check struct {
	Layout
	Report
}

// Check returns an error only if it cannot check the directory.
func Check(ctx context.Context, layout Layout, progress func(done, total int64)) (*Report, error) {
	c := &check{layout, Report{Findings: []storage.Finding{}}}
	found := markers{sound: map[string]bool{}}
	log, err := storage.Check(ctx, layout.Log, storage.Checker{
		Found: c.add,
		File: func(name string, transactions int64, sound bool) {
			c.Files, c.Transactions, found.sound[name] = c.Files+1, c.Transactions+transactions, sound
		},
		Ignorable: found.note, Progress: progress,
	})
	if log != nil {
		defer log.Close()
	}
	if err != nil {
		return nil, err
	}
	if log != nil {
		c.saved(log)
		c.history(log, found)
	}
	for _, s := range layout.States {
		if err := s.Load(s.Into); err != nil {
			c.damage(s.Path, 0, err.Error(), "if there is no copy, and no newer binweave wrote it, move it away and "+s.IfLost)
		}
	}
	c.relay()
	return &c.Report, nil
}

func (c *check) add(f storage.Finding) {
	if short, err := filepath.Rel(c.Root, f.Path); err == nil {
		f.Path = short
	}
	c.Findings = append(c.Findings, f)
	c.Damaged = c.Damaged || f.Level == storage.Damage
}

func (c *check) damage(path string, offset int64, problem, remedy string) {
	c.add(storage.Finding{Level: storage.Damage, Path: path, Offset: offset, Problem: problem, Remedy: remedy})
}

const remedyAll = "restore binlog/ and index/ together from a copy, or promote a mirror"

// saved reads the owners and the channels' positions, as a start does.
func (c *check) saved(log *storage.Log) {
	m, err := merge.Observe(log)
	if err == nil {
		_, err = m.Cursors()
	}
	if err != nil {
		c.damage(filepath.Join(c.Log.IndexDir, "journal"), 0, err.Error(), remedyAll)
	}
}

func (c *check) relay() {
	if _, err := os.Stat(c.Relay); errors.Is(err, fs.ErrNotExist) {
		return
	}
	if damage, refusal := relay.Check(c.Relay); refusal != nil {
		c.damage(c.Relay, 0, refusal.Error(), "use that binweave")
	} else if damage != nil {
		// Whether the nodes can supply its contents again is not known here.
		c.damage(c.Relay, 0, fmt.Sprintf("the relay is damaged, and may hold the only copy of commits: %.300v", damage), relay.Remedy)
	}
}
