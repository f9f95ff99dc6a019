package sqltext

import (
	"encoding/hex"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"pgregory.net/rapid"
)

var hexByte = regexp.MustCompile(`<[0-9A-F]{2}>`)

func unhex(s string) string {
	return hexByte.ReplaceAllStringFunc(s, func(m string) string {
		b, _ := hex.DecodeString(m[1:3])
		return string(b)
	})
}

func describe(s Statement) string {
	out := s.Kind.String()
	for _, o := range s.Objects {
		out += " " + o.String()
	}
	if s.SetsReadOnly {
		out += " +read-only"
	}
	return strings.ReplaceAll(out, "\xe9", "<E9>")
}

// Read gives the parser's answer where there is one, so comparing it with the
// token reader's checks that the two agree.
func TestStatements(t *testing.T) {
	r, parsed := NewReader(), 0
	datadriven.RunTest(t, "testdata/statements", func(t *testing.T, d *datadriven.TestData) string {
		sql, db, mode := []byte(unhex(d.Input)), "d", uint64(0)
		switch {
		case d.HasArg("no-db"):
			db = ""
		case d.HasArg("ansi-quotes"):
			mode = 4
		case d.HasArg("no-backslash-escapes"):
			mode = 1048576
		}
		got := describe(r.Read(sql, db, mode))
		if tokens := describe(readTokens(sql, db, mode)); tokens != got {
			t.Errorf("%s: Read says %q, the token reader %q", d.Pos, got, tokens)
		}
		if _, ok := r.parse(sql, db, mode); ok && suitsParser(sql, mode) {
			parsed++
		}
		return got
	})
	if parsed < 50 {
		t.Errorf("the parser answered only %d statements, so little was compared", parsed)
	}
}

func TestReadersAgree(t *testing.T) {
	forms := []string{
		"CREATE TABLE IF NOT EXISTS ? LIKE ?", "DROP TABLE ? , ? , ?", "RENAME TABLE ? TO ? , ? TO ?",
		"ALTER TABLE ? COMMENT 'rename' , RENAME TO ?", "ALTER TABLE ? EXCHANGE PARTITION p WITH TABLE ?",
		"CREATE INDEX i ON ? (c)", "CREATE VIEW ? AS SELECT * FROM ?", "TRUNCATE TABLE ?", "ANALYZE TABLE ? , ?",
		"GRANT SELECT ON ? TO u", "UPDATE ? x JOIN ? y ON 1 SET y.c = 1", "DELETE x FROM ? AS x , ? y",
	}
	name := rapid.OneOf(
		rapid.StringMatching(`x[0-9_$é店][a-zA-Z0-9]{0,3}`),
		rapid.StringMatching("`( ?([a-z.,'\"#é]|``|/\\*|rename)){1,4}`"), // no name ends in a space
		rapid.StringMatching(`"([a-z.,'#]|""){1,4}"`),
	)
	blank := rapid.SampledFrom([]string{" ", "\r\n\t", " /* ' TO x */ ", " -- `\n", " #,\n", " /*!50700 */ "})
	r := NewReader()
	rapid.Check(t, func(t *rapid.T) {
		var sql []byte
		for w := range strings.FieldsSeq(rapid.SampledFrom(forms).Draw(t, "form")) {
			if w == "?" {
				w = strings.Join(rapid.SliceOfN(name, 1, 2).Draw(t, "name"), ".")
			}
			sql = append(sql, w+blank.Draw(t, "blank")...)
		}
		want, ok := r.parse(sql, "d", modeANSIQuotes)
		if got := readTokens(sql, "d", modeANSIQuotes); !ok || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\nparser (answered: %v): %v\ntokens: %v", sql, ok, want, got)
		}
	})
}

func TestLargeStatementsAreNotCopied(t *testing.T) {
	for _, head := range []string{"INSERT INTO t VALUES (", "UPDATE t SET c = IF(", "DELETE FROM t WHERE c IN (", "ALTER TABLE t ADD c ENUM("} {
		sql := []byte(head + strings.Repeat("'abcde',", 1<<19) + "'z')")
		r := NewReader()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s := r.Read(sql, "d", 0)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 64<<10 || fmt.Sprint(s.Objects) != "[d.t]" {
			t.Errorf("%s…: found %v, allocating %d bytes", head, s.Objects, used)
		}
	}
}

func FuzzRead(f *testing.F) {
	cases, err := os.ReadFile("testdata/statements")
	if err != nil {
		f.Fatal(err)
	}
	for _, m := range regexp.MustCompile(`(?m)^(.*)\n----$`).FindAllStringSubmatch(string(cases), -1) {
		f.Add(unhex(m[1]), uint64(0))
		f.Add(unhex(m[1][:len(m[1])/2]), uint64(modeANSIQuotes|modeNoBackslashEscapes))
	}
	r := NewReader()
	f.Fuzz(func(t *testing.T, sql string, mode uint64) {
		for _, s := range []Statement{r.Read([]byte(sql), "d", mode), readTokens([]byte(sql), "d", mode)} {
			if s.Kind == Other && len(s.Objects) > 0 || s.Kind == Fence && !s.SetsReadOnly {
				t.Fatalf("%q: %s", sql, describe(s))
			}
			seen := map[Object]bool{}
			for _, o := range s.Objects {
				if o.DB == "" || seen[o] {
					t.Fatalf("%q: %s", sql, describe(s))
				}
				seen[o] = true
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	for name, sql := range map[string]string{
		"begin":        "BEGIN",
		"alter":        "ALTER TABLE orders ADD note TEXT",
		"insert-100MB": "INSERT INTO t VALUES " + strings.Repeat("(1234567),", 10_000_000) + "(0)",
	} {
		b.Run(name, func(b *testing.B) {
			r, sql := NewReader(), []byte(sql)
			b.ReportAllocs()
			for b.Loop() {
				r.Read(sql, "d", 0)
			}
		})
	}
}
