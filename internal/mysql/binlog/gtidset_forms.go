package binlog

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ParseGTIDSet reads a set as MySQL prints it or a person types it: in any
// order and letter case, with repeats, spaces and line breaks. That includes
// the two characters \n, which the mysql client prints in batch mode.
func ParseGTIDSet(text string) (*GTIDSet, error) {
	var runs []run
	for part := range strings.SplitSeq(strings.ReplaceAll(text, `\n`, " "), ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		fields := strings.Split(part, ":")
		uuid, err := ParseUUID(strings.TrimSpace(fields[0]))
		if err != nil {
			return nil, fmt.Errorf("bad GTID set: %w", err)
		}
		runs = append(runs, run{Series: Series{UUID: uuid}})
		for _, field := range fields[1:] {
			field = strings.ToLower(strings.TrimSpace(field))
			if tagPattern.MatchString(field) {
				runs = append(runs, run{Series: Series{uuid, field}})
				continue
			}
			sp, ok := parseSpan(field)
			if !ok {
				return nil, fmt.Errorf("bad GTID set: %q is not a tag, a number from 1 or a range such as 1-5", field)
			}
			runs[len(runs)-1].spans = append(runs[len(runs)-1].spans, sp)
		}
	}
	return setOf(runs), nil
}

func parseSpan(text string) (span, bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(strings.TrimSpace(from), 10, 63)
	last, err2 := strconv.ParseUint(strings.TrimSpace(to), 10, 63)
	sp := span{int64(first), int64(last)}
	return sp, err1 == nil && err2 == nil && sp.valid()
}

func (s span) valid() bool { return 1 <= s.first && s.first <= s.last && s.last <= MaxGTIDNumber }

// String prints the set as MySQL does, but on one line.
func (s *GTIDSet) String() string {
	var b []byte
	for i, r := range s.runs {
		if i == 0 || r.UUID != s.runs[i-1].UUID {
			if i > 0 {
				b = append(b, ',')
			}
			b = append(b, r.UUID.String()...)
		}
		if r.Tag != "" {
			b = append(append(b, ':'), r.Tag...)
		}
		for _, sp := range r.spans {
			b = strconv.AppendInt(append(b, ':'), sp.first, 10)
			if sp.last != sp.first {
				b = strconv.AppendInt(append(b, '-'), sp.last, 10)
			}
		}
	}
	return string(b)
}

// MarshalText implements encoding.TextMarshaler. With a pointer receiver, JSON
// would write a set inside a struct passed by value as {}.
func (s GTIDSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *GTIDSet) UnmarshalText(text []byte) error {
	parsed, err := ParseGTIDSet(string(text))
	if err == nil {
		*s = *parsed
	}
	return err
}

// taggedForm marks, in both outer bytes of the count, the encoding with tags.
const taggedForm = 1<<56 | 1

// Encode appends the form of PREVIOUS_GTIDS and COM_BINLOG_DUMP_GTID. It uses
// the encoding of MySQL 8.3 only if the set has tags.
func (s *GTIDSet) Encode(dst []byte) []byte {
	tagged, count := s.HasTags(), uint64(len(s.runs))
	if tagged {
		count = count<<8 | taggedForm
	}
	dst = le.AppendUint64(dst, count)
	for _, r := range s.runs {
		dst = append(dst, r.UUID[:]...)
		if tagged {
			dst = append(appendVarint(dst, uint64(len(r.Tag))), r.Tag...)
		}
		dst = le.AppendUint64(dst, uint64(len(r.spans)))
		for _, sp := range r.spans {
			dst = le.AppendUint64(le.AppendUint64(dst, uint64(sp.first)), uint64(sp.last+1))
		}
	}
	return dst
}

var errEncodedSet = errors.New("malformed GTID set encoding")

// DecodeGTIDSet is the inverse of Encode.
func DecodeGTIDSet(b []byte) (*GTIDSet, error) {
	in := Fields{Rest: b}
	count := in.Fixed(8)
	tagged := count>>56 == 1
	if tagged {
		count = count << 8 >> 16
	}
	var runs []run
	for ; count > 0 && !in.Short; count-- {
		var r run
		copy(r.UUID[:], in.Bytes(16))
		if tagged {
			if r.Tag = string(in.Bytes(in.varint())); r.Tag != "" && !tagPattern.MatchString(r.Tag) {
				return nil, errEncodedSet
			}
		}
		for n := in.Fixed(8); n > 0; n-- {
			sp := span{int64(in.Fixed(8)), int64(in.Fixed(8) - 1)}
			if !sp.valid() {
				return nil, errEncodedSet
			}
			r.spans = append(r.spans, sp)
		}
		runs = append(runs, r)
	}
	if in.Short || len(in.Rest) > 0 {
		return nil, errEncodedSet
	}
	return setOf(runs), nil
}
