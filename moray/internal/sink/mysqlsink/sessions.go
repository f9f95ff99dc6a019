package mysqlsink

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/moray/internal/connbudget"
)

// The sink opens its sessions on demand, within the target's budget. Each has a slot in the progress table.
// Slot 0 is the control session, which reads the target's schema and does what cannot be rolled back.
// The others apply transactions: one for each worker, and one for a transaction that runs alone.

func (s *Sink) makePools() {
	slots := make(chan int, s.opts.Config.Workers+1)
	for slot := range cap(slots) {
		slots <- slot + 1
	}
	s.controls = s.newPool(s.bindControl)
	s.appliers = s.newPool(func(applier *session) error { return s.bindApplier(applier, slots) })
}

// newPool returns one of sessions that can apply rows, each of which is given its slot by a function.
func (s *Sink) newPool(bind func(*session) error) *connbudget.Pool[*session] {
	return connbudget.NewPool(s.monitor.budget, func() (*session, error) {
		w, err := connect(s.ctx, s.opts.Config.MySQL.Endpoint())
		if err != nil {
			return nil, err
		}
		if err = s.prepareWriter(w); err == nil {
			err = bind(w)
		}
		if err != nil {
			w.Close()
			return nil, err
		}
		return w, nil
	})
}

func (s *Sink) prepareWriter(w *session) error {
	t, err := describeTarget(w)
	if err != nil {
		return err
	}
	// Behind a floating address, the sessions might reach different servers.
	if t.uuid != s.target.uuid {
		moved := fmt.Errorf("the target at %s is now server %s, and was %s", w.address, t.uuid, s.target.uuid)
		s.monitor.fail(moved)
		return moved
	}
	w.maxPacket = t.maxPacket
	if t.statements {
		if err := w.Exec("SET binlog_format = ROW"); err != nil {
			return err
		}
	}
	return w.sendFormat()
}

// bindControl takes the claim the first time, and afterwards finds out whether it still holds.
func (s *Sink) bindControl(control *session) (err error) {
	if s.applied == nil {
		s.applied, err = s.claim.take(control, s.opts.Config.Workers+1)
	} else {
		err = s.claim.bindSlot(control, 0)
	}
	if err != nil {
		return err
	}
	return control.Exec(fmt.Sprint("SET pseudo_thread_id = ", s.claim.mark.Thread))
}

func (s *Sink) bindApplier(applier *session, slots chan int) error {
	select {
	case applier.slot = <-slots: // a session that another flow is closing to make room may still have it
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
	applier.freeSlot = func() { slots <- applier.slot }
	return s.claim.bindSlot(applier, applier.slot)
}

// onControl lends the control session to the goroutine that writes. use must not wait for the workers,
// since they may be waiting for this session's place in the budget.
func (s *Sink) onControl(use func(control *session) error) error {
	get := s.controls.Get
	if s.exclusive.worker != nil {
		get = s.controls.GetNow
	}
	control, err := get(s.ctx)
	if err != nil {
		return err
	}
	defer s.controls.Put(control) // after an error the sink is closed, and its idle sessions with it
	return use(control)
}
