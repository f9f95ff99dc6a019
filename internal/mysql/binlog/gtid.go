package binlog

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// MaxGTIDNumber is the highest transaction number that MySQL accepts.
const MaxGTIDNumber = math.MaxInt64 - 1

// UUID identifies a server.
type UUID = uuid.UUID

// ParseUUID reads a UUID in any of the forms that MySQL takes.
func ParseUUID(text string) (UUID, error) {
	var u UUID
	b, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(text, "{} \t\r\n"), "-", ""))
	if err != nil || len(b) != len(u) {
		return u, fmt.Errorf("%q is not a UUID", text)
	}
	return UUID(b), nil
}

// Series is one run of transaction numbers: a UUID and, from MySQL 8.3, a tag.
type Series struct {
	UUID UUID
	Tag  string
}

var tagPattern = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,31}$`)

func (s *Series) compare(o *Series) int {
	be := binary.BigEndian
	if c := cmp.Compare(be.Uint64(s.UUID[:]), be.Uint64(o.UUID[:])); c != 0 {
		return c
	}
	if c := cmp.Compare(be.Uint64(s.UUID[8:]), be.Uint64(o.UUID[8:])); c != 0 {
		return c
	}
	if s.Tag == o.Tag {
		return 0
	}
	return strings.Compare(s.Tag, o.Tag)
}

func (s Series) String() string {
	if s.Tag == "" {
		return s.UUID.String()
	}
	return s.UUID.String() + ":" + s.Tag
}

// GTID names one transaction. The zero value names none.
type GTID struct {
	Series
	Number int64
}

// ParseGTID reads UUID:NUMBER or UUID:TAG:NUMBER.
func ParseGTID(text string) (GTID, error) {
	set, err := ParseGTIDSet(text)
	if err != nil || set.Count() != 1 {
		return GTID{}, fmt.Errorf("%q is not one GTID such as 3e11fa47-71ca-11e1-9e33-c80aa9429562:23", text)
	}
	return GTID{set.runs[0].Series, set.runs[0].spans[0].first}, nil
}

func (g GTID) String() string {
	if g.Number == 0 {
		return ""
	}
	return g.Series.String() + ":" + strconv.FormatInt(g.Number, 10)
}

// MarshalText implements encoding.TextMarshaler.
func (g GTID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (g *GTID) UnmarshalText(text []byte) (err error) {
	*g = GTID{}
	if len(text) > 0 {
		*g, err = ParseGTID(string(text))
	}
	return err
}
