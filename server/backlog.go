package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/relay"
)

// This file keeps the relay of a server that becomes a mirror, for as long as it may
// hold the only copy of a commit. merge/backlog.go says why, and how it is merged later.

// backlogGrace is how long the new active server has to fetch a backlog before that is an alarm.
const backlogGrace = 5 * time.Second

// relayFolder is a server's relay, while no pipeline has it open.
type relayFolder struct{ env }

func (f relayFolder) path() string { return filepath.Join(f.cfg.DataDir, relayDir) }

// keepBacklogs readies the relay for the log's cursors to be replaced, and returns its backlogs.
func (f relayFolder) keepBacklogs() ([]merge.Backlog, error) {
	dir := f.path()
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	backlogs, err := f.listBacklogs(dir)
	switch {
	case isDiskFault(err):
		return nil, err
	case err != nil:
		f.logger.Warn("cannot tell what the relay holds, and moves it to the folder "+unmergedDir, zap.Error(err))
		return nil, f.quarantine()
	case len(backlogs) == 0:
		return nil, f.delete()
	default:
		return backlogs, stateFile(f.cfg.DataDir, backlogFile).Save(backlogs)
	}
}

func (f relayFolder) listBacklogs(dir string) (backlogs []merge.Backlog, err error) {
	err = stateFile(f.cfg.DataDir, backlogFile).Load(&backlogs)
	if err != nil || backlogs != nil {
		return backlogs, err
	}
	if err := relay.CheckManifest(dir); err != nil {
		return nil, err
	}
	r, err := relay.Open(relay.Options{Dir: dir, Logger: f.logger})
	if err != nil {
		return nil, err
	}
	backlogs, err = merge.Backlogs(f.log.Log, r)
	return backlogs, errors.Join(err, r.Close())
}

// quarantinePath returns a new name for a relay in the folder unmerged.
func (f relayFolder) quarantinePath() string {
	return filepath.Join(f.cfg.DataDir, unmergedDir, "relay-"+time.Now().UTC().Format("20060102-150405.000"))
}

func (f relayFolder) quarantine() error {
	to := f.quarantinePath()
	if err := os.MkdirAll(filepath.Dir(to), 0o750); err != nil {
		return err
	}
	if err := os.Rename(f.path(), to); err != nil {
		return err
	}
	return statefile.SyncDirs(vfs.Default, filepath.Dir(to), f.cfg.DataDir)
}

// preserveIfDamaged links the files of a relay into the folder unmerged, if opening the relay would delete some.
func (f relayFolder) preserveIfDamaged() error {
	dir := f.path()
	damage := relay.CheckManifest(dir)
	if damage == nil {
		return nil
	}
	to := f.quarantinePath()
	f.logger.Warn("the relay loses its end, which the channels fetch again; its files are kept", zap.String("in", to), zap.Error(damage))
	if err := os.MkdirAll(to, 0o750); err != nil {
		return err
	}
	files, err := os.ReadDir(dir)
	for _, file := range files {
		err = errors.Join(err, os.Link(filepath.Join(dir, file.Name()), filepath.Join(to, file.Name())))
	}
	return errors.Join(err, statefile.SyncDirs(vfs.Default, to, filepath.Dir(to), f.cfg.DataDir))
}

// delete renames the folder first, so that a crash leaves all of the relay or none.
func (f relayFolder) delete() error {
	dir := f.path()
	doomed := dir + ".deleted"
	if err := os.RemoveAll(doomed); err != nil {
		return err
	}
	if err := os.Rename(dir, doomed); err != nil {
		return err
	}
	if err := statefile.SyncDirs(vfs.Default, f.cfg.DataDir); err != nil {
		return err
	}
	return os.RemoveAll(doomed)
}

// watchBacklogs deletes the kept relay once the copied log has all of it, and until then
// raises an alarm for each channel with commits that the log lacks. It runs beside a follower.
func (f relayFolder) watchBacklogs(ctx context.Context, backlogs []merge.Backlog) {
	defer func() {
		for _, b := range backlogs {
			f.alarms.Set(alarm.Unmerged, b.Front.Channel, nil)
		}
	}()
	began := time.Now()
	for pause.For(ctx, time.Second) {
		_, executed := f.log.Head()
		if !slices.ContainsFunc(backlogs, func(b merge.Backlog) bool { return !b.IsIn(executed) }) {
			if err := f.delete(); err != nil {
				f.logger.Warn("cannot delete the relay, which the log no longer needs", zap.Error(err))
			}
			return
		}
		for _, b := range backlogs {
			var cause error
			missing := b.Committed.Minus(executed)
			if !missing.IsEmpty() && time.Since(began) > backlogGrace {
				cause = fmt.Errorf("this server's relay holds %.200s, which it fetched while it was active and which the global log lacks; "+
					"if the channel's node is lost this may be the only copy: run `binweave promote` here, and it is merged", missing)
			}
			f.alarms.Set(alarm.Unmerged, b.Front.Channel, cause)
		}
	}
}

// adoptKeptRelay makes a relay that was kept while the server was a mirror fit the log.
func (p *Pipeline) adoptKeptRelay() error {
	file := stateFile(p.cfg.DataDir, backlogFile)
	var backlogs []merge.Backlog
	if err := file.Load(&backlogs); err != nil || backlogs == nil {
		return err
	}
	if err := p.Merger.AdoptBacklogs(backlogs, filepath.Join(p.cfg.DataDir, unmergedDir)); err != nil {
		return err
	}
	if err := os.Remove(file.Path); err != nil {
		return err
	}
	return statefile.SyncDirs(vfs.Default, filepath.Dir(file.Path))
}

// watchUnmergedDir keeps an alarm raised while that folder holds anything, until ctx ends.
func (f relayFolder) watchUnmergedDir(ctx context.Context) {
	dir := filepath.Join(f.cfg.DataDir, unmergedDir)
	for more := true; more; more = pause.For(ctx, time.Second) {
		var cause error
		if entries, _ := os.ReadDir(dir); len(entries) > 0 { // most servers have no such folder
			cause = fmt.Errorf("%s holds what this server fetched while it was active and could not merge, which may be the only copy of commits; "+
				"see docs/recovery.md, and then move the folder away", dir)
		}
		f.alarms.Set(alarm.Unmerged, "", cause)
	}
}
