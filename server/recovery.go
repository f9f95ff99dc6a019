package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/cluster/handoff"
	"github.com/binweave/binweave/server/ha/role"
	"github.com/binweave/binweave/server/logtools/export"
	"github.com/binweave/binweave/server/logtools/fsck"
)

// exportWait is how long an export waits for the channels to merge what their nodes had committed.
const exportWait = 5 * time.Second

// exportChannels implements export.Channels.
func (s reporter) exportChannels(ctx context.Context, until time.Time) []export.Channel {
	ctx, cancel := context.WithTimeout(ctx, exportWait)
	defer cancel()
	if now := time.Now(); until.After(now) {
		until = now
	}
	view := s.view()
	all := make([]export.Channel, len(view.channels))
	var asking sync.WaitGroup
	for i, c := range view.channels {
		asking.Go(func() { all[i] = export.Channel{Name: c.Name, Lag: s.awaitMerged(ctx, view, c, until)} })
	}
	asking.Wait()
	return all
}

// awaitMerged returns nil once the log has all that a channel's node committed up to a time.
func (s reporter) awaitMerged(ctx context.Context, view *clusterView, c channelView, until time.Time) error {
	for attempt := 0; ; attempt++ {
		cursor, err := view.merger.Cursor(c.Name)
		if err != nil {
			return err
		}
		_, merged := s.log.Head()
		err = channel.CheckMerged(ctx, c.Channel, cursor, merged, until)
		if err != nil && ctx.Err() != nil && attempt > 0 {
			return channel.ErrUnmerged // the last answer that it gave
		}
		if !errors.Is(err, channel.ErrUnmerged) || c.stopped || !pause.For(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// Fsck checks a data directory or the output of an offline merge, and changes nothing.
func Fsck(ctx context.Context, dir string, progress Progress) (*fsck.Report, error) {
	layout := fsck.Layout{Root: dir, Log: storedLog(dir)}
	if !IsMergeOutput(dir) {
		layout.Relay = filepath.Join(dir, relayDir)
		layout.States = []fsck.State{
			{File: stateFile(dir, channelsFile), Into: &map[string]amendment{}, IfLost: "make the changes to the channels again"},
			{File: handoff.JournalFile(filepath.Join(dir, handoffsFile)), Into: &map[string]any{}, IfLost: "hand each database off again"},
			{File: stateFile(dir, serverFile), Into: &role.Saved{}, IfLost: "check that the configuration gives this server the role that it last had"},
			{File: stateFile(dir, backlogFile), Into: &[]merge.Backlog{}, IfLost: "the rest of the relay folder with it"},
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
		return nil, errNoLog(dir)
	}
	return report, err
}
