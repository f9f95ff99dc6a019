// Package statement splits and parses the SQL that clients send.
//
// The statements of logs and replication, which the TiDB parser lacks, are
// parsed here; the rest go to that parser.
//
//   - Comments are gone before either parser or any node sees a statement, so
//     that all three read the same words.
//   - No error repeats a string of the statement, which may be a password.
//   - Quoting is that of MySQL's default sql_mode.
package statement

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// maxTokens bounds the size and depth of a syntax tree.
const maxTokens = 50_000

type class uint8

const (
	end    class = iota
	word         // unquoted: a keyword, a name or a number
	name         // in backquotes
	text         // a string literal
	symbol       // any other byte
)

type token struct {
	class      class
	start, end int
}

// Text is one statement without its comments.
type Text struct {
	sql    string
	tokens []token
}

// Next cuts the first statement off sql. Rest is empty unless another follows.
// The body of a comment /*!NNNNN … */ counts up to the given version.
func Next(sql string, version int) (t Text, rest string, err error) {
	l := lexer{rest: sql, version: version}
	var out strings.Builder
	for {
		blanks, err := l.blanks()
		if err != nil {
			return Text{}, "", err
		}
		if l.rest == "" || l.rest[0] == ';' {
			break
		}
		class, size := l.measure()
		if size < 0 {
			return Text{}, "", syntaxError("a quote is not closed")
		}
		if len(t.tokens) == maxTokens {
			return Text{}, "", wire.Errorf(mysql.ER_PARSE_ERROR, "The statement has more than %d words and symbols", maxTokens)
		}
		// Two dashes would open a comment before the space that replaces a comment or a parameter.
		if blanks == "" && l.rest[0] == '-' && strings.HasSuffix(out.String(), "-") {
			blanks = " "
		}
		if len(t.tokens) > 0 {
			out.WriteString(blanks)
		}
		t.tokens = append(t.tokens, token{class, out.Len(), out.Len() + size})
		out.WriteString(l.rest[:size])
		l.rest = l.rest[size:]
	}
	if l.versioned {
		return Text{}, "", syntaxError("a comment is not closed")
	}
	t.sql = out.String()
	return t, strings.TrimLeft(l.rest, ";"+spaces), nil
}

// Only is Next for a client that may send one statement at a time.
func Only(sql string, version int) (Text, error) {
	t, rest, err := Next(sql, version)
	if err == nil && rest != "" {
		if more, rest, err := Next(rest, version); err != nil || rest != "" || len(more.tokens) > 0 {
			return Text{}, syntaxError("there are several statements, and the client has not turned multi-statements on")
		}
	}
	return t, err
}

func syntaxError(format string, args ...any) error {
	return wire.Errorf(mysql.ER_PARSE_ERROR, "You have an error in your SQL syntax: "+format, args...)
}

const spaces = " \t\r\n\v\f"

type lexer struct {
	rest      string
	version   int
	versioned bool // inside /*! … */
}

// blanks passes white space and comments, and returns what stands for them.
func (l *lexer) blanks() (string, error) {
	before := l.rest
	for commented := false; ; commented = true {
		l.rest = strings.TrimLeft(l.rest, spaces)
		switch r := l.rest; {
		case strings.HasPrefix(r, "#"), strings.HasPrefix(r, "--") && (len(r) == 2 || r[2] <= ' '):
			_, l.rest, _ = strings.Cut(r, "\n")
		case l.versioned && strings.HasPrefix(r, "*/"):
			l.rest, l.versioned = r[2:], false
		case strings.HasPrefix(r, "/*"):
			if body, ok := l.runs(r[2:]); ok {
				l.rest, l.versioned = body, true
			} else if _, l.rest, ok = strings.Cut(r[2:], "*/"); !ok {
				return "", syntaxError("a comment is not closed")
			}
		case commented:
			return " ", nil
		default:
			return before[:len(before)-len(r)], nil
		}
	}
}

// runs returns the body of a comment that this version is to run.
func (l *lexer) runs(comment string) (body string, ok bool) {
	if comment, ok = strings.CutPrefix(comment, "!"); !ok {
		return "", false
	}
	digits := len(comment) - len(strings.TrimLeft(comment, "0123456789"))
	if digits < 5 {
		return comment, true
	}
	if digits != 6 {
		digits = 5
	}
	since, _ := strconv.Atoi(comment[:digits])
	return comment[digits:], since <= l.version
}

// measure returns the class and size of the next token; -1 if it has no end.
func (l *lexer) measure() (class, int) {
	r := l.rest
	if quote := r[0]; quote == '\'' || quote == '"' || quote == '`' {
		for i := 1; i < len(r); i++ {
			switch {
			case r[i] == '\\' && quote != '`', r[i] == quote && i+1 < len(r) && r[i+1] == quote:
				i++
			case r[i] == quote && quote == '`':
				return name, i + 1
			case r[i] == quote:
				return text, i + 1
			}
		}
		return text, -1
	}
	size := 0
	for size < len(r) && isWordByte(r[size]) {
		size++
	}
	switch {
	case size == 0:
		return symbol, 1
	case r[0] == '$' && strings.Contains(r[1:size], "$"):
		return text, -1 // opens a dollar quote, which no statement here takes
	}
	return word, size
}

func isWordByte(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

// SQL returns the statement, to be sent to a node. It may hold a password.
func (t Text) SQL() string { return t.sql }

// IsEmpty reports whether there is nothing but comments.
func (t Text) IsEmpty() bool { return len(t.tokens) == 0 }

// IsSelect reports whether the statement begins as a query does.
func (t Text) IsSelect() bool { return (&parser{Text: t}).take("SELECT", "(") }

// Size is about the memory that the statement takes.
func (t Text) Size() int { return len(t.sql) + 24*len(t.tokens) }

// Tokens counts its words and symbols.
func (t Text) Tokens() int { return len(t.tokens) }

// Name returns the statement's first words, which are safe to show.
func (t Text) Name() string {
	var words []string
	for _, tok := range t.tokens[:min(3, len(t.tokens))] {
		if tok.class != word {
			break
		}
		words = append(words, fmt.Sprintf("%.32s", t.of(tok)))
		if word := strings.ToUpper(t.of(tok)); word == "BINWEAVE" || strings.Contains(word, "PASSWORD") {
			break
		}
	}
	return strings.Join(words, " ")
}

func (t Text) of(tok token) string { return t.sql[tok.start:tok.end] }

// Clause returns the offset in SQL of the first of the reserved words that
// stands outside parentheses, or the length of SQL.
func (t Text) Clause(keywords ...string) int {
	depth := 0
	for i, tok := range t.tokens {
		switch s := t.of(tok); {
		case s == "(":
			depth++
		case s == ")":
			depth--
		case depth == 0 && tok.class == word && slices.Contains(keywords, strings.ToUpper(s)):
			if i == 0 || t.of(t.tokens[i-1]) != "." {
				return tok.start
			}
		}
	}
	return len(t.sql)
}

// Calls yields each word or quoted name that stands before an opening
// parenthesis, as it is written, and whether it touches that.
func (t Text) Calls() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		for i := 1; i < len(t.tokens); i++ {
			tok, next := t.tokens[i-1], t.tokens[i]
			if t.of(next) == "(" && (tok.class == word || tok.class == name) && !yield(t.of(tok), tok.end == next.start) {
				return
			}
		}
	}
}

// Parameters counts the question marks of a prepared statement.
func (t Text) Parameters() (n int) {
	for _, tok := range t.tokens {
		if t.of(tok) == "?" {
			n++
		}
	}
	return n
}

// Bind puts one literal in place of each question mark. A value is nil, a
// string or a number.
func (t Text) Bind(values []any) (Text, error) {
	var out strings.Builder
	done := 0
	for _, tok := range t.tokens {
		if t.of(tok) == "?" {
			fmt.Fprintf(&out, "%s %s ", t.sql[done:tok.start], Literal(values[0]))
			done, values = tok.end, values[1:]
		}
	}
	return Only(out.String()+t.sql[done:], 0)
}

// Literal writes nil, a string or a number as SQL.
func Literal(value any) string {
	switch v := value.(type) {
	case nil:
		return "NULL"
	case float64:
		return strconv.FormatFloat(v, 'e', -1, 64)
	case string:
		if !utf8.ValidString(v) {
			return fmt.Sprintf("X'%x'", v)
		}
		return "'" + mysql.Escape(v) + "'"
	}
	return fmt.Sprint(value)
}

// Identifier writes a name as SQL.
func Identifier(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

var escapes = map[byte]string{'0': "\x00", 'b': "\b", 'n': "\n", 'r': "\r", 't': "\t", 'Z': "\x1a", '%': `\%`, '_': `\_`}

// unquote returns what a quoted token stands for.
func unquote(quoted string) string {
	quote, body := quoted[0], quoted[1:len(quoted)-1]
	var out strings.Builder
	for i := 0; i < len(body); i++ {
		if body[i] == quote {
			i++
		} else if body[i] == '\\' && quote != '`' {
			i++
			if s, ok := escapes[body[i]]; ok {
				out.WriteString(s)
				continue
			}
		}
		out.WriteByte(body[i])
	}
	return out.String()
}
