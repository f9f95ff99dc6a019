package server

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/statefile"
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
	// backlogFile lies inside the relay's folder, so that it is moved and deleted with it.
	// While it exists, the log's cursors do not belong to the relay's queues.
	backlogFile = relayDir + "/backlog.json"
	// offlineIndexDir lies among the files of an offline merge.
	offlineIndexDir = ".index"
)

func stateFile(dataDir, name string) statefile.File {
	return statefile.File{Path: filepath.Join(dataDir, name), Version: 1}
}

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

// storedLog says where the log lies in a data directory, or in the output of an offline merge.
func storedLog(dir string) storage.Options {
	if IsMergeOutput(dir) {
		return storage.Options{Dir: dir, IndexDir: filepath.Join(dir, offlineIndexDir)}
	}
	return logOptions(&config.Config{DataDir: dir})
}

func errNoLog(dir string) error {
	return fmt.Errorf("%s holds no global log; name a data directory, or the output of `binweave merge`", dir)
}

// OpenReadOnly opens the log in a data directory or in the output of an offline merge.
func OpenReadOnly(dir string) (*storage.Log, error) {
	log, err := storage.OpenReadOnly(storedLog(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoLog(dir)
	}
	return log, err
}
