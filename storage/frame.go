package storage

import (
	"encoding/binary"
	"hash/crc32"
)

// A frame guards a record of the journal or of an index:
//
//	length u32 | CRC32 of the payload | CRC32 of those 8 bytes | payload
const frameHeaderSize = 12

var le = binary.LittleEndian

// openFrame reserves a frame's header at the end of dst.
func openFrame(dst []byte) []byte { return append(dst, make([]byte, frameHeaderSize)...) }

// sealFrame fills in the header of the frame that takes up all of b.
func sealFrame(b []byte) {
	le.PutUint32(b, uint32(len(b)-frameHeaderSize))
	le.PutUint32(b[4:], crc32.ChecksumIEEE(b[frameHeaderSize:]))
	le.PutUint32(b[8:], crc32.ChecksumIEEE(b[:8]))
}

// frameSize returns the whole length of the frame whose header starts b.
func frameSize(b []byte) (int, bool) {
	if len(b) < frameHeaderSize || le.Uint32(b[8:]) != crc32.ChecksumIEEE(b[:8]) {
		return 0, false
	}
	return frameHeaderSize + int(le.Uint32(b)), true
}

// cutFrame splits off the intact frame with which b starts.
func cutFrame(b []byte) (payload, rest []byte, ok bool) {
	size, ok := frameSize(b)
	if !ok || size > len(b) || le.Uint32(b[4:]) != crc32.ChecksumIEEE(b[frameHeaderSize:size]) {
		return nil, b, false
	}
	return b[frameHeaderSize:size], b[size:], true
}
