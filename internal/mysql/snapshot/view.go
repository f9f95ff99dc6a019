package snapshot

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/internal/panics"
)

// MaxSessions is the most that a view may have on a node.
const MaxSessions = 33

// ViewOptions asks for a view.
type ViewOptions struct {
	// Sessions is how many requests may run at once.
	Sessions int `json:"sessions"`
	// Without lists databases to leave out. Their DDL then does not hold the view up.
	Without []string `json:"without,omitempty"`
	// Lock lists the volatile tables to read. Writes to them wait, and the view ends if one waits too long.
	Lock []sqltext.Object `json:"lock,omitempty"`
}

// Point is where a view stands in the log.
type Point struct {
	// Executed is nil unless every transaction has a GTID. It need not be a prefix of the log.
	Executed *binlog.GTIDSet `json:"executed,omitempty"`
	// Position is zero for a view of binweave's nodes.
	Position binlog.Position `json:"position,omitzero"`
	Server   binlog.UUID     `json:"server"`
}

// Definition is a database, table, view, routine, trigger or event.
type Definition struct {
	// Kind is the word after CREATE.
	Kind    string         `json:"kind"`
	DB      string         `json:"db"`
	Name    string         `json:"name,omitempty"`
	SQL     string         `json:"sql"`
	Session binlog.Session `json:"session"`
	// Settings is Session as the assignments of a SET statement, for all but databases and tables.
	Settings string `json:"settings,omitempty"`
	// Fault, if set, says why SQL will not make the same object, and what to do.
	Fault string `json:"fault,omitempty"`
	// The rest is for tables: the nodes that keep rows of it, and their guess of how many and how large.
	Nodes   []int `json:"nodes,omitempty"`
	Rows    int64 `json:"rows,omitempty"`
	RowSize int64 `json:"row_size,omitempty"`
	// Volatile is set if its engine keeps no earlier state.
	Volatile bool `json:"volatile,omitempty"`
}

// Range is a table's rows after one key, up to and with another.
type Range struct {
	Table sqltext.Object `json:"table"`
	After table.Cells    `json:"after,omitempty"`
	Last  table.Cells    `json:"last,omitempty"`
}

// Query asks for one node's rows of a range, always in the same order.
type Query struct {
	Range
	Node int `json:"node"`
	// Skip and Limit pick some of them, unless Limit is 0.
	Skip  int64 `json:"skip,omitempty"`
	Limit int64 `json:"limit,omitempty"`
	// OnlyJSON makes every other column NULL.
	OnlyJSON bool `json:"only_json,omitempty"`
	// Types, if there are any, adds a last cell with their JSON_TYPE, each followed by a comma.
	Types []Scalar `json:"types,omitempty"`
}

// Scalar is a place in a JSON column.
type Scalar struct {
	Column int    `json:"c"`
	Path   string `json:"p"`
}

// ErrRefused marks a view that an account is not allowed.
var ErrRefused = errors.New("the snapshot is refused")

// View is a source's definitions and rows at one instant. It is safe for
// concurrent use. After an error the caller must close it, since DDL may have made it invalid.
type View struct {
	Point
	// Definitions is in an order in which they can be created.
	Definitions []Definition

	id      string
	callers chan control.Caller
	end     context.CancelFunc
	running sync.WaitGroup
}

// OpenServer returns a view of a MySQL server.
func OpenServer(ctx context.Context, server config.Endpoint, opts ViewOptions) (*View, error) {
	return Open(ctx, func(ctx context.Context, h *Holder) (Point, error) { return h.freezeServer(ctx, server) }, opts)
}

// Open returns a view of a source, whose sessions this process holds.
func Open(ctx context.Context, source Source, opts ViewOptions) (*View, error) {
	commands := control.Mux{}
	Handle(commands, source, func(context.Context) error { return nil })
	return open(ctx, opts, func(context.Context) (control.Caller, error) { return commands, nil })
}

// OpenWeave returns a view of the nodes behind a binweave server.
func OpenWeave(ctx context.Context, server config.Endpoint, opts ViewOptions) (*View, error) {
	return open(ctx, opts, func(ctx context.Context) (control.Caller, error) { return control.Connect(ctx, server) })
}

func open(ctx context.Context, opts ViewOptions, dial func(context.Context) (control.Caller, error)) (*View, error) {
	ctx, end := context.WithCancel(ctx)
	v := &View{callers: make(chan control.Caller, opts.Sessions+1), end: end}
	for range cap(v.callers) {
		caller, err := dial(ctx)
		if err != nil {
			end()
			return nil, err
		}
		v.callers <- caller
	}
	holder, opened := <-v.callers, make(chan error, 1)
	report := func(err error) {
		select {
		case opened <- err:
		default:
		}
	}
	take := func(o opening) error {
		switch {
		case o.Refusal != "":
			return fmt.Errorf("%w: %s", ErrRefused, o.Refusal)
		case o.Definition != nil:
			v.Definitions = append(v.Definitions, *o.Definition)
		default:
			v.id, v.Point = o.ID, o.Point
			report(nil)
		}
		return nil
	}
	v.running.Go(func() {
		err := panics.Catch(func() error { return openVerb.Each(ctx, holder, opts, take) })
		if err == nil {
			err = errNoView
		}
		report(err)
	})
	if err := <-opened; err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// Close ends the view's sessions and locks.
func (v *View) Close() {
	v.end()
	v.running.Wait()
}

func ask[A, R any](ctx context.Context, v *View, verb control.Command[inView[A], R], args A) (R, error) {
	caller := <-v.callers
	defer func() { v.callers <- caller }()
	return verb.One(ctx, caller, inView[A]{v.id, args})
}

// Describe returns a table's shape, with its generated and invisible columns.
func (v *View) Describe(ctx context.Context, name sqltext.Object) (*table.Table, error) {
	return ask(ctx, v, describeVerb, name)
}

// Bound returns the key up to which no node has more than so many rows after another, or nil if that is the end.
func (v *View) Bound(ctx context.Context, name sqltext.Object, after table.Cells, rows int64) (table.Cells, error) {
	return ask(ctx, v, boundVerb, Query{Range: Range{Table: name, After: after}, Limit: rows})
}

// Place counts, for each key, the bounds that sort before it.
func (v *View) Place(ctx context.Context, parts []table.KeyPart, bounds, keys []table.Cells) ([]int, error) {
	places, err := ask(ctx, v, placeVerb, placeArgs{parts, bounds, keys})
	if err == nil && len(places) != len(keys) {
		err = errBadAnswer
	}
	return places, err
}

var errBadAnswer = errors.New("cannot read the server's answer; use the same version of binweave as the server")

// Rows passes on rows of so many columns, with nil for NULL. Text is in its
// column's character set, an ENUM, SET or BIT is a number, and a time is in UTC.
// The bytes, but not the slice of them, are the callee's to keep.
func (v *View) Rows(ctx context.Context, q Query, columns int, each func(cells [][]byte) error) error {
	args, err := json.Marshal(inView[Query]{v.id, q})
	if err != nil {
		return err
	}
	caller := <-v.callers
	defer func() { v.callers <- caller }()
	cells := make([][]byte, columns+min(len(q.Types), 1))
	return caller.Call(ctx, rowsVerb, args, func(batch []byte) error {
		for batch = append([]byte{}, batch...); len(batch) > 0; {
			for i := range cells {
				size, n := binary.Uvarint(batch)
				if n <= 0 || size > uint64(len(batch)-n+1) {
					return errBadAnswer
				}
				cells[i], batch = nil, batch[n:]
				if size > 0 {
					cells[i], batch = batch[:size-1:size-1], batch[size-1:]
				}
			}
			if err := each(cells); err != nil {
				return err
			}
		}
		return nil
	})
}
