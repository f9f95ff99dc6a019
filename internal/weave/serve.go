package weave

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/cluster"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/handoff"
	"github.com/binweave/binweave/internal/inspect"
	"github.com/binweave/binweave/storage"
)

// server is a pipeline whose channels come and go, and that clients can reach.
type server struct {
	pipeline
	channels channelSet
	bySQL    *cluster.Cluster
	mover    *handoff.Mover
	front    *binlogserver.Server
}

// Serve runs a server until ctx ends, and then returns nil. It calls ready
// with the address of its MySQL port, once that is open.
func Serve(ctx context.Context, cfg *config.Config, logger *zap.Logger, ready func(net.Addr)) (err error) {
	lock, err := lockDataDir(cfg.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	s := &server{pipeline: pipeline{cfg: cfg, logger: logger}}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.open(storage.Options{Now: time.Now}); err != nil {
		return err
	}

	g, ctx := errgroup.WithContext(ctx)
	inputs, err := s.channels.open(ctx, &s.pipeline)
	if err != nil {
		return err
	}
	if err := s.openCluster(ctx); err != nil {
		return err
	}
	listener, err := listen("listen", cfg.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	if cfg.HTTP != "" {
		web, err := listen("http", cfg.HTTP)
		if err != nil {
			return err
		}
		g.Go(func() error { return s.serveHTTP(ctx, web) })
	}

	end, _ := s.log.Tail()
	logger.Info("serving", zap.Stringer("listen", listener.Addr()), zap.String("data_dir", cfg.DataDir), zap.Stringer("position", end))
	g.Go(func() error { return s.merger.Run(ctx, inputs) })
	g.Go(func() error { return s.relay.Run(ctx) })
	s.channels.startAll()
	g.Go(func() error { s.mover.Run(); return nil })
	g.Go(func() (err error) {
		// The first start makes a key, for which merging need not wait.
		if s.front, err = binlogserver.New(s.serverOptions()); err != nil {
			return err
		}
		ready(listener.Addr())
		return s.front.Serve(ctx, listener)
	})
	err = g.Wait()
	s.channels.wait()
	logger.Info("stopped")
	return err
}

func listen(key, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; stop what uses that address, or change %s in the configuration", err, key)
	}
	return listener, nil
}

func (s *server) serverOptions() binlogserver.Options {
	cfg, verbs := s.cfg, control.Mux{}
	inspect.Handle(verbs, s.log)
	s.handle(verbs)
	s.handleCluster(verbs)
	opts := binlogserver.Options{
		Log: s.log, ServerID: cfg.ServerID, ServerUUID: s.uuid, Version: cfg.ServerVersion,
		CertFile: cfg.TLS.Cert, KeyFile: cfg.TLS.Key, CertDir: filepath.Join(cfg.DataDir, tlsDir), RequireTLS: cfg.RequireTLS,
		MaxConnections: cfg.MaxConnections, MaxStatementSize: int(cfg.MaxStatementSize), HandshakeTimeout: cfg.HandshakeTimeout,
		Nodes: nodes{s}, Operator: operator{s}, Commander: verbs, Owners: s.ownerRows, Logger: s.logger,
	}
	for _, u := range cfg.Users {
		opts.Users = append(opts.Users, binlogserver.User{
			Name: u.Name, Password: string(u.Password), PasswordHash: string(u.PasswordHash), Plugin: u.Plugin,
			Admin: u.Role == config.RoleAdmin, ReadData: u.ReadData,
		})
	}
	return opts
}
