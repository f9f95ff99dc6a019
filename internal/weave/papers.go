package weave

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/handoff"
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

// keepPapers stores a source's papers as this server's own. One that has no
// channels in its configuration takes the source's as if they were made by command.
func (s *server) keepPapers(text []byte) error {
	defer s.papers.expire()
	defer s.copied.expire()
	var p papers
	if json.Unmarshal(text, &p) != nil {
		return errors.New("cannot read the source's channels; run the same binweave on both")
	}
	d := definitions{configured: p.Configured, amended: p.Amended}
	channels, amended := d.all(), p.Amended
	if len(s.cfg.Channels) == 0 {
		amended = map[string]amendment{}
		for _, c := range channels {
			amended[c.Name] = amendment{Channel: &c, Stopped: p.Amended[c.Name].Stopped}
		}
	}
	err := definitionsFile(s.cfg).Save(amended)
	if string(p.Handoffs) != "null" {
		err = errors.Join(err, handoff.JournalFile(filepath.Join(s.cfg.DataDir, handoffsFile)).Save(p.Handoffs))
	}
	for _, c := range channels {
		path := filepath.Join(s.cfg.DataDir, skippedDir, c.Name, elsewhere)
		if slices.Contains(p.Diverged, c.Name) {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, nil, 0o600))
		} else if gone := os.Remove(path); !errors.Is(gone, fs.ErrNotExist) {
			err = errors.Join(err, gone)
		}
	}
	return err
}
