package server

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/server/cluster/preflight"
)

const (
	// memberTick is how often the channels are looked at for work, and memberPause follows work that reaches a node.
	memberTick  = 100 * time.Millisecond
	memberPause = time.Second
	// probePause lies between two questions to a node whether it subscribes to a mirror.
	probePause = 10 * time.Second
	// maxJoinLag keeps a channel from joining while it merges what its node wrote before it subscribed.
	maxJoinLag = 5 * time.Second
)

// memberWatch tells the merger what only the nodes know: which of them subscribe to the global log, and what those have applied.
type memberWatch struct {
	*ingestion
	core    *core
	workers sync.WaitGroup
	running sync.Map
	// joined has a token while a new member's databases are still to be adopted.
	joined chan struct{}
}

// watchMembers returns when the ingestion ends.
func (in *ingestion) watchMembers(c *core) {
	w := &memberWatch{ingestion: in, core: c, joined: make(chan struct{}, 1)}
	defer w.workers.Wait()
	w.workers.Go(w.adopt)
	w.workers.Go(w.watchClashes)
	for pause.For(in.ctx, memberTick) {
		var subscribers map[string]bool
		for _, ch := range in.Channels() {
			if !in.Merger.IsMember(ch.cfg.Name) {
				if subscribers == nil {
					subscribers = w.subscribers()
				}
				w.watchCandidate(ch, subscribers[ch.cfg.Name])
			} else {
				w.watchMember(ch)
			}
		}
	}
}

// start runs work for a channel and then pauses, unless the same is going on. So a silent node holds up no other.
func (w *memberWatch) start(what string, ch Channel, rest time.Duration, work func(context.Context) error) {
	key := [2]string{what, ch.cfg.Name}
	if _, busy := w.running.LoadOrStore(key, true); busy {
		return
	}
	w.workers.Go(func() {
		defer w.running.Delete(key)
		if err := work(w.ctx); err != nil {
			w.logger.Debug("cannot "+what, zap.String("channel", ch.cfg.Name), zap.Error(err)) // the channel reports a node that is gone
			rest = max(rest, memberPause)
		}
		pause.For(w.ctx, rest)
	})
}

// subscribers returns the channels whose nodes are reading this server's log.
func (w *memberWatch) subscribers() map[string]bool {
	channels := map[string]bool{}
	for _, d := range w.core.dumps() {
		if uuid, err := binlog.ParseUUID(d.ReplicaUUID); err == nil {
			channels[w.cluster.Home(uuid)] = true
		}
	}
	return channels
}

func (w *memberWatch) watchCandidate(ch Channel, subscribes bool) {
	if subscribes {
		w.start("join the cluster", ch, 0, func(ctx context.Context) error { return w.join(ctx, ch) })
		return
	}
	if ch.cfg.Host == "" || ch.stopped || len(w.core.source.Mirrors()) == 0 {
		return
	}
	w.start("ask for the subscription", ch, probePause, func(ctx context.Context) error {
		s, err := conn.Connect(ctx, ch.Reader.Config().Endpoint())
		if err != nil {
			return err
		}
		defer s.Close()
		if link, err := w.nodes.Subscription(s); link == nil {
			return err
		}
		return w.join(ctx, ch)
	})
}

func (w *memberWatch) join(ctx context.Context, ch Channel) error {
	if s := ch.status(w.Merger.Status(ch.cfg.Name)); s.State != status.Streaming || s.LagSeconds > status.Seconds(maxJoinLag) {
		return nil
	}
	if err := w.Merger.Join(ctx, ch.cfg.Name); err != nil {
		return err
	}
	select {
	case w.joined <- struct{}{}:
	default:
	}
	return nil
}

func (w *memberWatch) adopt() {
	for {
		select {
		case <-w.ctx.Done():
			return
		case <-w.joined:
		}
		if err := preflight.Adopt(w.ctx, w.nodes, nil); err != nil && w.ctx.Err() == nil {
			w.logger.Warn("cannot give the existing databases to their writers; each gets an owner at its next write, or by `binweave setup`", zap.Error(err))
		}
	}
}

func (w *memberWatch) watchMember(ch Channel) {
	name := ch.cfg.Name
	if q := w.Merger.Status(name).Question; q != nil {
		w.start("ask what the node had applied", ch, 0, func(ctx context.Context) error {
			applied, err := ch.Reader.AppliedBefore(ctx, q.Earlier, q.Next)
			if err != nil {
				return err
			}
			return w.Merger.Answer(ctx, name, *q, applied)
		})
	}
	if ch.cfg.Host != "" && !ch.stopped && w.Merger.LacksDDL(name) {
		w.start("ask what the node has applied", ch, memberPause, func(ctx context.Context) error { return w.noteApplied(ctx, ch) })
	}
}

// noteApplied lets the merger forget DDL that a node has applied, which spares it most questions.
func (w *memberWatch) noteApplied(ctx context.Context, ch Channel) error {
	s, err := conn.Connect(ctx, ch.Reader.Config().Endpoint())
	if err != nil {
		return err
	}
	executed, err := s.Executed()
	s.Close()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := w.nodes.Merged(ctx, ch.cfg.Name, executed); err != nil {
		return err
	}
	return w.Merger.Applied(ctx, ch.cfg.Name, executed)
}

// watchClashes keeps the alarm raised for each node that has a note on DDL that clashed.
func (w *memberWatch) watchClashes() {
	defer w.alarms.SetAll(alarm.DDLClash, nil)
	for pause.For(w.ctx, memberPause) {
		clashes := map[string]error{}
		for _, ch := range w.Channels() {
			if w.Merger.IsMember(ch.cfg.Name) {
				clashes[ch.cfg.Name] = w.nodes.Clashes(ch.cfg.Name)
			}
		}
		w.alarms.SetAll(alarm.DDLClash, clashes)
	}
}
