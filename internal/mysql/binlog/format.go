package binlog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// FormatVersion is the server version that the global log's files state. It is
// of the oldest long-term release whose layout has all 42 event types.
const (
	FormatVersion       = "8.4.0-binweave"
	formatVersionNumber = 80400
)

// postHeaderSizes gives the fixed part of each event type's body, from type 1.
var postHeaderSizes = [42]byte{
	TypeQuery - 1: 13, TypeRotate - 1: 8, TypeAppendBlock - 1: 4, TypeDeleteFile - 1: 4,
	TypeFormatDescription - 1: 99, TypeBeginLoadQuery - 1: 4, TypeExecuteLoadQuery - 1: 26,
	TypeTableMap - 1: 8, TypeIncident - 1: 2,
	// MySQL 8.4 states 0 for these, but older replicas need the size to read a
	// node that still logs them.
	TypeWriteRowsV1 - 1: 8, TypeUpdateRowsV1 - 1: 8, TypeDeleteRowsV1 - 1: 8,
	TypeWriteRows - 1: 10, TypeUpdateRows - 1: 10, TypeDeleteRows - 1: 10,
	TypeGTID - 1: 42, TypeAnonymousGTID - 1: 42, 36 - 1: 18, TypeViewChange - 1: 52,
	TypePartialUpdateRows - 1: 10, TypePayload - 1: 40,
}

const (
	versionSize   = 50
	checksumCRC32 = 1
)

// AppendFormat appends the global log's format description, for offset at of a
// file. Its creation time is 0, since any other makes replicas drop their
// temporary tables.
func AppendFormat(dst []byte, h Header, at int64) []byte {
	var version [versionSize]byte
	copy(version[:], FormatVersion)
	return AppendEvent(dst, h, TypeFormatDescription, 0, at,
		[]byte{4, 0}, version[:], []byte{0, 0, 0, 0, HeaderSize}, postHeaderSizes[:], []byte{checksumCRC32})
}

// Format is what a format description says of the events after it.
type Format struct {
	Version   string
	ServerID  uint32
	Checksums bool
	// InUse is set in a file that its server has not closed.
	InUse bool
}

// ErrUnsupported marks a log or server that is not MySQL 5.7 or later.
var ErrUnsupported = errors.New("binweave reads only the binlogs of MySQL 5.7 and later")

// ErrChecksum marks an event whose bytes do not match its CRC32.
var ErrChecksum = errors.New("bad checksum")

// ParseFormat reads and verifies a format description.
func ParseFormat(e Event) (Format, error) {
	if e.Type() != TypeFormatDescription || len(e) < HeaderSize+2+versionSize+5+1+ChecksumSize {
		return Format{}, malformed(TypeFormatDescription)
	}
	body := e.Body()
	version, _, _ := bytes.Cut(body[2:2+versionSize], []byte{0})
	f := Format{
		Version:   string(version),
		ServerID:  e.ServerID(),
		Checksums: body[len(body)-1] != 0,
		InUse:     e.Flags()&FlagInUse != 0,
	}
	if err := CheckVersion(f.Version); err != nil {
		return f, err
	}
	// The server clears the in-use flag in place, so the checksum leaves it out.
	closed := slices.Clone(e)
	closed[17] &^= FlagInUse
	if f.Checksums && !closed.Intact() {
		return f, ErrChecksum
	}
	return f, nil
}

// VersionNumber turns a version such as 8.4.2-log into 80402.
func VersionNumber(version string) int {
	var major, minor, patch int
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch) // what is missing counts as 0
	return major*10000 + minor*100 + patch
}

// CheckVersion refuses a server whose binlog binweave cannot read.
func CheckVersion(version string) error {
	if strings.Contains(strings.ToLower(version), "mariadb") {
		return fmt.Errorf("this is MariaDB (%q), whose binlog and GTIDs differ from MySQL's: %w", version, ErrUnsupported)
	}
	if VersionNumber(version) < 50700 {
		return fmt.Errorf("this is version %q: %w", version, ErrUnsupported)
	}
	return nil
}
