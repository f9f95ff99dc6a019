package sandbox

import (
	"errors"
	"strings"
)

// Lua's patterns, as section 5.4.1 of its manual defines them. The interpreter's
// own matcher cannot be interrupted, and takes a stack frame for each byte.

const (
	maxPattern  = 4096
	maxCaptures = 32
)

type byteSet [4]uint64

func (s *byteSet) has(b byte) bool { return s[b/64]>>(b%64)&1 != 0 }

func (s *byteSet) add(from, to byte) {
	for b := int(from); b <= int(to); b++ {
		s[b/64] |= 1 << (b % 64)
	}
}

func (s *byteSet) merge(other byteSet, negated bool) {
	for i, word := range other {
		if negated {
			word = ^word
		}
		s[i] |= word
	}
}

// classes has the ends of each class's ranges.
var classes = map[byte]string{
	'a': "azAZ", 'c': "\x00\x1f\x7f\x7f", 'd': "09", 'l': "az", 'p': "!/:@[`{~", 's': "\t\r  ", 'u': "AZ", 'w': "azAZ09", 'x': "09afAF", 'z': "\x00\x00",
}

// addEscaped adds what follows a percent sign.
func (s *byteSet) addEscaped(b byte) {
	upper := b >= 'A' && b <= 'Z'
	ends := classes[b]
	if upper {
		ends = classes[b-'A'+'a']
	}
	if ends == "" {
		s.add(b, b)
		return
	}
	var class byteSet
	for ; ends != ""; ends = ends[2:] {
		class.add(ends[0], ends[1])
	}
	s.merge(class, upper)
}

// Kinds of item, besides the quantifiers * + - ? of a set.
const (
	itemOnce = iota
	itemOpen
	itemClose
	itemEnd
	itemBalance
	itemFrontier
	itemAgain
)

type item struct {
	kind        byte
	left, right byte
	capture     int
	set         byteSet
}

type pattern struct {
	items    []item
	anchored bool
	// positions has an entry for each capture, set if it is ().
	positions []bool
}

var (
	errPatternEnds    = errors.New("malformed pattern: it ends too early")
	errPatternCapture = errors.New("malformed pattern: a capture is unfinished, unknown, or one too many")
)

func compilePattern(text string) (p *pattern, err error) {
	if len(text) > maxPattern {
		return nil, errors.New("the pattern is too long")
	}
	p = &pattern{}
	text, p.anchored = strings.CutPrefix(text, "^")
	var open []int
	var closed [maxCaptures]bool
	for text != "" && err == nil {
		var it item
		switch escaped := len(text) > 1 && text[0] == '%'; {
		case text[0] == '(' && len(p.positions) < maxCaptures:
			it, open, text = item{kind: itemOpen, capture: len(p.positions)}, append(open, len(p.positions)), text[1:]
			p.positions = append(p.positions, strings.HasPrefix(text, ")"))
		case text[0] == ')' && len(open) > 0:
			it, open, text = item{kind: itemClose, capture: open[len(open)-1]}, open[:len(open)-1], text[1:]
			closed[it.capture] = true
		case text[0] == '(' || text[0] == ')':
			err = errPatternCapture
		case text == "$":
			it.kind, text = itemEnd, ""
		case escaped && text[1] == 'b':
			if len(text) < 4 {
				return nil, errPatternEnds
			}
			it, text = item{kind: itemBalance, left: text[2], right: text[3]}, text[4:]
		case strings.HasPrefix(text, "%f["):
			it.kind = itemFrontier
			it.set, text, err = cutSet(text[2:])
		case escaped && text[1] >= '0' && text[1] <= '9':
			if text[1] == '0' || !closed[text[1]-'1'] {
				return nil, errPatternCapture
			}
			it, text = item{kind: itemAgain, capture: int(text[1] - '1')}, text[2:]
		default:
			if it.set, text, err = cutSet(text); text != "" && strings.ContainsAny(text[:1], "*+-?") {
				it.kind, text = text[0], text[1:]
			}
		}
		p.items = append(p.items, it)
	}
	if err == nil && len(open) > 0 {
		err = errPatternCapture
	}
	return p, err
}

// cutSet reads what stands for one byte.
func cutSet(text string) (set byteSet, rest string, err error) {
	switch {
	case text == "%":
		return set, "", errPatternEnds
	case text[0] == '%':
		set.addEscaped(text[1])
		return set, text[2:], nil
	case text[0] == '.':
		set.add(0, 255)
		return set, text[1:], nil
	case text[0] != '[':
		set.add(text[0], text[0])
		return set, text[1:], nil
	}
	var listed byteSet
	text, negated := strings.CutPrefix(text[1:], "^")
	for len(text) > 1 { // the first may be a ]
		switch {
		case text[0] == '%':
			listed.addEscaped(text[1])
			text = text[2:]
		case len(text) > 2 && text[1] == '-' && text[2] != ']':
			listed.add(text[0], text[2])
			text = text[3:]
		default:
			listed.add(text[0], text[0])
			text = text[1:]
		}
		if rest, done := strings.CutPrefix(text, "]"); done {
			set.merge(listed, negated)
			return set, rest, nil
		}
	}
	return set, "", errPatternEnds
}

// search is a pattern at work on a text.
type search struct {
	*pattern
	text  string
	guard *guard
	// start and end are those of the last match.
	start, end int
	captures   [][2]int
}

// next looks for the first match that starts at or after an offset.
func (s *search) next(from int) bool {
	for s.start = from; s.start <= len(s.text); s.start++ {
		if s.end = s.attempt(s.items, s.start); s.end >= 0 || s.anchored {
			return s.end >= 0
		}
	}
	return false
}

// attempt returns where the items end if they match at an offset, or else -1.
func (s *search) attempt(items []item, at int) int {
	s.guard.poll()
	for i := 0; i < len(items) && at >= 0; i++ {
		switch it := &items[i]; it.kind {
		case itemOnce:
			if !s.fits(it, at) {
				return -1
			}
			at++
		case itemOpen, itemClose:
			s.captures[it.capture][it.kind-itemOpen] = at
		case itemEnd:
			if at < len(s.text) {
				return -1
			}
		case itemBalance:
			at = s.balance(it, at)
		case itemFrontier:
			if it.set.has(s.byteAt(at-1)) || !it.set.has(s.byteAt(at)) {
				return -1
			}
		case itemAgain:
			earlier := s.captured(it.capture)
			if !strings.HasPrefix(s.text[at:], earlier) {
				return -1
			}
			at += len(earlier)
		default:
			return s.repeat(it, items[i+1:], at)
		}
	}
	return at
}

func (s *search) fits(it *item, at int) bool { return at < len(s.text) && it.set.has(s.text[at]) }

func (s *search) captured(n int) string { return s.text[s.captures[n][0]:s.captures[n][1]] }

// byteAt has zeros around the text.
func (s *search) byteAt(at int) byte {
	if at < 0 || at >= len(s.text) {
		return 0
	}
	return s.text[at]
}

func (s *search) repeat(it *item, rest []item, at int) int {
	for it.kind == '-' {
		if end := s.attempt(rest, at); end >= 0 || !s.fits(it, at) {
			return end
		}
		at++
	}
	least, most := at, at
	for s.fits(it, most) && (it.kind != '?' || most == at) {
		most++
	}
	if it.kind == '+' {
		least++
	}
	for ; most >= least; most-- {
		if end := s.attempt(rest, most); end >= 0 {
			return end
		}
	}
	return -1
}

func (s *search) balance(it *item, at int) int {
	if at >= len(s.text) || s.text[at] != it.left {
		return -1
	}
	depth := 1
	for at++; at < len(s.text); at++ {
		switch s.text[at] {
		case it.right:
			depth--
			if depth == 0 {
				return at + 1
			}
		case it.left:
			depth++
		}
	}
	return -1
}
