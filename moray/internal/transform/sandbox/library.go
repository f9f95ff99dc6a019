package sandbox

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
	"time"

	lua "github.com/yuin/gopher-lua"
)

func (s *Script) openLibrary() {
	l, globals := s.l, s.l.G.Global
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenString, lua.OpenTable, lua.OpenMath, lua.OpenOs} {
		l.Push(l.NewFunction(open))
		l.Call(0, 0)
	}
	keep(globals, "_G _VERSION assert error getmetatable ipairs next pairs pcall rawequal rawget rawset select setmetatable "+
		"tonumber tostring type unpack xpcall string table math os")
	texts, tables, clock := s.module("string"), s.module("table"), s.module("os")
	keep(clock, "date difftime time")
	keep(texts, "__index byte char format len lower reverse sub upper")

	l.SetFuncs(globals, map[string]lua.LGFunction{
		concatName: s.concat, "pcall": pcall, "print": s.print, "sha256": s.onValue(hash), "mask": s.onValue(mask), "rows": rows,
	})
	l.SetFuncs(texts, map[string]lua.LGFunction{"find": s.find, "match": s.match, "gmatch": s.gmatch, "gsub": s.gsub, "rep": s.rep})
	l.SetFuncs(tables, map[string]lua.LGFunction{"concat": s.concatList})
	for _, name := range []string{"lower", "upper", "reverse"} {
		s.before(texts, name, s.chargeArguments)
	}
	s.before(texts, "format", s.checkFormat)
	s.before(tables, "sort", s.guardSort)
	s.before(globals, "type", s.refuseUnreadable)
	s.before(clock, "date", s.dateInUTC)
	localTime := clock.RawGetString("time").(*lua.LFunction).GFunction
	l.SetFuncs(clock, map[string]lua.LGFunction{"time": func(l *lua.LState) int {
		if l.Get(1) == lua.LNil {
			return localTime(l)
		}
		return timeInUTC(l)
	}})
	s.openArithmetic(texts)
	s.openSentinels()
}

func (s *Script) module(name string) *lua.LTable { return s.l.GetGlobal(name).(*lua.LTable) }

func keep(module *lua.LTable, names string) {
	module.ForEach(func(name, _ lua.LValue) {
		if !strings.Contains(" "+names+" ", " "+name.String()+" ") {
			module.RawSet(name, lua.LNil)
		}
	})
}

// before has a step go ahead of one of the interpreter's functions.
func (s *Script) before(module *lua.LTable, name string, step func(*lua.LState)) {
	function := module.RawGetString(name).(*lua.LFunction).GFunction
	module.RawSetString(name, s.l.NewFunction(func(l *lua.LState) int {
		step(l)
		return function(l)
	}))
}

// pcall has a handler, since without one the interpreter parts the callers' closures from their variables.
func pcall(l *lua.LState) int {
	l.CheckAny(1)
	if failure, ok := errors.AsType[*lua.ApiError](l.PCall(l.GetTop()-1, lua.MultRet, l.NewFunction(func(*lua.LState) int { return 1 }))); ok {
		l.Push(lua.LFalse)
		l.Push(failure.Object)
		return 2
	}
	l.Insert(lua.LTrue, 1)
	return l.GetTop()
}

func (s *Script) chargeArguments(l *lua.LState) {
	size := 0
	for i := range l.GetTop() {
		if text, ok := l.Get(i + 1).(lua.LString); ok {
			size += len(text)
		}
	}
	s.guard.charge(size)
}

var formatItem = regexp.MustCompile(`^%[-+ #0]{0,5}\d{0,2}(\.\d{0,2})?[cdiouxXeEfgGqs]`)

// checkFormat holds a format to Lua's rules. The interpreter would hand it to
// Go, which pads without bound and writes its complaints into the result.
func (s *Script) checkFormat(l *lua.LState) {
	s.chargeArguments(l)
	n := 1
	for rest := strings.ReplaceAll(l.CheckString(1), "%%", ""); strings.Contains(rest, "%"); {
		rest = rest[strings.IndexByte(rest, '%'):]
		item := formatItem.FindString(rest[:min(len(rest), 16)])
		if item == "" {
			l.RaiseError("invalid option %.8q to format", rest)
		}
		verb := item[len(item)-1]
		rest = rest[len(item):]
		n++
		if verb == 's' || verb == 'q' {
			l.Replace(n, l.ToStringMeta(l.CheckAny(n)))
		} else if text, ok := l.Get(n).(lua.LString); !ok {
			l.CheckNumber(n)
		} else if _, near := operand(l, n); verb != 'd' && verb != 'i' || near >= -MaxExact && near <= MaxExact {
			l.Replace(n, lua.LNumber(near))
		} else {
			l.Replace(n, text) // its digits are printed as they are
		}
	}
	l.SetTop(n)
}

func (s *Script) rep(l *lua.LState) int {
	text, n := l.CheckString(1), int(max(0, min(l.CheckNumber(2), 1<<31)))
	n = max(n, 0) // NaN
	s.guard.charge(len(text) * n)
	l.Push(lua.LString(strings.Repeat(text, n)))
	return 1
}

func (s *Script) concatList(l *lua.LState) int {
	list := l.CheckTable(1)
	first, last := l.OptInt(3, 1), l.OptInt(4, list.Len())
	n := 0
	for ; first+n <= last; n++ {
		if v := list.RawGetInt(first + n); !lua.LVCanConvToString(v) {
			l.RaiseError("invalid value (%s) at index %d in table for concat", v.Type(), first+n)
		}
	}
	l.Push(s.join(n, l.OptString(2, ""), func(i int) lua.LValue { return list.RawGetInt(first + i) }))
	return 1
}

// guardSort gives sort an order that the guard can interrupt.
func (s *Script) guardSort(l *lua.LState) {
	l.CheckTable(1)
	if l.Get(2) == lua.LNil {
		l.SetTop(1)
		l.Push(l.NewFunction(func(l *lua.LState) int {
			s.guard.poll()
			l.Push(lua.LBool(l.LessThan(l.Get(1), l.Get(2))))
			return 1
		}))
	}
}

func (s *Script) print(l *lua.LState) int {
	if s.opts.Print != nil {
		s.opts.Print(string(s.join(l.GetTop(), "\t", func(i int) lua.LValue { return l.ToStringMeta(l.Get(i + 1)) })))
	}
	return 0
}

// Times are in UTC, as a TIMESTAMP is, so that a standby elsewhere gets the same.

func (s *Script) dateInUTC(l *lua.LState) {
	format := l.OptString(1, "%c")
	s.guard.charge(12 * len(format))
	l.SetTop(max(l.GetTop(), 1))
	l.Replace(1, lua.LString("!"+format))
}

func timeInUTC(l *lua.LState) int {
	date := l.CheckTable(1)
	field := func(name string, otherwise int) int {
		l.SetTop(1)
		if date.RawGetString(name) != lua.LNil {
			l.Push(date.RawGetString(name))
			_, n := operand(l, 2)
			return int(n)
		} else if otherwise < 0 {
			l.RaiseError("field %s is missing in the date table", name)
		}
		return otherwise
	}
	t := time.Date(field("year", -1), time.Month(field("month", -1)), field("day", -1), field("hour", 12), field("min", 0), field("sec", 0), 0, time.UTC)
	l.Push(lua.LNumber(t.Unix()))
	return 1
}

// onValue makes a function of a column's value, which gives nil and NULL back as they are.
func (s *Script) onValue(f func(l *lua.LState, text string) string) lua.LGFunction {
	return func(l *lua.LState) int {
		if v := l.Get(1); v == lua.LNil || v == s.Null {
			l.Push(v)
			return 1
		}
		s.refuseUnreadable(l)
		s.chargeArguments(l)
		l.Push(lua.LString(f(l, l.CheckString(1))))
		return 1
	}
}

func hash(_ *lua.LState, text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// mask hides all of a text that is too short to show its ends and hide anything.
func mask(l *lua.LState, text string) string {
	chars := []rune(text)
	head, tail := min(max(l.OptInt(2, 0), 0), len(chars)), min(max(l.OptInt(3, 0), 0), len(chars))
	if head+tail >= len(chars) {
		head, tail = 0, 0
	}
	return string(chars[:head]) + strings.Repeat("*", len(chars)-head-tail) + string(chars[len(chars)-tail:])
}

// rows iterates over the images that a change has, and gives a table that is both only once.
func rows(l *lua.LState) int {
	change := l.CheckTable(1)
	images := []lua.LValue{change.RawGetString("before"), change.RawGetString("after"), lua.LNil}
	if images[0] == lua.LNil || images[0] == images[1] {
		images = images[1:]
	}
	l.Push(l.NewFunction(func(l *lua.LState) int {
		l.Push(images[0])
		if len(images) > 1 {
			images = images[1:]
		}
		return 1
	}))
	return 1
}
