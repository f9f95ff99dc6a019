package sqltext

import (
	"bytes"
	"strings"
)

type class uint8

const (
	end    class = iota
	word         // unquoted: a keyword, a name or a number
	ident        // a name for certain: quoted, or part of a dotted name
	text         // a string literal
	symbol       // one other byte, or @ with the unquoted host or variable after it
)

// lexer splits SQL into tokens as MySQL does, one token ahead of its user.
// Copying a lexer saves its place.
type lexer struct {
	rest      []byte
	mode      uint64
	versioned bool // inside /*! … */

	class class
	token []byte // with its quotes, if any
}

func newLexer(sql []byte, mode uint64) lexer {
	l := lexer{rest: sql, mode: mode}
	l.next()
	return l
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isNameByte(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z'
}

// peek returns the byte i ahead, or 0 past the end.
func (l *lexer) peek(i int) byte {
	if i < len(l.rest) {
		return l.rest[i]
	}
	return 0
}

func (l *lexer) next() {
	afterDot := l.at(".") && isNameByte(l.peek(0))
	l.skipBlanks()
	c, n := l.peek(0), 1
	l.class = symbol
	switch {
	case len(l.rest) == 0:
		l.class, n = end, 0
	case c == '`', c == '"' && l.mode&modeANSIQuotes != 0:
		l.class, n = ident, l.quotedLen(false)
	case c == '\'', c == '"':
		l.class, n = text, l.quotedLen(l.mode&modeNoBackslashEscapes == 0)
	case c == '@':
		for isNameByte(l.peek(n)) || l.peek(n) == '.' {
			n++
		}
	case isNameByte(c):
		for isNameByte(l.peek(n)) {
			n++
		}
		l.class = word
		if afterDot || l.peek(n) == '.' && isNameByte(l.peek(n+1)) {
			l.class = ident
		}
	}
	l.token, l.rest = l.rest[:n], l.rest[n:]
}

func (l *lexer) quotedLen(escapes bool) int {
	quote := l.rest[0]
	for i := 1; i < len(l.rest); i++ {
		switch c := l.rest[i]; {
		case c == '\\' && escapes, c == quote && l.peek(i+1) == quote:
			i++
		case c == quote:
			return i + 1
		}
	}
	return len(l.rest)
}

// skipBlanks passes spaces and comments. The body of every versioned comment
// counts, because MySQL blanks the "!" of those it did not run before it logs.
func (l *lexer) skipBlanks() {
	for len(l.rest) > 0 {
		switch c, d := l.rest[0], l.peek(1); {
		case c <= ' ':
			l.rest = l.rest[1:]
		case c == '#', c == '-' && d == '-' && l.peek(2) <= ' ':
			_, l.rest, _ = bytes.Cut(l.rest, []byte("\n"))
		case c == '/' && d == '*' && l.peek(2) == '!':
			l.rest, l.versioned = l.rest[3:], true
			digits := 0
			for digits < 6 && isDigit(l.peek(digits)) {
				digits++
			}
			if digits == 6 && l.peek(6) <= ' ' {
				l.rest = l.rest[6:]
			} else if digits >= 5 {
				l.rest = l.rest[5:]
			}
		case c == '/' && d == '*':
			_, l.rest, _ = bytes.Cut(l.rest[2:], []byte("*/"))
		case c == '*' && d == '/' && l.versioned:
			l.rest, l.versioned = l.rest[2:], false
		default:
			return
		}
	}
}

// at reports whether the token is one of these keywords or symbols.
func (l *lexer) at(choices ...string) bool {
	if l.class != word && l.class != symbol {
		return false
	}
	for _, c := range choices {
		if len(c) == len(l.token) && bytes.EqualFold(l.token, []byte(c)) {
			return true
		}
	}
	return false
}

// take passes the token if it is one of choices.
func (l *lexer) take(choices ...string) bool {
	found := l.at(choices...)
	if found {
		l.next()
	}
	return found
}

// takeAll passes any run of choices.
func (l *lexer) takeAll(choices ...string) {
	for l.at(choices...) {
		l.next()
	}
}

// skip passes one token, or a whole group in parentheses.
func (l *lexer) skip() {
	for depth := 0; l.class != end; {
		if l.at("(") {
			depth++
		} else if l.at(")") {
			depth--
		}
		l.next()
		if depth <= 0 {
			return
		}
	}
}

// seek stops at the next of choices outside parentheses, if there is one.
func (l *lexer) seek(choices ...string) bool {
	for l.class != end && !l.at(choices...) {
		l.skip()
	}
	return l.class != end
}

// name takes an identifier, or returns "" if there is none.
func (l *lexer) name() string {
	if l.class != word && l.class != ident {
		return ""
	}
	name := string(l.token)
	l.next()
	if quote := name[:1]; quote == "`" || quote == `"` {
		return strings.ReplaceAll(strings.TrimSuffix(name[1:], quote), quote+quote, quote)
	}
	return name
}
