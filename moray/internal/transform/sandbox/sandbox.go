// Package sandbox runs a Lua function that can reach nothing but its argument.
//
//   - A call ends at its time limit, also inside a library function or pcall.
//   - A script that holds more than MaxMemory is stopped within moments.
//   - Every error names the script and, if it was running, the line.
//
// A Script serves one goroutine.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"
)

// chunk is what Lua calls the script, so that its positions are easy to find in a message.
const chunk = "script"

// Options is a script and its limits.
type Options struct {
	// Name stands for the script in errors.
	Name, Text string
	// Function is the global that Call calls.
	Function string
	Timeout  time.Duration
	// Print gets the lines of print, and may be nil.
	Print func(line string)
}

// Script is a loaded script.
type Script struct {
	// Null is the script's NULL.
	Null lua.LValue

	opts     Options
	l        *lua.LState
	guard    *guard
	function lua.LValue
	patterns map[string]*pattern
	// unreadable is the metatable of the values that Unreadable makes.
	unreadable *lua.LTable
}

// Source returns a script's file as Lua, which knows neither a byte order mark nor a first line with #!.
func Source(file string) string {
	text := strings.TrimPrefix(file, "\ufeff")
	if strings.HasPrefix(text, "#!") {
		return "--" + text
	}
	return text
}

// Load compiles a script and runs its top level.
func Load(opts Options) (*Script, error) {
	text := Source(opts.Text)
	tree, err := parse.Parse(strings.NewReader(text), chunk)
	var code *lua.FunctionProto
	if err == nil {
		rewrite(reflect.ValueOf(tree))
		code, err = lua.Compile(tree, chunk)
	}
	if err != nil {
		return nil, syntaxError(opts.Name, text, err)
	}
	l := lua.NewState(lua.Options{SkipOpenLibs: true, CallStackSize: maxCalls, RegistrySize: 1 << 10, RegistryMaxSize: 1 << 16, RegistryGrowStep: 1 << 12})
	s := &Script{opts: opts, l: l, guard: newGuard(l, opts.Timeout), patterns: map[string]*pattern{}}
	s.openLibrary()
	if _, err = s.call(context.Background(), l.NewFunctionFromProto(code), lua.LNil, 0); err == nil {
		if s.function = l.G.Global.RawGetString(opts.Function); s.function.Type() != lua.LTFunction {
			err = fmt.Errorf("%s defines no global function %s; write `function %[2]s(change) … end`, without local", opts.Name, opts.Function)
		}
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close frees the script.
func (s *Script) Close() {
	s.guard.timer.Stop()
	s.l.Close()
}

// State is for making the tables of an argument.
func (s *Script) State() *lua.LState { return s.l }

// Call returns the function's first result. size is the bytes of the strings in
// the argument, for which the script gets room beyond MaxMemory. An error may be ctx's.
func (s *Script) Call(ctx context.Context, argument lua.LValue, size int) (lua.LValue, error) {
	return s.call(ctx, s.function, argument, size)
}

func (s *Script) call(ctx context.Context, function, argument lua.LValue, size int) (lua.LValue, error) {
	s.guard.begin(ctx, size)
	s.l.Push(function)
	s.l.Push(argument)
	err := s.l.PCall(1, 1, nil)
	result := s.l.Get(-1)
	s.l.SetTop(0)
	if fault := s.guard.fault; fault != nil { // the script may have caught it
		if errors.Is(fault, ctx.Err()) {
			return nil, fault
		}
		return nil, located(s.opts.Name, s.guard.line, fault.Error())
	} else if failure, ok := errors.AsType[*lua.ApiError](err); ok {
		return nil, runError(s.opts.Name, failure)
	}
	return result, err
}

var (
	positionBefore = regexp.MustCompile(`^(?:` + chunk + `:(\d+): *)+`)
	positionWithin = regexp.MustCompile(`\t` + chunk + `:(\d+):`)
)

func runError(name string, failure *lua.ApiError) error {
	text, line := failure.Object.String(), ""
	if !lua.LVCanConvToString(failure.Object) {
		text = "error was called with a " + failure.Object.Type().String()
	}
	if m := positionBefore.FindStringSubmatch(text); m != nil {
		text, line = text[len(m[0]):], m[1]
	} else if m = positionWithin.FindStringSubmatch(failure.StackTrace); m != nil {
		line = m[1]
	}
	return located(name, line, strings.TrimSpace(text))
}

func syntaxError(name, text string, err error) error {
	if e, ok := errors.AsType[*parse.Error](err); ok {
		if e.Pos.Line == parse.EOF {
			last := strings.Count(strings.TrimRight(text, "\r\n"), "\n") + 1
			return located(name, fmt.Sprint(last), e.Message+" at the end of the file; an end, a bracket or a quote may be missing")
		}
		return located(name, fmt.Sprint(e.Pos.Line), fmt.Sprintf("%s near %q", e.Message, e.Token))
	} else if e, ok := errors.AsType[*lua.CompileError](err); ok {
		return located(name, fmt.Sprint(e.Line), e.Message)
	}
	return located(name, "", err.Error())
}

func located(name, line, text string) error {
	if line != "" {
		name += ":" + line
	}
	return fmt.Errorf("%s: %.500s", name, cmp.Or(text, "error without a message"))
}
