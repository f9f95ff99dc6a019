package simulation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/testkit/faultfs"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/ha/role"
	"github.com/binweave/binweave/storage"
)

// This file stands for the process around a server's log and pipeline.

// retryAfter is shorter than the server's pause, so that more attempts meet a lasting fault.
const retryAfter = 400 * time.Millisecond

// config names a data directory that is only on the simulated disk.
func (s *schedule) config() *config.Config {
	cfg := config.Default("")
	cfg.DataDir, cfg.MaxBinlogSize, cfg.RelayQuota = "data", s.maxFileSize, s.quota
	if s.warnOnly {
		cfg.OnViolation = config.OnViolationWarn
	}
	for _, n := range s.nodes {
		c := config.DefaultChannel(n.name)
		c.BinlogDir = n.dir
		cfg.Channels = append(cfg.Channels, c)
	}
	return cfg
}

// tolerate fails the schedule unless err is the disk's own.
func (s *schedule) tolerate(what string, err error) {
	if err != nil && (!errors.Is(err, faultfs.ErrInjected) || errors.Is(err, storage.ErrCorrupt)) {
		s.fail(fmt.Errorf("%s: %w", what, err))
	} else if err != nil {
		s.notes.logf("%s: %v", what, err)
	}
}

// supervise starts one process after another until ctx ends.
func (s *schedule) supervise(ctx context.Context) {
	for ctx.Err() == nil {
		life, stop := context.WithCancel(ctx)
		s.injector.with(func() { s.injector.fatal, s.injector.stop = nil, stop })
		s.disk.Inject(s.injector.rule)
		s.serve(life)
		if names := s.disk.Unclosed(); len(names) > 0 {
			s.fail(fmt.Errorf("files are left open: %v", names))
		}
		pause.For(life, retryAfter)
		stop()
		if f := s.injector.fatal; f != nil {
			s.disk = f.leaves(s.disk, f.seed)
		}
	}
}

func (s *schedule) setRecovering(is bool) { s.injector.with(func() { s.injector.recovering = is }) }

// serve is one process.
func (s *schedule) serve(ctx context.Context) {
	s.setRecovering(true)
	log, fault, err := server.OpenLog(s.config(), s.disk, nil)
	s.tolerate("open", errors.Join(fault, err))
	if err != nil {
		return
	} else if fault != nil {
		s.notes.count(unwritable)
	}
	var reading sync.WaitGroup
	reading.Go(func() { s.follow(ctx, log.Log) })
	for ctx.Err() == nil {
		if fault != nil {
			s.setRecovering(true)
			s.notes.count(reopened)
			fault = log.Reopen()
			s.tolerate("reopen", fault)
			if !pause.For(ctx, retryAfter) || fault != nil {
				continue
			}
		}
		if fault = log.BeginTerm("simulation", role.Saved{}, nil); fault == nil {
			fault = s.runPipeline(ctx, log)
		}
		s.tolerate("the pipeline", fault)
	}
	reading.Wait()
	s.tolerate("close", log.Close())
}

func (s *schedule) runPipeline(ctx context.Context, log *server.Log) error {
	p, err := server.OpenPipeline(ctx, s.config(), log, alarm.NewBoard(zap.NewNop()), zap.NewNop())
	if err != nil {
		return err
	}
	for _, c := range p.Channels() {
		s.countSurvivors(c)
	}
	s.setRecovering(false)
	s.pipeline.Store(p)
	p.Start()
	err = p.Wait()
	errClose := p.Close()
	s.tolerate("closing the relay", errClose)
	for _, c := range p.Channels() {
		// A halt does not end the pipeline: the relay must, or else the schedule hangs.
		s.tolerate("a channel halted", c.Halt)
	}
	if err == nil {
		return errClose
	}
	return err
}

func (s *schedule) countSurvivors(c server.Channel) {
	if c.Input.Queue.Size() > 0 {
		s.notes.count(survived)
	}
	for _, p := range c.Input.Cursor.Prepared {
		if !c.Input.Queue.HasSpool(p.Spool) {
			s.notes.count(respooled)
		}
	}
}

// inspect fails the schedule if the merger has found fault with a history that has none.
func (s *schedule) inspect() (state string) {
	p := s.pipeline.Load()
	if p == nil {
		return ""
	}
	for i, c := range p.Channels() {
		name := s.nodes[i].name
		merged, read := p.Merger.Status(name), c.Reader.Status()
		if merged.Halt != nil {
			s.fail(fmt.Errorf("the merger halted: %w", merged.Halt))
		}
		if merged.WaitingFor != "" {
			s.notes.count(waited)
		}
		state += fmt.Sprintf("\n%s: read to %s (%v, halted by %v), merged to %s %s", name, read.Position, read.Err, c.Halt, merged.Position, merged.WaitingFor)
	}
	return state
}
