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
	FlagInUse = 0x01
	// FlagThreadSpecific marks a statement whose session has used a temporary table since its client last sent one.
	FlagThreadSpecific = 0x04
	FlagNoUse          = 0x08 // the query needs no default database
	FlagArtificial     = 0x20
	FlagIgnorable      = 0x80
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
