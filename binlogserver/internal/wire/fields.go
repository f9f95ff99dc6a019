package wire

import (
	"bytes"
	"encoding/binary"

	"github.com/go-mysql-org/go-mysql/mysql"
)

var le = binary.LittleEndian

// fields takes a payload apart. Past the end it yields zeros and sets short.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) bytes(n uint64) []byte {
	if n > uint64(len(f.rest)) {
		f.rest, f.short = nil, true
		return nil
	}
	b := f.rest[:n:n]
	f.rest = f.rest[n:]
	return b
}

func (f *fields) fixed(size uint64) uint64 { return mysql.FixedLengthInt(f.bytes(size)) }

// packed reads a length-encoded integer.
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

func (f *fields) counted() []byte { return f.bytes(f.packed()) }

// terminated reads up to a NUL or the end.
func (f *fields) terminated() string {
	var text []byte
	text, f.rest, _ = bytes.Cut(f.rest, []byte{0})
	return string(text)
}

func (f *fields) err() error {
	if f.short {
		return ErrMalformed
	}
	return nil
}

func appendCounted[T string | []byte](dst []byte, text T) []byte {
	return append(mysql.AppendLengthEncodedInteger(dst, uint64(len(text))), text...)
}
