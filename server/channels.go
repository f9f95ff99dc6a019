package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/cluster"
)

// member is one channel of a running server, as of one moment.
type member struct {
	cfg     config.Channel
	input   *merge.Input
	channel *channel.Channel
	stopped bool
	// halt is why the channel gave up, and since is when that or its start was.
	halt  error
	since time.Time
	// cancel ends its goroutine, if it has one, and waits for that.
	cancel func()
}

// channelSet runs the channels, and adds, changes and removes them. A change
// is made under the server's context, since half of one would be worse than all.
type channelSet struct {
	ctx      context.Context
	pipeline *pipeline
	running  sync.WaitGroup
	// share tells the mirrors of a change.
	share func() error

	// changing is held throughout a change, and guards definitions.
	changing    sync.Mutex
	definitions *definitions

	mu      sync.RWMutex
	members []member
}

// open makes the channels of the configuration and of earlier changes.
func (s *channelSet) open(ctx context.Context, p *pipeline, share func() error) (inputs []*merge.Input, err error) {
	s.ctx, s.pipeline, s.share = ctx, p, share
	if s.definitions, err = loadDefinitions(p.cfg, p.logger); err != nil {
		return nil, err
	}
	for _, cfg := range s.definitions.all() {
		m, err := s.newMember(cfg, s.definitions.amended[cfg.Name].Stopped)
		if err != nil {
			return nil, err
		}
		s.members, inputs = append(s.members, m), append(inputs, m.input)
	}
	return inputs, nil
}

func (s *channelSet) newMember(cfg config.Channel, stopped bool) (member, error) {
	in, err := s.pipeline.merger.Open(cfg.Name)
	if err != nil {
		return member{}, err
	}
	in.Paused, in.CaughtUp = stopped, func() bool {
		m, err := s.find(cfg.Name)
		return err == nil && m.channel.Status().CaughtUp
	}
	return member{cfg: cfg, input: in, channel: s.pipeline.newChannel(cfg, in), stopped: stopped, since: time.Now(), cancel: func() {}}, nil
}

func (s *channelSet) list() []member {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clone(s.members)
}

// find returns a channel by name, in any letter case.
func (s *channelSet) find(name string) (member, error) {
	return cluster.FindChannel(s.list(), func(m member) string { return m.cfg.Name }, name)
}

func (s *channelSet) update(name string, change func(*member)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.members[slices.IndexFunc(s.members, func(m member) bool { return m.cfg.Name == name })])
}

func (s *channelSet) startAll() {
	for _, m := range s.list() {
		if !m.stopped {
			s.launch(m)
		}
	}
}

// wait returns once the channels have ended with the server's context.
func (s *channelSet) wait() { s.running.Wait() }

func (s *channelSet) launch(m member) {
	ctx, cancel := context.WithCancel(s.ctx)
	ended := make(chan struct{})
	s.update(m.cfg.Name, func(m *member) {
		m.stopped, m.halt, m.since, m.cancel = false, nil, time.Now(), func() { cancel(); <-ended }
	})
	ran := make(chan struct{})
	s.running.Go(func() {
		defer close(ended)
		m.channel.Watch(ctx, ran)
	})
	s.running.Go(func() {
		defer close(ran)
		if err := m.channel.Run(ctx); err != nil {
			s.pipeline.logger.Error("halted", zap.String("channel", m.cfg.Name), zap.Error(err))
			s.update(m.cfg.Name, func(m *member) { m.halt, m.since = err, time.Now() })
		}
	})
}

// with runs one change of a channel.
func (s *channelSet) with(name string, change func(member) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	m, err := s.find(name)
	if err == nil {
		err = change(m)
	}
	if err != nil {
		return err
	}
	return s.share()
}

// start starts a channel that is stopped, or tries a halted one again.
func (s *channelSet) start(name string) error {
	return s.with(name, func(m member) error {
		if err := s.definitions.amend(m.cfg.Name, func(a *amendment) { a.Stopped = false }); err != nil {
			return err
		}
		if m.stopped || m.halt != nil {
			m.cancel()
			s.launch(m)
		}
		return s.pipeline.merger.SetPaused(s.ctx, m.cfg.Name, false)
	})
}

// stop ends a channel's fetching and its merging.
func (s *channelSet) stop(name string) error {
	return s.with(name, func(m member) error {
		if err := s.definitions.amend(m.cfg.Name, func(a *amendment) { a.Stopped = true }); err != nil {
			return err
		}
		m.cancel()
		s.update(m.cfg.Name, func(m *member) { m.stopped, m.since = true, time.Now() })
		return s.pipeline.merger.SetPaused(s.ctx, m.cfg.Name, true)
	})
}

func (m member) mustBeStopped() error {
	if m.stopped {
		return nil
	}
	return fmt.Errorf("channel %s is running; stop it first", m.cfg.Name)
}

// define changes a stopped channel, or makes a new one that is stopped.
func (s *channelSet) define(name string, edit func(c *config.Channel, exists bool) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	m, err := s.find(name)
	exists, cfg := err == nil, m.cfg
	if !exists {
		cfg = config.DefaultChannel(name)
	}
	cfg.Standbys = slices.Clone(cfg.Standbys) // an edit may write into it, and then be refused
	if err := edit(&cfg, exists); err != nil {
		return err
	}
	if err := errors.Join(cfg.Validate(), clash(cfg, s.definitions.all())); err != nil {
		return err
	}
	if exists {
		if err := m.mustBeStopped(); err != nil {
			return err
		}
		if at := m.input.Cursor; at.Origin != nil && cfg.Start != m.cfg.Start && cfg.Start != (config.Start{}) &&
			(cfg.Start.File != at.Position.File || cfg.Start.Position != at.Position.Offset) {
			return fmt.Errorf("channel %s has read its node up to %s, and another start would repeat or skip transactions; "+
				"remove the channel and make it again, if that is meant", m.cfg.Name, at.Position)
		}
	}
	if err := s.definitions.amend(cfg.Name, func(a *amendment) { *a = amendment{Channel: &cfg, Stopped: true} }); err != nil {
		return err
	}
	if exists {
		next := s.pipeline.newChannel(cfg, m.input)
		s.update(cfg.Name, func(m *member) { m.cfg, m.channel, m.halt = cfg, next, nil })
		return s.share()
	}
	if m, err = s.newMember(cfg, true); err != nil {
		return err
	}
	s.mu.Lock()
	s.members = append(s.members, m)
	s.mu.Unlock()
	return cmp.Or(s.pipeline.merger.Add(s.ctx, m.input), s.share())
}

// checkDiscard fails unless a channel is stopped and, without force, its node still has what it has queued.
func (s *channelSet) checkDiscard(m member, force bool) error {
	if err := m.mustBeStopped(); err != nil || force {
		return err
	}
	front, err := s.pipeline.merger.Cursor(m.cfg.Name)
	if err != nil {
		return err
	}
	if err := m.channel.CheckRefetch(s.ctx, front); err != nil {
		// Not wrapped: a node's error code would mislead an SQL client.
		return fmt.Errorf("%s; start the channel and let it merge them, or give them up with `binweave channel reset %s --force`", err.Error(), m.cfg.Name)
	}
	return nil
}

// reset discards what a stopped channel has fetched and not merged.
func (s *channelSet) reset(name string, force bool) error {
	return s.with(name, func(m member) error {
		if err := s.checkDiscard(m, force); err != nil {
			return err
		}
		if err := s.pipeline.merger.Remove(s.ctx, m.cfg.Name, false); err != nil {
			return err
		}
		next, err := s.newMember(m.cfg, true)
		if err != nil {
			return err
		}
		s.update(m.cfg.Name, func(m *member) { *m = next })
		return s.pipeline.merger.Add(s.ctx, next.input)
	})
}

// remove deletes a stopped channel. A later channel on its node goes on where it ended.
func (s *channelSet) remove(name string, force bool) error {
	return s.with(name, func(m member) error {
		if err := s.checkDiscard(m, force); err != nil {
			return err
		}
		if err := s.pipeline.merger.Remove(s.ctx, m.cfg.Name, true); err != nil {
			return err
		}
		s.pipeline.cluster.Leave(m.cfg.Name)
		s.mu.Lock()
		s.members = slices.DeleteFunc(s.members, func(other member) bool { return other.cfg.Name == m.cfg.Name })
		s.mu.Unlock()
		return s.definitions.amend(m.cfg.Name, func(a *amendment) { *a = amendment{Removed: true} })
	})
}
