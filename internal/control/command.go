// Package control carries the command line's requests to a server. A request
// is the statement BINWEAVE 'command' 'arguments' on the MySQL port, so it has the
// same accounts and TLS as everything else. Arguments and result rows are JSON.
package control

import (
	"context"
	"encoding/json"
	"fmt"
)

// Command is a request with arguments A that is answered by rows of R.
type Command[A, R any] struct {
	Name string
	// Admin is set if it needs the admin role.
	Admin bool
}

// None is the arguments, or the rows, of a command that has none.
type None struct{}

// Caller runs commands, here or on a server.
type Caller interface {
	Call(ctx context.Context, name string, args []byte, emit func(row []byte) error) error
}

// Each runs the command, and passes on its rows as they come.
func (v Command[A, R]) Each(ctx context.Context, c Caller, args A, each func(R) error) error {
	text, err := json.Marshal(args)
	if err != nil {
		return err
	}
	return c.Call(ctx, v.Name, text, func(text []byte) error {
		var row R
		if err := json.Unmarshal(text, &row); err != nil {
			return fmt.Errorf("cannot read the answer to %s: %w; use the same version of binweave as the server", v.Name, err)
		}
		return each(row)
	})
}

// All runs the command, and returns the rows that came before any error.
func (v Command[A, R]) All(ctx context.Context, c Caller, args A) ([]R, error) {
	rows := []R{}
	err := v.Each(ctx, c, args, func(row R) error { rows = append(rows, row); return nil })
	return rows, err
}

// One runs a command that has at most one row.
func (v Command[A, R]) One(ctx context.Context, c Caller, args A) (only R, err error) {
	err = v.Each(ctx, c, args, func(row R) error { only = row; return nil })
	return only, err
}

// Handle makes run the answer to the command.
func (v Command[A, R]) Handle(m Mux, run func(ctx context.Context, args A, emit func(R) error) error) {
	m[v.Name] = handler{v.Admin, func(ctx context.Context, text []byte, emit func([]byte) error) error {
		var args A
		if len(text) > 0 && json.Unmarshal(text, &args) != nil {
			return fmt.Errorf("cannot read the arguments of %s; use the same version of binweave as the server", v.Name)
		}
		return run(ctx, args, func(row R) error {
			text, err := json.Marshal(row)
			if err != nil {
				return err
			}
			return emit(text)
		})
	}}
}

// HandleNone is Handle for an answer without rows.
func (v Command[A, R]) HandleNone(m Mux, run func(ctx context.Context, args A) error) {
	v.Handle(m, func(ctx context.Context, args A, _ func(R) error) error { return run(ctx, args) })
}

// HandleOne is Handle for an answer of one row.
func (v Command[A, R]) HandleOne(m Mux, run func(ctx context.Context, args A) (R, error)) {
	v.Handle(m, func(ctx context.Context, args A, emit func(R) error) error {
		row, err := run(ctx, args)
		if err != nil {
			return err
		}
		return emit(row)
	})
}

// HandleAll is Handle for an answer that is at hand as a list. Its rows are
// sent even with an error.
func (v Command[A, R]) HandleAll(m Mux, run func(ctx context.Context, args A) ([]R, error)) {
	v.Handle(m, func(ctx context.Context, args A, emit func(R) error) error {
		rows, failed := run(ctx, args)
		for _, row := range rows {
			if err := emit(row); err != nil {
				return err
			}
		}
		return failed
	})
}

// Mux holds the commands that a process answers.
type Mux map[string]handler

type handler struct {
	admin bool
	run   func(ctx context.Context, args []byte, emit func([]byte) error) error
}

// HandleRaw makes run the answer to a command whose rows are not JSON.
func (m Mux) HandleRaw(name string, admin bool, run func(ctx context.Context, args []byte, emit func([]byte) error) error) {
	m[name] = handler{admin, run}
}

// Command implements binlogserver.Commander.
func (m Mux) Command(ctx context.Context, admin bool, name string, args []byte, emit func([]byte) error) error {
	switch h, ok := m[name]; {
	case !ok:
		return fmt.Errorf("this server has no command %.40q; use the same version of binweave as the server", name)
	case h.admin && !admin:
		return fmt.Errorf("%s needs a user with role: admin, and its password, in the configuration", name)
	default:
		return h.run(ctx, args, emit)
	}
}

// Call implements Caller.
func (m Mux) Call(ctx context.Context, name string, args []byte, emit func([]byte) error) error {
	return m.Command(ctx, true, name, args, emit)
}
