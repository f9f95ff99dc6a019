package simulation

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/storage"
)

// served is all that readers have ever been given. One goroutine at a time has it.
type served struct {
	files [][]byte
	// purged is how many files a purge may have taken.
	purged int
}

func fileName(i int) string { return binlog.FileName(storage.BaseName, i+1) }

// oldest returns the first file of a log that has just been opened, which must reach as far as was served.
func (v *served) oldest(log *storage.Log) (first int, err error) {
	files := log.Files()
	if len(files) > 0 {
		_, first, _ = binlog.SplitFileName(files[0].Name)
		first--
	}
	if first > v.purged {
		return 0, fmt.Errorf("served bytes are lost: the log starts at %s", fileName(first))
	}
	for i := first; i < len(v.files); i++ {
		if i-first >= len(files) || files[i-first].Size < int64(len(v.files[i])) {
			return 0, fmt.Errorf("served bytes are lost: %s had %d, and the log is now %v", fileName(i), len(v.files[i]), files)
		}
	}
	return first, nil
}

// cursor reads a log from its oldest file, and keeps its file open throughout.
type cursor struct {
	*served
	log          *storage.Log
	file, offset int
	reader       *storage.Reader
}

// catchUp reads all that is published, and compares it with what was served before.
func (c *cursor) catchUp() (err error) {
	for len(c.log.Files()) > 0 {
		if c.reader == nil {
			if c.reader, err = c.log.OpenFile(fileName(c.file)); err != nil {
				return err
			}
		}
		size, closed := c.reader.Size()
		if int(size) < c.offset {
			return fmt.Errorf("served bytes are lost: %s has shrunk from %d to %d", fileName(c.file), c.offset, size)
		}
		if data := make([]byte, int(size)-c.offset); len(data) > 0 {
			if _, err := c.reader.ReadAt(data, int64(c.offset)); err != nil {
				return err
			}
			if c.file == len(c.files) {
				c.files = append(c.files, nil)
			}
			known := c.files[c.file][c.offset:]
			if !bytes.HasPrefix(data, known) {
				return fmt.Errorf("served bytes have changed: in %s, after %d", fileName(c.file), c.offset)
			}
			c.files[c.file], c.offset = append(c.files[c.file], data[len(known):]...), int(size)
		}
		if !closed {
			break
		}
		c.close()
		c.file, c.offset = c.file+1, 0
	}
	return nil
}

func (c *cursor) close() {
	if c.reader != nil {
		_ = c.reader.Close() // it was only read
		c.reader = nil
	}
}

// follow reads the log for as long as its process lives, and purges some of what it has read.
func (s *schedule) follow(ctx context.Context, log *storage.Log) {
	first, err := s.served.oldest(log)
	if err != nil {
		s.fail(err)
		return
	}
	c := &cursor{served: &s.served, log: log, file: first}
	defer c.close()
	for {
		_, changed := log.Tail()
		_, executed := log.Head()
		if err := c.catchUp(); err != nil {
			s.tolerate("reading", err)
			if !pause.For(ctx, retryAfter) {
				return
			}
			continue
		}
		s.read.Store(executed.Count())
		if i := slices.IndexFunc(s.purges, func(before int) bool { return first < before && before <= c.file }); i >= 0 {
			s.served.purged = max(s.served.purged, s.purges[i])
			if err := log.Purge(fileName(s.purges[i])); err == nil {
				s.notes.count(purged)
			}
			first = s.purges[i]
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
