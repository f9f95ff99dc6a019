package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/roster"
)

// tenure is a flow that this worker holds. None of its methods but wait waits for the flow.
type tenure struct {
	term *term
	name string
	log  *zap.Logger

	engine Engine
	run    *run
	// plan is a digest of the configuration and orders that are in effect.
	plan   string
	orders roster.Orders
	// fault keeps the flow from running until the plan changes.
	fault   error
	retaken bool

	announced roster.Holder
	recorded  flow.Status
	// figures paces the notes in which only figures have changed.
	figures *rate.Limiter
}

// figuresBurst is how many such notes may follow each other at once, so that a flow which is mostly idle shows each change.
const figuresBurst = 5

// run is one call of Engine.Run.
type run struct {
	stop context.CancelFunc
	done chan struct{}
	err  error
	// began is when it was called. For a moment the engine may still have the last run's status.
	began time.Time
}

func newTenure(t *term, name string, last flow.Status) *tenure {
	return &tenure{term: t, name: name, log: t.Logger.With(zap.String("flow", name)), recorded: last, figures: rate.NewLimiter(rate.Every(t.store.WriteGap()), figuresBurst)}
}

// tend takes the flow a step towards what its entry says, and reports whether it is given up.
func (h *tenure) tend(e *roster.Entry, leave bool) (gone bool, err error) {
	cfg, unfit := e.Definition.Flow()
	unfit = cmp.Or(e.Unreadable, unfit)
	plan := roster.Digest([]any{cfg, e.Orders, fmt.Sprint(unfit)})
	lost := e.Holder == nil || e.Holder.ID != h.term.id
	if h.run != nil && (leave || lost || plan != h.plan) {
		h.run.stop()
	}
	h.reap()
	switch {
	case h.run != nil && lost:
		return false, nil
	case h.run != nil:
	case lost:
		h.log.Warn("the store no longer has this worker as the flow's holder")
		return true, nil
	case leave:
		if err = h.record(h.term.ctx, true); err == nil {
			err = roster.Release(h.term.session, h.name)
		}
		if err == nil {
			h.log.Info("gave the flow up")
		}
		return true, err
	default:
		h.follow(plan, cfg, e.Orders, unfit)
	}
	err = h.record(h.term.ctx, h.run == nil)
	if note := h.note(); note != h.announced && (withoutFigures(note) != withoutFigures(h.announced) || h.figures.Allow()) {
		_, failure := h.announce()
		err = errors.Join(err, failure)
	}
	return false, err
}

// withoutFigures keeps the part of a note whose change must be seen at once.
func withoutFigures(note roster.Holder) roster.Holder {
	s := note.Status
	note.Status = flow.Status{State: s.State, HaltedAt: s.HaltedAt, Generation: s.Generation}
	if s.State == flow.Halted {
		note.Status.Error = s.Error
	}
	return note
}

// follow starts a flow that is not running, if it may run.
func (h *tenure) follow(plan string, cfg config.Flow, orders roster.Orders, unfit error) {
	if plan != h.plan {
		// Only an operator's word takes a flow back from another process.
		if !errors.Is(h.fault, change.ErrDeposed) || !orders.Run.Given.Equal(h.orders.Run.Given) {
			h.fail(unfit)
		}
		if orders.Run.Paused && !h.orders.Run.Paused {
			h.log.Info("paused")
		} else if !orders.Run.Paused && h.plan != "" {
			h.log.Info("following new orders or a new definition")
		}
		h.plan, h.orders = plan, orders
	}
	if h.fault != nil || orders.Run.Paused {
		return
	}
	if h.engine == nil {
		h.engine = h.term.NewEngine(flow.Options{DataDir: h.term.Config.DataDir, Store: h.term.store, WriteGap: h.term.store.WriteGap(), Logger: h.log})
	}
	ctx, stop := context.WithCancel(h.term.ctx)
	r, engine := &run{stop: stop, done: make(chan struct{}), began: time.Now()}, h.engine
	h.run = r
	go func() {
		defer h.term.nudge()
		defer close(r.done)
		defer stop()
		defer func() {
			if cause := recover(); cause != nil {
				h.log.Error("the flow has panicked", zap.String("cause", fmt.Sprint(cause)), zap.Stack("stack"))
				r.err = fmt.Errorf("a fault in binweave itself (%v), which the worker's log has in full; `binweave moray resume %s` tries again", cause, h.name)
			}
		}()
		r.err = engine.Run(ctx, cfg, orders.Orders)
	}()
}

func (h *tenure) fail(err error) {
	h.fault = err
	if err != nil {
		h.log.Error("halted", zap.Error(err))
	}
}

// reap notes the end of a run.
func (h *tenure) reap() {
	if h.run == nil {
		return
	}
	select {
	case <-h.run.done:
	default:
		return
	}
	err := h.run.err
	h.run = nil
	if err == nil {
		return
	}
	h.engine = nil
	switch {
	case !errors.Is(err, change.ErrDeposed):
		h.fail(err)
	case h.term.shared && !h.retaken:
		// The last holder, waking from a pause, can reach the target before it learns
		// that its lease is over. A process with another store would do so again.
		h.retaken = true
		h.log.Warn("another process has written this flow; taking it back once, if the store agrees")
	default:
		h.fail(fmt.Errorf("%w, and it is no worker of this store; to run the flow here instead, use `binweave moray resume %s`", err, h.name))
	}
}

func (h *tenure) wait() {
	if h.run != nil {
		<-h.run.done
	}
}

const maxErrorText = 16 << 10

func (h *tenure) status() (s flow.Status) {
	if h.engine != nil {
		s = h.engine.Status()
	}
	s.State, s.Position = cmp.Or(s.State, flow.Connecting), cmp.Or(s.Position, h.recorded.Position)
	s.Generation = cmp.Or(s.Generation, h.recorded.Generation)
	switch {
	case h.fault != nil:
		s.State, s.Error = flow.Halted, h.fault.Error()
	case h.run != nil && time.Since(h.run.began) < 50*time.Millisecond:
		s.State, s.Error, s.HaltedAt = flow.Connecting, "", binlog.GTID{}
	case h.orders.Run.Paused:
		if h.engine == nil {
			s.Error, s.HaltedAt = h.recorded.Error, h.recorded.HaltedAt
		} else if s.State != flow.Halted {
			s.Error = ""
		}
		s.State, s.LagSeconds = roster.Paused, 0
	}
	if len(s.Error) > maxErrorText {
		s.Error = strings.ToValidUTF8(s.Error[:maxErrorText/2]+" … "+s.Error[len(s.Error)-maxErrorText/2:], "")
	}
	return s
}

func (h *tenure) note() roster.Holder {
	note := roster.Holder{ID: h.term.id, Worker: h.term.Config.Worker, Status: h.status()}
	if h.plan != "" {
		note.Obeys = roster.Digest(h.orders)
	}
	return note
}

// announce holds the flow under its present status.
func (h *tenure) announce() (bool, error) {
	note := h.note()
	ok, err := roster.Hold(h.term.session, h.name, note)
	if ok && err == nil {
		h.announced = note
	}
	return ok, err
}

// record keeps where the flow has halted or come to rest, for when no worker holds it.
func (h *tenure) record(ctx context.Context, resting bool) error {
	s := h.status()
	last := flow.Status{Position: s.Position, HaltedAt: s.HaltedAt, Generation: s.Generation}
	if s.State == flow.Halted || s.State == roster.Paused && s.Error != "" {
		last.State, last.Error = flow.Halted, s.Error
	}
	moved := last.Position != h.recorded.Position || last.Generation != h.recorded.Generation
	switch {
	case last.State == flow.Halted:
		if !moved && h.recorded.State == flow.Halted && last.HaltedAt == h.recorded.HaltedAt {
			return nil
		}
	case !moved && (h.recorded.State == "" || s.State != flow.Streaming):
		return nil
	case !resting:
		last = flow.Status{}
	}
	if last == h.recorded {
		return nil
	}
	err := roster.SetLast(ctx, h.term.store, h.name, last)
	if err == nil {
		h.recorded = last
	}
	return err
}
