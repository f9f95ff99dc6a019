package statement

import (
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

const version = 80400

func words(t Text) (all []string) {
	for _, tok := range t.tokens {
		all = append(all, t.of(tok))
	}
	return all
}

func FuzzParse(f *testing.F) {
	for _, sql := range []string{
		"CHANGE MASTER TO MASTER_HOST='h', MASTER_PORT=1, MASTER_PASSWORD=\"p\\\\\"\"\", MASTER_HEARTBEAT_PERIOD=0.5 FOR CHANNEL 'c'",
		"start replica io_thread, sql_thread; STOP SLAVE; RESET REPLICA ALL FOR CHANNEL ''",
		"SHOW BINLOG EVENTS IN 'f' FROM 4 LIMIT 1, 2 -- why\n",
		"PURGE BINARY LOGS BEFORE NOW() - INTERVAL 1 DAY # why",
		"/*!40101 SET @a = 1 */; /*!99999 KILL QUERY 1 */ SHOW CREATE TRIGGER `a``b`.c",
		"START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT; BINWEAVE 'v' '{}'",
		"SELECT 1 --/**/1, 2 --\x7f, 3 /*+ hint */ /*T! 4 */ FROM t",
	} {
		f.Add(sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		for sql != "" {
			text, rest, err := Next(sql, version)
			if err == nil {
				_, err = text.Parse()
			}
			if err != nil && wire.Code(err) == 0 || len(rest) >= len(sql) {
				t.Fatalf("%q left %q: %v", sql, rest, err)
			}
			// A node must find the same words, and no comment, whatever its version.
			again, err := Only(text.SQL(), 0)
			if err != nil || again.SQL() != text.SQL() || !slices.Equal(words(again), words(text)) {
				t.Fatalf("%q is read again as %q: %v", text.SQL(), words(again), err)
			}
			sql = rest
		}
	})
}

// FuzzBind checks that a parameter stays one literal wherever it stands.
func FuzzBind(f *testing.F) {
	f.Add("SELECT ?, '?', `?` /* ? */ FROM t WHERE a = 1--?", "it's \\ \x00\n\"")
	f.Add("SELECT x?'a'", "'; DROP TABLE t; --")
	f.Fuzz(func(t *testing.T, sql, value string) {
		text, err := Only(sql, version)
		if err != nil {
			return
		}
		value = strings.ToValidUTF8(value, "?")
		want := words(text)
		for i := range want {
			if want[i] == "?" {
				want[i] = Literal(value)
			}
		}
		bound, err := text.Bind(slices.Repeat([]any{value}, text.Parameters()))
		literal := sqltext.ClientTokens(Literal(value), version)
		if read, _ := literal.Text(); err != nil || !slices.Equal(words(bound), want) || read != value {
			t.Fatalf("bound as %q: %v", words(bound), err)
		}
	})
}

// FuzzPassword checks that a password arrives as typed, and that no mistake after it shows it.
func FuzzPassword(f *testing.F) {
	f.Add("it's \\%", " FOR CHANNEL 'c'")
	f.Add("", ", MASTER_DELAY = 1")
	f.Fuzz(func(t *testing.T, password, tail string) {
		const mark = "\U0001F511"
		if strings.Contains(tail, mark) {
			return
		}
		password = mark + strings.ToValidUTF8(password, "?")
		start := "CHANGE MASTER TO MASTER_PASSWORD=" + Literal(password)
		parse := func(sql string) (Statement, error) {
			text, err := Only(sql, version)
			if err != nil {
				return nil, err
			}
			return text.Parse()
		}
		if s, err := parse(start); err != nil || *s.(Change).Password != password {
			t.Fatalf("read as %+v: %v", s, err)
		}
		if _, err := parse(start + tail); err != nil && strings.Contains(err.Error(), mark) {
			t.Fatal(err)
		}
	})
}
