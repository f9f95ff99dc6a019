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
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/roster"
)

// heldFlow is a flow that this worker holds. None of its methods but wait waits for the flow.
type heldFlow struct {
	worker *sessionWorker
	name   string
	log    *zap.Logger

	engine Engine
	run    *run
	// configDigest is a digest of the configuration and commands that are in effect.
	configDigest string
	commands     roster.Commands
	// fault keeps the flow from running until the plan changes.
	fault   error
	retaken bool

	announced roster.Holder
	recorded  flow.Status
	// counterUpdates paces the notes in which only figures have changed.
	counterUpdates *rate.Limiter
}

// counterBurst is how many such notes may follow each other at once, so that a flow which is mostly idle shows each change.
const counterBurst = 5

// run is one call of Engine.Run.
type run struct {
	stop context.CancelFunc
	done chan struct{}
	err  error
	// began is when it was called. For a moment the engine may still have the last run's status.
	began time.Time
}

func newHeldFlow(t *sessionWorker, name string, last flow.Status) *heldFlow {
	return &heldFlow{worker: t, name: name, log: t.Logger.With(zap.String("flow", name)), recorded: last, counterUpdates: rate.NewLimiter(rate.Every(t.store.WriteGap()), counterBurst)}
}

// reconcile takes the flow a step towards what its entry says, and reports whether it is given up.
func (h *heldFlow) reconcile(e *roster.Entry, leave bool) (gone bool, err error) {
	cfg, invalid := e.Definition.Flow()
	if e.Unreadable != nil {
		invalid = e.Unreadable
	}
	plan := roster.Digest([]any{cfg, e.Commands, fmt.Sprint(invalid)})
	lost := e.Holder == nil || e.Holder.ID != h.worker.id
	if h.run != nil && (leave || lost || plan != h.configDigest) {
		h.run.stop()
	}
	h.collectRun()
	switch {
	case h.run != nil && lost:
		return false, nil
	case h.run != nil:
	case lost:
		h.log.Warn("the store no longer has this worker as the flow's holder")
		return true, nil
	case leave:
		if err = h.record(h.worker.ctx, true); err == nil {
			err = roster.Release(h.worker.session, h.name)
		}
		if err == nil {
			h.log.Info("gave the flow up")
		}
		return true, err
	default:
		h.startIfAllowed(plan, cfg, e.Commands, invalid)
	}
	err = h.record(h.worker.ctx, h.run == nil)
	if note := h.holder(); note != h.announced && (withoutCounters(note) != withoutCounters(h.announced) || h.counterUpdates.Allow()) {
		_, failure := h.announce()
		err = errors.Join(err, failure)
	}
	return false, err
}

// withoutCounters keeps the part of a note whose change must be seen at once.
func withoutCounters(note roster.Holder) roster.Holder {
	s := note.Status
	note.Status = flow.Status{State: s.State, HaltedAt: s.HaltedAt, Generation: s.Generation}
	if s.State == flow.Halted {
		note.Status.Error = s.Error
	}
	return note
}

// startIfAllowed starts a flow that is not running, if it may run.
func (h *heldFlow) startIfAllowed(plan string, cfg config.Flow, commands roster.Commands, invalid error) {
	if plan != h.configDigest {
		// Only an operator's word takes a flow back from another process.
		if !errors.Is(h.fault, change.ErrDeposed) || !commands.Run.Given.Equal(h.commands.Run.Given) {
			h.fail(invalid)
		}
		if commands.Run.Paused && !h.commands.Run.Paused {
			h.log.Info("paused")
		} else if !commands.Run.Paused && h.configDigest != "" {
			h.log.Info("following new commands or a new definition")
		}
		h.configDigest, h.commands = plan, commands
	}
	if h.fault != nil || commands.Run.Paused {
		return
	}
	if h.engine == nil {
		h.engine = h.worker.NewEngine(flow.Options{DataDir: h.worker.Config.DataDir, Store: h.worker.store, WriteGap: h.worker.store.WriteGap(), Logger: h.log})
	}
	ctx, stop := context.WithCancel(h.worker.ctx)
	r, engine := &run{stop: stop, done: make(chan struct{}), began: time.Now()}, h.engine
	h.run = r
	go func() {
		defer h.worker.wakeUp()
		defer close(r.done)
		defer stop()
		r.err = panics.Catch(func() error { return engine.Run(ctx, cfg, commands.Commands) })
		if caught, panicked := errors.AsType[*panics.Error](r.err); panicked {
			h.log.Error("the flow has panicked", zap.String("cause", fmt.Sprint(caught.Value)), zap.ByteString("stack", caught.Stack))
			r.err = fmt.Errorf("a fault in binweave itself (%v), which the worker's log has in full; `binweave moray resume %s` tries again", caught.Value, h.name)
		}
	}()
}

func (h *heldFlow) fail(err error) {
	h.fault = err
	if err != nil {
		h.log.Error("halted", zap.Error(err))
	}
}

// collectRun notes the end of a run.
func (h *heldFlow) collectRun() {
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
	case h.worker.shared && !h.retaken:
		// The last holder, waking from a pause, can reach the target before it learns
		// that its lease is over. A process with another store would do so again.
		h.retaken = true
		h.log.Warn("another process has written this flow; taking it back once, if the store agrees")
	default:
		h.fail(fmt.Errorf("%w, and it is no worker of this store; to run the flow here instead, use `binweave moray resume %s`", err, h.name))
	}
}

func (h *heldFlow) wait() {
	if h.run != nil {
		<-h.run.done
	}
}

const maxErrorText = 16 << 10

func (h *heldFlow) status() (s flow.Status) {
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
	case h.commands.Run.Paused:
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

func (h *heldFlow) holder() roster.Holder {
	note := roster.Holder{ID: h.worker.id, Worker: h.worker.Config.Worker, Status: h.status()}
	if h.configDigest != "" {
		note.CommandsDigest = roster.Digest(h.commands)
	}
	return note
}

// announce holds the flow under its present status.
func (h *heldFlow) announce() (bool, error) {
	note := h.holder()
	ok, err := roster.Hold(h.worker.session, h.name, note)
	if ok && err == nil {
		h.announced = note
	}
	return ok, err
}

// record keeps where the flow has halted or come to rest, for when no worker holds it.
func (h *heldFlow) record(ctx context.Context, resting bool) error {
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
	err := roster.SetLast(ctx, h.worker.store, h.name, last)
	if err == nil {
		h.recorded = last
	}
	return err
}
