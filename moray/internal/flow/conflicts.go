package flow

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
)

// The conflict log is a line of JSON for each. At conflictLogSize it replaces the older of its two files.
const (
	conflictFile, olderConflictFile = "conflicts.jsonl", "conflicts.1.jsonl"
	conflictLogSize                 = 256 << 20
	conflictVersion                 = 1
)

type conflictLine struct {
	Version int `json:"version"`
	change.Conflict
}

type conflictLog struct {
	folder string
	logged func()

	mu   sync.Mutex
	file *os.File
	size int64
	// stops holds the transactions that have stopped the flow, which each attempt meets again.
	stops map[string]bool
}

func (l *conflictLog) add(c change.Conflict) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	stop := c.Sink + " " + c.GTID
	if c.Outcome == change.OutcomeStopped && l.stops[stop] {
		return nil
	}
	line, err := json.Marshal(conflictLine{conflictVersion, c})
	if err == nil {
		err = l.write(append(line, '\n'))
	}
	if err != nil {
		return fmt.Errorf("writing the conflict log: %w", err)
	}
	l.logged()
	if c.Outcome == change.OutcomeStopped {
		if l.stops == nil {
			l.stops = map[string]bool{}
		}
		l.stops[stop] = true
	}
	return nil
}

func (l *conflictLog) write(line []byte) (err error) {
	path := filepath.Join(l.folder, conflictFile)
	if l.size >= conflictLogSize {
		l.close()
		if os.Rename(path, filepath.Join(l.folder, olderConflictFile)) == nil {
			l.size = 0
		}
	}
	if l.file == nil {
		if err := os.MkdirAll(l.folder, 0o700); err != nil {
			return err
		}
		if l.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return err
		}
		if l.size, err = l.file.Seek(0, io.SeekEnd); err != nil {
			return err
		}
	}
	if _, err := l.file.Write(line); err != nil {
		return errors.Join(err, l.file.Truncate(l.size))
	}
	l.size += int64(len(line))
	return nil
}

func (l *conflictLog) close() {
	if l.file != nil {
		_ = l.file.Close() // every write was checked
		l.file = nil
	}
}

// Conflicts passes on the entries of a flow's conflict log, oldest first. It goes on after a damaged line, and fails in the end.
func Conflicts(dataDir, flow string, each func(change.Conflict) error) error {
	var damage error
	for _, name := range []string{olderConflictFile, conflictFile} {
		path := filepath.Join(folder(dataDir, flow), name)
		err := eachLine(path, func(n int, text []byte) error {
			var line conflictLine
			if err := json.Unmarshal(text, &line); line.Version > conflictVersion {
				return fmt.Errorf("%s, line %d: %w", path, n, statefile.ErrNewer)
			} else if err != nil {
				damage = fmt.Errorf("%s, line %d is damaged: %w", path, n, err)
				return nil
			}
			return each(line.Conflict)
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return damage
}

// LatestConflicts returns some of the last entries, oldest first. It reads only the ends of the files, and skips what it cannot read.
func LatestConflicts(dataDir, flow string, most int) (latest []change.Conflict, _ error) {
	const generousLine = 8 << 10
	for _, name := range []string{conflictFile, olderConflictFile} {
		lines, err := tail(filepath.Join(folder(dataDir, flow), name), int64(most+10)*generousLine)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, text := range slices.Backward(lines) {
			if line := (conflictLine{}); len(latest) < most && json.Unmarshal(text, &line) == nil && line.Version <= conflictVersion {
				latest = append(latest, line.Conflict)
			}
		}
	}
	slices.Reverse(latest)
	return latest, nil
}

// tail returns the lines in a file's last bytes.
func tail(path string, size int64) ([][]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	end, err := file.Seek(0, io.SeekEnd)
	data, failure := io.ReadAll(io.NewSectionReader(file, max(end-size, 0), size))
	return slices.Collect(bytes.Lines(data)), errors.Join(err, failure)
}

// eachLine leaves out a last line that is still being written.
func eachLine(path string, each func(n int, text []byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for lines, n := bufio.NewReader(file), 1; ; n++ {
		text, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = each(n, text)
		}
		if err != nil {
			return err
		}
	}
}
