package binlog

// GTIDEvent is the event that opens a transaction, in any of its three types.
// Its exported fields may be changed before Append writes it again; the rest
// of the original is carried over.
type GTIDEvent struct {
	Header
	// GTID is zero for an anonymous transaction.
	GTID GTID
	// LastCommitted and Sequence are the logical clock: a replica may start
	// the transaction once all up to LastCommitted have committed.
	LastCommitted, Sequence int64
	// CommitTime is in microseconds since 1970. MySQL 5.7 gives whole seconds.
	// Append ignores it; Stamp changes it.
	CommitTime int64
	// Length is that of the whole transaction, or 0 for MySQL 5.7. Append ignores it.
	Length int64

	original    int64
	headerFlags uint16
	flags       byte
	tagged      bool
	required    uint64 // tagged: the last field that a reader must understand
	times       []byte // the commit timestamps as encoded; empty for MySQL 5.7
	trailer     []byte // all that follows the length
}

const (
	classicFixedSize = 42
	logicalClock     = 2
	hasOriginalTime  = 1 << 55
)

// Field numbers of a tagged GTID event.
const (
	fieldFlags = iota
	fieldUUID
	fieldNumber
	fieldTag
	fieldLastCommitted
	fieldSequence
	fieldCommitTime
	fieldOriginalTime
	fieldLength
	fieldServerVersion
)

// Parse fills g from e, whose type opens a transaction.
func (g *GTIDEvent) Parse(e Event) error {
	*g = GTIDEvent{Header: e.Header(), headerFlags: e.Flags(), tagged: e.Type() == TypeTaggedGTID}
	var ok bool
	if g.tagged {
		ok = g.parseTagged(e.Body())
	} else {
		ok = g.parseClassic(e.Body())
	}
	if e.Type() == TypeAnonymousGTID {
		g.GTID = GTID{}
	} else if g.GTID.Number < 1 || g.GTID.Number > MaxGTIDNumber {
		ok = false
	}
	if !ok {
		return malformed(e.Type())
	}
	return nil
}

func (g *GTIDEvent) parseClassic(b []byte) bool {
	if len(b) < classicFixedSize || b[25] != logicalClock {
		return false
	}
	g.flags = b[0]
	g.GTID.UUID = UUID(b[1:])
	g.GTID.Number = int64(le.Uint64(b[17:]))
	g.LastCommitted = int64(le.Uint64(b[26:]))
	g.Sequence = int64(le.Uint64(b[34:]))
	b = b[classicFixedSize:]
	if len(b) == 0 {
		g.CommitTime = int64(g.Timestamp) * 1e6
		return true
	}
	in := Fields{Rest: b}
	stamp := in.Fixed(7)
	g.CommitTime = int64(stamp &^ hasOriginalTime)
	g.original = g.CommitTime
	if stamp&hasOriginalTime != 0 {
		g.original = int64(in.Fixed(7))
	}
	g.times = b[:len(b)-len(in.Rest)]
	g.Length = int64(in.Packed())
	g.trailer = in.Rest
	return !in.Short
}

func (g *GTIDEvent) parseTagged(b []byte) bool {
	in := Fields{Rest: b}
	ok := in.varint() == 1 && in.varint() == uint64(len(b))
	g.required = in.varint()
	expect := func(field uint64) { ok = in.varint() == field && ok }

	expect(fieldFlags)
	g.flags = byte(in.varint())
	expect(fieldUUID)
	for i := range g.GTID.UUID {
		g.GTID.UUID[i] = byte(in.varint())
	}
	expect(fieldNumber)
	g.GTID.Number = in.signed()
	expect(fieldTag)
	g.GTID.Tag = string(in.Bytes(in.varint()))
	expect(fieldLastCommitted)
	g.LastCommitted = in.signed()
	expect(fieldSequence)
	g.Sequence = in.signed()

	times := in.Rest
	expect(fieldCommitTime)
	g.CommitTime = int64(in.varint())
	g.original = g.CommitTime
	if peek := in; peek.varint() == fieldOriginalTime {
		g.original = int64(peek.varint())
		in = peek
	}
	g.times = times[:len(times)-len(in.Rest)]
	expect(fieldLength)
	g.Length = int64(in.varint())
	g.trailer = in.Rest
	return ok && !in.Short && (g.GTID.Tag == "" || tagPattern.MatchString(g.GTID.Tag))
}

// Append writes the event for offset at of a file, as the start of a
// transaction whose other events take bodySize bytes. It needs a GTID.
func (g *GTIDEvent) Append(dst []byte, at, bodySize int64) []byte {
	start := len(dst)
	if g.tagged {
		return finish(g.appendTagged(dst, uint64(bodySize)), start, at)
	}
	if g.GTID.Tag != "" { // the classic layout has no room for a tag
		tagged := *g
		tagged.times = appendVarint(appendVarint(nil, fieldCommitTime), uint64(g.CommitTime))
		tagged.trailer = appendVarint(appendVarint(nil, fieldServerVersion), formatVersionNumber)
		return finish(tagged.appendTagged(dst, uint64(bodySize)), start, at)
	}
	dst = appendHeader(dst, g.Header, TypeGTID, g.headerFlags)
	dst = append(append(dst, g.flags), g.GTID.UUID[:]...)
	dst = append(le.AppendUint64(dst, uint64(g.GTID.Number)), logicalClock)
	dst = le.AppendUint64(le.AppendUint64(dst, uint64(g.LastCommitted)), uint64(g.Sequence))
	if len(g.times) > 0 {
		dst = append(dst, g.times...)
		others := uint64(bodySize) + uint64(len(dst)-start+len(g.trailer)+ChecksumSize)
		// The length counts its own encoding.
		width := 1
		for packedSize(others+uint64(width)) > width {
			width = packedSize(others + uint64(width))
		}
		dst = append(appendPacked(dst, others+uint64(width)), g.trailer...)
	}
	return finish(dst, start, at)
}

func (g *GTIDEvent) appendTagged(dst []byte, bodySize uint64) []byte {
	var space [160]byte
	b := appendVarint(space[:0], g.required)
	b = appendVarint(appendVarint(b, fieldFlags), uint64(g.flags))
	b = appendVarint(b, fieldUUID)
	for _, c := range g.GTID.UUID {
		b = appendVarint(b, uint64(c))
	}
	b = appendSigned(appendVarint(b, fieldNumber), g.GTID.Number)
	b = append(appendVarint(appendVarint(b, fieldTag), uint64(len(g.GTID.Tag))), g.GTID.Tag...)
	b = appendSigned(appendVarint(b, fieldLastCommitted), g.LastCommitted)
	b = appendSigned(appendVarint(b, fieldSequence), g.Sequence)
	b = appendVarint(append(b, g.times...), fieldLength)

	// The message's size and the transaction's length both count both encodings.
	var size, length uint64
	for {
		next := uint64(1 + varintSize(size) + len(b) + varintSize(length) + len(g.trailer))
		if next == size {
			break
		}
		size, length = next, HeaderSize+next+ChecksumSize+bodySize
	}
	dst = appendHeader(dst, g.Header, TypeTaggedGTID, g.headerFlags)
	dst = append(appendVarint(appendVarint(dst, 1), size), b...)
	return append(appendVarint(dst, length), g.trailer...)
}

// Stamp gives a new event the layout of MySQL 8.0 and a commit time in microseconds.
func (g *GTIDEvent) Stamp(commitTime int64) {
	g.Timestamp, g.CommitTime, g.original = uint32(commitTime/1e6), commitTime, commitTime
	g.tagged, g.required = false, 0
	g.times = le.AppendUint64(nil, uint64(commitTime))[:7]
	g.trailer = le.AppendUint32(nil, formatVersionNumber)
}

// OriginalTime is when the server that first wrote the transaction committed
// it, in microseconds. Replication keeps it. It is 0 if MySQL 5.7 has logged it.
func (g *GTIDEvent) OriginalTime() int64 { return g.original }

// FirstCommit is when the transaction was committed on the server that first wrote it, in
// microseconds. CommitTime is later if this binlog is that of a replica. exact is false if
// MySQL 5.7 has logged it on the way: only the event's whole second is then known.
func (g *GTIDEvent) FirstCommit() (micros int64, exact bool) {
	if original := g.OriginalTime(); original != 0 {
		return original, true
	}
	return int64(g.Timestamp) * 1e6, false
}

// AllowStatements marks a transaction that may hold statements, which mysqlbinlog shows as rbr_only=no. An applier
// runs any other in READ COMMITTED, and stops with error 13117 if a statement leaves that level in force.
func (g *GTIDEvent) AllowStatements() { g.flags |= 1 }
