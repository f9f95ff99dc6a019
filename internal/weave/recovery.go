package weave

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/export"
	"github.com/binweave/binweave/internal/fsck"
	"github.com/binweave/binweave/internal/handoff"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/storage"
)

// exportChannels tells an export up to when each channel is known to be merged.
func (s *server) exportChannels() (all []export.Channel) {
	in := s.running()
	if in == nil {
		for _, c := range s.roster().channels {
			all = append(all, export.Channel{Name: c.Name})
		}
		return all
	}
	for _, m := range in.channels.list() {
		c, fetched := export.Channel{Name: m.cfg.Name}, m.channel.Status()
		if merged := in.merger.Status(c.Name); fetched.CaughtUp && merged.Oldest.IsZero() && merged.Position == fetched.Position {
			c.Through = fetched.Heard
		}
		all = append(all, c)
	}
	return all
}

// Fsck checks a data directory or the output of an offline merge, and changes nothing.
func Fsck(ctx context.Context, dir string, progress Progress) (*fsck.Report, error) {
	cfg := config.Default("")
	cfg.DataDir = dir
	layout := fsck.Layout{Root: dir, Log: storage.Options{Dir: dir, IndexDir: filepath.Join(dir, offlineIndexDir)}}
	if _, err := os.Stat(layout.Log.IndexDir); err != nil {
		layout.Log, layout.Relay = logOptions(cfg), filepath.Join(dir, relayDir)
		layout.States = []fsck.State{
			{File: definitionsFile(cfg), Into: &map[string]amendment{}, IfLost: "make the changes to the channels again"},
			{File: handoff.JournalFile(filepath.Join(dir, handoffsFile)), Into: &map[string]any{}, IfLost: "hand each database off again"},
			{File: seatFile(cfg), Into: &seat{}, IfLost: "check that the configuration gives this server the role that it last had"},
			{File: backlogFile(cfg), Into: &[]merge.Backlog{}, IfLost: "the rest of the relay folder with it"},
		}
	}
	// A shared lock needs no write, and keeps a server from starting meanwhile.
	if lock, err := os.Open(filepath.Join(dir, lockFile)); err == nil {
		defer lock.Close()
		if err := syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_RDLCK}); err != nil {
			return nil, fmt.Errorf("a binweave server is using %s (%w); stop it, or check a snapshot of its filesystem with --dir", dir, err)
		}
	} else if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run the check as the user that runs the server", err)
	}
	report, err := fsck.Check(ctx, layout, progress)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("%s holds no global log; name a data directory, or the output of `binweave merge`", dir)
	}
	return report, err
}
