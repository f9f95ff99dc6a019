package binlog

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Position is a byte offset in a named binlog file.
type Position struct {
	File   string `json:"file"`
	Offset int64  `json:"offset"`
}

// ParsePosition reads FILE:OFFSET.
func ParsePosition(text string) (Position, error) {
	file, digits, _ := strings.Cut(text, ":")
	file = strings.TrimSpace(file)
	offset, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 63)
	if _, _, ok := SplitFileName(file); err != nil || !ok {
		return Position{}, fmt.Errorf("%q is not a position such as binlog.000042:1874", text)
	}
	return Position{file, int64(offset)}, nil
}

func (p Position) String() string { return p.File + ":" + strconv.FormatInt(p.Offset, 10) }

// Compare orders two positions of one log. Files go by number, since
// binlog.1000000 follows binlog.999999.
func (p Position) Compare(q Position) int {
	if p.File == q.File {
		return cmp.Compare(p.Offset, q.Offset)
	}
	_, m, _ := SplitFileName(p.File)
	_, n, _ := SplitFileName(q.File)
	return cmp.Compare(m, n)
}

// SplitFileName takes a name such as binlog.000042 apart.
func SplitFileName(name string) (base string, number int, ok bool) {
	dot := strings.LastIndexByte(name, '.')
	if dot <= 0 || len(name)-dot <= 6 {
		return "", 0, false
	}
	n, err := strconv.ParseUint(name[dot+1:], 10, 31)
	if err != nil {
		return "", 0, false
	}
	return name[:dot], int(n), true
}

// FileName is the inverse of SplitFileName.
func FileName(base string, number int) string { return fmt.Sprintf("%s.%06d", base, number) }
