package server

import (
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

// Channel is one channel of a pipeline, as of one moment.
type Channel struct {
	cfg     config.Channel
	Input   *merge.Input
	Reader  *channel.Channel
	stopped bool
	// Halt is why the channel gave up, and since is when that or its start was.
	Halt  error
	since time.Time
	// cancel ends its goroutine, if it has one, and waits for that.
	cancel func()
}

// channelSet runs the channels, and adds, changes and removes them. A change
// is made under the pipeline's context, since half of one would be worse than all.
type channelSet struct {
	pipeline *Pipeline
	running  sync.WaitGroup

	// changing is held throughout a change, and guards definitions.
	changing    sync.Mutex
	definitions *definitions

	mu       sync.RWMutex
	channels []Channel
}

// open makes the channels of the configuration and of earlier changes.
func (s *channelSet) open(p *Pipeline) (err error) {
	s.pipeline = p
	if s.definitions, err = loadDefinitions(p.cfg, p.logger); err != nil {
		return err
	}
	for _, cfg := range s.definitions.all() {
		ch, err := s.newChannel(cfg, s.definitions.amended[cfg.Name].Stopped)
		if err != nil {
			return err
		}
		s.channels = append(s.channels, ch)
	}
	return nil
}

func (s *channelSet) newChannel(cfg config.Channel, stopped bool) (Channel, error) {
	in, err := s.pipeline.Merger.Open(cfg.Name)
	if err != nil {
		return Channel{}, err
	}
	in.Paused, in.CaughtUp = stopped, func() bool {
		ch, err := s.find(cfg.Name)
		return err == nil && ch.Reader.Status().CaughtUp
	}
	return Channel{cfg: cfg, Input: in, Reader: s.pipeline.newChannel(cfg, in), stopped: stopped, since: time.Now(), cancel: func() {}}, nil
}

func (s *channelSet) list() []Channel {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clone(s.channels)
}

// find returns a channel by name, in any letter case.
func (s *channelSet) find(name string) (Channel, error) {
	return cluster.FindChannel(s.list(), func(ch Channel) string { return ch.cfg.Name }, name)
}

func (s *channelSet) update(name string, change func(*Channel)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.channels[slices.IndexFunc(s.channels, func(ch Channel) bool { return ch.cfg.Name == name })])
}

func (s *channelSet) launch(ch Channel) {
	ctx, cancel := context.WithCancel(s.pipeline.ctx)
	ended := make(chan struct{})
	s.update(ch.cfg.Name, func(ch *Channel) {
		ch.stopped, ch.Halt, ch.since, ch.cancel = false, nil, time.Now(), func() { cancel(); <-ended }
	})
	ran := make(chan struct{})
	s.running.Go(func() {
		defer close(ended)
		ch.Reader.Watch(ctx, ran)
	})
	s.running.Go(func() {
		defer close(ran)
		if err := ch.Reader.Run(ctx); err != nil {
			s.pipeline.logger.Error("halted", zap.String("channel", ch.cfg.Name), zap.Error(err))
			s.update(ch.cfg.Name, func(ch *Channel) { ch.Halt, ch.since = err, time.Now() })
		}
	})
}

// with runs one change of a channel.
func (s *channelSet) with(name string, change func(Channel) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	ch, err := s.find(name)
	if err == nil {
		err = change(ch)
	}
	if err != nil {
		return err
	}
	return s.pipeline.share()
}

// start starts a channel that is stopped, or tries a halted one again.
func (s *channelSet) start(name string) error {
	return s.with(name, func(ch Channel) error {
		if err := s.definitions.amend(ch.cfg.Name, func(a *amendment) { a.Stopped = false }); err != nil {
			return err
		}
		if ch.stopped || ch.Halt != nil {
			ch.cancel()
			s.launch(ch)
		}
		return s.pipeline.Merger.SetPaused(s.pipeline.ctx, ch.cfg.Name, false)
	})
}

// stop ends a channel's fetching and its merging.
func (s *channelSet) stop(name string) error {
	return s.with(name, func(ch Channel) error {
		if err := s.definitions.amend(ch.cfg.Name, func(a *amendment) { a.Stopped = true }); err != nil {
			return err
		}
		ch.cancel()
		s.update(ch.cfg.Name, func(ch *Channel) { ch.stopped, ch.since = true, time.Now() })
		return s.pipeline.Merger.SetPaused(s.pipeline.ctx, ch.cfg.Name, true)
	})
}

func (ch Channel) mustBeStopped() error {
	if ch.stopped {
		return nil
	}
	return fmt.Errorf("channel %s is running; stop it first", ch.cfg.Name)
}

// define changes a stopped channel, or makes a new one that is stopped.
func (s *channelSet) define(name string, edit func(c *config.Channel, exists bool) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	ch, err := s.find(name)
	exists, cfg := err == nil, ch.cfg
	if !exists {
		cfg = config.DefaultChannel(name)
	}
	cfg.Standbys = slices.Clone(cfg.Standbys) // an edit may write into it, and then be refused
	if err := edit(&cfg, exists); err != nil {
		return err
	}
	if err := errors.Join(cfg.Validate(), checkDistinct(cfg, s.definitions.all())); err != nil {
		return err
	}
	if exists {
		if err := ch.mustBeStopped(); err != nil {
			return err
		}
		if at := ch.Input.Cursor; at.Origin != nil && cfg.Start != ch.cfg.Start && cfg.Start != (config.Start{}) &&
			(cfg.Start.File != at.Position.File || cfg.Start.Position != at.Position.Offset) {
			return fmt.Errorf("channel %s has read its node up to %s, and another start would repeat or skip transactions; "+
				"remove the channel and make it again, if that is meant", ch.cfg.Name, at.Position)
		}
	}
	if err := s.definitions.amend(cfg.Name, func(a *amendment) { *a = amendment{Channel: &cfg, Stopped: true} }); err != nil {
		return err
	}
	if exists {
		next := s.pipeline.newChannel(cfg, ch.Input)
		s.update(cfg.Name, func(ch *Channel) { ch.cfg, ch.Reader, ch.Halt = cfg, next, nil })
		return s.pipeline.share()
	}
	if ch, err = s.newChannel(cfg, true); err != nil {
		return err
	}
	s.mu.Lock()
	s.channels = append(s.channels, ch)
	s.mu.Unlock()
	// The definition is saved by now, so the mirrors are told of it in any case.
	err = s.pipeline.Merger.Add(s.pipeline.ctx, ch.Input)
	if errShare := s.pipeline.share(); err == nil {
		return errShare
	}
	return err
}

// checkDiscard fails unless a channel is stopped and, without force, its node still has what it has queued.
func (s *channelSet) checkDiscard(ch Channel, force bool) error {
	if err := ch.mustBeStopped(); err != nil || force {
		return err
	}
	front, err := s.pipeline.Merger.Cursor(ch.cfg.Name)
	if err != nil {
		return err
	}
	if err := ch.Reader.CheckRefetch(s.pipeline.ctx, front); err != nil {
		// Not wrapped: a node's error code would mislead an SQL client.
		return fmt.Errorf("%s; start the channel and let it merge them, or give them up with `binweave channel reset %s --force`", err.Error(), ch.cfg.Name)
	}
	return nil
}

// reset discards what a stopped channel has fetched and not merged.
func (s *channelSet) reset(name string, force bool) error {
	return s.with(name, func(ch Channel) error {
		if err := s.checkDiscard(ch, force); err != nil {
			return err
		}
		if err := s.pipeline.Merger.Remove(s.pipeline.ctx, ch.cfg.Name, false); err != nil {
			return err
		}
		next, err := s.newChannel(ch.cfg, true)
		if err != nil {
			return err
		}
		s.update(ch.cfg.Name, func(ch *Channel) { *ch = next })
		return s.pipeline.Merger.Add(s.pipeline.ctx, next.Input)
	})
}

// remove deletes a stopped channel. A later channel on its node goes on where it ended.
func (s *channelSet) remove(name string, force bool) error {
	return s.with(name, func(ch Channel) error {
		if err := s.checkDiscard(ch, force); err != nil {
			return err
		}
		if err := s.pipeline.Merger.Remove(s.pipeline.ctx, ch.cfg.Name, true); err != nil {
			return err
		}
		s.pipeline.cluster.Leave(ch.cfg.Name)
		s.mu.Lock()
		s.channels = slices.DeleteFunc(s.channels, func(other Channel) bool { return other.cfg.Name == ch.cfg.Name })
		s.mu.Unlock()
		return s.definitions.amend(ch.cfg.Name, func(a *amendment) { *a = amendment{Removed: true} })
	})
}
