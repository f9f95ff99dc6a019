package server

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/cluster/handoff"
	"github.com/binweave/binweave/server/ha/mirror"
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
	Source   string        `json:"source"`
	Global   GlobalStatus  `json:"global"`
	Channels []status.Part `json:"channels"`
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

func (s *server) globalStatus() GlobalStatus {
	end, executed := s.log.Head()
	return GlobalStatus{end.File, end.Offset, executed}
}

func (s *server) status() Status {
	in := s.running()
	out := Status{
		Role: RoleIdle, Source: s.followed(), Global: s.globalStatus(), Channels: s.channelStatuses(in),
		Handoffs: []handoff.Unfinished{}, Mirrors: s.source.Mirrors(), Alarms: s.alarms.List(), Process: Process{runtime.NumGoroutine()},
	}
	if in != nil {
		out.Role, out.Handoffs = RoleActive, in.mover.Unfinished()
	} else if out.Source != "" {
		out.Role = RoleMirror
	}
	return out
}

// channelStatuses takes nil for a server that does not merge. A mirror has no channels of its own.
func (s *server) channelStatuses(in *intake) []status.Part {
	if in != nil {
		return in.channelStatuses()
	}
	all := []status.Part{}
	if s.followed() != "" {
		return all
	}
	cause := whyIdle(s.alarms)
	for _, c := range s.roster().channels {
		part := describeChannel(c.Channel, c.merged, c.merged)
		part.State, part.Error, part.ErrorTime, part.LagSeconds = status.Waiting, cause.Message, cause.Since, status.Seconds(time.Since(cause.Since))
		if c.stopped {
			part.State = status.Stopped
		}
		all = append(all, part)
	}
	return all
}

func describeChannel(c config.Channel, read, merged binlog.Position) status.Part {
	return status.Part{
		Kind: status.KindChannel, Name: c.Name, From: c.Source(), Position: merged.String(), Read: read, Merged: merged,
		Node: status.Node{Host: c.Host + c.BinlogDir, Port: uint16(c.Port), User: c.User, AutoPosition: c.AutoPosition, TLS: c.TLS},
	}
}

func (in *intake) channelStatuses() []status.Part {
	members := in.channels.list()
	all, merged := make([]status.Part, len(members)), make([]merge.Status, len(members))
	for i, m := range members {
		merged[i] = in.merger.Status(m.cfg.Name)
		all[i] = m.status(merged[i])
	}
	for i := range all {
		if all[i].State == status.Waiting {
			all[i].WaitingFor += explainWait(merged[i], all)
		}
	}
	return all
}

// explainWait names the channels that may have what the merger waits for.
func explainWait(merged merge.Status, channels []status.Part) (text string) {
	if merged.Awaited != "" {
		if i := slices.IndexFunc(channels, func(c status.Part) bool { return c.Name == merged.Awaited }); i >= 0 {
			return fmt.Sprintf(" from channel %s, which is %s", merged.Awaited, channels[i].State)
		}
		return fmt.Sprintf(" from channel %s, which was removed", merged.Awaited)
	}
	for _, c := range channels {
		if merged.AwaitsUnlock && c.State != status.Streaming && c.State != status.Waiting {
			text += fmt.Sprintf("; channel %s, which is %s, may have it", c.Name, c.State)
		}
	}
	return text
}

func (m member) status(merged merge.Status) status.Part {
	fetched := m.channel.Status()
	out := describeChannel(m.channel.Config(), fetched.Position, merged.Position)
	out.State, out.ErrorTime, out.RelayBytes = status.Streaming, m.since, m.input.Queue.Size()
	out.Transactions, out.Violations = merged.Transactions, merged.Violations
	out.Node.ServerID, out.Node.UUID, out.Node.Retrieved = fetched.Node.ServerID, fetched.Node.UUID, m.channel.Taken()
	if fetched.Err != nil && !m.stopped {
		out.Error = fetched.Err.Error()
	}
	if m.halt != nil {
		out.Error = m.halt.Error()
	}
	if merged.Halt != nil {
		out.Error, out.HaltedAt, out.ErrorTime = merged.Halt.WithRemedy(), merged.Halt.GTID.String(), merged.Halt.Time
	}
	switch {
	case m.stopped:
		out.State = status.Stopped
	case m.halt != nil || merged.Halt != nil:
		out.State = status.Halted
	case merged.WaitingFor != "":
		out.State, out.WaitingFor = status.Waiting, merged.WaitingFor
	case fetched.WaitingFor != "":
		out.State, out.WaitingFor = status.Waiting, fetched.WaitingFor
	case !fetched.Connected:
		out.State = status.Connecting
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
	out.LagSeconds = status.Seconds(lag)
	return out
}
