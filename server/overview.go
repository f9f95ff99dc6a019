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
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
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
		Resources: s.monitor.Resources(),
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
	w.ends.add(end)
	for _, m := range now.Mirrors {
		at := binlog.Position{File: m.File, Offset: m.Position}
		mirror := status.Part{Kind: status.KindMirror, Name: m.Address, State: status.Streaming, To: m.Address, Position: at.String(), LagSeconds: status.Seconds(w.mirrorLag(at))}
		if m.SilentSeconds > mirrorSilence.Seconds() {
			mirror.State, mirror.Error = status.Connecting, fmt.Sprintf("it has been silent for %.0f seconds", m.SilentSeconds)
		}
		o.Parts = append(o.Parts, mirror)
	}
	for _, r := range now.Readers {
		o.Parts = append(o.Parts, status.Part{Kind: r.Kind, Name: r.Name, State: status.Streaming, To: r.Address, Position: r.File, LagSeconds: r.LagSeconds})
	}
	return o
}

// mirrorLag returns how long the log has gone beyond a position. If it did so before this process looked, the log itself tells.
func (w *web) mirrorLag(at binlog.Position) time.Duration {
	lag, fromTheFirst := w.ends.since(at)
	files := w.log.Files()
	if !fromTheFirst || len(files) == 0 {
		return lag
	}
	file := files[max(slices.IndexFunc(files, func(f storage.File) bool { return f.Name == at.File }), 0)]
	if file.Evicted { // a scrape does not wait for the archive
		return max(lag, time.Since(file.Modified))
	}
	if file.Name != at.File {
		at = binlog.Position{File: file.Name, Offset: binlog.FirstEvent}
	}
	if committed, err := inspect.CommitTimeAt(w.log.Log, at); err == nil { // it may lack no transaction
		return max(lag, time.Since(time.UnixMicro(committed)))
	}
	return lag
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

// since returns how long the log has been seen to go beyond a position, and whether it already did at the oldest look.
func (p *pastEnds) since(at binlog.Position) (_ time.Duration, fromTheFirst bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.list, func(e pastEnd) bool { return at.File == "" || e.at.Compare(at) > 0 }); i >= 0 {
		return time.Since(p.list[i].seen), i == 0
	}
	return 0, false
}
