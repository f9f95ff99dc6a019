package sandbox

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	lua "github.com/yuin/gopher-lua"
)

const (
	// MaxMemory is about the most that a script may hold.
	MaxMemory = 64 << 20
	maxCalls  = 200
	// pace is how often a running script is looked at.
	pace = 5 * time.Millisecond
)

// A number below this, used as a key, makes an array of that length. A date such as 20240131 must not.
func init() { lua.MaxArrayIndex = 1 << 20 }

// guard stops a script. It is the interpreter's context, whose Done is asked before every instruction.
type guard struct {
	context.Context
	l       *lua.LState
	timeout time.Duration
	// timer sets due. Only a running script winds it up again.
	timer *time.Timer
	due   atomic.Bool

	deadline time.Time
	room     int
	// fault ends the call, whatever the script catches.
	fault error
	line  string
	// made is the bytes of the strings made since the memory was last measured.
	made        int
	nextMeasure time.Time
}

var stopped = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func newGuard(l *lua.LState, timeout time.Duration) *guard {
	g := &guard{l: l, timeout: timeout}
	g.timer = time.AfterFunc(pace, func() { g.due.Store(true) })
	l.SetContext(g)
	return g
}

func (g *guard) begin(ctx context.Context, size int) {
	g.Context, g.deadline, g.room, g.fault = ctx, time.Now().Add(g.timeout), MaxMemory+4*size, nil
}

func (g *guard) Err() error { return g.fault }

func (g *guard) Done() <-chan struct{} {
	if g.due.Load() {
		g.inspect()
	}
	if g.fault != nil {
		return stopped
	}
	return nil
}

// poll is for the loops of library functions.
func (g *guard) poll() {
	if g.Done() != nil {
		g.l.RaiseError("%s", g.fault)
	}
}

// abort raises an error that pcall does not get over.
func (g *guard) abort(err error) {
	g.stop(err)
	g.poll()
}

// charge is told of a string before it is made.
func (g *guard) charge(size int) {
	g.made += min(size, g.room+1)
	if g.made > MaxMemory/2 {
		g.measure(size)
	}
	g.poll()
}

func (g *guard) inspect() {
	g.due.Store(false)
	g.timer.Reset(pace)
	if now := time.Now(); g.Context.Err() != nil {
		g.stop(g.Context.Err())
	} else if now.After(g.deadline) {
		g.stop(fmt.Errorf("the script ran for more than %s; end its loop, or raise lua_timeout", g.timeout))
	} else if now.After(g.nextMeasure) {
		g.measure(0)
	}
}

func (g *guard) stop(err error) {
	if g.fault != nil {
		return
	}
	g.fault, g.line = err, ""
	g.eachFrame(func(frame *lua.Debug) {
		if _, err := g.l.GetInfo("l", frame, lua.LNil); err == nil && frame.CurrentLine > 0 && g.line == "" {
			g.line = strconv.Itoa(frame.CurrentLine)
		}
	})
}

func (g *guard) eachFrame(visit func(*lua.Debug)) {
	for level := range 2 * maxCalls { // tail calls count as levels
		frame, ok := g.l.GetStack(level)
		if !ok {
			return
		}
		visit(frame)
	}
}

// measure adds up all that the script can reach, since the interpreter keeps no account.
func (g *guard) measure(coming int) {
	start := time.Now()
	c := census{size: coming, seen: map[any]struct{}{}}
	c.add(g.l.G.Global)
	g.eachFrame(func(frame *lua.Debug) {
		if function, err := g.l.GetInfo("f", frame, lua.LNil); err == nil {
			c.add(function)
		}
		for n := 1; ; n++ {
			name, v := g.l.GetLocal(frame, n)
			if name == "" {
				return
			}
			c.add(v)
		}
	})
	for len(c.waiting) > 0 && c.size <= g.room {
		c.visitLast()
	}
	if c.size > g.room {
		g.stop(fmt.Errorf("the script needs more than %d MiB of memory; keep less in it", MaxMemory>>20))
	}
	// Measuring takes a fifth of the time at most, and not out of the script's.
	spent := time.Since(start)
	g.made, g.nextMeasure, g.deadline = 0, start.Add(5*spent), g.deadline.Add(min(spent, pace))
}

// About what the interpreter spends on these.
const (
	tableSize   = 512
	entrySize   = 128
	elementSize = 24
	closureSize = 128
)

type census struct {
	size    int
	seen    map[any]struct{}
	waiting []lua.LValue
}

func (c *census) first(id any) bool {
	n := len(c.seen)
	c.seen[id] = struct{}{}
	return len(c.seen) > n
}

func (c *census) add(v lua.LValue) {
	type text struct {
		data *byte
		size int
	}
	switch v := v.(type) {
	case lua.LString:
		if len(v) < 256 || c.first(text{unsafe.StringData(string(v)), len(v)}) {
			c.size += len(v)
		}
	case *lua.LTable, *lua.LFunction:
		if c.first(v) {
			c.waiting = append(c.waiting, v)
		}
	}
}

func (c *census) visitLast() {
	last := c.waiting[len(c.waiting)-1]
	c.waiting = c.waiting[:len(c.waiting)-1]
	switch v := last.(type) {
	case *lua.LTable:
		length := v.MaxN()
		c.size += tableSize + length*elementSize
		c.add(v.Metatable)
		v.ForEach(func(key, value lua.LValue) {
			if n, ok := key.(lua.LNumber); !ok || n < 1 || n > lua.LNumber(length) {
				c.size += entrySize
				c.add(key)
			}
			c.add(value)
		})
	case *lua.LFunction:
		c.size += closureSize
		for _, up := range v.Upvalues {
			if up != nil {
				c.add(up.Value())
			}
		}
	}
}
