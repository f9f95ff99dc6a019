package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// What lies in a data directory; docs/storage.md describes it.
const (
	binlogDir    = "binlog"
	indexDir     = "index"
	relayDir     = "relay"
	skippedDir   = "skipped"
	unmergedDir  = "unmerged"
	tlsDir       = "tls"
	lockFile     = "LOCK"
	channelsFile = "channels.json"
	handoffsFile = "handoffs.json"
	serverFile   = "server.json"
	reserveFile  = "reserve"
	// offlineIndexDir lies among the files of an offline merge.
	offlineIndexDir = ".index"
)

// lockDataDir makes the directory if need be, and keeps other servers out.
func lockDataDir(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, fmt.Errorf("cannot make the data directory: %w; check data_dir", err)
	}
	lock, err := vfs.Default.Lock(filepath.Join(dir, lockFile))
	if _, unusable := errors.AsType[*fs.PathError](err); unusable {
		return nil, fmt.Errorf("cannot write in the data directory: %w; check data_dir and its owner", err)
	} else if err != nil {
		return nil, fmt.Errorf("another binweave server is using the data directory %s (%w); stop it, or give this one its own data_dir", dir, err)
	}
	return lock, nil
}

func logOptions(cfg *config.Config) storage.Options {
	return storage.Options{
		Dir: filepath.Join(cfg.DataDir, binlogDir), IndexDir: filepath.Join(cfg.DataDir, indexDir), ServerID: cfg.ServerID, MaxFileSize: cfg.MaxBinlogSize,
	}
}

// IsMergeOutput tells the output of an offline merge from a data directory.
func IsMergeOutput(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, offlineIndexDir))
	return err == nil
}

// OpenLog opens, for reading, the log in a data directory or in the output of an offline merge.
func OpenLog(dir string) (*storage.Log, error) {
	opts := storage.Options{Dir: dir, IndexDir: filepath.Join(dir, offlineIndexDir)}
	if !IsMergeOutput(dir) {
		opts = storage.Options{Dir: filepath.Join(dir, binlogDir), IndexDir: filepath.Join(dir, indexDir)}
	}
	log, err := storage.OpenReadOnly(opts)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s holds no global log; name a data directory, or the output of `binweave merge`", dir)
	}
	return log, err
}

const keyUUID = "server_uuid"

// ensureUUID gives a new log its UUID, with the next commit.
func ensureUUID(log *storage.Log) error {
	saved, err := storage.Saved[binlog.UUID](log, keyUUID)
	if len(saved) > 0 || err != nil {
		return err
	}
	var uuid binlog.UUID
	rand.Read(uuid[:])
	uuid[6], uuid[8] = uuid[6]&0x0f|0x40, uuid[8]&0x3f|0x80 // version 4 of RFC 9562
	log.Put(keyUUID, uuid)
	return nil
}
