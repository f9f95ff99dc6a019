package server

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/server/ha/election"
	"github.com/binweave/binweave/server/ha/role"
)

// roleTick is how often the state machine is told the time.
const roleTick = 250 * time.Millisecond

// roleRunner carries out what package role decides. It runs one task at a time,
// and only that task writes the log, server.json and term.
type roleRunner struct {
	*core
	self   role.Self
	member *election.Member // nil without etcd
	saved  atomic.Pointer[role.Saved]
	// term is one that the server has won and has yet to begin.
	term *election.Term
	// upToDate is set once this process has led, or has copied all of a leader's log. Until then its disk may be an old snapshot.
	upToDate atomic.Bool

	// portOpen closes once clients may come.
	portOpen  chan struct{}
	taskReady chan struct{}
	requests  chan roleRequest
}

// roleRequest asks for the role Promoting or Yielding, and brings its task.
type roleRequest struct {
	kind role.Kind
	task func(context.Context) error
	done chan error
}

// newRoleRunner reads server.json, or makes it.
func newRoleRunner(c *core) (*roleRunner, error) {
	r := &roleRunner{core: c, portOpen: make(chan struct{}), taskReady: make(chan struct{}), requests: make(chan roleRequest)}
	r.saved.Store(&role.Saved{})
	if err := stateFile(c.cfg.DataDir, serverFile).Load(r.saved.Load()); err != nil {
		return nil, err
	}
	configured := ""
	if c.cfg.Mirror != nil {
		configured = c.cfg.Mirror.Source()
	}
	if err := r.save(func(s *role.Saved) { s.Start(configured, rand.Text(), c.log.Commits() > 0) }); err != nil {
		return nil, err
	}
	// The address in the name tells copies of one data directory apart.
	r.self = role.Self{Name: c.cfg.PeerAddress() + "/" + r.saved.Load().Disk, Address: c.cfg.PeerAddress()}
	if c.cfg.Etcd != nil {
		r.self.Lease, r.member = c.cfg.Etcd.Lease, election.New(*c.cfg.Etcd, r.self.Name, r.self.Address, c.alarms)
	}
	return r, nil
}

// save changes server.json, durably.
func (r *roleRunner) save(change func(*role.Saved)) error {
	next := *r.saved.Load()
	change(&next)
	if next == *r.saved.Load() {
		return nil
	}
	if err := stateFile(r.cfg.DataDir, serverFile).Save(next); err != nil {
		return err
	}
	r.saved.Store(&next)
	return nil
}

// errYielding is the cause with which a task is stopped for the role Yielding.
var errYielding = errors.New("a mirror is being promoted")

// run feeds the state machine until that stops. fault is why the log cannot be written yet, if it cannot.
func (r *roleRunner) run(ctx context.Context, fault error) error {
	var (
		state    = role.State{Self: r.self}
		event    = role.Event{Kind: role.Started, Err: fault}
		request  roleRequest
		stopTask context.CancelCauseFunc
		ended    = make(chan error)
		ticks    = time.Tick(roleTick)
	)
	for {
		var etcdChanged <-chan struct{}
		if r.member != nil {
			event.Etcd, etcdChanged = r.member.State()
		}
		event.Now, event.ShuttingDown, event.Saved, event.Commits = time.Now(), ctx.Err() != nil, *r.saved.Load(), r.log.Commits()
		var actions []role.Action
		state, actions = role.Next(state, event)
		if state.Role == role.Stopped {
			return state.Fault
		}
		r.alarms.Set(alarm.Disk, "", state.DiskAlarm)
		r.alarms.Set(alarm.NoLeader, "", state.NoLeaderAlarm)
		r.alarms.Set(alarm.TwoActive, "", event.Saved.TwoActiveAlarm())
		for _, action := range actions {
			switch {
			case action == role.OpenPort:
				close(r.portOpen)
			case action == role.StartTask:
				stopTask = r.startTask(ctx, state, event.Etcd, request, ended)
			case action == role.StopTask && state.Requested == role.Yielding:
				stopTask(errYielding)
			case action == role.StopTask:
				stopTask(nil)
			}
		}

		requests := r.requests
		if state.Requested != "" {
			requests = nil
		}
		select {
		case <-ticks:
			event = role.Event{Kind: role.Tick}
		case <-etcdChanged:
			event = role.Event{Kind: role.Tick}
		case <-r.taskReady:
			event = role.Event{Kind: role.TaskReady}
		case request = <-requests:
			event = role.Event{Kind: request.kind}
		case err := <-ended:
			event = role.Event{Kind: role.TaskEnded, Err: err, DiskFault: isDiskFault(err), Elected: r.term != nil}
		}
	}
}

// startTask runs the task of a state's role, and sends its error to ended. keys are those of etcd that led to the role.
func (r *roleRunner) startTask(ctx context.Context, state role.State, keys *election.State, request roleRequest, ended chan<- error) context.CancelCauseFunc {
	ctx, stop := context.WithCancelCause(ctx)
	go func() {
		var err error
		switch state.Role {
		case role.Reopening:
			err = r.reopen()
		case role.DiskFailed:
			err = r.retryDisk(ctx)
		case role.Candidate:
			err = r.campaign(ctx, *keys)
		case role.Mirror:
			err = r.follow(ctx, state.Source, keys != nil && keys.Leader != "")
		case role.Active:
			err = r.lead(ctx)
		case role.Promoting, role.Yielding:
			err = request.task(ctx)
			request.done <- err
		default:
			<-ctx.Done()
		}
		stop(nil)
		ended <- err
	}()
	return stop
}

// request stops the writing of the log, runs a task, and has the server choose its role anew.
func (r *roleRunner) request(ctx context.Context, kind role.Kind, task func(context.Context) error) error {
	done := make(chan error, 1)
	select {
	case r.requests <- roleRequest{kind, task, done}:
		return <-done
	case <-ctx.Done():
		return ctx.Err()
	}
}

// mayBeBehind reports whether another server may have served more of the log.
func (r *roleRunner) mayBeBehind() bool {
	if in, _ := r.activity.get(); in != nil {
		return in.leads() != nil
	}
	saved := r.saved.Load()
	return r.member != nil || saved.Follows != "" || saved.Superseded != ""
}
