package rowcodec

import (
	"bytes"
	"math/bits"
	"slices"
	"strings"
)

// sameMember allows for MySQL's dictionary, which prints ? for a character beyond utf8mb3.
func sameMember(a, b string) bool {
	if a == b || !strings.Contains(a, "?") && !strings.Contains(b, "?") {
		return a == b
	}
	return slices.EqualFunc([]rune(a), []rune(b), func(x, y rune) bool { return x == y || min(x, y) == '?' && max(x, y) > 0xffff })
}

func (c *Column) appendMembers(dst []byte, n uint64) ([]byte, error) {
	switch {
	case c.Type == Enum && n > uint64(len(c.Members)), c.Type == Set && bits.Len64(n) > len(c.Members):
		return dst, errDamaged
	case c.Type == Enum && n > 0:
		return append(dst, c.Members[n-1]...), nil
	}
	for start := len(dst); n != 0; n &= n - 1 {
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = append(dst, c.Members[bits.TrailingZeros64(n)]...)
	}
	return dst, nil
}

func (c *Column) findMember(name string) (int, error) {
	found := slices.Index(c.Members, name)
	if found >= 0 && !strings.Contains(name, "?") {
		return found, nil
	}
	alike := func(m string) bool { return sameMember(m, name) }
	if found = slices.IndexFunc(c.Members, alike); found < 0 {
		return 0, refuse([]byte(name), "is not a member of the ENUM or SET")
	} else if slices.ContainsFunc(c.Members[found+1:], alike) {
		return 0, refuse([]byte(name), "may be one of several members, which MySQL's dictionary prints alike")
	}
	return found, nil
}

func (c *Column) packMembers(text []byte) ([]byte, error) {
	var n uint64
	if c.Type == Enum {
		if i, err := c.findMember(string(text)); err == nil {
			n = uint64(i + 1)
		} else if len(text) > 0 { // the empty text is the error value
			return nil, err
		}
	} else if len(text) > 0 {
		for name := range bytes.SplitSeq(text, []byte(",")) {
			i, err := c.findMember(string(name))
			if err != nil {
				return nil, err
			}
			n |= 1 << i
		}
	}
	return packLittle(n, c.Size), nil
}

// convertMembers goes by member, since text does not tell an empty member from none.
func (c *Column) convertMembers(n uint64, from *Column) ([]byte, error) {
	if _, err := from.appendMembers(nil, n); err != nil {
		return nil, err
	} else if n == 0 || len(c.Members) >= len(from.Members) && slices.EqualFunc(c.Members[:len(from.Members)], from.Members, sameMember) {
		return packLittle(n, c.Size), nil
	} else if c.Type == Enum {
		i, err := c.findMember(from.Members[n-1])
		return packLittle(uint64(i+1), c.Size), err
	}
	var set uint64
	for ; n != 0; n &= n - 1 {
		i, err := c.findMember(from.Members[bits.TrailingZeros64(n)])
		if err != nil {
			return nil, err
		}
		set |= 1 << i
	}
	return packLittle(set, c.Size), nil
}
