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
	out := [...]string{Other: "other", Schema: "schema", Rows: "rows", Harmless: "harmless", Fence: "fence"}[s.Kind]
	for _, o := range s.Objects {
		out += " " + o.String()
	}
	if s.SetsReadOnly {
		out += " +read-only"
	}
	return strings.ReplaceAll(out, "\xe9", "<E9>")
}

// Where the TiDB parser has an answer, Read must agree with it.
func TestStatements(t *testing.T) {
	parsed := 0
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
		got := describe(Read(sql, db, mode))
		if tree, ok := parse(sql, db, mode); ok {
			parsed++
			if want := describe(tree); got != want {
				t.Errorf("%s: Read says %q, the parser %q", d.Pos, got, want)
			}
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
	rapid.Check(t, func(t *rapid.T) {
		var sql []byte
		for w := range strings.FieldsSeq(rapid.SampledFrom(forms).Draw(t, "form")) {
			if w == "?" {
				w = strings.Join(rapid.SliceOfN(name, 1, 2).Draw(t, "name"), ".")
			}
			sql = append(sql, w+blank.Draw(t, "blank")...)
		}
		want, ok := parse(sql, "d", ModeANSIQuotes)
		if got := Read(sql, "d", ModeANSIQuotes); !ok || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\nparser (answered: %v): %v\ntokens: %v", sql, ok, want, got)
		}
	})
}

func TestOutlineFindsForeignKeys(t *testing.T) {
	for clauses, want := range map[string]string{
		"ADD c INT COMMENT 'REFERENCES p (id) ON DELETE CASCADE'":                                                          "",
		"ADD CONSTRAINT k FOREIGN KEY i (a, `b c`) REFERENCES e.p (x, y) MATCH FULL ON DELETE NO ACTION ON UPDATE CASCADE": `e.p ["a" "b c"] true true;`,
		"DROP FOREIGN KEY k, ADD c INT REFERENCES p ON DELETE SET NULL, ADD FOREIGN KEY (c) REFERENCES q (id)":             `d.p [] true false;d.q ["c"] false false;`,
	} {
		got := ""
		for _, key := range ReadOutline([]byte("ALTER TABLE t "+clauses), "d", 0).References {
			got += fmt.Sprintf("%s %q %t %t;", key.Parent, key.Columns, key.Cascades, key.CascadesUpdate)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", clauses, got, want)
		}
	}
}

func TestClientTokensHeedTheVersion(t *testing.T) {
	for sql, want := range map[string]string{
		"a /*!80400 b */ /*!80401 c */ /*!100000 d */ /*! e */": "a b e", "a /* b": "a unclosed", "a /*! b; */": "a b unclosed", "a 'b": "a 'b unclosed",
	} {
		var got []string
		l := ClientTokens(sql, 80400)
		for ; !l.Ended(); l.Next() {
			from, to := l.Span()
			got = append(got, sql[from:to])
		}
		if l.Unclosed() {
			got = append(got, "unclosed")
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %s", sql, got, want)
		}
	}
}

func TestLargeStatementsAreNotCopied(t *testing.T) {
	for _, head := range []string{"INSERT INTO t VALUES (", "UPDATE t SET c = IF(", "DELETE FROM t WHERE c IN (", "ALTER TABLE t ADD c ENUM("} {
		sql := []byte(head + strings.Repeat("'abcde',", 1<<19) + "'z')")
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s := Read(sql, "d", 0)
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
		f.Add(unhex(m[1][:len(m[1])/2]), uint64(ModeANSIQuotes|modeNoBackslashEscapes))
	}
	f.Fuzz(func(t *testing.T, sql string, mode uint64) {
		s := Read([]byte(sql), "d", mode)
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
	})
}

func BenchmarkRead(b *testing.B) {
	for name, sql := range map[string]string{
		"begin":        "BEGIN",
		"alter":        "ALTER TABLE orders ADD note TEXT",
		"insert-100MB": "INSERT INTO t VALUES " + strings.Repeat("(1234567),", 10_000_000) + "(0)",
	} {
		b.Run(name, func(b *testing.B) {
			sql := []byte(sql)
			b.ReportAllocs()
			for b.Loop() {
				Read(sql, "d", 0)
			}
		})
	}
}
