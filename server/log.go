package server

import (
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/server/ha/role"
	"github.com/binweave/binweave/storage"
)

const keyUUID = "server_uuid"

// Log is a server's global log, which outlasts its roles. Only the present role's task writes or reopens it.
type Log struct {
	*storage.Log
	// disk also holds the relay. It is nil for the real one.
	disk storage.FS
	uuid atomic.Pointer[binlog.UUID]
	// dirty is set if a writer may have left something uncommitted.
	dirty bool
}

func isDiskFault(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains([]syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EIO}, errno)
}

// OpenLog opens the log in the data directory. disk and archive may be nil. If the
// disk takes no writes, the log can only be read until Reopen, and fault says why.
func OpenLog(cfg *config.Config, disk storage.FS, archive storage.Archive) (_ *Log, fault, err error) {
	opts := logOptions(cfg)
	opts.FS, opts.Now, opts.Archive = disk, time.Now, archive
	log, err := storage.Open(opts)
	if isDiskFault(err) {
		log, _ = storage.OpenUnwritable(opts) // if that fails too, the first error says more
	}
	if log == nil {
		return nil, nil, err
	}
	return &Log{Log: log, disk: disk, dirty: err != nil}, err, nil
}

// Reopen takes the log back to its last commit, and makes it writable.
func (l *Log) Reopen() error {
	err := l.Log.Reopen()
	l.dirty = err != nil
	return err
}

func (l *Log) reopenIfDirty() error {
	if l.dirty {
		return l.Reopen()
	}
	return nil
}

// BeginTerm makes the named server the log's writer, and gives a new log its UUID and first
// file. If confirm is set, each commit of the term is served only once that has returned.
func (l *Log) BeginTerm(server string, saved role.Saved, confirm func(commit int64) error) error {
	l.dirty = true
	known, err := storage.Saved[binlog.UUID](l.Log, keyUUID)
	if err != nil {
		return err
	}
	if len(known) == 0 {
		var uuid binlog.UUID
		rand.Read(uuid[:])
		uuid[6], uuid[8] = uuid[6]&0x0f|0x40, uuid[8]&0x3f|0x80 // version 4 of RFC 9562
		l.Put(keyUUID, uuid)
	}
	if saved.MayLackEnd {
		l.ForceLead(server, confirm, saved.SourceFile)
	} else {
		l.Lead(server, confirm)
	}
	return l.Commit()
}

// UUID returns the one that the log was given at its start, or zero while there is none.
func (l *Log) UUID() binlog.UUID {
	if known := l.uuid.Load(); known != nil {
		return *known
	}
	saved, _ := storage.Saved[binlog.UUID](l.Log, keyUUID) // BeginTerm reports a damaged one
	uuid, ok := saved[""]
	if end, _ := l.Tail(); ok && end.File != "" { // or else its commit may yet be undone
		l.uuid.Store(&uuid)
	}
	return uuid
}

func (l *Log) status() GlobalStatus {
	end, executed := l.Head()
	return GlobalStatus{end.File, end.Offset, executed}
}
