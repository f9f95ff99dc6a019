package storage

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
)

// A frame guards a record of the journal or of an index:
//
//	length u32 | CRC32 of the payload | CRC32 of those 8 bytes, XOR a salt | payload
//
// The journal salts each frame with its offset, and the indexes use unsalted. So
// an index's frame that a torn commit record quotes cannot pass for a later commit.
const (
	frameHeaderSize = 12
	unsalted        = 0
)

var le = binary.LittleEndian

// openFrame reserves a frame's header at the end of dst.
func openFrame(dst []byte) []byte { return append(dst, make([]byte, frameHeaderSize)...) }

// sealFrame fills in the header of the frame that takes up all of b.
func sealFrame(b []byte, salt int64) {
	le.PutUint32(b, uint32(len(b)-frameHeaderSize))
	le.PutUint32(b[4:], crc32.ChecksumIEEE(b[frameHeaderSize:]))
	le.PutUint32(b[8:], crc32.ChecksumIEEE(b[:8])^uint32(salt))
}

// frameSize returns the whole length of the frame whose header starts b.
func frameSize(b []byte, salt int64) (int, bool) {
	if len(b) < frameHeaderSize || le.Uint32(b[8:]) != crc32.ChecksumIEEE(b[:8])^uint32(salt) {
		return 0, false
	}
	return frameHeaderSize + int(le.Uint32(b)), true
}

// intactFrame returns the payload of the frame with which b starts, if it is whole.
func intactFrame(b []byte, salt int64) (payload []byte, ok bool) {
	size, ok := frameSize(b, salt)
	if !ok || size > len(b) || le.Uint32(b[4:]) != crc32.ChecksumIEEE(b[frameHeaderSize:size]) {
		return nil, false
	}
	return b[frameHeaderSize:size], true
}

var errBadFrame = errors.New("bad frame")

// readFrame reads an index's next frame, whole, into buf.
func readFrame(in *bufio.Reader, buf []byte) ([]byte, error) {
	header, err := in.Peek(frameHeaderSize)
	if err != nil {
		return nil, err
	}
	size, ok := frameSize(header, unsalted)
	if !ok {
		return nil, errBadFrame
	}
	buf = slices.Grow(buf[:0], size)[:size]
	if _, err := io.ReadFull(in, buf); err != nil {
		return nil, err
	}
	if _, ok := intactFrame(buf, unsalted); !ok {
		return nil, errBadFrame
	}
	return buf, nil
}
