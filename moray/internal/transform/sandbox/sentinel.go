package sandbox

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

const operations = "__index __newindex __call __concat __len __add __sub __mul __div __mod __pow __unm __lt __le"

func (s *Script) openSentinels() {
	l := s.l
	null := l.NewUserData()
	methods := s.refusing(operations, func(l *lua.LState) { l.RaiseError("the value is NULL; test for that first, with == NULL") })
	methods.RawSetString("__tostring", l.NewFunction(func(l *lua.LState) int {
		l.Push(lua.LString("NULL"))
		return 1
	}))
	null.Metatable, s.Null = methods, null
	l.SetGlobal("NULL", null)
	s.unreadable = s.refusing(operations+" __tostring", s.refuseUnreadable)
}

func (s *Script) refusing(events string, refuse func(*lua.LState)) *lua.LTable {
	methods := s.l.NewTable()
	methods.RawSetString("__metatable", lua.LFalse)
	for event := range strings.FieldsSeq(events) {
		methods.RawSetString(event, s.l.NewFunction(func(l *lua.LState) int {
			refuse(l)
			return 0
		}))
	}
	return methods
}

// Unreadable returns a value that a script can only keep, replace or remove.
// Even asking for its type ends the call with why, or else a mask for strings would pass it by.
func (s *Script) Unreadable(why error) lua.LValue {
	return &lua.LUserData{Value: why, Metatable: s.unreadable}
}

// WhyUnreadable returns what Unreadable was given, or nil for any other value.
func WhyUnreadable(v lua.LValue) error {
	if data, ok := v.(*lua.LUserData); ok {
		why, _ := data.Value.(error)
		return why
	}
	return nil
}

func (s *Script) refuseUnreadable(l *lua.LState) {
	for i := range l.GetTop() {
		if why := WhyUnreadable(l.Get(i + 1)); why != nil {
			s.guard.abort(why)
		}
	}
}
