package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/console"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/release"
)

// mirrorSilence is how long a mirror may take between two requests.
const mirrorSilence = 2 * time.Second

func (w *web) overview(context.Context) console.Overview {
	s := w.server
	status := s.status()
	end, cutOff := binlog.Position{File: status.Global.File, Offset: status.Global.Position}, slices.ContainsFunc(status.Alarms, func(a alarm.Alarm) bool { return a.Name == alarmSource })
	o := console.Overview{
		Program: console.ProgramServer, Version: release.Version(), Name: s.cfg.Advertise, Role: status.Role, Source: status.Source,
		Ready: s.serving.Load() && status.Role != RoleIdle && !cutOff, Position: end.String(), Parts: []console.Part{}, Alarms: status.Alarms,
	}
	for _, f := range s.log.Files() {
		if !f.Evicted {
			o.LogBytes += f.Size
		}
	}
	for _, h := range status.Handoffs {
		if h.Error != "" {
			o.Alarms = append(o.Alarms, alarm.Alarm{Name: "handoff", Subject: h.String(), Message: fmt.Sprintf("its move to %s is unfinished: %s", h.To, h.Error), Since: h.Began})
		}
	}
	for _, c := range status.Channels {
		o.Parts = append(o.Parts, console.Part{
			Kind: console.KindChannel, Name: c.Name, State: c.State, From: c.Source, Position: c.Merged.String(), LagSeconds: c.LagSeconds, Error: c.Error,
			WaitingFor: c.WaitingFor, HaltedAt: c.HaltedAt, Transactions: c.Transactions, Violations: c.Violations, RelayBytes: c.RelayBytes,
		})
	}
	for _, m := range status.Mirrors {
		at := binlog.Position{File: m.File, Offset: m.Position}
		mirror := console.Part{Kind: console.KindMirror, Name: m.Address, State: StateStreaming, To: m.Address, Position: at.String(), LagSeconds: seconds(w.ends.since(at))}
		if m.SilentSeconds > mirrorSilence.Seconds() {
			mirror.State, mirror.Error = StateConnecting, fmt.Sprintf("it has been silent for %.0f seconds", m.SilentSeconds)
		}
		o.Parts = append(o.Parts, mirror)
	}
	w.ends.note(end)
	if s.serving.Load() {
		for _, d := range s.front.Dumps() {
			reader := console.Part{Kind: console.KindReplica, Name: d.User, State: StateStreaming, To: d.Address, Position: d.File, LagSeconds: seconds(d.Behind)}
			if d.Flow != "" {
				reader.Kind, reader.Name = console.KindFlowReader, d.Flow
			}
			o.Parts = append(o.Parts, reader)
		}
	}
	return o
}

// pastEnds is where the log has ended over the last hour, oldest first.
type pastEnds struct {
	mu   sync.Mutex
	list []pastEnd
}

type pastEnd struct {
	at   binlog.Position
	seen time.Time
}

func (p *pastEnds) note(end binlog.Position) {
	const most = 3600
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(p.list); n == 0 || p.list[n-1].at != end && time.Since(p.list[n-1].seen) > time.Second {
		p.list = append(p.list[max(n+1-most, 0):], pastEnd{end, time.Now()})
	}
}

// since returns how long the log has been seen to go beyond a position.
func (p *pastEnds) since(at binlog.Position) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.list, func(e pastEnd) bool { return at.File == "" || e.at.Compare(at) > 0 }); i >= 0 {
		return time.Since(p.list[i].seen)
	}
	return 0
}
