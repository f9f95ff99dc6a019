// Package worker is the process that runs flows.
//
//   - A flow runs only while this process's session in the store holds it, and
//     is given up only once it has stopped.
//   - What runs is what the store defines. The file is only published there.
//   - While nothing changes, nothing is written to the store. A busy flow's figures are
//     written no more often than the store's WriteGap says.
package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/roster"
	"github.com/binweave/binweave/moray/internal/store"
)

// Engine is what a worker needs of flow.Flow.
type Engine interface {
	Run(ctx context.Context, cfg config.Flow, commands flow.Commands) error
	Status() flow.Status
}

// Options is what a worker works with.
type Options struct {
	// Config was loaded from File.
	File      string
	Config    *config.Moray
	Logger    *zap.Logger
	NewEngine func(flow.Options) Engine
}

type worker struct {
	Options
	store *store.Store
	// shared is set if other workers can reach the store.
	shared bool
	file   *configFile
	// wake asks for a round before the next is due.
	wake chan struct{}
	// lastStoreErr is the store's, as last logged.
	lastStoreErr string
}

// Run returns nil once ctx has ended and every flow has stopped.
func Run(ctx context.Context, opts Options) error {
	dir := opts.Config.DataDir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("data_dir: %w; name a folder that this user can write", err)
	}
	lock, err := vfs.Default.Lock(filepath.Join(dir, "LOCK"))
	if _, unusable := errors.AsType[*fs.PathError](err); unusable {
		return fmt.Errorf("data_dir: %w; name a folder that this user can write", err)
	} else if err != nil {
		return fmt.Errorf("another binweave is using the data directory %s (%w); stop it, or give this one its own data_dir", dir, err)
	}
	defer lock.Close()

	w := &worker{Options: opts, store: store.Open(opts.Config.Store, dir), shared: opts.Config.Store.Type != config.TypeFile, wake: make(chan struct{}, 1)}
	defer w.store.Close()
	if w.file, err = newConfigFile(ctx, opts); err != nil {
		return err
	}
	w.Logger.Info("Moray is running", zap.String("worker", w.Config.Worker), zap.String("store", w.Config.Store.Type), zap.String("data_dir", dir))
	compacting, stop := context.WithCancel(ctx)
	var compactor sync.WaitGroup
	defer compactor.Wait()
	defer stop()
	compactor.Go(func() { w.compact(compacting) })
	for {
		session, err := w.store.Join(ctx)
		if err == nil {
			err = w.runSession(ctx, session)
			session.Close()
		} else if !w.shared && ctx.Err() == nil {
			return err
		}
		if ctx.Err() == nil {
			w.report("no flow runs here until the store answers", err)
		}
		if !pause.For(ctx, time.Second) {
			return nil
		}
	}
}

// compact keeps the store's history in bounds until ctx ends.
func (w *worker) compact(ctx context.Context) {
	for failing := false; pause.For(ctx, time.Minute); {
		err := w.store.Compact(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			w.Logger.Warn("this worker cannot keep etcd from filling up; run etcd with --auto-compaction-retention", zap.Error(err))
		}
		failing = err != nil
	}
}

func (w *worker) report(what string, err error) {
	switch {
	case err == nil && w.lastStoreErr != "":
		w.lastStoreErr = ""
		w.Logger.Info("the store answers again")
	case err != nil && err.Error() != w.lastStoreErr:
		w.lastStoreErr = err.Error()
		w.Logger.Error(what, zap.Error(err))
	}
}

func (w *worker) wakeUp() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// sessionWorker is a worker's work under one session.
type sessionWorker struct {
	*worker
	// ctx ends with the process or the session, and stops the flows.
	ctx     context.Context
	session *store.Session
	id      string
	noted   *roster.Worker
	held    map[string]*heldFlow
}

// runSession returns why the session has ended, once its flows have stopped.
func (w *worker) runSession(ctx context.Context, session *store.Session) error {
	t := &sessionWorker{worker: w, session: session, id: "only", held: map[string]*heldFlow{}}
	interval := 100 * time.Millisecond
	if w.shared {
		t.id, interval = rand.Text(), 400*time.Millisecond
	}
	var stop context.CancelFunc
	t.ctx, stop = context.WithCancel(session.Context())
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	for t.ctx.Err() == nil {
		if err := t.reconcile(); t.ctx.Err() == nil {
			w.report("cannot use the store", err)
		}
		select {
		case <-time.After(interval):
		case <-w.wake:
		case <-t.ctx.Done():
		}
	}
	last, cancel := context.WithTimeout(session.Context(), 3*time.Second)
	defer cancel()
	for _, h := range t.held {
		h.wait()
		_ = h.record(last, true) // it is only for show
	}
	return context.Cause(session.Context())
}

// reconcile brings the flows in line with the store, and the store in line with the flows.
func (t *sessionWorker) reconcile() error {
	t.file.reload()
	r, err := roster.Read(t.ctx, t.store)
	if err != nil {
		return err
	}
	t.file.publish(t.ctx, t.store, r)
	note := roster.Worker{Name: t.Config.Worker, Error: t.file.problem}
	if _, known := r.Workers[t.id]; !known || t.noted == nil || *t.noted != note {
		if ok, err := roster.Register(t.session, t.id, note); !ok {
			return err
		}
		t.noted, r.Workers[t.id] = &note, note
	}

	var failures []error
	for name, e := range r.Flows {
		// A request that seemed to fail may have taken it.
		if e.Holder != nil && e.Holder.ID == t.id && t.held[name] == nil {
			failures = append(failures, roster.Release(t.session, name))
		}
	}
	take, leave := assignFlows(r, t.id)
	for name, h := range t.held {
		e := r.Entry(name)
		if gone, err := h.reconcile(e, leave[name] || e.Definition == nil); err != nil {
			failures = append(failures, fmt.Errorf("flow %s: %w", name, err))
		} else if gone {
			delete(t.held, name)
		}
	}
	for _, name := range take {
		if t.held[name] != nil {
			continue
		}
		// It starts in the next round, and so under every command given before it was taken.
		h := newHeldFlow(t, name, r.Flows[name].Last)
		if ok, err := h.announce(); ok && err == nil {
			h.log.Info("took the flow")
			t.held[name] = h
			t.wakeUp()
		} else {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}
