package main

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// uncache drops the binlogs of channels that are read directly from the page cache.
func uncache(channels []object) error {
	for _, c := range channels {
		dir, direct := c["binlog_dir"].(string)
		if !direct {
			continue
		}
		paths, _ := filepath.Glob(filepath.Join(dir, "binlog.[0-9]*")) // the pattern is sound
		for _, path := range paths {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			if err := errors.Join(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()); err != nil {
				return err
			}
		}
	}
	return nil
}
