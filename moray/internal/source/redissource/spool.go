package redissource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/binweave/binweave/internal/pause"
)

const (
	segmentSize = 64 << 20
	// maxBacklog is where reading from the server pauses, which the server ends once its own buffer is full.
	maxBacklog = 16 << 30
	idleEvery  = 200 * time.Millisecond
)

// spool is a pipe through files without names. Redis drops a replica that reads
// slowly, so the stream is taken as it comes, whatever the target's pace.
type spool struct {
	dir string
	// idle is called by Read before it waits, and again every so often.
	idle func() error

	mu            pause.Cond
	files         []*os.File
	written, read int64
	failure       error
}

func newSpool(dir string) *spool {
	return &spool{dir: dir, idle: func() error { return nil }}
}

func (s *spool) backlog() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.written - s.read
}

// fill copies until that fails, which Read reports after all that came before.
func (s *spool) fill(ctx context.Context, from io.Reader) {
	var file *os.File
	var err error
	for buffer := make([]byte, 256<<10); err == nil; {
		if err = s.mu.WaitUntil(ctx, func() (bool, error) { return s.written-s.read <= maxBacklog, nil }); err != nil {
			break
		}
		if s.written%segmentSize == 0 && file == nil {
			if file, err = s.grow(); err != nil {
				break
			}
		}
		var n int
		n, err = from.Read(buffer[:min(int64(len(buffer)), segmentSize-s.written%segmentSize)])
		if _, failure := file.Write(buffer[:n]); failure != nil {
			n, err = 0, fmt.Errorf("keeping the stream: %w; make room in data_dir", failure)
		}
		s.mu.Update(func() { s.written += int64(n) })
		if n > 0 && s.written%segmentSize == 0 {
			file = nil
		}
	}
	s.mu.Update(func() { s.failure = err })
}

func (s *spool) grow() (*os.File, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(s.dir, "redis-")
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = append(s.files, file)
	return file, os.Remove(file.Name())
}

func (s *spool) Read(p []byte) (int, error) {
	for {
		s.mu.Lock()
		files, ready, failure := s.files, s.written-s.read, s.failure
		s.mu.Unlock()
		if ready > 0 {
			return s.take(files[0], p[:min(int64(len(p)), ready, segmentSize-s.read%segmentSize)])
		} else if err := s.idle(); err != nil {
			return 0, err
		} else if errors.Is(failure, io.EOF) {
			return 0, errors.New("the server has closed the connection")
		} else if failure != nil {
			return 0, failure
		}
		ctx, cancel := context.WithTimeout(context.Background(), idleEvery)
		_ = s.mu.WaitUntil(ctx, func() (bool, error) { return s.written > s.read, s.failure }) // the next round tells why it has ended
		cancel()
	}
}

func (s *spool) take(file *os.File, p []byte) (int, error) {
	n, err := file.ReadAt(p, s.read%segmentSize)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read += int64(n)
	if n > 0 && s.read%segmentSize == 0 {
		s.files, err = s.files[1:], file.Close()
	}
	s.mu.Broadcast()
	return n, err
}

// close comes after fill has returned.
func (s *spool) close() {
	for _, file := range s.files {
		_ = file.Close() // nothing is to be kept
	}
}
