// Package binlog reads and writes MySQL binlog events as bytes.
//
//   - It decodes only what is asked for, and never a row.
//   - Parsed values point into the event they came from; nothing is copied.
//   - Malformed bytes give an error, never a panic.
//   - Apart from Scanner and ParseFormat, which meet events as a node wrote
//     them, every function expects and produces events that end in a CRC32.
//
// It imports no other package of binweave.
package binlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// Sizes fixed by binlog version 4.
const (
	// Magic opens every binlog file.
	Magic = "\xfebin"
	// FirstEvent is the offset of a file's format description.
	FirstEvent   = 4
	HeaderSize   = 19
	ChecksumSize = 4
	// MaxEventSize is MySQL's largest max_allowed_packet, plus room for the
	// event's own headers.
	MaxEventSize = 1<<30 + 1<<16
)

// Flags of the event header.
const (
	FlagInUse      = 0x01
	flagNoUse      = 0x08 // the query needs no default database
	FlagArtificial = 0x20
	FlagIgnorable  = 0x80
)

// ErrMalformed marks bytes that are not the event their header announces.
var ErrMalformed = errors.New("malformed event")

var le = binary.LittleEndian

// Event is one whole binlog event, at least HeaderSize long:
//
//	timestamp u32 | type u8 | server id u32 | size u32 | end position u32 | flags u16 | body | CRC32
type Event []byte

// Timestamp is the start of the statement, in seconds since 1970.
func (e Event) Timestamp() uint32 { return le.Uint32(e) }

// Type says what the body holds.
func (e Event) Type() Type { return Type(e[4]) }

// ServerID names the server on which the change was first made.
func (e Event) ServerID() uint32 { return le.Uint32(e[5:]) }

// Size is the length that the header announces. It needs the header alone.
func (e Event) Size() int { return int(le.Uint32(e[9:])) }

// LogPos is the low 32 bits of the offset at which the event ends in its file.
func (e Event) LogPos() uint32 { return le.Uint32(e[13:]) }

// Flags returns the header's flags.
func (e Event) Flags() uint16 { return le.Uint16(e[17:]) }

// Body is what lies between the header and the checksum.
func (e Event) Body() []byte { return e[HeaderSize:max(len(e)-ChecksumSize, HeaderSize)] }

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

// FirstOf returns the event with which b starts, or nil if b holds less.
func FirstOf(b []byte) Event {
	if len(b) < HeaderSize {
		return nil
	}
	size := Event(b).Size()
	if size < HeaderSize || size > len(b) {
		return nil
	}
	return b[:size]
}

// Header is what a new event takes from its maker.
type Header struct {
	Timestamp uint32
	ServerID  uint32
}

// Header returns the time and origin of e, to make related events with.
func (e Event) Header() Header { return Header{e.Timestamp(), e.ServerID()} }

// AppendEvent appends an event whose body is the given parts. The event starts
// at offset at of its file; 0 means that it lies in no file.
func AppendEvent(dst []byte, h Header, t Type, flags uint16, at int64, parts ...[]byte) []byte {
	start := len(dst)
	dst = appendHeader(dst, h, t, flags)
	for _, p := range parts {
		dst = append(dst, p...)
	}
	return finish(dst, start, at)
}

func appendHeader(dst []byte, h Header, t Type, flags uint16) []byte {
	dst = le.AppendUint32(dst, h.Timestamp)
	dst = append(dst, byte(t))
	dst = le.AppendUint32(dst, h.ServerID)
	dst = le.AppendUint64(dst, 0)
	return le.AppendUint16(dst, flags)
}

// finish seals the event that began at dst[start], for offset at of its file.
func finish(dst []byte, start int, at int64) []byte {
	dst = append(dst, 0, 0, 0, 0)
	if at != 0 {
		at += int64(len(dst) - start)
	}
	Event(dst[start:]).Seal(at)
	return dst
}

func malformed(t Type) error { return fmt.Errorf("%w of type %s", ErrMalformed, t) }
