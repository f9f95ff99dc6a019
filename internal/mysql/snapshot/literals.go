package snapshot

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
)

// SHOW CREATE TABLE prints ? for what utf8mb3 cannot hold, such as an emoji or
// a stray byte, and it drops digits from a member in hex. So where a definition has either, its literals are asked for apart.

const quoted = `'(?:[^'\\]|''|\\.)*'`

var (
	literal           = regexp.MustCompile(quoted)
	introducedLiteral = regexp.MustCompile(`\b_\w+` + quoted)
	// Its groups are what comes before the literal, and the literal.
	defaultClause = regexp.MustCompile(`^((?:[^']|` + quoted + `)*? DEFAULT )(` + quoted + `)`)

	widerThanUTF8MB3 = []string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030", ""}
)

// restoreLiterals returns a table's definition in full. The session must have no transaction.
func restoreLiterals(s *conn.Session, o *object) (create string, err error) {
	t, err := table.DescribeAll(s, sqltext.Object{DB: o.db, Table: o.name})
	create = o.create
	if err == nil && s.Version >= 80000 {
		create, err = withExpressions(s, o)
	}
	if err != nil {
		return "", err
	}
	for _, c := range t.Columns {
		start := "\n  " + sqltext.QuoteName(c.Name) + " "
		before, rest, found := strings.Cut(create, start)
		line, after, _ := strings.Cut(rest, "\n")
		if !found || !slices.Contains(widerThanUTF8MB3, c.Charset) {
			continue
		}
		if m := defaultClause.FindStringSubmatch(line); m != nil && strings.Contains(m[2], "?") && s.Version < 80000 { // later ones print it in hex
			value, err := readBack(s, o, c, []string{"(DEFAULT)"})
			if err != nil {
				return "", err
			}
			line = m[1] + value + line[len(m[0]):]
		}
		if table.MayBeInexact(c.Members) {
			var numbers []string
			for i := range literal.FindAllString(c.Members, -1) {
				numbers = append(numbers, fmt.Sprintf("(%d)", map[string]uint64{"enum": uint64(i + 1), "set": 1 << i}[c.Type]))
			}
			members, err := readBack(s, o, c, numbers)
			if err != nil {
				return "", err
			}
			line = strings.Replace(line, c.Members, "("+members+")", 1)
		}
		create = before + start + line + "\n" + after
	}
	return create, nil
}

func asLiteral(value string) string {
	if utf8.ValidString(value) {
		return sqltext.Quote(value)
	}
	return fmt.Sprintf("x'%x'", value)
}

var unescape = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\0`, "\x00", `\n`, "\n", `\r`, "\r", `\Z`, "\x1a")

// withExpressions reads a definition unconverted, which keeps the literals of generated columns and checks.
func withExpressions(s *conn.Session, o *object) (string, error) {
	if err := s.Exec("SET character_set_results = binary"); err != nil {
		return "", err
	}
	r, err := s.Row("SHOW CREATE TABLE " + o.sqlName())
	if err != nil {
		return "", err
	}
	create := introducedLiteral.ReplaceAllStringFunc(r["Create Table"], func(text string) string {
		if utf8.ValidString(text) {
			return text
		}
		introducer, value, _ := strings.Cut(text[:len(text)-1], "'")
		return introducer + " " + asLiteral(unescape.Replace(value))
	})
	return create, s.Exec("SET character_set_results = utf8mb4")
}

// readBack stores rows in a column like this one and lists their literals, since only values are printed in full.
func readBack(s *conn.Session, o *object, c table.Column, rows []string) (string, error) {
	needs, statements := []string{"CREATE TEMPORARY TABLES"}, []string(nil)
	if s.Version < 80000 { // it logs the end of a temporary table in any format
		needs, statements = append(needs, "SUPER"), []string{"SET sql_log_bin = 0"}
	}
	if err := require(s, needs...); err != nil {
		return "", fmt.Errorf("the definition of column %s has a ? that may stand for any emoji, or inexact hex, and to read it in full, %w", c.Name, err)
	}
	scratch := sqltext.QuoteName(o.db, "binweave literals")
	if err := s.Exec(append(statements, "CREATE TEMPORARY TABLE "+scratch+" ENGINE=InnoDB SELECT "+sqltext.QuoteName(c.Name)+" AS v FROM "+o.sqlName()+" LIMIT 0",
		"INSERT INTO "+scratch+" (v) VALUES "+strings.Join(rows, ", "))...); err != nil {
		return "", err
	}
	values, err := s.Column("SELECT v FROM " + scratch + " ORDER BY v") // members sort by their numbers
	if err != nil {
		return "", err
	}
	for i := range values {
		values[i] = asLiteral(values[i])
	}
	return strings.Join(values, ","), s.Exec("DROP TEMPORARY TABLE " + scratch)
}
