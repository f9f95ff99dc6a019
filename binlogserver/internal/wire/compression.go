package wire

import (
	"bytes"
	"io"
	"runtime"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/binweave/binweave/binlogserver/internal/memory"
)

// With compression, the stream of packets is cut into frames:
//
//	size as sent u24 | sequence u8 | plain size u24, or 0 if not compressed | bytes
const (
	frameHeaderSize = 7
	minCompressed   = 50
	// frameSlack is what a frame may have beyond one command: headers, and the start of the next.
	frameSlack = 32 << 10
)

var (
	// deflating lets as many compress at once as can run, since each takes a zlib writer of about 1 MiB.
	deflating   = make(chan struct{}, runtime.GOMAXPROCS(0))
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxWindow(1<<24), zstd.WithDecodeAllCapLimit(true))
	})
	zlibWriters = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}
	zstdEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithWindowSize(memory.LargeBuffer), zstd.WithEncoderCRC(false))
	})
)

type frames struct {
	in     io.Reader
	zstd   bool
	seq    byte
	unread []byte
	// limit bounds a frame, as sent and as plain bytes, and lease covers both.
	limit int
	lease *memory.Lease
	// refused is set once a frame was too large for either. remaining is its unread bytes.
	refused   bool
	remaining int
}

// Compress turns on the compression that the capabilities agree on, if any.
func (c *Conn) Compress(capabilities uint32) {
	if capabilities&(mysql.CLIENT_COMPRESS|mysql.CLIENT_ZSTD_COMPRESSION_ALGORITHM) != 0 {
		c.frames = &frames{in: c.in, lease: &c.frameLease, zstd: capabilities&mysql.CLIENT_COMPRESS == 0}
	}
}

func (f *frames) Read(b []byte) (int, error) {
	for len(f.unread) == 0 {
		if err := f.next(); err != nil {
			return 0, err
		}
	}
	n := copy(b, f.unread)
	if f.unread = f.unread[n:]; len(f.unread) == 0 {
		f.unread = nil
		f.lease.ShrinkTo(0)
	}
	return n, nil
}

func (f *frames) readHeader() (size, plainSize int, err error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(f.in, header[:]); err != nil {
		return 0, 0, err
	}
	f.seq = header[3] + 1
	return uint24(header[:]), uint24(header[4:]), nil
}

func (f *frames) next() error {
	size, plainSize, err := f.readHeader()
	if err != nil {
		return err
	}
	if max(size, plainSize) > f.limit {
		f.refused, f.remaining = true, size
		return ErrTooLarge
	}
	if f.lease.Resize(size+plainSize) != nil {
		f.refused, f.remaining = true, size
		return errNoMemory
	}
	sent := make([]byte, size)
	if _, err := io.ReadFull(f.in, sent); err != nil {
		return err
	}
	if plainSize == 0 {
		f.unread = sent
		return nil
	}
	plain, err := f.inflate(sent, plainSize)
	if err != nil || len(plain) != plainSize {
		return ErrMalformed
	}
	f.unread = plain
	return nil
}

// skip drops a frame that was refused and all that follow it, until reading fails.
func (f *frames) skip() {
	for size := f.remaining; ; {
		_, err := io.CopyN(io.Discard, f.in, int64(size))
		if err == nil {
			size, _, err = f.readHeader()
		}
		if err != nil {
			return
		}
	}
}

// inflate returns at most one byte more than plainSize.
func (f *frames) inflate(sent []byte, plainSize int) ([]byte, error) {
	if f.zstd {
		decoder, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		return decoder.DecodeAll(sent, make([]byte, 0, plainSize+1))
	}
	in, err := zlib.NewReader(bytes.NewReader(sent))
	if err != nil {
		return nil, err
	}
	plain := bytes.NewBuffer(make([]byte, 0, plainSize+1+bytes.MinRead)) // so that it never grows
	_, err = plain.ReadFrom(io.LimitReader(in, int64(plainSize+1)))
	return plain.Bytes(), err
}

func (f *frames) write(to io.Writer, plain []byte) error {
	buffer := memory.GetBuffer()
	defer memory.PutBuffer(buffer)
	out := bytes.NewBuffer(buffer[:frameHeaderSize])

	plainSize := len(plain)
	if plainSize >= minCompressed {
		if err := f.deflate(out, plain); err != nil {
			return err
		}
	}
	if plainSize < minCompressed || out.Len()-frameHeaderSize >= plainSize {
		out.Truncate(frameHeaderSize)
		out.Write(plain)
		plainSize = 0
	}
	frame := out.Bytes()
	le.PutUint32(frame, uint32(len(frame)-frameHeaderSize))
	le.PutUint32(frame[3:], uint32(f.seq)|uint32(plainSize)<<8)
	f.seq++
	_, err := to.Write(frame)
	return err
}

func (f *frames) deflate(out *bytes.Buffer, plain []byte) error {
	deflating <- struct{}{}
	defer func() { <-deflating }()
	if f.zstd {
		encoder, err := zstdEncoder()
		if err == nil {
			out.Write(encoder.EncodeAll(plain, out.AvailableBuffer()))
		}
		return err
	}
	w := zlibWriters.Get().(*zlib.Writer)
	defer zlibWriters.Put(w)
	w.Reset(out)
	if _, err := w.Write(plain); err != nil {
		return err
	}
	return w.Close()
}
