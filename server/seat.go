package server

import (
	"crypto/rand"
	"path/filepath"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/statefile"
)

// seat is this server's place among those of its log. It is never copied.
type seat struct {
	// Disk tells this data directory from one that has replaced it.
	Disk string `json:"disk"`
	// Follows is the server to copy, without etcd. It is empty for the active one.
	Follows string `json:"follows,omitempty"`
	// Configured is what the configuration said when a promotion changed Follows.
	// Once that is edited, it counts again.
	Configured string `json:"configured,omitempty"`
	// Copy is set while the log is another's, of which SourceFile is the newest file heard of.
	Copy       bool `json:"copy,omitempty"`
	SourceFile int  `json:"source_file,omitempty"`
	// Usurps is set if its next term may begin short of what was served.
	Usurps bool `json:"usurps,omitempty"`
	// Elects is set once it has had a role in etcd.
	Elects bool `json:"elects,omitempty"`
}

func seatFile(cfg *config.Config) statefile.File {
	return statefile.File{Path: filepath.Join(cfg.DataDir, serverFile), Version: 1}
}

// loadSeat reads the file, or makes it. A log without one was restored from a
// backup, and so may end short of what was served.
func loadSeat(cfg *config.Config, hasLog bool) (saved seat, err error) {
	if err := seatFile(cfg).Load(&saved); err != nil {
		return saved, err
	}
	now, configured := saved, ""
	if cfg.Mirror != nil {
		configured = cfg.Mirror.Source()
	}
	if now.Configured != configured {
		now.Follows, now.Configured = configured, configured
	}
	if now.Disk == "" {
		now.Disk, now.Usurps = rand.Text(), hasLog
	}
	if now != saved {
		err = seatFile(cfg).Save(now)
	}
	return now, err
}

func (s *server) currentSeat() seat {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seat
}

// name identifies the server in etcd and to its source. The address tells copies of one data directory apart.
func (s *server) name() string { return s.cfg.PeerAddress() + "/" + s.currentSeat().Disk }

// reseat changes the seat, durably.
func (s *server) reseat(change func(*seat)) error {
	was := s.currentSeat()
	next := was
	change(&next)
	if next == was {
		return nil
	}
	if err := seatFile(s.cfg).Save(next); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seat = next
	return nil
}
