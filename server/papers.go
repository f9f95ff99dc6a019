package server

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/server/cluster/handoff"
)

// papers is what a mirror needs besides the log, to take over.
type papers struct {
	Configured []config.Channel     `json:"configured"`
	Amended    map[string]amendment `json:"amended"`
	Handoffs   json.RawMessage      `json:"handoffs"`
	// Diverged lists the channels that have had transactions set aside.
	Diverged []string `json:"diverged"`
}

// elsewhere stands, in a mirror's folder of skipped transactions, for those on its source.
const elsewhere = "SET-ASIDE-ON-ANOTHER-SERVER"

func (s *server) currentPapers() ([]byte, error) {
	return s.papers.get(func() ([]byte, error) {
		d, err := readDefinitions(s.cfg, zap.NewNop())
		if err != nil {
			return nil, err
		}
		p := papers{Configured: d.configured, Amended: d.amended}
		for _, c := range d.all() {
			if files, _ := os.ReadDir(filepath.Join(s.cfg.DataDir, skippedDir, c.Name)); len(files) > 0 { // most have no folder
				p.Diverged = append(p.Diverged, c.Name)
			}
		}
		if err := handoff.JournalFile(filepath.Join(s.cfg.DataDir, handoffsFile)).Load(&p.Handoffs); err != nil {
			return nil, err
		}
		return json.Marshal(p)
	})
}

// keepPapers stores a source's papers as this server's own. If both list
// channels in their configurations, each keeps its own, so that they can be edited in turn.
func (s *server) keepPapers(text []byte) error {
	defer s.papers.expire()
	defer s.copied.expire()
	var p papers
	if json.Unmarshal(text, &p) != nil {
		return errors.New("cannot read the source's channels; run the same binweave on both")
	}
	channels := (&definitions{configured: p.Configured, amended: p.Amended}).all()
	if len(p.Configured) == 0 || len(s.cfg.Channels) == 0 {
		p.Amended = amendTo(s.cfg.Channels, channels, p.Amended)
	}
	err := definitionsFile(s.cfg).Save(p.Amended)
	if handoffs := filepath.Join(s.cfg.DataDir, handoffsFile); string(p.Handoffs) == "null" {
		err = errors.Join(err, removeIfThere(handoffs))
	} else {
		err = errors.Join(err, handoff.JournalFile(handoffs).Save(p.Handoffs))
	}
	for _, c := range channels {
		path := filepath.Join(s.cfg.DataDir, skippedDir, c.Name, elsewhere)
		if slices.Contains(p.Diverged, c.Name) {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, nil, 0o600))
		} else {
			err = errors.Join(err, removeIfThere(path))
		}
	}
	return err
}

// amendTo returns the amendments that turn the configured channels into others, stopped as theirs says.
func amendTo(configured, wanted []config.Channel, theirs map[string]amendment) map[string]amendment {
	have, want, amended := definitions{configured: configured}, definitions{configured: wanted}, map[string]amendment{}
	for _, c := range configured {
		amended[c.Name] = amendment{Removed: true, Replaces: have.digest(c.Name)}
	}
	for _, c := range wanted {
		a := amendment{Stopped: theirs[c.Name].Stopped}
		if have.digest(c.Name) != want.digest(c.Name) {
			a.Channel, a.Replaces = &c, have.digest(c.Name)
		}
		amended[c.Name] = a
	}
	return amended
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
