package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/internal/pause"
)

// The verbs of a view. None takes SQL. The first goes on for as long as the
// view lasts, and gives the secret id by which other connections reach it.
var (
	openVerb     = control.Verb[ViewOptions, opening]{Name: "view open"}
	describeVerb = control.Verb[inView[sqltext.Object], *table.Table]{Name: "view describe"}
	boundVerb    = control.Verb[inView[Query], table.Cells]{Name: "view bound"}
	placeVerb    = control.Verb[inView[placing], []int]{Name: "view place"}
)

// rowsVerb is answered by batches of whole rows. A cell is a uvarint, which is 0
// for NULL and otherwise one more than the number of bytes that follow.
const rowsVerb = "view rows"

// maxViews is how many a server keeps open at once.
const maxViews = 16

var errNoView = errors.New("the snapshot's view has ended")

// opening is a refusal, or a definition, or after all those the view itself.
type opening struct {
	Refusal    string      `json:"refusal,omitempty"`
	Definition *Definition `json:"definition,omitempty"`
	ID         string      `json:"id,omitempty"`
	Instant    Instant     `json:"instant,omitzero"`
}

type inView[A any] struct {
	ID   string `json:"id"`
	Args A      `json:"args"`
}

type placing struct {
	Parts  []table.KeyPart `json:"parts"`
	Bounds []table.Cells   `json:"bounds"`
	Keys   []table.Cells   `json:"keys"`
}

// refusal is a fault that only a change of an account mends.
type refusal struct{ error }

// Handle answers OpenWeave with views of a source, for the users that allow passes.
func Handle(m control.Mux, source Source, allow func(context.Context) error) {
	handle(m, func(ctx context.Context, f *Holder) (err error) {
		if err := allow(ctx); err != nil {
			return refusal{err}
		}
		f.instant, err = source(ctx, f)
		return err
	})
}

// views is those that are open, by id.
type views struct {
	take  func(context.Context, *Holder) error
	seats chan struct{}
	open  sync.Map
}

func handle(m control.Mux, take func(context.Context, *Holder) error) {
	vs := &views{take: take, seats: make(chan struct{}, maxViews)}
	openVerb.Handle(m, vs.hold)
	answer(m, vs, describeVerb, (*lane).describe)
	answer(m, vs, boundVerb, (*lane).bound)
	answer(m, vs, placeVerb, (*lane).place)
	m.HandleRaw(rowsVerb, false, func(ctx context.Context, text []byte, emit func([]byte) error) error {
		var q inView[Query]
		if err := json.Unmarshal(text, &q); err != nil {
			return fmt.Errorf("cannot read the arguments of %s; use the same version of binweave as the server", rowsVerb)
		}
		return vs.use(ctx, q.ID, func(l *lane) error { return l.rows(q.Args, emit) })
	})
}

func answer[A, R any](m control.Mux, vs *views, verb control.Verb[inView[A], R], run func(*lane, A) (R, error)) {
	verb.HandleOne(m, func(ctx context.Context, in inView[A]) (result R, err error) {
		err = vs.use(ctx, in.ID, func(l *lane) error {
			result, err = run(l, in.Args)
			return err
		})
		return result, err
	})
}

func (vs *views) use(ctx context.Context, id string, run func(*lane) error) error {
	found, _ := vs.open.Load(id)
	f, ok := found.(*Holder)
	if !ok {
		return errNoView
	}
	if f.life.Err() != nil {
		return context.Cause(f.life)
	}
	select {
	case l := <-f.lanes:
		err := run(l)
		if err != nil {
			f.end(err) // a deadlock, say, has ended the session's transaction
			return context.Cause(f.life)
		}
		f.lanes <- l
		return nil
	case <-f.life.Done():
		return context.Cause(f.life)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// hold opens a view, and keeps it until ctx ends.
func (vs *views) hold(ctx context.Context, opts ViewOptions, emit func(opening) error) error {
	if opts.Sessions < 1 || opts.Sessions > MaxSessions {
		return fmt.Errorf("a view has 1 to %d sessions", MaxSessions)
	}
	select {
	case vs.seats <- struct{}{}:
		defer func() { <-vs.seats }()
	default:
		return fmt.Errorf("this server has %d snapshots under way, which is its limit; this one can begin when another ends", maxViews)
	}
	for n := 1; ; n++ {
		err := vs.attempt(ctx, opts, emit)
		if r, refused := errors.AsType[refusal](err); refused {
			return emit(opening{Refusal: r.Error()})
		} else if !Retryable(err) && !errors.Is(err, errPrepared) {
			return err
		}
		// Each attempt may hold commits up for a second, so they get a turn.
		if n == Attempts || !pause.For(ctx, time.Duration(n*n)*20*time.Millisecond) {
			return fmt.Errorf("found no instant for the snapshot in %d attempts: %w; it needs a moment without DDL, long statements and prepared XA", n, err)
		}
	}
}

func (vs *views) attempt(ctx context.Context, opts ViewOptions, emit func(opening) error) error {
	sessions, cut := context.WithCancel(context.WithoutCancel(ctx))
	opened := context.AfterFunc(ctx, cut)
	f := &Holder{opts: opts, lanes: make(chan *lane, opts.Sessions)}
	f.life, f.end = context.WithCancelCause(ctx)
	f.giveWay = func(cause error) {
		f.end(cause)
		cut()
	}
	defer func() {
		f.end(errNoView)
		f.close()
		cut()
		f.watchers.Wait()
	}()
	if err := vs.take(sessions, f); err != nil {
		return cmp.Or(context.Cause(f.life), err)
	}
	opened() // from here on, idle sessions take their leave
	definitions, err := f.define()
	for i := 0; err == nil && i < len(definitions); i++ {
		err = emit(opening{Definition: &definitions[i]})
	}
	if err != nil {
		return err
	}
	id := rand.Text()
	vs.open.Store(id, f)
	defer func() {
		f.end(errNoView)
		vs.open.Store(id, &Holder{life: f.life}) // for a while, a request still learns why the view has ended
		time.AfterFunc(time.Minute, func() { vs.open.Delete(id) })
	}()
	if err := emit(opening{ID: id, Instant: f.instant}); err != nil {
		return err
	}
	<-f.life.Done()
	return nil
}
