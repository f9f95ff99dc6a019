package simulation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/testkit/faultfs"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/storage"
)

// This file follows server, which is bound to the real disk and to sockets.

const (
	serverID = 9000
	// retryAfter is shorter than the server's, so that more attempts meet a lasting fault.
	retryAfter = 400 * time.Millisecond
)

var serverUUID = binlog.UUID{0xff}

func (s *schedule) logOptions() storage.Options {
	return storage.Options{FS: s.disk, Dir: "data/binlog", IndexDir: "data/index", ServerID: serverID, MaxFileSize: s.maxFileSize, Now: time.Now}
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
		s.saboteur.with(func() { s.saboteur.fatal, s.saboteur.stop = nil, stop })
		s.disk.Inject(s.saboteur.rule)
		s.serve(life)
		if names := s.disk.Unclosed(); len(names) > 0 {
			s.fail(fmt.Errorf("files are left open: %v", names))
		}
		pause.For(life, retryAfter)
		stop()
		if f := s.saboteur.fatal; f != nil {
			s.disk = f.leaves(s.disk, f.seed)
		}
	}
}

func (s *schedule) setRecovering(is bool) { s.saboteur.with(func() { s.saboteur.recovering = is }) }

// serve is one process.
func (s *schedule) serve(ctx context.Context) {
	s.setRecovering(true)
	log, fault := storage.Open(s.logOptions())
	s.tolerate("open", fault)
	if fault != nil {
		if log, _ = storage.OpenUnwritable(s.logOptions()); log == nil {
			return
		}
		s.notes.count(unwritable)
	}
	var reading sync.WaitGroup
	reading.Go(func() { s.follow(ctx, log) })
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
		log.Lead("simulation", nil)
		if fault = log.Commit(); fault == nil {
			fault = s.runIntake(ctx, log)
		}
		s.tolerate("intake", fault)
	}
	reading.Wait()
	s.tolerate("close", log.Close())
}

func (s *schedule) runIntake(ctx context.Context, log *storage.Log) (err error) {
	g, ctx := errgroup.WithContext(ctx)
	store, err := relay.Open(relay.Options{FS: s.disk, Dir: "data/relay", Quota: s.quota})
	if err != nil {
		return err
	}
	defer func() {
		errClose := store.Close()
		s.tolerate("closing the relay", errClose)
		if err == nil {
			err = errClose
		}
	}()
	merger, err := merge.New(merge.Options{
		Log: log, Relay: store, ServerID: serverID, ServerUUID: serverUUID, WarnOnly: s.warnOnly, FS: s.disk, SkippedDir: "data/skipped", Logger: zap.NewNop(),
	})
	if err != nil {
		return err
	}
	var (
		cluster  channel.Cluster
		inputs   []*merge.Input
		channels []*channel.Channel
	)
	for _, n := range s.nodes {
		in, err := merger.Open(n.name)
		if err != nil {
			return err
		}
		s.countSurvivors(in)
		cfg := config.DefaultChannel(n.name)
		cfg.BinlogDir = n.dir
		c := channel.New(channel.Options{
			Config: cfg, ServerID: serverID, ServerUUID: serverUUID, Cursor: in.Cursor, Queue: in.Queue, Cluster: &cluster,
			Cursors: merger.Cursors, QueueEnd: merger.QueueEnd, Alarms: &alarm.Board{}, Logger: zap.NewNop(),
			Merged: func() *binlog.GTIDSet { _, set := log.Head(); return set },
		})
		in.CaughtUp = func() bool { return c.Status().CaughtUp }
		inputs, channels = append(inputs, in), append(channels, c)
	}
	s.setRecovering(false)
	s.intake.Store(&intake{merger, channels})
	g.Go(func() error { return merger.Run(ctx, inputs) })
	g.Go(func() error { return store.Run(ctx) })
	for _, c := range channels {
		// A halt does not end the intake: the relay must, or else the schedule hangs.
		g.Go(func() error { s.tolerate("a channel halted", c.Run(ctx)); return nil })
	}
	return g.Wait()
}

func (s *schedule) countSurvivors(in *merge.Input) {
	if in.Queue.Size() > 0 {
		s.notes.count(survived)
	}
	for _, p := range in.Cursor.Prepared {
		if !in.Queue.HasSpool(p.Spool) {
			s.notes.count(respooled)
		}
	}
}

// intake is the latest merger and its channels, to look at.
type intake struct {
	merger   *merge.Merger
	channels []*channel.Channel
}

// inspect fails the schedule if the merger has found fault with a history that has none.
func (s *schedule) inspect() (state string) {
	in := s.intake.Load()
	for i := 0; in != nil && i < len(s.nodes); i++ {
		name := s.nodes[i].name
		merged, read := in.merger.Status(name), in.channels[i].Status()
		if merged.Halt != nil {
			s.fail(fmt.Errorf("the merger halted: %w", merged.Halt))
		}
		if merged.WaitingFor != "" {
			s.notes.count(waited)
		}
		state += fmt.Sprintf("\n%s: read to %s (%v), merged to %s %s", name, read.Position, read.Err, merged.Position, merged.WaitingFor)
	}
	return state
}
