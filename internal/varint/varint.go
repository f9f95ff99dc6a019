// Package varint reads and writes the fields of binweave's own records:
// unsigned varints, and byte strings that start with their length.
package varint

import "encoding/binary"

// Append appends one number.
func Append[T ~int | ~int64 | ~uint32 | ~uint64](dst []byte, v T) []byte {
	return binary.AppendUvarint(dst, uint64(v))
}

// AppendBytes appends one byte string.
func AppendBytes[T ~string | ~[]byte](dst []byte, b T) []byte {
	return append(Append(dst, len(b)), b...)
}

// Reader takes fields from the front of Rest. Reading past the end yields
// zeros and sets Short, so that a parser checks once.
type Reader struct {
	Rest  []byte
	Short bool
}

// Uint reads one number.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.Rest)
	if n <= 0 {
		r.Rest, r.Short = nil, true
		return 0
	}
	r.Rest = r.Rest[n:]
	return v
}

// Int reads one number that was appended as a signed one.
func (r *Reader) Int() int64 { return int64(r.Uint()) }

// Bytes reads one byte string, without copying it.
func (r *Reader) Bytes() []byte { return r.Fixed(r.Uint()) }

// Fixed reads n bytes that were appended as they are.
func (r *Reader) Fixed(n uint64) []byte {
	if n > uint64(len(r.Rest)) {
		r.Rest, r.Short = nil, true
		return nil
	}
	b := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return b
}
