// Package panics turns a panic into an error, so that a bug which one flow
// meets does not end the other flows of its process.
package panics

import (
	"context"
	"fmt"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
)

// Error is a panic that was caught.
type Error struct {
	Value any
	Stack []byte
}

func (e *Error) Error() string { return fmt.Sprintf("internal error: %v", e.Value) }

// Catch returns the error of run, or an *Error if run panics.
func Catch(run func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Error{Value: value, Stack: debug.Stack()}
		}
	}()
	return run()
}

// Group is an errgroup.Group in which a panic is an error like any other.
type Group struct{ group *errgroup.Group }

// WithContext is errgroup.WithContext.
func WithContext(ctx context.Context) (Group, context.Context) {
	group, ctx := errgroup.WithContext(ctx)
	return Group{group}, ctx
}

// Go calls run on a new goroutine.
func (g Group) Go(run func() error) { g.group.Go(func() error { return Catch(run) }) }

// Wait returns the first error, once every goroutine has ended.
func (g Group) Wait() error { return g.group.Wait() }
