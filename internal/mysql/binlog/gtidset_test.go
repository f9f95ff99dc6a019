package binlog

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

const (
	uuidA = "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"
	uuidB = "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"
)

var someSeries = []Series{{UUID{1}, ""}, {UUID{1}, "_a"}, {UUID{1}, "ops"}, {UUID{1, 15: 0xff}, "ops"}, {UUID{0xf0}, ""}}

// drawSet returns one set three ways: built by ranges, naively, and as untidy text.
func drawSet(t *rapid.T) (*GTIDSet, map[GTID]bool, string) {
	set, model := &GTIDSet{}, map[GTID]bool{}
	var parts []string
	for range rapid.IntRange(0, 14).Draw(t, "ranges") {
		series := rapid.SampledFrom(someSeries).Draw(t, "series")
		first := rapid.Int64Range(1, 30).Draw(t, "first")
		last := first + rapid.Int64Range(0, 9).Draw(t, "more")
		set.AddRange(series, first, last)
		for n := first; n <= last; n++ {
			model[GTID{series, n}] = true
		}
		parts = append(parts, fmt.Sprintf("%s:%d-%d", strings.ToUpper(series.String()), first, last))
	}
	return set, model, strings.Join(parts, ",\n")
}

func agree(t *rapid.T, what string, set *GTIDSet, model map[GTID]bool) {
	var sorted GTIDSet
	for _, series := range someSeries {
		for n := range int64(42) {
			g := GTID{series, n}
			if set.Contains(g) != model[g] {
				t.Fatalf("%s: %s is wrong about %s", what, set, g)
			}
			if model[g] {
				sorted.Add(g)
			}
		}
	}
	if set.String() != sorted.String() || set.Count() != int64(len(model)) || set.IsEmpty() != (len(model) == 0) {
		t.Fatalf("%s: got %s, want %s", what, set, &sorted)
	}
}

func TestGTIDSetAgainstAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, inA, text := drawSet(t)
		b, inB, _ := drawSet(t)
		for _, text := range []string{text, a.String()} {
			parsed, err := ParseGTIDSet(text)
			check(t, err)
			agree(t, "parsed", parsed, inA)
		}
		decoded, err := DecodeGTIDSet(a.Encode(nil))
		check(t, err)
		agree(t, "decoded", decoded, inA)

		union, inUnion := a.Clone(), maps.Clone(inA)
		union.AddSet(b)
		maps.Copy(inUnion, inB)
		agree(t, "union", union, inUnion)
		rest, inRest := a.Minus(b), maps.Clone(inA)
		maps.DeleteFunc(inRest, func(g GTID, _ bool) bool { return inB[g] })
		agree(t, "difference", rest, inRest)
		if b.ContainsSet(a) != (len(inRest) == 0) || !union.ContainsSet(b) {
			t.Fatalf("ContainsSet is wrong")
		}

		for _, series := range someSeries { // results share no memory with their operands
			union.AddRange(series, 1, 99)
			rest.AddRange(series, 1, 99)
		}
		agree(t, "first operand", a, inA)
		agree(t, "second operand", b, inB)
	})
}

func TestGTIDSetText(t *testing.T) {
	expand := strings.NewReplacer("@", uuidA, "#", uuidB).Replace
	for text, want := range map[string]string{
		" \r\n":                         "",
		"#:1-3,\n@:7":                   "@:7,#:1-3",
		`@:7,\n#:1`:                     "@:7,#:1",
		" @ : 1 - 5 ,\r\n":              "@:1-5",
		"@:1-50,@:9":                    "@:1-50",
		"@:1-5,@:8-9":                   "@:1-5:8-9",
		"@:MySQLsh:2:1,@:4,#":           "@:4:mysqlsh:1-2",
		"{@}:9223372036854775806":       "@:9223372036854775806",
		strings.Repeat("A", 32) + ":01": "@:1",
	} {
		if got, err := ParseGTIDSet(expand(text)); err != nil || got.String() != expand(want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"@:0", "@:5-3", "@:-1", "@:1-", "@::1", "@:9223372036854775807", "@:1 #:2", "@a:1", ":1", "@:9a:1", "@:" + strings.Repeat("t", 33) + ":1"} {
		if got, err := ParseGTIDSet(expand(text)); err == nil {
			t.Errorf("%q: got %s", text, got)
		}
	}
	for text, ok := range map[string]bool{"@:3": true, "@:ops:3": true, "@:3-4": false, "@": false, "": false} {
		if g, err := ParseGTID(expand(text)); (err == nil) != ok || ok && g.String() != expand(text) {
			t.Errorf("%q: got %s, %v", text, g, err)
		}
	}
}

func TestGTIDSetLimits(t *testing.T) {
	var set GTIDSet
	set.Add(GTID{})
	if !set.IsEmpty() {
		t.Errorf("the zero GTID made %s", &set)
	}
	for _, series := range someSeries {
		set.AddRange(series, 1, math.MaxInt64)
	}
	decoded, err := DecodeGTIDSet(set.Encode(nil))
	if err != nil || !decoded.ContainsSet(&set) || set.Count() != math.MaxInt64 {
		t.Errorf("got %v, %v", decoded, err)
	}
}

func TestGTIDsInJSON(t *testing.T) {
	var saved struct {
		Set        GTIDSet
		Last, None GTID
	}
	const text = `{"Set":"` + uuidA + `:1-3:ops:9","Last":"` + uuidA + `:ops:9","None":""}`
	check(t, json.Unmarshal([]byte(text), &saved))
	if got, err := json.Marshal(saved); err != nil || string(got) != text {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAgainstARealServer(t *testing.T) {
	node := mysqltest.Start(t, mysqltest.Config{})
	t.Run("GTID_SUBTRACT", func(t *testing.T) {
		conn, err := node.Connect()
		check(t, err)
		defer conn.Close()
		rapid.Check(t, func(t *rapid.T) {
			a, _, text := drawSet(t)
			b, _, _ := drawSet(t)
			result, err := conn.Execute(fmt.Sprintf("SELECT GTID_SUBTRACT('%s', '%s')", text, b))
			check(t, err)
			want, err := result.GetString(0, 0)
			check(t, err)
			if got := a.Minus(b).String(); got != strings.ReplaceAll(want, "\n", "") {
				t.Fatalf("\n got %s\nwant %s", got, want)
			}
		})
	})
	t.Run("statements that end no transaction", func(t *testing.T) {
		node.MustExec(t, "CREATE DATABASE d", "USE d", "SET sql_mode = 'ANSI_QUOTES'",
			"CREATE TABLE t (id INT PRIMARY KEY) SELECT 1 AS id",
			"BEGIN", "INSERT INTO t VALUES (2)", "savepoint s", "INSERT INTO t VALUES (3)", "COMMIT",
			"SET binlog_format = STATEMENT", "INSERT INTO t VALUES (4)",
			"SET gtid_next = '"+uuidA+":"+strings.Repeat("t", 32)+":9223372036854775806'", "BEGIN", "COMMIT")
		events := readEvents(t, filepath.Join(node.DataDir, "binlog.000001"))
		txns := transactions(events)
		var got [][]Step
		for _, txn := range txns {
			got = append(got, slices.DeleteFunc(steps(t, txn), func(s Step) bool { return s == StepWithin }))
			var g GTIDEvent
			check(t, g.Parse(txn[0]))
			if again := g.Append(nil, int64(txn[0].LogPos())-int64(len(txn[0])), int64(len(slices.Concat(txn[1:]...)))); !slices.Equal(again, txn[0]) {
				t.Errorf("\n got %x\nwant %x", again, txn[0])
			}
		}
		statement, plain := []Step{StepBegin, StepStatement, StepCommit}, []Step{StepBegin, StepCommit}
		if want := [][]Step{{StepAlone}, statement, plain, statement, plain}; !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("got %v, want %v", got, want)
		}
		const ansiQuotes = 4
		if q, err := ParseQuery(txns[1][2]); err != nil || q.SQLMode() != ansiQuotes || string(q.DB) != "d" {
			t.Errorf("got %q in %q under mode %d, %v", q.SQL, q.DB, q.SQLMode(), err)
		}
	})
}
