package record

import (
	"errors"
	"io"
)

const blockSize = 128 << 10

// Reader splits a queue's bytes into records.
type Reader struct {
	in      io.Reader
	buf     []byte
	read, n int // buf[read:n] is not yet returned
	record  Record
}

// NewReader reads from in, whose Read returns 0 or io.EOF when it has nothing.
func NewReader(in io.Reader) *Reader { return &Reader{in: in} }

// Next returns the next record, or nil if it has not arrived whole. The record
// is valid until the next call.
func (r *Reader) Next() (*Record, error) {
	for {
		size := HeaderSize
		if r.n-r.read >= HeaderSize {
			if size = int(le.Uint32(r.buf[r.read:])); size < HeaderSize {
				return nil, errDamaged
			}
			if r.n-r.read >= size {
				r.read += size
				return &r.record, r.record.parse(r.buf[r.read-size : r.read])
			}
		}
		rest := r.buf[r.read:r.n]
		if len(r.buf) < size+blockSize {
			// A whole block always fits, so that none is fetched from disk twice.
			r.buf = make([]byte, size+size/4+blockSize+4<<10)
		}
		r.read, r.n = 0, copy(r.buf, rest)
		n, err := r.in.Read(r.buf[r.n:])
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		r.n += n
		if n == 0 {
			return nil, nil
		}
	}
}
