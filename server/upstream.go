package server

import (
	"fmt"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/server/ha/mirror"
)

// sourceGrace is how long a source may be out of reach, or idle, before that is an alarm. An election takes less.
const sourceGrace = time.Second

// upstream returns what this server tells its mirrors of the way by which the log reaches it.
func (c *core) upstream() mirror.Upstream {
	if relayed := c.relayed.Load(); relayed != nil {
		return *relayed
	}
	if in, _ := c.activity.get(); in != nil {
		return mirror.Upstream{}
	}
	return mirror.Upstream{Trouble: fmt.Sprintf("%s neither merges nor copies (%s)", c.cfg.PeerAddress(), whyIdle(c.alarms).Message)}
}

// sourceWatch keeps a mirror's alarm `source`, and what the mirror passes on to its own mirrors.
type sourceWatch struct {
	*core
	self    mirror.Peer
	address string
	// heard is when the source last answered, and troubled since when it has reported trouble, if it does.
	heard, troubled time.Time
}

func (c *core) watchSource(self mirror.Peer, address string) *sourceWatch {
	w := &sourceWatch{core: c, self: self, address: address}
	w.answered(mirror.Upstream{})
	return w
}

func (w *sourceWatch) answered(said mirror.Upstream) {
	relayed := said.Through(w.self)
	if len(said.Chain) == 0 {
		relayed.Head = w.address
	}
	w.relayed.Store(&relayed)
	w.heard = time.Now()
	switch {
	case relayed.Trouble == "":
		w.troubled = time.Time{}
		w.alarms.Set(alarm.Source, "", nil)
	case w.troubled.IsZero():
		w.troubled = w.heard
	case w.heard.Sub(w.troubled) > sourceGrace:
		w.alarms.Set(alarm.Source, "", relayed.Fault(w.address))
	}
}

func (w *sourceWatch) failed(err error) {
	if time.Since(w.heard) <= sourceGrace {
		return
	}
	err = fmt.Errorf("cannot copy %s: %w", w.address, err)
	w.alarms.Set(alarm.Source, "", err)
	w.relayed.Store(&mirror.Upstream{Chain: []mirror.Peer{w.self}, Head: w.relayed.Load().Head, Trouble: fmt.Sprintf("mirror %s %v", w.self.Address, err)})
}

func (w *sourceWatch) close() {
	w.relayed.Store(nil)
	w.alarms.Set(alarm.Source, "", nil)
}
