package rowcodec

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
)

// maxDigits is those of the widest DECIMAL.
const maxDigits = 65

var powers = [...]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9}

func littleEndian(b []byte) (n uint64) {
	for i, x := range b {
		n |= uint64(x) << (8 * i)
	}
	return n
}

func bigEndian(b []byte) (n uint64) {
	for _, x := range b {
		n = n<<8 | uint64(x)
	}
	return n
}

func packLittle(n uint64, size int) []byte {
	return binary.LittleEndian.AppendUint64(make([]byte, 0, 8), n)[:size]
}

func appendBig(dst []byte, n uint64, size int) []byte {
	for i := size - 1; i >= 0; i-- {
		dst = append(dst, byte(n>>(8*i)))
	}
	return dst
}

// appendDigits appends n with zeros before it, up to a width.
func appendDigits(dst []byte, n uint64, width int) []byte {
	for ; width > 1 && n < powers[width-1]; width-- {
		dst = append(dst, '0')
	}
	return strconv.AppendUint(dst, n, 10)
}

func cutDigits(text []byte) (digits, rest []byte) {
	n := 0
	for n < len(text) && text[n]-'0' <= 9 {
		n++
	}
	return text[:n], text[n:]
}

// number is a decimal number as written, without the zeros at its ends.
type number struct {
	negative        bool
	whole, fraction []byte
	exponent        int
}

func parseNumber(text []byte) (n number, ok bool) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		n.negative, text = text[0] == '-', text[1:]
	}
	if n.whole, text = cutDigits(text); len(text) > 0 && text[0] == '.' {
		n.fraction, text = cutDigits(text[1:])
	}
	ok = len(n.whole)+len(n.fraction) > 0
	if len(text) > 0 {
		exponent, err := strconv.ParseInt(string(text[1:]), 10, 16)
		n.exponent, ok = int(exponent), ok && text[0]|0x20 == 'e' && err == nil
	}
	n.whole, n.fraction = bytes.TrimLeft(n.whole, "0"), bytes.TrimRight(n.fraction, "0")
	n.negative = n.negative && len(n.whole)+len(n.fraction) > 0
	return n, ok
}

// digit returns the one that stands for 10^place.
func (n *number) digit(place int) uint64 {
	place -= n.exponent
	if place >= 0 && place < len(n.whole) {
		return uint64(n.whole[len(n.whole)-1-place] - '0')
	} else if place < 0 && -place <= len(n.fraction) {
		return uint64(n.fraction[-place-1] - '0')
	}
	return 0
}

// span returns how many digits the number needs before and after the point.
func (n *number) span() (before, after int) {
	if len(n.whole)+len(n.fraction) == 0 {
		return 0, 0
	}
	if before = len(n.whole); before == 0 {
		before = len(bytes.TrimLeft(n.fraction, "0")) - len(n.fraction)
	}
	if after = len(n.fraction); after == 0 {
		after = len(bytes.TrimRight(n.whole, "0")) - len(n.whole)
	}
	return max(before+n.exponent, 0), max(after-n.exponent, 0)
}

func sameNumber(a, b []byte) bool {
	x, _ := parseNumber(a)
	y, _ := parseNumber(b)
	xBefore, xAfter := x.span()
	yBefore, yAfter := y.span()
	same := x.negative == y.negative && xBefore == yBefore && xAfter == yAfter
	for place := -xAfter; same && place < xBefore; place++ {
		same = x.digit(place) == y.digit(place)
	}
	return same
}

func appendInteger(dst, b []byte, unsigned bool) []byte {
	if unsigned {
		return strconv.AppendUint(dst, littleEndian(b), 10)
	}
	spare := 64 - 8*len(b)
	return strconv.AppendInt(dst, int64(littleEndian(b)<<spare)>>spare, 10)
}

func (c *Column) packInteger(text []byte) ([]byte, error) {
	n, ok := parseNumber(text)
	before, after := n.span()
	if !ok || after > 0 {
		return nil, refuse(text, "is not a whole number")
	}
	var u uint64
	for place := before - 1; place >= 0 && ok; place-- {
		d := n.digit(place)
		ok, u = u <= (math.MaxUint64-d)/10, u*10+d
	}
	size, _ := c.width()
	least, most := uint64(0), uint64(math.MaxUint64)>>(64-8*size)
	switch {
	case c.Type == Year:
		if !ok || n.negative || u != 0 && (u < 1901 || u > 2155) {
			return nil, refuse(text, "is not a year from 1901 to 2155")
		}
		return packLittle(max(u, 1900)-1900, 1), nil
	case c.Type == Bit:
		most = math.MaxUint64 >> (64 - c.Size)
	case !c.Unsigned:
		least, most = most/2+1, most/2
	}
	switch {
	case !ok || n.negative && u > least || !n.negative && u > most:
		return nil, refuse(text, "is out of the range %d to %d", int64(-least), most)
	case c.Type == Bit:
		return appendBig(nil, u, size), nil
	case n.negative:
		u = -u
	}
	return packLittle(u, size), nil
}

func unpackFloat(b []byte) float64 {
	if len(b) == 4 {
		return float64(math.Float32frombits(uint32(littleEndian(b))))
	}
	return math.Float64frombits(littleEndian(b))
}

// appendFloat has MySQL's choice of when to use an exponent, and its spelling of one.
func appendFloat(dst []byte, f float64, bits int) ([]byte, error) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return dst, errDamaged
	}
	start := len(dst)
	dst = strconv.AppendFloat(dst, f, 'e', -1, bits)
	e := bytes.LastIndexByte(dst, 'e')
	exponent, _ := strconv.Atoi(string(dst[e+1:]))
	if _, fraction, _ := bytes.Cut(dst[start:e], []byte(".")); exponent >= -15 && (exponent < 15 || len(fraction) > exponent) {
		return strconv.AppendFloat(dst[:start], f, 'f', -1, bits), nil
	}
	return strconv.AppendInt(dst[:e+1], int64(exponent), 10), nil
}

func appendDoubleLiteral(dst []byte, f float64) ([]byte, error) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return dst, errDamaged
	}
	return strconv.AppendFloat(dst, f, 'e', -1, 64), nil
}

func (c *Column) packFloat(text []byte) ([]byte, error) {
	n, ok := parseNumber(text)
	if !ok {
		return nil, refuse(text, "is not a number")
	}
	size, _ := c.width()
	f, err := strconv.ParseFloat(string(text), 8*size)
	if err != nil || f < 0 && c.Unsigned || f == 0 && len(n.whole)+len(n.fraction) > 0 {
		return nil, refuse(text, "is out of the column's range")
	} else if size == 4 {
		return packLittle(uint64(math.Float32bits(float32(f))), 4), nil
	}
	return packLittle(math.Float64bits(f), 8), nil
}

// A DECIMAL is groups of nine digits, counted from the point, each a big-endian
// number. A negative one has all bits inverted, and then the first bit is flipped.

// groupAt returns the digits of the group whose first stands for 10^(top-1).
func groupAt(top, scale int) int {
	if top > 0 {
		return (top-1)%9 + 1
	}
	return min(9, scale+top)
}

func groupBytes(digits int) int { return min((digits+1)/2, 4) }

func packDecimal(text []byte, digits, scale int, unsigned bool) ([]byte, error) {
	n, ok := parseNumber(text)
	switch before, after := n.span(); {
	case !ok:
		return nil, refuse(text, "is not a number")
	case before > digits-scale || n.negative && unsigned:
		return nil, refuse(text, "is out of the range of the DECIMAL(%d,%d)", digits, scale)
	case after > scale:
		return nil, refuse(text, "would be rounded to %d decimals", scale)
	}
	b := make([]byte, 0, digits/2+2)
	for top := digits - scale; top > -scale; {
		width, group := groupAt(top, scale), uint64(0)
		for range width {
			top--
			group = group*10 + n.digit(top)
		}
		if n.negative {
			group = ^group
		}
		b = appendBig(b, group, groupBytes(width))
	}
	b[0] ^= 0x80
	return b, nil
}

func appendDecimal(dst, b []byte, digits, scale int) ([]byte, error) {
	if size, _ := (&Column{Type: Decimal, Size: digits, Scale: scale}).width(); scale > digits || size == 0 || len(b) != size {
		return dst, errDamaged
	}
	negative := b[0]&0x80 == 0
	if negative {
		dst = append(dst, '-')
	}
	start := len(dst)
	for top := digits - scale; top > -scale; {
		width := groupAt(top, scale)
		size := groupBytes(width)
		group := bigEndian(b[:size])
		if top == digits-scale {
			group ^= 0x80 << (8 * (size - 1))
		}
		if negative {
			group ^= 1<<(8*size) - 1
		}
		if top == 0 && len(dst) == start {
			dst = append(dst, '0')
		}
		if top == 0 {
			dst = append(dst, '.')
		}
		if group >= powers[width] {
			return dst, errDamaged
		} else if len(dst) > start {
			dst = appendDigits(dst, group, width)
		} else if group > 0 {
			dst = strconv.AppendUint(dst, group, 10)
		}
		b, top = b[size:], top-width
	}
	if len(dst) == start {
		dst = append(dst, '0')
	}
	return dst, nil
}
