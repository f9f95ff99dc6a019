package sqltext

import "strings"

// Tokens reads a statement token by token, for those who need more of it than
// Read tells. Copying it saves its place.
type Tokens struct {
	l    lexer
	size int
}

// NewTokens stands at the first token of sql, which it does not copy.
func NewTokens(sql []byte, sqlMode uint64) Tokens { return Tokens{newLexer(sql, sqlMode), len(sql)} }

// Done reports whether no token is left.
func (t *Tokens) Done() bool { return t.l.class == end }

// Next passes one token.
func (t *Tokens) Next() { t.l.next() }

// Skip passes one token, or a whole group in parentheses.
func (t *Tokens) Skip() { t.l.skip() }

// At reports whether the token is one of these keywords or symbols.
func (t *Tokens) At(choices ...string) bool { return t.l.at(choices...) }

// Take passes the token if it is one of choices.
func (t *Tokens) Take(choices ...string) bool { return t.l.take(choices...) }

// TakeAll passes any run of choices.
func (t *Tokens) TakeAll(choices ...string) { t.l.takeAll(choices...) }

// Seek stops at the next of choices outside parentheses, if there is one.
func (t *Tokens) Seek(choices ...string) bool { return t.l.seek(choices...) }

// Modifiers passes all that may stand between CREATE, ALTER or DROP and the type of object.
func (t *Tokens) Modifiers() (temporary bool) {
	r := tokenReader{lexer: t.l}
	temporary = r.modifiers()
	t.l = r.lexer
	return temporary
}

// Span returns the offsets at which the token starts and ends.
func (t *Tokens) Span() (from, to int) {
	to = t.size - len(t.l.rest)
	return to - len(t.l.token), to
}

// Keyword returns an unquoted word or number in capitals, and "" for any other token.
func (t *Tokens) Keyword() string {
	if t.l.class != word {
		return ""
	}
	return strings.ToUpper(string(t.l.token))
}

// AtName reports whether the token could be an identifier.
func (t *Tokens) AtName() bool { return t.l.class == word || t.l.class == ident }

// Name takes an identifier, or returns "" if there is none.
func (t *Tokens) Name() string { return t.l.name() }

var escapes = map[byte]string{'0': "\x00", 'b': "\b", 'n': "\n", 'r': "\r", 't': "\t", 'Z': "\x1a", '%': `\%`, '_': `\_`}

// Text takes a string literal and returns its value, if there is one.
func (t *Tokens) Text() (value string, ok bool) {
	if t.l.class != text {
		return "", false
	}
	var b strings.Builder
	token := t.l.token
	for i := 1; i < len(token)-1; i++ {
		if token[i] == token[0] {
			i++
		} else if token[i] == '\\' && t.l.mode&modeNoBackslashEscapes == 0 {
			i++
			if meant, special := escapes[token[i]]; special {
				b.WriteString(meant)
				continue
			}
		}
		b.WriteByte(token[i])
	}
	t.Next()
	return b.String(), true
}
