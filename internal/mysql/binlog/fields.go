package binlog

import (
	"bytes"
	"math/bits"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Fields reads MySQL's encodings from the front of Rest, which is part of an event or of a
// packet. Reading past the end yields zeros and sets Short, so that a parser checks once.
type Fields struct {
	Rest  []byte
	Short bool
}

// Bytes reads n bytes, without copying them.
func (f *Fields) Bytes(n uint64) []byte {
	if n > uint64(len(f.Rest)) {
		f.Rest, f.Short = nil, true
		return nil
	}
	b := f.Rest[:n:n]
	f.Rest = f.Rest[n:]
	return b
}

// Fixed reads a little-endian integer of up to 8 bytes.
func (f *Fields) Fixed(n uint64) uint64 {
	if len(f.Rest) >= 8 {
		v := le.Uint64(f.Rest) << (64 - 8*n) >> (64 - 8*n)
		f.Rest = f.Rest[n:]
		return v
	}
	var v uint64
	for i, b := range f.Bytes(n) {
		v |= uint64(b) << (8 * i)
	}
	return v
}

// Packed reads the length-encoded integer of the client protocol.
func (f *Fields) Packed() uint64 {
	switch first := f.Fixed(1); first {
	case 0xfc:
		return f.Fixed(2)
	case 0xfd:
		return f.Fixed(3)
	case 0xfe:
		return f.Fixed(8)
	default:
		return first
	}
}

// Counted reads bytes that follow their Packed length.
func (f *Fields) Counted() []byte { return f.Bytes(f.Packed()) }

// Terminated reads up to a NUL or the end.
func (f *Fields) Terminated() string {
	var text []byte
	text, f.Rest, _ = bytes.Cut(f.Rest, []byte{0})
	return string(text)
}

func packedSize(v uint64) int {
	switch {
	case v < 251:
		return 1
	case v < 1<<16:
		return 3
	case v < 1<<24:
		return 4
	default:
		return 9
	}
}

func appendPacked(dst []byte, v uint64) []byte { return mysql.AppendLengthEncodedInteger(dst, v) }

// varint reads the integer of MySQL 8.3's serialization library: the trailing
// one bits of the first byte count the bytes that follow.
func (f *Fields) varint() uint64 {
	if len(f.Rest) == 0 {
		f.Short = true
		return 0
	}
	n := uint64(bits.TrailingZeros8(^f.Rest[0])) + 1
	if n == 9 {
		f.Bytes(1)
		return f.Fixed(8)
	}
	return f.Fixed(n) >> n
}

// signed reads a varint whose lowest bit is the sign.
func (f *Fields) signed() int64 {
	v := f.varint()
	return int64(v>>1) ^ -int64(v&1)
}

func varintSize(v uint64) int { return min((bits.Len64(v|1)+6)/7, 9) }

func appendVarint(dst []byte, v uint64) []byte {
	n := varintSize(v)
	if n == 9 {
		return le.AppendUint64(append(dst, 0xff), v)
	}
	return le.AppendUint64(dst, v<<n|(1<<(n-1)-1))[:len(dst)+n]
}

func appendSigned(dst []byte, v int64) []byte { return appendVarint(dst, uint64(v<<1^v>>63)) }
