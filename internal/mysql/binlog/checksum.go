package binlog

import (
	"hash/crc32"
	"sync"
)

// Checksum returns the CRC32 that the event carries.
func (e Event) Checksum() uint32 { return le.Uint32(e[len(e)-ChecksumSize:]) }

// Intact reports whether the event's bytes match its checksum.
func (e Event) Intact() bool {
	n := len(e) - ChecksumSize
	return n >= HeaderSize && crc32.ChecksumIEEE(e[:n]) == le.Uint32(e[n:])
}

// IntactRun returns the length of all the whole events with which b starts, or
// 0 if one is not Intact. It changes b while it runs.
//
// A CRC is slow to start and to finish, so one pass checks them all. After an
// event and its true checksum, the CRC is always the same residue. Folding that
// into the next four bytes starts it afresh, and any error is carried to the end.
func IntactRun(b []byte) int {
	const residue = 0x2144df1c
	fold := func() (n int) {
		for e := FirstOf(b); len(e) >= HeaderSize+ChecksumSize; e = FirstOf(b[n:]) {
			if n > 0 {
				le.PutUint32(e, le.Uint32(e)^residue)
			}
			n += len(e)
		}
		return n
	}
	sum := crc32.ChecksumIEEE(b[:fold()])
	if n := fold(); sum == residue {
		return n
	}
	return 0
}

// Seal makes the event's size, end position and checksum true. An end of 0
// marks an event that lies in no file.
func (e Event) Seal(end int64) {
	n := len(e) - ChecksumSize
	le.PutUint32(e[9:], uint32(len(e)))
	le.PutUint32(e[13:], uint32(end))
	le.PutUint32(e[n:], crc32.ChecksumIEEE(e[:n]))
}

// AddChecksum appends bare, an event without a checksum, to dst and gives it one.
func AddChecksum(dst []byte, bare Event) []byte {
	start := len(dst)
	dst = append(append(dst, bare...), 0, 0, 0, 0)
	Event(dst[start:]).Seal(int64(bare.LogPos()))
	return dst
}

// Place changes the end position of a sealed event.
func (e Event) Place(end int64) { e.patch(13, uint32(end)) }

// patch changes four bytes, and the checksum by just what that change does to
// it. This reads no other byte, and so a damaged event stays recognisable.
//
// A CRC is linear: the difference, taken as a polynomial, is multiplied by x
// once for each bit from its start to the checksum.
func (e Event) patch(at int, value uint32) {
	change := le.Uint32(e[at:]) ^ value
	if change == 0 {
		return
	}
	le.PutUint32(e[at:], value)
	n, table := len(e)-ChecksumSize, powers()
	for place, bytes := 0, n-at; bytes > 0; place, bytes = place+1, bytes>>powerBits {
		change = multiply(change, table[place][bytes%(1<<powerBits)])
	}
	le.PutUint32(e[n:], le.Uint32(e[n:])^change)
}

const powerBits = 11

// powers holds x to the number of bits in i<<(powerBits*place) bytes, at [place][i].
var powers = sync.OnceValue(func() *[3][1 << powerBits]uint32 {
	const one = 1 << 31 // the bits of this CRC run backwards
	var table [3][1 << powerBits]uint32
	step := uint32(one >> 8)
	for place := range table {
		power := uint32(one)
		for i := range table[place] {
			table[place][i], power = power, multiply(power, step)
		}
		step = power
	}
	return &table
})

// multiply multiplies two polynomials modulo that of the CRC. An integer
// product of every fourth bit leaves room for its carries, which are masked off.
func multiply(a, b uint32) uint32 {
	const m = 0x1111111111111111
	a0, a1, a2, a3 := uint64(a)&m, uint64(a)&(m<<1), uint64(a)&(m<<2), uint64(a)&(m<<3)
	b0, b1, b2, b3 := uint64(b)&m, uint64(b)&(m<<1), uint64(b)&(m<<2), uint64(b)&(m<<3)
	product := (a0*b0^a1*b3^a2*b2^a3*b1)&m | (a0*b1^a1*b0^a2*b3^a3*b2)&(m<<1) |
		(a0*b2^a1*b1^a2*b0^a3*b3)&(m<<2) | (a0*b3^a1*b2^a2*b1^a3*b0)&(m<<3)
	excess, table := uint32(product<<1), crc32.IEEETable
	for range 4 {
		excess = table[byte(excess)] ^ excess>>8
	}
	return uint32(product>>31) ^ excess
}
