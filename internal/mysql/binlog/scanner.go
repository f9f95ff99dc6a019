package binlog

import (
	"errors"
	"fmt"
	"io"
)

// Scanner splits a byte stream into events. It verifies lengths and, if asked, checksums.
// Its memory is one buffer, which grows only while a larger event is in it.
type Scanner struct {
	in      io.Reader
	usual   []byte
	buf     []byte
	read, n int // buf[read:n] is not yet returned
	// The events before buf[intact] are verified. Up to buf[tried], that has failed.
	intact, tried int
}

// NewScanner reads from in, which stands at the start of an event, in blocks
// of the given size.
func NewScanner(in io.Reader, blockSize int) *Scanner {
	buf := make([]byte, max(blockSize, HeaderSize))
	return &Scanner{in: in, usual: buf, buf: buf}
}

// Reset drops what is buffered and turns to another stream.
func (s *Scanner) Reset(in io.Reader) { *s = Scanner{in: in, usual: s.usual, buf: s.usual} }

// Next returns the next event, which is valid until the next call. It returns
// io.EOF at the end of the stream and io.ErrUnexpectedEOF if that lies inside
// an event. After either it may be called again, to follow a growing file.
func (s *Scanner) Next() (Event, error) {
	if s.n-s.read < HeaderSize {
		if err := s.fill(HeaderSize); err != nil {
			return nil, err
		}
	}
	size := Event(s.buf[s.read:]).Size()
	if size < HeaderSize || size > MaxEventSize {
		return nil, fmt.Errorf("%w: its header gives a length of %d bytes", ErrMalformed, size)
	}
	if s.n-s.read < size {
		if err := s.fill(size); err != nil {
			return nil, err
		}
	}
	s.read += size
	return s.buf[s.read-size : s.read : s.read], nil
}

// Intact is e.Intact for the event that Next has just returned. It verifies
// all that is buffered in one pass.
func (s *Scanner) Intact(e Event) bool {
	if s.read > s.intact && s.read > s.tried {
		start := s.read - len(e)
		if s.intact = start + IntactRun(s.buf[start:s.n]); s.intact == start {
			s.tried = s.n
		}
	}
	return len(e) <= s.read && s.read <= s.intact || e.Intact()
}

// fill reads until need bytes are buffered.
func (s *Scanner) fill(need int) error {
	s.intact, s.tried = 0, 0
	to := s.usual
	if need > len(to) {
		if to = s.buf; need > len(to) {
			to = make([]byte, need)
		}
	}
	if s.read > 0 || len(to) != len(s.buf) {
		s.n = copy(to, s.buf[s.read:s.n])
		s.buf, s.read = to, 0
	}
	// In a grown buffer, reading no further than the event lets it go afterwards.
	n, err := io.ReadAtLeast(s.in, s.buf[s.n:max(need, len(s.usual))], need-s.n)
	s.n += n
	if errors.Is(err, io.EOF) && s.n > 0 {
		return io.ErrUnexpectedEOF
	}
	return err
}

// encryptedMagic opens a file written with binlog_encryption=ON.
const encryptedMagic = "\xfdbin"

// Errors of ReadMagic.
var (
	ErrNotBinlog = errors.New("not a binlog file")
	ErrEncrypted = errors.New("the binlog is encrypted")
)

// ReadMagic reads the first bytes of a file and checks that a binlog follows.
func ReadMagic(in io.Reader) error {
	var magic [len(Magic)]byte
	n, err := io.ReadFull(in, magic[:])
	switch {
	case string(magic[:]) == encryptedMagic:
		return ErrEncrypted
	case string(magic[:n]) != Magic[:n]:
		return ErrNotBinlog
	default:
		return err
	}
}
