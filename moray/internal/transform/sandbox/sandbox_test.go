package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	lua "github.com/yuin/gopher-lua"
	"pgregory.net/rapid"
)

func load(t *testing.T, text string, timeout time.Duration) *Script {
	t.Helper()
	s, err := Load(Options{Name: "x.lua", Text: text, Function: "f", Timeout: timeout})
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	t.Cleanup(s.Close)
	return s
}

// run returns what a function's body, which starts on line 2, returns or fails with.
func run(t *testing.T, body string, timeout time.Duration) string {
	t.Helper()
	v, err := load(t, "function f(arg)\n"+body+"\nend\n"+showAll, timeout).Call(t.Context(), lua.LString("a"), 0)
	if err != nil {
		return err.Error()
	}
	return v.String()
}

const showAll = `function all(...)
  local out = {}
  for i = 1, select("#", ...) do
    local v = select(i, ...)
    out[i] = type(v) == "string" and "'" .. v .. "'" or tostring(v)
  end
  return table.concat(out, " ")
end`

func TestExpressions(t *testing.T) {
	for _, c := range [][2]string{
		{`io, require, load, loadstring, loadfile, dofile, debug, package, coroutine, module`, "nil nil nil nil nil nil nil nil nil nil"},
		{`os.execute, os.exit, os.getenv, os.remove, getfenv, setfenv, collectgarbage, string.dump`, "nil nil nil nil nil nil nil nil"},
		{`"a" .. 1 .. "b", ("a" .. "b") .. ("x"):find("x")`, "'a1b' 'ab1'"},
		{`"a" .. "b" .. setmetatable({}, {__concat = function(a) return a .. "!" end})`, "'ab!'"},
		{`"19.99" * 3, "0.1" + 0.2, "010" + 0, "0x10" + 0, "1e2" + 0, "1" / 4, "3" * (1/3), -"2.50"`, "59.97 0.3 10 16 100 0.25 1 -2.5"},
		{`"18446744073709551615" % 16, "-9223372036854775807" % 10, "9007199254740993" + 1, -"9007199254740993"`, "15 3 '9007199254740994' '-9007199254740993'"},
		{`"99999999999999999999.99" - "0.98", "7" % -2, "9007199254740993" - "9007199254740990"`, "'99999999999999999999.01' -1 3"},
		{`("%d %02d %.2f %s %5s%%"):format("18446744073709551615", "7", "1.5", NULL, 1, "spare")`, "'18446744073709551615 07 1.50 NULL     1%'"},
		{`mask("4111111111111111", 0, 4), mask("héllo", 1, 1), mask("ab", 1, 1), mask(1234), mask(NULL), mask(nil)`, "'************1111' 'h***o' '**' '****' NULL nil"},
		{`sha256("abc"):sub(1, 16), sha256(NULL)`, "'ba7816bf8f01cfea' NULL"},
		{`os.time{year = "2024", month = "08", day = 9, hour = 0}, os.date("%Y-%m-%d %H", 86400)`, "1723161600 '1970-01-02 00'"},
		{`table.concat({1, "b", 3}, "-", 2), table.concat({}), ("ab"):rep(2), ("ab"):rep(-1)`, "'b-3' '' 'abab' ''"},
		{`("THE (quick) fox"):find("%f[%a]%a+", 2)`, "6 10"},
		{`pcall(string.find, "ab", "b")`, "true 2 2"},
		{`pcall(error, "no", 0)`, "false 'no'"},
		{`(pcall(nil)), pcall(function() end)`, "false true"},
		{`("a.b"):find(".", 1, true)`, "2 2"},
		{`("k=v"):match("()(%w)=(%w)", -3)`, "1 'k' 'v'"},
		{`("abc"):gsub("%w", {a = 1, b = false})`, "'1bc' 3"},
		{`("abc"):gsub("", "-", 3)`, "'-a-b-c' 3"},
		{`("a-]"):gsub("[]-]", "%%%0")`, "'a%-%]' 2"},
		{`#(("x"):rep(2e6):match("^(.*)$")), #(("x"):rep(2e5):gsub(".", "**"))`, "2000000 400000"},
	} {
		if got := run(t, "return all("+c[0]+")", time.Minute); got != c[1] {
			t.Errorf("%s\n got %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestStatements(t *testing.T) {
	appends := 20000
	if testing.Short() {
		appends = 4000 // the strings that are made and dropped still add up to more than MaxMemory
	}
	for _, c := range [][2]string{
		{`arg = arg .. "b" .. arg; return arg`, "aba"},
		{`arg = arg:upper(); arg = string.rep(arg, 2); return arg`, "AA"},
		{`local function g(s) return s .. "!" end; return all(g("a"))`, "'a!'"},
		{`local function g(...) return "<" .. ... end; return g(1, 2)`, "<1"},
		{`local a, b = "a", "b"; a, b = b .. a, a .. b; return a .. b`, "baab"},
		{`local kept = "k"; arg = (arg:gsub("a", "b")); arg = arg and (string.rep(arg, 2)); return arg .. kept`, "bbk"},
		{`local i, t = 1, {1, 2}; t[1], t[2] = t[2], t[1]; i, t[i] = 2, 5; return all(i, t[1], t[2])`, "2 5 1"},
		{`local a, b, c = 1, 2, 3; a, b = b, a; b, c = ("xy"):match("(.)(.)"); g = function() return a end; return all(g(), b, c)`, "2 'x' 'y'"},
		{`local n = 0; local function up() n = n + 1 end; pcall(error, "x"); up(); return n`, "1"},
		{`local t = {}; t[20240131] = 1; return #t + t[20240131]`, "1"},
		{`local t = {3, 1, 2}; table.sort(t); return table.concat(t)`, "123"},
		{`local n = 0; for row in rows{before = {}, after = {}} do n = n + 1 end; for row in rows{after = {}} do n = n + 10 end; return n`, "12"},
		{fmt.Sprintf(`local s = ""; for i = 1, %d do s = s .. "0123456789" end; return #s`, appends), fmt.Sprint(10 * appends)},
		{`error("100% wrong")`, "x.lua:2: 100% wrong"},
		{`error("bare", 0)`, "x.lua:2: bare"},
		{"\nerror({})", "x.lua:3: error was called with a table"},
		{"local s = 'a' ..\nnil", "x.lua:2: attempt to concatenate a nil value"},
		{`return NULL:upper()`, "x.lua:2: the value is NULL; test for that first, with == NULL"},
		{`return "a" .. NULL`, "x.lua:2: the value is NULL; test for that first, with == NULL"},
		{`return "a" + 1`, "x.lua:2: attempt to do arithmetic on a string that is not a number"},
		{`return ("a"):match("(")`, "x.lua:2: " + errPatternCapture.Error()},
		{`return ("%999999d"):format(1)`, `x.lua:2: invalid option "%999999d" to format`},
		{`return ("%d"):format("a")`, "x.lua:2: attempt to do arithmetic on a string that is not a number"},
		{`return 1 + f()`, "x.lua:2: stack overflow"},
	} {
		if got := run(t, c[0], time.Minute); got != c[1] {
			t.Errorf("%s\n got %s\nwant %s", c[0], got, c[1])
		}
	}
}

// None of these ends by itself.
func TestEndlessScriptsStop(t *testing.T) {
	for _, body := range []string{
		`while true do end`,
		`while true do pcall(function() while true do end end) end`,
		`return pcall(function() while true do end end)`,
		`while true do xpcall(error, function() while true do end end) end`,
		`return f()`,
		`return ("a"):rep(200):find(("a*"):rep(40) .. "b")`,
		`while true do pcall(string.gsub, ("a"):rep(200), ("a-"):rep(40) .. "b", "") end`,
	} {
		if got := run(t, body, 20*time.Millisecond); !strings.HasPrefix(got, "x.lua:2: the script ran for more than 20ms") {
			t.Errorf("%s: %s", body, got)
		}
	}
	_, err := Load(Options{Name: "x.lua", Text: "\n\nrepeat until false", Timeout: time.Millisecond})
	if !strings.HasPrefix(fmt.Sprint(err), "x.lua:3: the script ran for more") {
		t.Errorf("at the top level: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := load(t, "function f() while true do end end", time.Hour).Call(ctx, lua.LNil, 0); !errors.Is(err, context.Canceled) {
		t.Errorf("with a context that has ended: %v", err)
	}
}

func TestGreedyScriptsStop(t *testing.T) {
	const refusal = "x.lua:2: the script needs more than 64 MiB"
	for _, body := range []string{
		`return ("x"):rep(1e12)`,
		`pcall(string.rep, "x", 1e9); return "caught"`,
		`while true do arg = arg .. arg .. arg end`,
		`while true do arg = arg:gsub("^.*", "%0%0%0%0%0%0%0%0") end`,
		`local t, s = {}, ("x"):rep(1e6); for i = 1, 1e5 do t[i] = s end; return table.concat(t)`,
		`local t = {}; while true do t[#t + 1] = ("x"):rep(1e6) end`,
		`local t; while true do t = {t} end`,
	} {
		if got := run(t, body, time.Hour); !strings.HasPrefix(got, refusal) {
			t.Errorf("%s: %.100s", body, got)
		}
	}
	s := load(t, "local kept = {}\nfunction f(n) kept[n] = ('x'):rep(1e6) end", time.Hour)
	n, err := 0, error(nil)
	for ; err == nil && n < 200; n++ {
		_, err = s.Call(t.Context(), lua.LNumber(n), 0)
	}
	if n < 60 || !strings.HasPrefix(fmt.Sprint(err), refusal) {
		t.Errorf("after %d calls that keep 1 MB each: %v", n, err)
	}
	const large = MaxMemory + 1
	if _, err := load(t, "function f(s) return s .. '!' end", time.Hour).Call(t.Context(), lua.LString(strings.Repeat("x", large)), large); err != nil {
		t.Errorf("with a large argument: %v", err)
	}
}

func TestLoad(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff#!/usr/bin/lua\r\nfunction f()\r\nend\r\n": "<nil>",
		"\ufefffunction f()\r\n\r\n  x = = 1\r\nend":      `x.lua:3: syntax error near "="`,
		"function f()\n  return 1\n":                      "x.lua:2: syntax error at the end of the file",
		"function f()\n  break\nend":                      "x.lua:2: no loop to break",
		"local function f() end":                          "x.lua defines no global function f",
		"\nrequire 'json'":                                "x.lua:2: attempt to call",
	} {
		s, err := Load(Options{Name: "x.lua", Text: text, Function: "f", Timeout: time.Minute})
		if !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		} else if err == nil {
			s.Close()
		}
	}
}

// The interpreter's own string library is the judge, for patterns that it reads as the manual does.
func TestPatternsAgreeWithInterpreter(t *testing.T) {
	const text = showAll + `
function f(c)
  local found = {}
  if c.p:sub(1, 1) ~= "^" then
    for a, b in c.s:gmatch(c.p) do found[#found + 1] = all(a, b) end
  end
  return all(c.s:find(c.p)) .. "|" .. all((c.s:match(c.p))) .. "|" .. all(c.s:gsub(c.p, "<%1>")) .. "|" .. table.concat(found, ",")
end`
	ours, theirs := load(t, text, time.Minute), lua.NewState()
	defer theirs.Close()
	if err := theirs.DoString(text); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		piece := rapid.Custom(func(t *rapid.T) string {
			return rapid.SampledFrom(strings.Fields("a b . %a %d %D %s %p %W %( [ab] [^a%d] [a-c1]")).Draw(t, "set") +
				rapid.SampledFrom([]string{"", "", "*", "+", "-", "?"}).Draw(t, "count")
		})
		pieces := rapid.SliceOfN(rapid.OneOf(piece, piece, piece, rapid.Just("%b()")), 1, 4).Draw(t, "pieces")
		if from := rapid.IntRange(-2, len(pieces)-1).Draw(t, "capture"); from >= 0 {
			pieces = slices.Insert(slices.Insert(pieces, from+1, ")"), from, "(")
			pieces = append(pieces, rapid.SampledFrom([]string{"", "%1", "()"}).Draw(t, "last"))
		}
		pattern := rapid.SampledFrom([]string{"", "^"}).Draw(t, "head") + strings.Join(pieces, "") + rapid.SampledFrom([]string{"", "$"}).Draw(t, "tail")
		subject := rapid.StringOfN(rapid.SampledFrom([]rune("aabc1 ()")), 0, 10, -1).Draw(t, "subject")
		argument := theirs.NewTable()
		argument.RawSetString("s", lua.LString(subject))
		argument.RawSetString("p", lua.LString(pattern))
		got, err := ours.Call(context.Background(), argument, 0)
		if err := errors.Join(err, theirs.CallByParam(lua.P{Fn: theirs.GetGlobal("f"), NRet: 1, Protect: true}, argument)); err != nil {
			t.Fatal(err)
		}
		defer theirs.Pop(1)
		if want := theirs.Get(-1); got != want {
			t.Fatalf("%q in %q\n got %s\nwant %s", pattern, subject, got, want)
		}
	})
}
