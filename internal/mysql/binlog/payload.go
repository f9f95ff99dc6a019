package binlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Fields of a payload's header, and its compression types.
const (
	payloadEnd         = 0
	payloadCompression = 2

	compressionZstd = 0
	compressionNone = 255
)

// Unpacker reads the events in compressed transactions, one at a time.
// The zero value is ready for use.
type Unpacker struct {
	packed  bytes.Reader
	zstd    *zstd.Decoder
	scanner *Scanner
	event   []byte
}

// Unpack calls visit with each event in a payload, given a checksum.
func (u *Unpacker) Unpack(payload Event, visit func(Event) error) error {
	in := Fields{Rest: payload.Body()}
	compression := uint64(compressionNone)
	for field := in.Packed(); field != payloadEnd; field = in.Packed() {
		value := Fields{Rest: in.Counted()}
		if field == payloadCompression {
			compression = value.Packed()
		}
	}
	if in.Short || compression != compressionZstd && compression != compressionNone {
		return malformed(TypePayload)
	}
	if u.zstd == nil {
		// With a concurrency of 1 the decoder starts no goroutine, so it needs no closing.
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		u.zstd, u.scanner = decoder, NewScanner(nil, 32<<10)
	}
	defer u.release()
	u.packed.Reset(in.Rest)
	u.scanner.Reset(&u.packed)
	if compression == compressionZstd {
		if err := u.zstd.Reset(&u.packed); err != nil {
			return err
		}
		u.scanner.Reset(u.zstd)
	}
	for first := true; ; first = false {
		bare, err := u.scanner.Next()
		if errors.Is(err, io.EOF) && !first {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w: %v", malformed(TypePayload), err.Error())
		}
		u.event = AddChecksum(u.event[:0], bare)
		if err := visit(u.event); err != nil {
			return err
		}
	}
}

// release lets go of what a large payload made the unpacker hold.
func (u *Unpacker) release() {
	u.packed.Reset(nil)
	u.scanner.Reset(nil)
	if cap(u.event) > 1<<20 {
		u.event = nil
	}
}
