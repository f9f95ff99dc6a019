package binlog

// The events that lie between transactions.

// AppendRotate appends a rotation to next. With at 0 it is the artificial one
// that tells a dump's client where it is.
func AppendRotate(dst []byte, h Header, at int64, next Position) []byte {
	var flags uint16
	if at == 0 {
		flags = FlagArtificial
	}
	start := len(dst)
	dst = le.AppendUint64(appendHeader(dst, h, TypeRotate, flags), uint64(next.Offset))
	return finish(append(dst, next.File...), start, at)
}

// ParseRotate returns the position that a rotation leads to.
func ParseRotate(e Event) (Position, error) {
	in := Fields{Rest: e.Body()}
	offset := int64(in.Fixed(8))
	if len(in.Rest) == 0 || offset < 0 {
		return Position{}, malformed(TypeRotate)
	}
	return Position{string(in.Rest), offset}, nil
}

// AppendPreviousGTIDs appends the event that says what earlier files hold.
func AppendPreviousGTIDs(dst []byte, h Header, at int64, set *GTIDSet) []byte {
	start := len(dst)
	return finish(set.Encode(appendHeader(dst, h, TypePreviousGTIDs, FlagIgnorable)), start, at)
}

// Fields of a heartbeat of the second version.
const (
	heartbeatEnd = iota
	heartbeatFile
	heartbeatOffset
)

// AppendHeartbeat appends a heartbeat for a dump that has reached at. Only the
// second version can state an offset past 4 GiB.
func AppendHeartbeat(dst []byte, serverID uint32, at Position, v2 bool) []byte {
	start := len(dst)
	if v2 {
		dst = appendHeader(dst, Header{ServerID: serverID}, TypeHeartbeatV2, 0)
		dst = append(appendPacked(append(dst, heartbeatFile), uint64(len(at.File))), at.File...)
		dst = append(dst, heartbeatOffset, byte(packedSize(uint64(at.Offset))))
		dst = append(appendPacked(dst, uint64(at.Offset)), heartbeatEnd)
	} else {
		dst = append(appendHeader(dst, Header{ServerID: serverID}, TypeHeartbeat, 0), at.File...)
	}
	dst = append(dst, 0, 0, 0, 0)
	Event(dst[start:]).Seal(at.Offset)
	return dst
}

// HeartbeatOffset returns the offset that a heartbeat announces to a reader
// that has counted its way to known in the same file.
func HeartbeatOffset(e Event, known int64) int64 {
	if e.Type() == TypeHeartbeatV2 {
		in := Fields{Rest: e.Body()}
		for field := in.Packed(); field != heartbeatEnd; field = in.Packed() {
			value := Fields{Rest: in.Counted()}
			if field == heartbeatOffset {
				return int64(value.Packed())
			}
		}
	}
	offset := known&^(1<<32-1) | int64(e.LogPos())
	if known-offset > 1<<31 {
		offset += 1 << 32 // the 32-bit position has wrapped
	}
	return offset
}
