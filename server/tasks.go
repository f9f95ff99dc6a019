package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/ha/election"
	"github.com/binweave/binweave/server/ha/mirror"
	"github.com/binweave/binweave/server/ha/role"
	"github.com/binweave/binweave/storage"
)

// This file has the task of each role. promote.go has those of Promoting and Yielding,
// candidate.go that of Candidate, and claim.go that of Active without etcd.

const (
	// reserveSize is the room that is given up when the disk is full, so that the log can be reopened and purged.
	reserveSize = 16 << 20
	// diskRetryPause lies between two attempts to write.
	diskRetryPause = time.Second
)

func (r *roleRunner) reopen() error {
	if err := r.log.reopenIfDirty(); err != nil {
		return err
	}
	_ = r.reserve(reserveSize) // a disk that is nearly full still works
	return nil
}

// retryDisk returns nil if the log is writable again, and the disk has room.
func (r *roleRunner) retryDisk(ctx context.Context) error {
	_ = os.Remove(filepath.Join(r.cfg.DataDir, reserveFile)) // it may be gone
	err := r.log.Reopen()
	if !pause.For(ctx, diskRetryPause) || err != nil {
		return errors.Join(err, ctx.Err())
	}
	// Without room to spare, the next write would only fail again.
	return r.reserve(2 * reserveSize)
}

// reserve takes room on the disk, where the filesystem can. The file's length stays 0.
func (r *roleRunner) reserve(size int64) error {
	path := filepath.Join(r.cfg.DataDir, reserveFile)
	file, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err = errors.Join(file.Preallocate(0, size), file.Close()); isDiskFault(err) {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// lead writes the log until ctx ends, something fails, or another server is elected.
func (r *roleRunner) lead(ctx context.Context) error {
	if r.member == nil {
		return r.leadWithoutEtcd(ctx)
	}
	term := r.term
	r.term = nil
	r.upToDate.Store(true)
	defer term.Resign()
	r.logger.Info("elected the active server")
	quorum := r.source.Lead(term, r.cfg.Etcd.MinMirrors)
	g, leading := errgroup.WithContext(ctx)
	g.Go(func() error { return term.Keep(leading) })
	g.Go(func() error { quorum.Run(leading); return nil })
	g.Go(func() error {
		err := r.beginTerm(func(commit int64) error {
			err := quorum.Confirm(leading, commit)
			if err == nil {
				term.Served(commit)
			}
			return err
		})
		if err != nil {
			return err
		}
		return r.ingest(leading, authority{leads: term.Leads, confirm: func(*conn.Session) error { return term.Leads() }})
	})
	err := g.Wait()
	if errors.Is(err, election.ErrDeposed) {
		r.logger.Warn("no longer the active server", zap.Error(err))
		return nil
	}
	if errors.Is(context.Cause(ctx), errYielding) {
		// No other mirror is to get in first. If this fails one may, and promote says so.
		_ = term.List(context.WithoutCancel(ctx), nil, r.log.Commits())
	}
	if errors.Is(err, storage.ErrUnconfirmed) {
		return nil // a commit was waiting for the mirrors when ctx ended
	}
	return err
}

// beginTerm makes this server the log's writer. If confirm is set, each commit is served only once that has returned.
func (r *roleRunner) beginTerm(confirm func(commit int64) error) error {
	saved := *r.saved.Load()
	if saved.MayLackEnd {
		end, _ := r.log.Tail()
		r.logger.Warn("this log may lack the end of what was served; the channels fetch that again, perhaps in another order", zap.Stringer("position", end))
	}
	if err := r.log.BeginTerm(r.self.Name, saved, confirm); err != nil {
		return err
	}
	return r.save(func(s *role.Saved) { s.BeginTerm(r.member != nil) })
}

func (r *roleRunner) ingest(ctx context.Context, may authority) error {
	return runIngestion(ctx, r.core, may, func() { r.taskReady <- struct{}{} })
}

// follow copies another server's log until ctx ends or this disk fails. elected is set if etcd has named that server.
func (r *roleRunner) follow(ctx context.Context, address string, elected bool) error {
	if err := r.save(func(s *role.Saved) { s.JoinedElections = s.JoinedElections || elected }); err != nil {
		return err
	}
	follower, backlogs, err := r.newFollower(address)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	if len(backlogs) > 0 {
		watcher.Go(func() { relayFolder{r.env}.watchBacklogs(ctx, backlogs) })
	}
	r.activity.set(nil, address)
	defer r.activity.set(nil, "")
	watch := r.watchSource(mirror.Peer{Name: r.self.Name, Address: r.self.Address}, address)
	defer watch.close()
	r.logger.Info("a mirror", zap.String("of", address))
	r.taskReady <- struct{}{}
	retry := pause.Backoff(50*time.Millisecond, time.Second)
	retry.Multiplier = 1.25 // a source that restarts is found soon
	for {
		err := follower.Follow(ctx, func() bool {
			retry.Reset()
			r.upToDate.Store(true)
			watch.answered(follower.Upstream)
			// If this fails, so will the copying.
			_ = r.save(func(s *role.Saved) { s.Head = follower.Upstream.Head })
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
		watch.failed(err)
		pause.For(ctx, retry.NextBackOff())
	}
}

// newFollower makes the log a copy of another server's. It also returns what the relay still holds from when this one was active.
func (r *roleRunner) newFollower(address string) (*mirror.Follower, []merge.Backlog, error) {
	login, err := r.cfg.PeerLogin(address)
	if err != nil {
		return nil, nil, err
	}
	if err := r.log.reopenIfDirty(); err != nil {
		return nil, nil, err
	}
	if err := r.save((*role.Saved).BeginCopy); err != nil {
		return nil, nil, err
	}
	backlogs, err := relayFolder{r.env}.keepBacklogs()
	if err != nil {
		return nil, nil, err
	}
	r.log.dirty = true
	copier := storage.NewCopier(r.log.Log)
	copier.Ahead = func(file int) error { return r.save(func(s *role.Saved) { s.SourceFile = max(s.SourceFile, file) }) }
	return &mirror.Follower{
		Source: login, Copier: copier, Name: r.self.Name, Address: r.self.Address, Electable: r.member != nil, Store: r.metadata.store,
	}, backlogs, nil
}
