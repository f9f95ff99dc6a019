package server

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/statefile"
)

// amendment is what was done to a channel while a server ran.
type amendment struct {
	// Channel is its definition, if that is not the configuration's.
	Channel *config.Channel `json:"channel,omitempty"`
	Removed bool            `json:"removed,omitempty"`
	Stopped bool            `json:"stopped,omitempty"`
	// Replaces is the digest of the configuration's entry that Channel or Removed
	// overrides. An entry that is edited afterwards counts again.
	Replaces string `json:"replaces,omitempty"`
}

// definitions is the configuration's channels with their amendments, which
// outlive a restart.
type definitions struct {
	file       statefile.File
	configured []config.Channel
	amended    map[string]amendment
	// outdated is set if the file held an amendment that no longer counts.
	outdated bool
}

// readDefinitions changes no file.
func readDefinitions(cfg *config.Config, logger *zap.Logger) (*definitions, error) {
	d := &definitions{file: stateFile(cfg.DataDir, channelsFile), configured: cfg.Channels, amended: map[string]amendment{}}
	if err := d.file.Load(&d.amended); err != nil {
		return nil, err
	}
	for name, a := range d.amended {
		if (a.Channel != nil || a.Removed) && a.Replaces != d.digest(name) {
			logger.Info("the configuration has changed for a channel, and counts instead of what was set by SQL or command", zap.String("channel", name))
			delete(d.amended, name)
			d.outdated = true
		} else if a.Replaces != "" {
			logger.Warn("a channel was changed or removed by SQL or command; its entry in the configuration is ignored until it is edited", zap.String("channel", name))
		}
	}
	return d, nil
}

func loadDefinitions(cfg *config.Config, logger *zap.Logger) (*definitions, error) {
	d, err := readDefinitions(cfg, logger)
	if err == nil && d.outdated {
		err = d.file.Save(d.amended)
	}
	if err != nil {
		return nil, err
	}
	all := d.all()
	for i, c := range all {
		if err := checkDistinct(c, all[:i]); err != nil {
			return nil, fmt.Errorf("%w; check their hosts and standbys in the configuration, and in %s", err, d.file.Path)
		}
	}
	return d, nil
}

// checkDistinct refuses a channel that has the name or a node of another.
func checkDistinct(c config.Channel, others []config.Channel) error {
	for _, other := range others {
		shared := slices.ContainsFunc(other.Addresses(), func(address string) bool { return slices.Contains(c.Addresses(), address) })
		if other.Name != c.Name && (strings.EqualFold(other.Name, c.Name) || shared) {
			return fmt.Errorf("channels %s and %s would have the same name or read the same node", other.Name, c.Name)
		}
	}
	return nil
}

// digest identifies the configuration's entry for a channel, and is empty if it has none.
func (d *definitions) digest(name string) string {
	i := slices.IndexFunc(d.configured, func(c config.Channel) bool { return c.Name == name })
	if i < 0 {
		return ""
	}
	c := d.configured[i]
	// Named one by one, so that a key added in a later version changes no digest.
	text, _ := json.Marshal([]any{c.Host, c.Port, c.User, c.Password, c.BinlogDir, c.AutoPosition, c.Standbys,
		c.Start.GTIDSet, c.Start.File, c.Start.Position, c.TLS.Mode, c.TLS.CA, c.TLS.Cert, c.TLS.Key, c.Heartbeat})
	if c.SemiSync {
		text = append(text, "semi_sync"...)
	}
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// all lists the channels: the configuration's in its order, and then the others by name.
func (d *definitions) all() (all []config.Channel) {
	for _, c := range d.configured {
		if a := d.amended[c.Name]; a.Channel != nil {
			all = append(all, *a.Channel)
		} else if !a.Removed {
			all = append(all, c)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.amended)) {
		if a := d.amended[name]; a.Channel != nil && a.Replaces == "" {
			all = append(all, *a.Channel)
		}
	}
	return all
}

// amend changes what is kept of a channel, durably or not at all.
func (d *definitions) amend(name string, change func(*amendment)) error {
	next, a := maps.Clone(d.amended), d.amended[name]
	change(&a)
	if a.Channel != nil || a.Removed {
		a.Replaces = d.digest(name)
	}
	next[name] = a
	if a == (amendment{}) || a.Removed && a.Replaces == "" {
		delete(next, name)
	}
	if err := d.file.Save(next); err != nil {
		return fmt.Errorf("cannot save the change to channel %s: %w", name, err)
	}
	d.amended = next
	return nil
}
