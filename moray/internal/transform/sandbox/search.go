package sandbox

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// maxPatterns bounds the cache, since a script may make a pattern of each row.
const maxPatterns = 64

func (s *Script) search(text, source string) *search {
	p := s.patterns[source]
	if p == nil {
		var err error
		if p, err = compilePattern(source); err != nil {
			s.l.RaiseError("%s", err)
		} else if len(s.patterns) >= maxPatterns {
			clear(s.patterns)
		}
		s.patterns[strings.Clone(source)] = p
	}
	return &search{pattern: p, text: text, guard: s.guard, captures: make([][2]int, len(p.positions))}
}

// value returns a capture. A pattern without any has its whole match as the first.
func (s *search) value(n int) lua.LValue {
	switch {
	case n == 0 && len(s.captures) == 0:
		return lua.LString(s.text[s.start:s.end])
	case n >= len(s.captures):
		s.guard.l.RaiseError("invalid capture index %%%d", n+1)
	case s.positions[n]:
		return lua.LNumber(s.captures[n][0] + 1)
	}
	return lua.LString(s.captured(n))
}

func (s *search) push(l *lua.LState, least int) int {
	n := max(len(s.captures), least)
	for i := range n {
		l.Push(s.value(i))
	}
	return n
}

// offset reads the argument that says where to start.
func offset(l *lua.LState, text string) int {
	n := l.OptInt(3, 1)
	if n < 0 {
		n += len(text) + 1
	}
	return min(max(n, 1)-1, len(text))
}

func (s *Script) find(l *lua.LState) int {
	text, source := l.CheckString(1), l.CheckString(2)
	from := offset(l, text)
	if l.ToBool(4) || !strings.ContainsAny(source, "^$*+?.([%-") {
		if at := strings.Index(text[from:], source); at >= 0 {
			l.Push(lua.LNumber(from + at + 1))
			l.Push(lua.LNumber(from + at + len(source)))
			return 2
		}
	} else if found := s.search(text, source); found.next(from) {
		l.Push(lua.LNumber(found.start + 1))
		l.Push(lua.LNumber(found.end))
		return 2 + found.push(l, 0)
	}
	l.Push(lua.LNil)
	return 1
}

func (s *Script) match(l *lua.LState) int {
	found := s.search(l.CheckString(1), l.CheckString(2))
	if found.next(offset(l, found.text)) {
		return found.push(l, 1)
	}
	l.Push(lua.LNil)
	return 1
}

func (s *Script) gmatch(l *lua.LState) int {
	source := l.CheckString(2)
	if strings.HasPrefix(source, "^") { // no anchor here
		source = "%" + source
	}
	found, from := s.search(l.CheckString(1), source), 0
	l.Push(l.NewClosure(func(l *lua.LState) int {
		if !found.next(from) {
			return 0
		}
		from = max(found.end, found.start+1)
		return found.push(l, 1)
	}, l.Get(1))) // as an upvalue the text is measured
	return 1
}

func (s *Script) gsub(l *lua.LState) int {
	found := s.search(l.CheckString(1), l.CheckString(2))
	l.CheckTypes(3, lua.LTString, lua.LTNumber, lua.LTTable, lua.LTFunction)
	with, most := l.Get(3), l.OptInt(4, len(found.text)+1)
	var out strings.Builder
	write := func(text string) {
		if need := out.Len() + len(text); need > out.Cap() {
			s.guard.charge(need)
			out.Grow(len(text))
		}
		out.WriteString(text)
	}
	n, done := 0, 0
	for from := 0; n < most && (n == 0 || !found.anchored) && found.next(from); n++ {
		write(found.text[done:found.start])
		found.replace(l, with, write)
		done, from = found.end, max(found.end, found.start+1)
	}
	write(found.text[done:])
	l.Push(lua.LString(out.String()))
	l.Push(lua.LNumber(n))
	return 2
}

func (s *search) replace(l *lua.LState, with lua.LValue, write func(string)) {
	whole := s.text[s.start:s.end]
	switch with.Type() {
	case lua.LTTable:
		with = l.GetTable(with, s.value(0))
	case lua.LTFunction:
		l.Push(with)
		l.Call(s.push(l, 1), 1)
		with = l.Get(-1)
		l.Pop(1)
	default:
		for rest := with.String(); rest != ""; {
			plain, after, _ := strings.Cut(rest, "%")
			write(plain)
			switch {
			case after == "":
				return
			case after[0] == '0':
				write(whole)
			case after[0] >= '1' && after[0] <= '9':
				write(s.value(int(after[0] - '1')).String())
			default:
				write(after[:1])
			}
			rest = after[1:]
		}
		return
	}
	if lua.LVIsFalse(with) {
		write(whole)
	} else if lua.LVCanConvToString(with) {
		write(with.String())
	} else {
		l.RaiseError("invalid replacement value (a %s)", with.Type())
	}
}
