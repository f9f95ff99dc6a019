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
	"github.com/binweave/binweave/internal/status"
)

// mirrorSilence is how long a mirror may take between two requests.
const mirrorSilence = 2 * time.Second

func (w *web) overview(context.Context) console.Overview {
	s := w.server
	now := w.status()
	end := binlog.Position{File: now.Global.File, Offset: now.Global.Position}
	_, cutOff := s.alarms.First(alarm.Source)
	o := console.Overview{
		Program: console.ProgramServer, Version: release.Version(), Name: s.cfg.Advertise, Role: now.Role, Source: now.Source,
		Ready: s.serving.Load() && now.Role != RoleIdle && !cutOff, Position: end.String(), Parts: now.Channels, Alarms: now.Alarms,
	}
	for _, f := range s.log.Files() {
		if !f.Evicted {
			o.LogBytes += f.Size
		}
	}
	for _, h := range now.Handoffs {
		if h.Error != "" {
			o.Alarms = append(o.Alarms, alarm.Alarm{Name: alarm.Handoff, Subject: h.String(), Message: fmt.Sprintf("its move to %s is unfinished: %s", h.To, h.Error), Since: h.Began})
		}
	}
	for _, m := range now.Mirrors {
		at := binlog.Position{File: m.File, Offset: m.Position}
		mirror := status.Part{Kind: status.KindMirror, Name: m.Address, State: status.Streaming, To: m.Address, Position: at.String(), LagSeconds: status.Seconds(w.ends.since(at))}
		if m.SilentSeconds > mirrorSilence.Seconds() {
			mirror.State, mirror.Error = status.Connecting, fmt.Sprintf("it has been silent for %.0f seconds", m.SilentSeconds)
		}
		o.Parts = append(o.Parts, mirror)
	}
	w.ends.add(end)
	if s.serving.Load() {
		for _, d := range s.front.Dumps() {
			reader := status.Part{Kind: status.KindReplica, Name: d.User, State: status.Streaming, To: d.Address, Position: d.File, LagSeconds: status.Seconds(d.Behind)}
			if d.Flow != "" {
				reader.Kind, reader.Name = status.KindFlowReader, d.Flow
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

func (p *pastEnds) add(end binlog.Position) {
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
