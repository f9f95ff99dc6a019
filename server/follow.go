package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/ha/mirror"
	"github.com/binweave/binweave/storage"
)

const (
	// sourceGrace is how long a source may be out of reach before that is an alarm. An election takes less.
	sourceGrace = time.Second
)

// follow copies another server's log until ctx ends or this disk fails.
func (s *server) follow(ctx context.Context, address string) error {
	login, err := s.cfg.PeerLogin(address)
	if err != nil {
		return err
	}
	f, backlogs, err := s.newFollower()
	if err != nil {
		return err
	}
	if len(backlogs) > 0 {
		watching, stop := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() { s.watchBacklogs(watching, backlogs) })
		defer watcher.Wait()
		defer stop()
	}
	s.setFollowing(address)
	defer s.setFollowing("")
	defer s.alarms.Set(alarm.Source, "", nil)
	s.logger.Info("a mirror", zap.String("of", address))
	s.start()
	for heard := time.Now(); ; {
		err := f.Follow(ctx, login, func() bool {
			heard = time.Now()
			s.alarms.Set(alarm.Source, "", nil)
			return true
		})
		switch {
		case errors.Is(err, mirror.ErrLocal):
			return err
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, storage.ErrDiverged):
			err = fmt.Errorf("%w; if %s has the log that counts, stop this server, move its binlog and index folders away, and start it again; "+
				"keep them until that log has their GTIDs, since a node that is lost cannot supply them", err, address)
		}
		if time.Since(heard) > sourceGrace {
			s.alarms.Set(alarm.Source, "", fmt.Errorf("cannot copy %s: %w", address, err))
		}
		pause.For(ctx, min(50*time.Millisecond+time.Since(heard)/4, time.Second))
	}
}

// newFollower makes the log a copy. It also returns what the relay still holds from when the server was active.
func (s *server) newFollower() (*mirror.Follower, []merge.Backlog, error) {
	if err := s.reseat(func(to *seat) { to.Copy, to.Usurps = true, false }); err != nil {
		return nil, nil, err
	}
	backlogs, err := s.keepRelay()
	if err != nil {
		return nil, nil, err
	}
	s.used = true
	copier := storage.NewCopier(s.log)
	copier.Ahead = func(file int) error { return s.reseat(func(to *seat) { to.SourceFile = max(to.SourceFile, file) }) }
	return &mirror.Follower{
		Copier: copier, Name: s.name(), Address: s.cfg.PeerAddress(), Electable: s.member != nil, Keep: s.keepPapers,
	}, backlogs, nil
}

func (s *server) setFollowing(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.following = address
}

func (s *server) followed() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.following
}
