package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/pause"
)

const (
	// reserveSize is the room that is given up when the disk is full, so that the log can be reopened and purged.
	reserveSize = 16 << 20
	// retryAfter is the pause between two attempts to write, and calmAfter how long one must last to count.
	retryAfter = time.Second
	calmAfter  = 3 * time.Second
)

func isDiskFault(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains([]syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EIO}, errno)
}

// mend returns true once the log is as Open leaves it and the disk has room, or false when ctx ends.
func (s *server) mend(ctx context.Context) bool {
	for ctx.Err() == nil {
		if s.fault != nil {
			s.alarms.Set(alarm.Disk, "", fmt.Errorf("intake has stopped: %w; readers go on, and it resumes by itself: "+
				"make room, as with `binweave purge`, or mend the disk", s.fault))
			s.start()
			_ = os.Remove(s.reservePath()) // it may be gone
			s.used = true
			errReopen := s.reopen()
			if !pause.For(ctx, retryAfter) {
				break
			}
			// Without room to spare, the next write would only fail again.
			if errReopen != nil || s.reserve(2*reserveSize) != nil {
				continue
			}
		}
		if s.fault = s.reopen(); s.fault == nil {
			_ = s.reserve(reserveSize) // a disk that is nearly full still works
			return true
		}
	}
	return false
}

// reopen drops what the last role has left uncommitted.
func (s *server) reopen() error {
	if s.used {
		if err := s.log.Reopen(); err != nil {
			return err
		}
	}
	s.used = false
	return nil
}

func (s *server) reservePath() string { return filepath.Join(s.cfg.DataDir, reserveFile) }

// reserve takes room on the disk, where the filesystem can. The file's length stays 0.
func (s *server) reserve(size int64) error {
	file, err := vfs.Default.Create(s.reservePath(), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err = errors.Join(file.Preallocate(0, size), file.Close()); isDiskFault(err) {
		return errors.Join(err, os.Remove(s.reservePath()))
	}
	return nil
}

// whyIdle returns the alarm that says why a server neither merges nor copies, or else a stand-in for one.
func whyIdle(alarms *alarm.Board) alarm.Alarm {
	if cause, raised := alarms.First(alarm.Disk, alarm.Publishing, alarm.NoLeader, alarm.Etcd); raised {
		return cause
	}
	return alarm.Alarm{Message: "the server is changing its role, or waiting for an election; try again in a moment", Since: time.Now()}
}
