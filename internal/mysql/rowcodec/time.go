package rowcodec

import (
	"bytes"
	"math"
	"time"
)

// moment is a date, a time or both, in MySQL's own fields.
type moment struct {
	negative                    bool
	year, month, day            uint64
	hour, minute, second, micro uint64
}

const maxClock = 838<<12 | 59<<6 | 59

// clock and stamp are the bit fields that TIME and DATETIME share with JSON.
func (m *moment) clock() uint64 { return m.hour<<12 | m.minute<<6 | m.second }
func (m *moment) stamp() uint64 { return ((m.year*13+m.month)<<5|m.day)<<17 | m.clock() }

func (m *moment) setClock(n uint64) { m.hour, m.minute, m.second = n>>12, n>>6&63, n&63 }

func (m *moment) setStamp(n uint64) {
	m.year, m.month, m.day = n>>22/13, n>>22%13, n>>17&31
	m.setClock(n & (1<<17 - 1))
}

func (m *moment) appendText(dst []byte, t Type, scale int) []byte {
	if t != Time {
		dst = append(appendDigits(dst, m.year, 4), '-')
		dst = appendDigits(append(appendDigits(dst, m.month, 2), '-'), m.day, 2)
		if t == Date {
			return dst
		}
		dst = append(dst, ' ')
	} else if m.negative {
		dst = append(dst, '-')
	}
	dst = append(appendDigits(dst, m.hour, 2), ':')
	dst = appendDigits(append(appendDigits(dst, m.minute, 2), ':'), m.second, 2)
	if scale > 0 {
		dst = appendDigits(append(dst, '.'), m.micro/powers[6-scale], scale)
	}
	return dst
}

func (c *Column) appendTime(dst, b []byte) ([]byte, error) {
	var m moment
	n, tail := bigEndian(b), (c.Scale+1)/2
	switch c.Type {
	case Year:
		if n > 0 {
			n += 1900
		}
		return appendDigits(dst, n, 4), nil
	case Date:
		n = littleEndian(b)
		m.year, m.month, m.day = n>>9, n>>5&15, n&31
		return m.appendText(dst, Date, 0), nil
	case Time:
		n -= 1 << (8*len(b) - 1)
		if int64(n) < 0 {
			m.negative, n = true, -n
		}
		m.setClock(n >> (8 * tail))
	case DateTime:
		m.setStamp(n >> (8 * tail) & (1<<39 - 1))
	default:
		if seconds := n >> (8 * tail); seconds > 0 {
			t := time.Unix(int64(seconds), 0).UTC()
			year, month, day := t.Date()
			m = moment{year: uint64(year), month: uint64(month), day: uint64(day), hour: seconds / 3600 % 24, minute: seconds / 60 % 60, second: seconds % 60}
		}
	}
	if m.micro = n & (1<<(8*tail) - 1) * powers[6-2*tail]; m.micro >= 1e6 {
		return dst, errDamaged
	}
	return m.appendText(dst, c.Type, c.Scale), nil
}

// parseMoment reads a TIME, or else a date with or without a time. Like a
// server with ALLOW_INVALID_DATES, it takes any day up to 31 and any part as zero.
func parseMoment(text []byte, t Type) (m moment, ok bool) {
	ok = true
	field := func(before string, least, most int) (n uint64) {
		var digits []byte
		rest, found := bytes.CutPrefix(text, []byte(before))
		digits, text = cutDigits(rest)
		ok = ok && found && len(digits) >= least && len(digits) <= most
		for _, d := range digits {
			n = n*10 + uint64(d-'0')
		}
		return n
	}
	if t == Time {
		text, m.negative = bytes.CutPrefix(text, []byte("-"))
		m.hour = field("", 1, 3)
	} else {
		m.year, m.month, m.day = field("", 4, 4), field("-", 1, 2), field("-", 1, 2)
		ok = ok && m.month <= 12 && m.day <= 31
		if len(text) == 0 {
			return m, ok
		} else if text[0] == 'T' {
			text = bytes.TrimSuffix(text, []byte("Z"))
			m.hour = field("T", 2, 2)
		} else {
			m.hour = field(" ", 1, 2)
		}
		ok = ok && m.hour < 24
	}
	m.minute, m.second = field(":", 2, 2), field(":", 2, 2)
	if len(text) > 0 && text[0] == '.' {
		text = bytes.TrimRight(text, "0")
		digits := min(len(text)-1, 6)
		m.micro = field(".", 0, 6) * powers[6-digits]
	}
	return m, ok && len(text) == 0 && m.minute < 60 && m.second < 60
}

func (c *Column) packTime(text []byte) ([]byte, error) {
	m, ok := parseMoment(text, c.Type)
	switch {
	case !ok && c.Type == Time:
		return nil, refuse(text, "is not a time such as 23:59:59.999999")
	case !ok:
		return nil, refuse(text, "is not a date such as 2024-12-31 or 2024-12-31 23:59:59.999999")
	case c.Type == Date && m.clock()+m.micro != 0:
		return nil, refuse(text, "has a time of day, which a DATE would lose")
	case m.micro%powers[6-c.Scale] != 0:
		return nil, refuse(text, "would be rounded to %d decimals of a second", c.Scale)
	}
	size, _ := c.width()
	tail := (c.Scale + 1) / 2
	n := m.micro / powers[6-2*tail]
	switch c.Type {
	case Date:
		return packLittle(m.year<<9|m.month<<5|m.day, 3), nil
	case Time:
		if m.clock() > maxClock || m.clock() == maxClock && n > 0 {
			return nil, refuse(text, "is beyond 838:59:59")
		}
		n |= m.clock() << (8 * tail)
		if m.negative {
			n = -n
		}
		n += 1 << (8*size - 1)
	case DateTime:
		n |= (1<<39 | m.stamp()) << (8 * tail)
	default:
		if m != (moment{}) {
			t := time.Date(int(m.year), time.Month(m.month), int(m.day), int(m.hour), int(m.minute), int(m.second), 0, time.UTC)
			if m.month == 0 || t.Day() != int(m.day) || t.Unix() < 1 || t.Unix() > math.MaxInt32 {
				return nil, refuse(text, "is not a moment from 1970-01-01 00:00:01 to 2038-01-19 03:14:07 UTC")
			}
			n |= uint64(t.Unix()) << (8 * tail)
		}
	}
	return appendBig(make([]byte, 0, 8), n, size), nil
}
