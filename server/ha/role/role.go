// Package role decides what a server does with its global log: write it, copy it,
// or wait. It is a state machine with no I/O and no clock. Package server runs one
// task for each role, one at a time, and reports to Next what happens.
//
//	              ┌──────────────── the task ends ───────────────┐
//	              ▼                                              │
//	start ──▶ Reopening ──▶ Waiting, Candidate, Mirror or Active ┤
//	              ▲                                              │
//	              ├──── DiskFailed ◀───────── the task fails ────┤
//	              └──── Promoting, Yielding ◀────── a request ───┘
//
// Without etcd, the configuration and `binweave promote` choose the role, and Saved
// remembers the choice. An Active that the nodes show to be superseded notes that in Saved
// and ends, and is then Waiting. With etcd, an election chooses:
//
//  1. etcd holds a record, which names the leader and the mirrors that are in sync, and a
//     lease, which the leader renews. Every other server is a Mirror of the leader.
//  2. The leader serves a commit only once every listed mirror has it. So each
//     listed server has all that any client has seen.
//  3. When the lease ends, each listed server stops copying and becomes a Candidate.
//     It tries to replace the record that it has read, which etcd grants to only one.
//  4. The winner becomes Active, and is at first the only server in sync. The others
//     read the new record, copy from the winner, and are listed once they have caught up.
//
// A server that is not listed, or has fewer commits than the record, never stands, since it
// may lack what was served. It raises an alarm, and only `binweave promote --force` makes it active.
package role

import (
	"errors"
	"fmt"
	"time"

	"github.com/binweave/binweave/server/ha/election"
)

// Role is a state of the machine. Each but Stopped has a task.
type Role string

// The roles.
const (
	// Reopening drops what the last task has left uncommitted in the log.
	Reopening Role = "reopening"
	// DiskFailed frees the disk's reserve, pauses, and tries whether the log can be written again.
	DiskFailed Role = "disk failed"
	// Waiting does nothing, as the server has nobody to copy and may not lead.
	Waiting Role = "waiting"
	// Candidate tries once to be elected.
	Candidate Role = "candidate"
	// Mirror copies the log of State.Source.
	Mirror Role = "mirror"
	// Active begins a term, and merges the channels into the log.
	Active Role = "active"
	// Promoting takes the log over from the active server, which is Yielding meanwhile.
	Promoting Role = "promoting"
	Yielding  Role = "yielding"
	Stopped   Role = "stopped"
)

const (
	// stableAfter is how long a task must work before the disk counts as sound again.
	stableAfter = 3 * time.Second
	// yieldTime is how long a server that has yielded stays out of elections, so that its successor wins.
	yieldTime = 10 * time.Second
)

// Self is what never changes about a server.
type Self struct {
	// Name identifies the server in etcd, and Address is where its peers reach it.
	Name, Address string
	// Lease is how long a leader may be silent. It is 0 without etcd.
	Lease time.Duration
}

// State is the machine's memory. It starts with only Self set.
type State struct {
	Self
	Role Role
	// Source is the server that a Mirror copies.
	Source string
	// Requested is Promoting or Yielding from when a request arrives until that role
	// has ended. No further request may be reported meanwhile.
	Requested Role
	// Fault is why the log cannot be written. It makes DiskFailed follow the present
	// role, until that finds the disk working. In Stopped, it is the reason to exit.
	Fault error
	// DiskAlarm and NoLeaderAlarm are the causes of those alarms, or nil.
	DiskAlarm, NoLeaderAlarm error

	portOpen bool
	// since is when Role began, and yielded when Yielding last succeeded.
	since, yielded time.Time
}

// Kind says what has happened.
type Kind string

// The kinds of event.
const (
	// Started is the first event. Its Err is set if the log could be opened only for reading.
	Started Kind = "started"
	// Tick reports that time has passed, or that etcd's keys have changed.
	Tick Kind = "tick"
	// TaskReady reports that a Mirror or an Active is set up.
	TaskReady Kind = "ready"
	// TaskEnded reports that the task has returned, with Err.
	TaskEnded Kind = "ended"
	// PromoteRequested comes from an operator, and YieldRequested from a mirror that is being promoted.
	PromoteRequested Kind = "promote"
	YieldRequested   Kind = "yield"
)

// Event is what has happened, with the facts of that moment.
type Event struct {
	Kind Kind
	Err  error
	// DiskFault is set if Err is a full or failing disk's.
	DiskFault bool
	// Elected is set, in TaskEnded, if the server has won a term that it has yet to begin.
	Elected bool

	Now          time.Time
	ShuttingDown bool
	Saved        Saved
	// Commits counts those of this server's log.
	Commits int64
	// Etcd is nil without etcd, and until etcd has answered once.
	Etcd *election.State
}

// Action is what the server must do next.
type Action string

// The actions.
const (
	// StartTask starts the task of State.Role. The last one has ended.
	StartTask Action = "start task"
	// StopTask cancels the task, for which TaskEnded must still be reported.
	StopTask Action = "stop task"
	// OpenPort lets clients in. It comes once, when they would find the server as it is going to be.
	OpenPort Action = "open port"
)

// Next returns the state after an event, and what to do about it.
func Next(s State, e Event) (State, []Action) {
	switch e.Kind {
	case Started:
		s.Fault = e.Err
		return s.advance(e)
	case Tick:
		return s.tick(e)
	case TaskReady:
		return s.openPort()
	case TaskEnded:
		return s.taskEnded(e)
	case PromoteRequested:
		s.Requested = Promoting
	case YieldRequested:
		s.Requested = Yielding
	}
	return s, []Action{StopTask}
}

func (s State) hasEtcd() bool { return s.Lease > 0 }

func (s State) openPort(then ...Action) (State, []Action) {
	if s.portOpen {
		return s, then
	}
	s.portOpen = true
	return s, append([]Action{OpenPort}, then...)
}

func (s State) tick(e Event) (State, []Action) {
	if (s.Role == Waiting || s.Role == Mirror || s.Role == Active) && e.Now.Sub(s.since) >= stableAfter {
		s.DiskAlarm = nil
	}
	// An Active's task watches its own term, and ends once another server is elected.
	if s.hasEtcd() && (s.Role == Waiting || s.Role == Mirror) {
		role, source, noLeader := s.chooseWithEtcd(e)
		s.NoLeaderAlarm = noLeader
		if role != s.Role || source != s.Source {
			return s, []Action{StopTask}
		}
	}
	return s, nil
}

func (s State) taskEnded(e Event) (State, []Action) {
	var exit error
	switch s.Role {
	case Promoting, Yielding: // an error goes to whoever made the request
		if s.Role == Yielding && e.Err == nil {
			s.yielded = e.Now
		}
		s.Requested = ""
	case DiskFailed: // the first cause stays the one to show
		if e.Err == nil {
			s.Fault = nil
		}
	case Reopening:
		s.Fault = e.Err
	default:
		s.Fault, exit = e.Err, e.Err
	}
	if !s.hasEtcd() {
		s.NoLeaderAlarm = nil
	}
	// Once clients are served, a fault only makes the server wait and try again, since readers can go on.
	cannotStart := !s.portOpen && exit != nil && !e.DiskFault
	if s.Requested == "" && (e.ShuttingDown || cannotStart) {
		s.Role, s.Source, s.Fault = Stopped, "", exit
		return s, nil
	}
	return s.advance(e)
}

// advance enters the next role, now that no task runs.
func (s State) advance(e Event) (State, []Action) {
	s.Source, s.since = "", e.Now
	switch {
	case s.Requested != "":
		s.Role = s.Requested
	case s.Fault != nil:
		s.Role = DiskFailed
		s.DiskAlarm = fmt.Errorf("ingestion has stopped: %w; readers go on, and it resumes by itself: "+
			"make room, as with `binweave purge`, or fix the disk", s.Fault)
		return s.openPort(StartTask)
	case s.Role != Reopening:
		s.Role = Reopening
	case s.hasEtcd():
		s.Role, s.Source, s.NoLeaderAlarm = s.chooseWithEtcd(e)
		return s.openPort(StartTask)
	case e.Saved.Follows != "":
		s.Role, s.Source = Mirror, e.Saved.Follows
	case e.Saved.Superseded != "":
		s.Role = Waiting
		return s.openPort(StartTask)
	case e.Saved.Copy && e.Commits > 0:
		s.Role, s.NoLeaderAlarm = Waiting, errNoSource
		return s.openPort(StartTask)
	default:
		s.Role = Active
	}
	return s, []Action{StartTask}
}

var (
	errNoSource  = errors.New("this server's log is a copy, and its configuration names no source; give it mirror or etcd, or run `binweave promote`")
	errKeysLost  = errors.New("etcd has lost its keys, and no active server has written them again; run `binweave promote --force` on the server whose log is the longest")
	errNotInSync = errors.New("no server is active, and this one may lack what was served; start the last active one or a mirror that was in sync, or else run `binweave promote --force`")
)

// chooseWithEtcd returns the role that etcd's keys call for.
func (s State) chooseWithEtcd(e Event) (_ Role, source string, noLeader error) {
	switch keys, saved := e.Etcd, e.Saved; {
	case e.Elected:
		return Active, "", nil
	case keys == nil:
		return Waiting, "", nil
	case keys.Leader == "" && !saved.JoinedElections && saved.Follows != "":
		return Mirror, saved.Follows, nil // a server configured as a mirror is never the first leader
	case keys.Leader == "" && saved.Superseded != "":
		return Waiting, "", nil
	case keys.Leader == "" && (saved.JoinedElections || saved.Copy):
		return Waiting, "", errKeysLost
	case keys.Leader == "" && e.Now.Sub(keys.Since) < s.Lease:
		return Waiting, "", nil // etcd may have lost the keys of a leader that is about to write them again
	case keys.Leader == "", keys.MayWin(s.Name, e.Commits) && e.Now.Sub(s.yielded) > yieldTime:
		return Candidate, "", nil
	case !keys.Held && (!keys.Lists(s.Name) || e.Commits < keys.Commit):
		noLeader = errNotInSync
	}
	if e.Etcd.Address == s.Address {
		return Waiting, "", noLeader
	}
	return Mirror, e.Etcd.Address, noLeader
}
