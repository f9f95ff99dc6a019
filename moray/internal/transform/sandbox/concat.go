package sandbox

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// A few instructions of s = s .. s would fill any memory, so the operator is
// compiled as a call of the global of this name, which asks the guard first.
const concatName = ".."

// concat joins its arguments from the right, as the operator does.
func (s *Script) concat(l *lua.LState) int {
	for top := l.GetTop(); top > 1; top = l.GetTop() {
		first := top + 1
		for first > 1 && lua.LVCanConvToString(l.Get(first-1)) {
			first--
		}
		var result lua.LValue
		if first < top {
			result = s.join(top-first+1, "", func(i int) lua.LValue { return l.Get(first + i) })
		} else {
			first, result = top-1, s.concatOthers(l.Get(top-1), l.Get(top))
		}
		l.SetTop(first - 1)
		l.Push(result)
	}
	return 1
}

func (s *Script) concatOthers(a, b lua.LValue) lua.LValue {
	for _, v := range []lua.LValue{a, b} {
		if method := s.l.GetMetaField(v, "__concat"); method != lua.LNil {
			s.l.Push(method)
			s.l.Push(a)
			s.l.Push(b)
			s.l.Call(2, 1)
			return s.l.Get(-1)
		}
	}
	if lua.LVCanConvToString(a) {
		a = b
	}
	s.l.RaiseError("attempt to concatenate a %s value", a.Type())
	return nil
}

func (s *Script) join(n int, separator string, part func(int) lua.LValue) lua.LString {
	parts, size := make([]string, n), 0
	for i := range parts {
		parts[i] = lua.LVAsString(part(i))
		size += len(parts[i]) + len(separator)
	}
	s.guard.charge(size)
	return lua.LString(strings.Join(parts, separator))
}
