package redissource

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// maxValue is twice the largest string that Redis takes by default.
const maxValue = 1 << 30

var errMalformed = errors.New("this is not what Redis writes")

// reader reads commands, and counts their bytes.
type reader struct {
	*bufio.Reader
	offset int64
	// These are handed out piece by piece, to spare the allocator.
	bytes []byte
	args  [][]byte
}

func newReader(from io.Reader) *reader { return &reader{Reader: bufio.NewReaderSize(from, 256<<10)} }

// line returns one without its end. It is good until the next read.
func (r *reader) line() ([]byte, error) {
	line, err := r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, errMalformed
	} else if err != nil {
		return nil, err
	}
	r.offset += int64(len(line))
	if line = line[:len(line)-1]; len(line) > 0 && line[len(line)-1] == '\r' {
		line = line[:len(line)-1]
	}
	return line, nil
}

func length(line []byte, mark byte) (int, error) {
	if len(line) < 2 || line[0] != mark {
		return 0, errMalformed
	}
	n, err := strconv.Atoi(string(line[1:]))
	if err != nil || n < 0 {
		return 0, errMalformed
	} else if n > maxValue {
		return 0, fmt.Errorf("%w, or else a value is larger than the 1 GiB that Moray carries", errMalformed)
	}
	return n, nil
}

// command returns the next one, past any annotations of an AOF.
func (r *reader) command() ([][]byte, error) {
	line, err := r.line()
	for err == nil && (len(line) == 0 || line[0] == '#') {
		line, err = r.line()
	}
	if err != nil {
		return nil, err
	}
	n, err := length(line, '*')
	if err != nil || n == 0 {
		return nil, errMalformed
	}
	const slab = 512
	if len(r.args) < min(n, slab) {
		r.args = make([][]byte, slab)
	}
	args := r.args[:0:min(n, slab)]
	for r.args = r.args[cap(args):]; len(args) < n && err == nil; {
		var arg []byte
		arg, err = r.argument()
		args = append(args, arg)
	}
	return args, err
}

func (r *reader) argument() ([]byte, error) {
	line, err := r.line()
	if err != nil {
		return nil, err
	}
	n, err := length(line, '$')
	if err != nil {
		return nil, err
	} else if len(r.bytes) < n+2 {
		r.bytes = make([]byte, max(n+2, 16<<10))
	}
	arg := r.bytes[:n+2]
	if _, err := io.ReadFull(r, arg); err != nil {
		return nil, err
	} else if arg[n] != '\r' || arg[n+1] != '\n' {
		return nil, errMalformed
	}
	r.bytes, r.offset = r.bytes[n:], r.offset+int64(n+2)
	return arg[:n:n], nil
}

func send(to io.Writer, command ...string) error {
	b := fmt.Appendf(nil, "*%d\r\n", len(command))
	for _, word := range command {
		b = fmt.Appendf(b, "$%d\r\n%s\r\n", len(word), word)
	}
	_, err := to.Write(b)
	return err
}
