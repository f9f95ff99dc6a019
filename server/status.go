package server

import (
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/server/cluster/handoff"
	"github.com/binweave/binweave/server/ha/mirror"
)

// The states of a channel.
const (
	StateConnecting = "connecting"
	StateStreaming  = "streaming"
	StateWaiting    = "waiting"
	StateStopped    = "stopped"
	StateHalted     = "halted"
)

// The roles of a server. One that is idle neither merges nor copies, and its alarms say why.
const (
	RoleActive = "active"
	RoleMirror = "mirror"
	RoleIdle   = "idle"
)

// Status is how a server is doing.
type Status struct {
	Role string `json:"role"`
	// Source is the server that a mirror copies.
	Source   string          `json:"source"`
	Global   GlobalStatus    `json:"global"`
	Channels []ChannelStatus `json:"channels"`
	// Handoffs lists those that have begun and not ended.
	Handoffs []handoff.Unfinished `json:"handoffs"`
	Mirrors  []mirror.Status      `json:"mirrors"`
	Alarms   []alarm.Alarm        `json:"alarms"`
	Process  Process              `json:"process"`
}

// Process is what the server holds, to watch for leaks.
type Process struct {
	Goroutines int `json:"goroutines"`
}

// GlobalStatus is the end of the global log.
type GlobalStatus struct {
	File     string          `json:"file"`
	Position int64           `json:"position"`
	GTIDSet  *binlog.GTIDSet `json:"gtid_set"`
}

// ChannelStatus is how a channel is doing.
type ChannelStatus struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Error is why it has halted or cannot connect.
	Error string `json:"error"`
	// LagSeconds is the age of its oldest unmerged transaction or, without a
	// link to its node, the time since that was last heard.
	LagSeconds float64 `json:"lag_seconds"`
	WaitingFor string  `json:"waiting_for"`
	// Source is the node's address or folder.
	Source string `json:"source"`
	// Read and Merged are positions in the node's binlog.
	Read       binlog.Position `json:"read"`
	Merged     binlog.Position `json:"merged"`
	RelayBytes int64           `json:"relay_bytes"`
	// These count what was merged since the server started.
	Transactions int64 `json:"transactions"`
	Violations   int64 `json:"violations"`
	// HaltedAt is the GTID of the violation that has halted it.
	HaltedAt string `json:"halted_at,omitempty"`

	errorTime time.Time
}

func (s *server) globalStatus() GlobalStatus {
	end, executed := s.log.Head()
	return GlobalStatus{end.File, end.Offset, executed}
}

func (s *server) status() Status {
	out := Status{
		Role: RoleIdle, Source: s.followed(), Global: s.globalStatus(),
		Handoffs: []handoff.Unfinished{}, Mirrors: s.source.Mirrors(), Alarms: s.alarms.List(), Process: Process{runtime.NumGoroutine()},
	}
	if in := s.running(); in != nil {
		out.Role, out.Channels, out.Handoffs = RoleActive, in.channelStatuses(in.channels.list()), in.mover.Unfinished()
		return out
	}
	out.Channels = s.idleStatuses(s.roster())
	if out.Source != "" {
		out.Role = RoleMirror
	}
	return out
}

// idleStatuses is the channels of a server that does not merge. A mirror has none of its own.
func (s *server) idleStatuses(r *roster) []ChannelStatus {
	all := []ChannelStatus{}
	if s.followed() != "" {
		return all
	}
	for _, c := range r.channels {
		status := ChannelStatus{Name: c.Name, State: StateWaiting, Source: c.Source(), Read: c.merged, Merged: c.merged, errorTime: time.Now()}
		status.Error = s.whyIdle()
		if c.stopped {
			status.State = StateStopped
		}
		for _, a := range s.alarms.List() {
			if a.Message == status.Error {
				status.LagSeconds, status.errorTime = seconds(time.Since(a.Since)), a.Since
			}
		}
		all = append(all, status)
	}
	return all
}

func seconds(d time.Duration) float64 { return float64(max(d, 0).Milliseconds()) / 1000 }

func (in *intake) channelStatuses(members []member) []ChannelStatus {
	all, awaited, states := make([]ChannelStatus, len(members)), make([]string, len(members)), map[string]string{}
	for i, m := range members {
		all[i], awaited[i] = in.channelStatus(m)
		states[m.cfg.Name] = all[i].State
	}
	for i, name := range awaited {
		if state, ok := states[name]; ok {
			all[i].WaitingFor += fmt.Sprintf(" from channel %s, which is %s", name, state)
		} else if name != "" {
			all[i].WaitingFor += fmt.Sprintf(" from channel %s, which was removed", name)
		} else if strings.Contains(all[i].WaitingFor, "waits for unlock") {
			for _, other := range all {
				if other.State != StateStreaming && other.State != StateWaiting {
					all[i].WaitingFor += fmt.Sprintf("; channel %s, which is %s, may have it", other.Name, other.State)
				}
			}
		}
	}
	return all
}

func (in *intake) channelStatus(m member) (_ ChannelStatus, awaited string) {
	fetched, merged := m.channel.Status(), in.merger.Status(m.cfg.Name)
	out := ChannelStatus{
		Name: m.cfg.Name, State: StateStreaming, Source: m.channel.Config().Source(), Read: fetched.Position, Merged: merged.Position,
		RelayBytes: m.input.Queue.Size(), Transactions: merged.Transactions, Violations: merged.Violations, errorTime: m.since,
	}
	if fetched.Err != nil && !m.stopped {
		out.Error = fetched.Err.Error()
	}
	if m.halt != nil {
		out.Error = m.halt.Error()
	}
	if merged.Halt != nil {
		out.Error, out.HaltedAt, out.errorTime = merged.Halt.WithRemedy(), merged.Halt.GTID.String(), merged.Halt.Time
	}
	switch {
	case m.stopped:
		out.State = StateStopped
	case m.halt != nil || merged.Halt != nil:
		out.State = StateHalted
	case merged.WaitingFor != "":
		out.State, out.WaitingFor, awaited = StateWaiting, merged.WaitingFor, merged.Awaited
	case fetched.WaitingFor != "":
		out.State, out.WaitingFor = StateWaiting, fetched.WaitingFor
	case !fetched.Connected:
		out.State = StateConnecting
	}

	var lag time.Duration
	switch {
	case !merged.Oldest.IsZero():
		lag = time.Since(merged.Oldest)
	case !fetched.Connected && fetched.Heard.IsZero():
		lag = time.Since(m.since)
	case !fetched.Connected:
		lag = time.Since(fetched.Heard)
	case !fetched.CaughtUp:
		lag = fetched.Delay
	}
	out.LagSeconds = seconds(lag)
	return out, awaited
}
