package snapshot

import (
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
	openVerb     = control.Command[ViewOptions, opening]{Name: "view open"}
	describeVerb = control.Command[inView[sqltext.Object], *table.Table]{Name: "view describe"}
	boundVerb    = control.Command[inView[Query], table.Cells]{Name: "view bound"}
	placeVerb    = control.Command[inView[placeArgs], []int]{Name: "view place"}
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
	Point      Point       `json:"instant,omitzero"`
}

type inView[A any] struct {
	ID   string `json:"id"`
	Args A      `json:"args"`
}

type placeArgs struct {
	Parts  []table.KeyPart `json:"parts"`
	Bounds []table.Cells   `json:"bounds"`
	Keys   []table.Cells   `json:"keys"`
}

// refusal is a fault that only a change of an account fixes.
type refusal struct{ error }

// views is the server side of the verbs. open has the Holder of each view, by id.
type views struct {
	source Source
	allow  func(context.Context) error
	// slots has an entry for each view that is open or opening.
	slots chan struct{}
	open  sync.Map
}

// Handle answers OpenWeave with views of a source, for the users that allow passes.
func Handle(m control.Mux, source Source, allow func(context.Context) error) {
	vs := &views{source: source, allow: allow, slots: make(chan struct{}, maxViews)}
	openVerb.Handle(m, vs.hold)
	answer(m, vs, describeVerb, (*sessionSet).describe)
	answer(m, vs, boundVerb, (*sessionSet).bound)
	answer(m, vs, placeVerb, (*sessionSet).place)
	m.HandleRaw(rowsVerb, false, func(ctx context.Context, text []byte, emit func([]byte) error) error {
		var q inView[Query]
		if err := json.Unmarshal(text, &q); err != nil {
			return fmt.Errorf("cannot read the arguments of %s; use the same version of binweave as the server", rowsVerb)
		}
		return vs.use(ctx, q.ID, func(set *sessionSet) error { return set.rows(q.Args, emit) })
	})
}

func answer[A, R any](m control.Mux, vs *views, verb control.Command[inView[A], R], run func(*sessionSet, A) (R, error)) {
	verb.HandleOne(m, func(ctx context.Context, in inView[A]) (result R, err error) {
		err = vs.use(ctx, in.ID, func(set *sessionSet) error {
			result, err = run(set, in.Args)
			return err
		})
		return result, err
	})
}

func (vs *views) use(ctx context.Context, id string, run func(*sessionSet) error) error {
	found, _ := vs.open.Load(id)
	h, ok := found.(*Holder)
	if !ok {
		return errNoView
	}
	if h.life.Err() != nil {
		return context.Cause(h.life)
	}
	select {
	case set := <-h.idle:
		err := run(set)
		if err != nil {
			h.end(err) // a deadlock, say, has ended the session's transaction
			return context.Cause(h.life)
		}
		h.idle <- set
		return nil
	case <-h.life.Done():
		return context.Cause(h.life)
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
	case vs.slots <- struct{}{}:
		defer func() { <-vs.slots }()
	default:
		return fmt.Errorf("this server has %d snapshots under way, which is its limit; this one can begin when another ends", maxViews)
	}
	if err := vs.allow(ctx); err != nil {
		return emit(opening{Refusal: err.Error()})
	}
	waits := pause.Backoff(20*time.Millisecond, 1600*time.Millisecond)
	for n := 1; ; n++ {
		err := vs.attempt(ctx, opts, emit)
		if r, refused := errors.AsType[refusal](err); refused {
			return emit(opening{Refusal: r.Error()})
		} else if !Retryable(err) && !errors.Is(err, errPrepared) {
			return err
		}
		// Each attempt may hold commits up for a second, so they must be let through before the next.
		if n == Attempts || !pause.For(ctx, waits.NextBackOff()) {
			return fmt.Errorf("found no instant for the snapshot in %d attempts: %w; it needs a moment without DDL, long statements and prepared XA", n, err)
		}
	}
}

func (vs *views) attempt(ctx context.Context, opts ViewOptions, emit func(opening) error) error {
	sessions, cut := context.WithCancel(context.WithoutCancel(ctx))
	opened := context.AfterFunc(ctx, cut)
	h := &Holder{opts: opts, idle: make(chan *sessionSet, opts.Sessions)}
	h.life, h.end = context.WithCancelCause(ctx)
	h.abort = func(cause error) {
		h.end(cause)
		cut()
	}
	defer func() {
		h.end(errNoView)
		h.close()
		cut()
		h.watchers.Wait()
	}()
	point, err := vs.source(sessions, h)
	if err != nil && h.life.Err() != nil {
		return context.Cause(h.life)
	} else if err != nil {
		return err
	}
	opened() // from here on, idle sessions are closed properly instead of being cut
	definitions, err := h.define()
	for i := 0; err == nil && i < len(definitions); i++ {
		err = emit(opening{Definition: &definitions[i]})
	}
	if err != nil {
		return err
	}
	id := rand.Text()
	vs.open.Store(id, h)
	defer func() {
		h.end(errNoView)
		vs.open.Store(id, &Holder{life: h.life}) // for a while, a request still learns why the view has ended
		time.AfterFunc(time.Minute, func() { vs.open.Delete(id) })
	}()
	if err := emit(opening{ID: id, Point: point}); err != nil {
		return err
	}
	<-h.life.Done()
	return nil
}
