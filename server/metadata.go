package server

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/server/cluster/handoff"
)

// clusterMetadata is what a mirror needs besides the log, to take over.
type clusterMetadata struct {
	Configured []config.Channel     `json:"configured"`
	Amended    map[string]amendment `json:"amended"`
	Handoffs   json.RawMessage      `json:"handoffs"`
	// Diverged lists the channels that have had transactions skipped.
	Diverged []string `json:"diverged"`
}

// skippedElsewhere stands, in a mirror's folder of skipped transactions, for those on its source.
const skippedElsewhere = "SET-ASIDE-ON-ANOTHER-SERVER"

// metadataStore reads and replaces the files of the clusterMetadata.
type metadataStore struct {
	env
	encoded   cache[[]byte]
	committed cache[*clusterView]
}

// encode returns the metadata for a mirror.
func (s *metadataStore) encode() ([]byte, error) {
	return s.encoded.get(func() ([]byte, error) {
		d, err := readDefinitions(s.cfg, zap.NewNop())
		if err != nil {
			return nil, err
		}
		m := clusterMetadata{Configured: d.configured, Amended: d.amended}
		for _, c := range d.all() {
			if files, _ := os.ReadDir(filepath.Join(s.cfg.DataDir, skippedDir, c.Name)); len(files) > 0 { // most have no folder
				m.Diverged = append(m.Diverged, c.Name)
			}
		}
		if err := handoff.JournalFile(filepath.Join(s.cfg.DataDir, handoffsFile)).Load(&m.Handoffs); err != nil {
			return nil, err
		}
		return json.Marshal(m)
	})
}

// store keeps a source's metadata as this server's own. If both list
// channels in their configurations, each keeps its own, so that they can be edited in turn.
func (s *metadataStore) store(text []byte) error {
	defer s.encoded.expire()
	defer s.committed.expire()
	var m clusterMetadata
	if json.Unmarshal(text, &m) != nil {
		return errors.New("cannot read the source's channels; run the same binweave on both")
	}
	channels := (&definitions{configured: m.Configured, amended: m.Amended}).all()
	if len(m.Configured) == 0 || len(s.cfg.Channels) == 0 {
		m.Amended = amendTo(s.cfg.Channels, channels, m.Amended)
	}
	err := stateFile(s.cfg.DataDir, channelsFile).Save(m.Amended)
	if handoffs := filepath.Join(s.cfg.DataDir, handoffsFile); string(m.Handoffs) == "null" {
		err = errors.Join(err, removeIfThere(handoffs))
	} else {
		err = errors.Join(err, handoff.JournalFile(handoffs).Save(m.Handoffs))
	}
	for _, c := range channels {
		path := filepath.Join(s.cfg.DataDir, skippedDir, c.Name, skippedElsewhere)
		if slices.Contains(m.Diverged, c.Name) {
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

// cache holds a value for a second.
type cache[T any] struct {
	mu    sync.Mutex
	value T
	made  time.Time
}

func (c *cache[T]) get(load func() (T, error)) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.made) > time.Second {
		value, err := load()
		if err != nil {
			return value, err
		}
		c.value, c.made = value, time.Now()
	}
	return c.value, nil
}

func (c *cache[T]) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made = time.Time{}
}
