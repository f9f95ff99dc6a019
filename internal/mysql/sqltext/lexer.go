package sqltext

import (
	"bytes"
	"math"
	"strconv"
	"strings"
	"unsafe"
)

type class uint8

const (
	end    class = iota
	word         // unquoted: a keyword, a name or a number
	ident        // a name for certain: quoted, or part of a dotted name
	text         // a string literal
	symbol       // one other byte, or @ with the unquoted host or variable after it
)

// The bits of a Query event's sql_mode that change how text splits into tokens.
const (
	ModeANSIQuotes         = 1 << 2
	modeNoBackslashEscapes = 1 << 20
)

// Tokens splits SQL into tokens as MySQL does, and stands at one of them. Copying it saves its place.
type Tokens struct {
	sql, rest []byte
	mode      uint64
	// version is the highest NNNNN for which the body of /*!NNNNN … */ counts.
	version   int
	versioned bool // inside such a comment
	unclosed  bool // the text has ended inside a quote or a comment

	class class
	token []byte // with its quotes, if any
}

// NewTokens stands at the first token of a logged statement, which it does not copy. The body of every
// versioned comment counts, because MySQL blanks the "!" of those it did not run before it logs.
func NewTokens(sql []byte, sqlMode uint64) Tokens {
	l := Tokens{sql: sql, rest: sql, mode: sqlMode, version: math.MaxInt}
	l.Next()
	return l
}

// ClientTokens stands at the first token of what a client has sent to a server of some version, in the default sql_mode.
func ClientTokens(sql string, version int) Tokens {
	text := unsafe.Slice(unsafe.StringData(sql), len(sql)) // never written to
	l := Tokens{sql: text, rest: text, version: version}
	l.Next()
	return l
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isNameByte(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z'
}

// peek returns the byte i ahead, or 0 past the end.
func (l *Tokens) peek(i int) byte {
	if i < len(l.rest) {
		return l.rest[i]
	}
	return 0
}

// Next passes one token.
func (l *Tokens) Next() {
	afterDot := l.At(".") && isNameByte(l.peek(0))
	l.skipBlanks()
	c, n := l.peek(0), 1
	l.class = symbol
	switch {
	case len(l.rest) == 0:
		l.class, n = end, 0
	case c == '`', c == '"' && l.mode&ModeANSIQuotes != 0:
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

func (l *Tokens) quotedLen(escapes bool) int {
	quote := l.rest[0]
	for i := 1; i < len(l.rest); i++ {
		switch c := l.rest[i]; {
		case c == '\\' && escapes, c == quote && l.peek(i+1) == quote:
			i++
		case c == quote:
			return i + 1
		}
	}
	l.unclosed = true
	return len(l.rest)
}

// skipBlanks passes spaces and comments.
func (l *Tokens) skipBlanks() {
	for len(l.rest) > 0 {
		switch c, d := l.rest[0], l.peek(1); {
		case c <= ' ':
			l.rest = l.rest[1:]
		case c == '#', c == '-' && d == '-' && l.peek(2) <= ' ':
			_, l.rest, _ = bytes.Cut(l.rest, []byte("\n"))
		case c == '/' && d == '*':
			l.rest = l.rest[2:]
			l.enterComment()
		case c == '*' && d == '/' && l.versioned:
			l.rest, l.versioned = l.rest[2:], false
		default:
			return
		}
	}
}

// enterComment follows "/*". It passes the version of a comment whose body counts, and all of any other.
func (l *Tokens) enterComment() {
	if l.peek(0) == '!' {
		digits := 0
		for digits < 6 && isDigit(l.peek(1+digits)) {
			digits++
		}
		if digits < 5 {
			digits = 0
		} else if digits == 6 && l.peek(7) > ' ' {
			digits = 5
		}
		if since, _ := strconv.Atoi(string(l.rest[1 : 1+digits])); since <= l.version {
			l.rest, l.versioned = l.rest[1+digits:], true
			return
		}
	}
	_, rest, closed := bytes.Cut(l.rest, []byte("*/"))
	l.rest, l.unclosed = rest, !closed
}

// Done reports whether no token is left.
func (l *Tokens) Done() bool { return l.class == end }

// Ended reports whether the statement is over: no token is left, or it is a semicolon.
func (l *Tokens) Ended() bool { return l.Done() || l.At(";") }

// Unclosed reports a token whose quote is not closed, or a statement that has Ended inside a comment.
func (l *Tokens) Unclosed() bool { return l.unclosed || l.versioned && l.Ended() }

// Span returns the offsets at which the token starts and ends.
func (l *Tokens) Span() (from, to int) {
	to = len(l.sql) - len(l.rest)
	return to - len(l.token), to
}

// Keyword returns an unquoted word or number in capitals, and "" for any other token.
func (l *Tokens) Keyword() string {
	if l.class != word {
		return ""
	}
	return strings.ToUpper(string(l.token))
}

// AtName reports whether the token could be an identifier.
func (l *Tokens) AtName() bool { return l.class == word || l.class == ident }

// AtText reports whether the token is a string literal.
func (l *Tokens) AtText() bool { return l.class == text }

// At reports whether the token is one of these keywords or symbols.
func (l *Tokens) At(choices ...string) bool {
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

// Take passes the token if it is one of choices.
func (l *Tokens) Take(choices ...string) bool {
	found := l.At(choices...)
	if found {
		l.Next()
	}
	return found
}

// TakeAll passes any run of choices.
func (l *Tokens) TakeAll(choices ...string) {
	for l.At(choices...) {
		l.Next()
	}
}

// Skip passes one token, or a whole group in parentheses.
func (l *Tokens) Skip() {
	for depth := 0; l.class != end; {
		if l.At("(") {
			depth++
		} else if l.At(")") {
			depth--
		}
		l.Next()
		if depth <= 0 {
			return
		}
	}
}

// Seek stops at the next of choices outside parentheses, if there is one.
func (l *Tokens) Seek(choices ...string) bool {
	for l.class != end && !l.At(choices...) {
		l.Skip()
	}
	return l.class != end
}

// Name takes an identifier, or returns "" if there is none.
func (l *Tokens) Name() string {
	if !l.AtName() {
		return ""
	}
	defer l.Next()
	if isNameByte(l.token[0]) {
		return string(l.token)
	}
	return l.unquote(false)
}

// Text takes a string literal and returns its value, if there is one.
func (l *Tokens) Text() (value string, ok bool) {
	if !l.AtText() {
		return "", false
	}
	defer l.Next()
	return l.unquote(l.mode&modeNoBackslashEscapes == 0), true
}

var escapes = map[byte]string{'0': "\x00", 'b': "\b", 'n': "\n", 'r': "\r", 't': "\t", 'Z': "\x1a", '%': `\%`, '_': `\_`}

func (l *Tokens) unquote(backslashes bool) string {
	var b strings.Builder
	for i := 1; i < len(l.token)-1; i++ {
		if l.token[i] == l.token[0] {
			i++
		} else if l.token[i] == '\\' && backslashes {
			i++
			if meant, special := escapes[l.token[i]]; special {
				b.WriteString(meant)
				continue
			}
		}
		b.WriteByte(l.token[i])
	}
	return b.String()
}
