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
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// maxTokens bounds the size and depth of a syntax tree.
const maxTokens = 50_000

// token is a place in a Text.
type token struct {
	start, end int
	// word is set for a keyword, a number or a name that has no quotes, and name for any name.
	word, name bool
}

// Text is one statement without its comments.
type Text struct {
	sql    string
	tokens []token
}

// Next cuts the first statement off sql. Rest is empty unless another follows.
// The body of a comment /*!NNNNN … */ counts up to the given version.
func Next(sql string, version int) (t Text, rest string, err error) {
	var out strings.Builder
	l, done := sqltext.ClientTokens(sql, version), 0
	for ; !l.Ended(); l.Next() {
		from, to := l.Span()
		blanks, written := sql[done:from], sql[from:to]
		// $tag$ opens a dollar quote, which no statement here takes.
		if l.Unclosed() || written[0] == '$' && strings.Contains(written[1:], "$") {
			return Text{}, "", syntaxError("a quote is not closed")
		}
		if len(t.tokens) == maxTokens {
			return Text{}, "", wire.Errorf(mysql.ER_PARSE_ERROR, "The statement has more than %d words and symbols", maxTokens)
		}
		// A space replaces comments. Two dashes would open a comment before such a space, or that of a parameter.
		if strings.Trim(blanks, spaces) != "" || blanks == "" && written == "-" && strings.HasSuffix(out.String(), "-") {
			blanks = " "
		}
		if len(t.tokens) > 0 {
			out.WriteString(blanks)
		}
		t.tokens = append(t.tokens, token{out.Len(), out.Len() + len(written), l.AtName() && written[0] != '`', l.AtName()})
		out.WriteString(written)
		done = to
	}
	if l.Unclosed() {
		return Text{}, "", syntaxError("a comment is not closed")
	}
	t.sql = out.String()
	end, _ := l.Span()
	return t, strings.TrimLeft(sql[end:], ";"+spaces), nil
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
		if !tok.word {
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
		case depth == 0 && tok.word && slices.Contains(keywords, strings.ToUpper(s)):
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
			if t.of(next) == "(" && tok.name && !yield(t.of(tok), tok.end == next.start) {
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
		return sqltext.Quote(v)
	}
	return fmt.Sprint(value)
}
