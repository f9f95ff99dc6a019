package wire

import (
	"bytes"
	"io"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// With compression, the stream of packets is cut into frames:
//
//	size as sent u24 | sequence u8 | plain size u24, or 0 if not compressed | bytes
const (
	frameHeaderSize = 7
	minCompressed   = 50
)

var (
	frameBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	zlibWriters  = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}
	zstdEncoder  = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithWindowSize(batchSize), zstd.WithEncoderCRC(false))
	})
)

type frames struct {
	in     io.Reader
	zstd   bool
	seq    byte
	unread []byte
}

// Compress turns on the compression that the capabilities agree on, if any.
func (c *Conn) Compress(capabilities uint32) {
	if capabilities&(mysql.CLIENT_COMPRESS|mysql.CLIENT_ZSTD_COMPRESSION_ALGORITHM) != 0 {
		c.frames = &frames{in: c.in, zstd: capabilities&mysql.CLIENT_COMPRESS == 0}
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
	}
	return n, nil
}

func (f *frames) next() error {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(f.in, header[:]); err != nil {
		return err
	}
	f.seq = header[3] + 1
	size, plainSize := uint24(header[:]), uint24(header[4:])
	var sent bytes.Buffer
	if _, err := io.CopyN(&sent, f.in, int64(size)); err != nil {
		return err
	}
	if plainSize == 0 {
		f.unread = sent.Bytes()
		return nil
	}
	plain, err := f.inflate(&sent, plainSize+1)
	if err != nil || len(plain) != plainSize {
		return ErrMalformed
	}
	f.unread = plain
	return nil
}

func (f *frames) inflate(sent io.Reader, limit int) ([]byte, error) {
	if f.zstd {
		in, err := zstd.NewReader(sent, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(1<<24))
		if err != nil {
			return nil, err
		}
		defer in.Close()
		return io.ReadAll(io.LimitReader(in, int64(limit)))
	}
	in, err := zlib.NewReader(sent)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(in, int64(limit)))
}

func (f *frames) write(to io.Writer, plain []byte) error {
	out := frameBuffers.Get().(*bytes.Buffer)
	defer frameBuffers.Put(out)
	out.Reset()
	out.Grow(frameHeaderSize + len(plain))
	out.Write(make([]byte, frameHeaderSize))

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
