package binlog

import "math/bits"

// fields reads MySQL's integer encodings from an event's body. Reading past
// the end yields zeros and sets short, so that a parser checks once.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) bytes(n uint64) []byte {
	if n > uint64(len(f.rest)) {
		f.rest, f.short = nil, true
		return nil
	}
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

// fixed reads a little-endian integer of up to 8 bytes.
func (f *fields) fixed(n uint64) uint64 {
	if len(f.rest) >= 8 {
		v := le.Uint64(f.rest) << (64 - 8*n) >> (64 - 8*n)
		f.rest = f.rest[n:]
		return v
	}
	var v uint64
	for i, b := range f.bytes(n) {
		v |= uint64(b) << (8 * i)
	}
	return v
}

// packed reads the length-encoded integer of the client protocol.
func (f *fields) packed() uint64 {
	switch first := f.fixed(1); first {
	case 0xfc:
		return f.fixed(2)
	case 0xfd:
		return f.fixed(3)
	case 0xfe:
		return f.fixed(8)
	default:
		return first
	}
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

func appendPacked(dst []byte, v uint64) []byte {
	switch packedSize(v) {
	case 1:
		return append(dst, byte(v))
	case 3:
		return append(dst, 0xfc, byte(v), byte(v>>8))
	case 4:
		return append(dst, 0xfd, byte(v), byte(v>>8), byte(v>>16))
	default:
		return le.AppendUint64(append(dst, 0xfe), v)
	}
}

// varint reads the integer of MySQL 8.3's serialization library: the trailing
// one bits of the first byte count the bytes that follow.
func (f *fields) varint() uint64 {
	if len(f.rest) == 0 {
		f.short = true
		return 0
	}
	n := uint64(bits.TrailingZeros8(^f.rest[0])) + 1
	if n == 9 {
		f.bytes(1)
		return f.fixed(8)
	}
	return f.fixed(n) >> n
}

// signed reads a varint whose lowest bit is the sign.
func (f *fields) signed() int64 {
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
