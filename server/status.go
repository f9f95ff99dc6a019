package server

import (
	"cmp"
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
	"github.com/binweave/binweave/server/health"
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
	Readers  []Reader             `json:"readers"`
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

// reporter answers questions about a server, whatever its role. It changes nothing.
type reporter struct{ *core }

func (s reporter) status() Status {
	in, following := s.activity.get()
	out := Status{
		Role: RoleIdle, Source: following, Global: s.log.status(), Channels: s.channelStatuses(in, following),
		Handoffs: []handoff.Unfinished{}, Mirrors: s.source.Mirrors(), Readers: s.readers(), Alarms: s.alarms.List(), Process: Process{runtime.NumGoroutine()},
	}
	if in != nil {
		out.Role, out.Handoffs = RoleActive, in.mover.Unfinished()
	} else if out.Source != "" {
		out.Role = RoleMirror
	}
	return out
}

// channelStatuses takes the server's activity. A mirror has no channels of its own.
func (s reporter) channelStatuses(in *ingestion, following string) []status.Part {
	if in != nil {
		all := in.channelStatuses()
		for i := range all {
			all[i].Subscription = in.subscriptions.Of(all[i].Name)
		}
		return all
	}
	all := []status.Part{}
	if following != "" {
		return all
	}
	cause := whyIdle(s.alarms)
	for _, c := range s.view().channels {
		part := describeChannel(c.Channel, c.merged, c.merged)
		part.State, part.Error, part.ErrorTime = status.Waiting, cause.Message, cause.Since
		part.LagSeconds = status.Seconds(time.Since(cmp.Or(c.upTo, cause.Since)))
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

func (p *Pipeline) channelStatuses() []status.Part {
	channels := p.Channels()
	all, merged := make([]status.Part, len(channels)), make([]merge.Status, len(channels))
	for i, c := range channels {
		merged[i] = p.Merger.Status(c.cfg.Name)
		all[i] = c.status(merged[i])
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

func (c Channel) status(merged merge.Status) status.Part {
	fetched := c.Reader.Status()
	out := describeChannel(c.Reader.Config(), fetched.Position, merged.Position)
	out.State, out.ErrorTime, out.RelayBytes = status.Streaming, c.since, c.Input.Queue.Size()
	out.Transactions, out.Violations = merged.Transactions, merged.Violations
	out.Node.ServerID, out.Node.UUID, out.Node.Retrieved = fetched.Node.ServerID, fetched.Node.UUID, c.Reader.Taken()
	if fetched.Err != nil && !c.stopped {
		out.Error = fetched.Err.Error()
	}
	if c.Halt != nil {
		out.Error = c.Halt.Error()
	}
	if merged.Halt != nil {
		out.Error, out.HaltedAt, out.ErrorTime = merged.Halt.WithRemedy(), merged.Halt.GTID.String(), merged.Halt.Time
	}
	switch {
	case c.stopped:
		out.State = status.Stopped
	case c.Halt != nil || merged.Halt != nil:
		out.State = status.Halted
	case merged.WaitingFor != "":
		out.State, out.WaitingFor = status.Waiting, merged.WaitingFor
	case fetched.WaitingFor != "":
		out.State, out.WaitingFor = status.Waiting, fetched.WaitingFor
	case !fetched.Connected:
		out.State = status.Connecting
	}
	out.LagSeconds = status.Seconds(health.ChannelLag(time.Now(), merged, fetched, c.cfg.Heartbeat))
	return out
}

// refetching reports whether a channel may still bring what the log lost in a restore.
func (s reporter) refetching() bool {
	in, _ := s.activity.get()
	if in == nil {
		return true
	}
	_, executed := s.log.Head()
	return slices.ContainsFunc(in.Channels(), func(c Channel) bool {
		served := c.Reader.Status().Served
		return c.cfg.Host != "" && (served == nil || !executed.ContainsSet(served))
	})
}
