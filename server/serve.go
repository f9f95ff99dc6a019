package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/console"
	"github.com/binweave/binweave/internal/mysql/password"
	"github.com/binweave/binweave/server/ha/mirror"
	"github.com/binweave/binweave/server/health"
	"github.com/binweave/binweave/server/logtools/archive"
	"github.com/binweave/binweave/server/logtools/retention"
	"github.com/binweave/binweave/storage"
)

// core is what a server's ports, its roleRunner and its reporter share.
type core struct {
	env
	activity activity
	metadata metadataStore
	// source answers this server's mirrors.
	source *mirror.Source
	// relayed is what they are told while this server is a mirror itself, and otherwise nil.
	relayed atomic.Pointer[mirror.Upstream]
	monitor *health.Monitor
	// dumps lists the clients that are reading the log.
	dumps func() []binlogserver.Dump
}

// server is a global log that clients can reach.
type server struct {
	*core
	roles *roleRunner
	front *binlogserver.Server
	// serving is set once front takes clients.
	serving atomic.Bool
	// throttle counts the wrong passwords of both ports.
	throttle password.Throttle
}

// Serve runs a server until ctx ends, and then returns nil. It calls ready
// with the addresses of its ports, once they are open.
func Serve(ctx context.Context, cfg *config.Config, logger *zap.Logger, ready func(mysql, http net.Addr)) (err error) {
	lock, err := lockDataDir(cfg.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	keeper := &retention.Keeper{Limits: cmp.Or(cfg.Retention, config.DefaultRetention())}
	var archived storage.Archive
	if cfg.Archive != nil {
		if keeper.Store, err = archive.New(*cfg.Archive); err != nil {
			return err
		}
		archived, keeper.ForgetAge = keeper.Store, cfg.Archive.MaxAge
	}
	log, fault, err := OpenLog(cfg, nil, archived)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	e := env{cfg, logger, alarm.NewBoard(logger), log}
	s := &server{core: &core{env: e, metadata: metadataStore{env: e}}}
	s.dumps = func() []binlogserver.Dump {
		if !s.serving.Load() {
			return nil
		}
		return s.front.Dumps()
	}
	s.source = mirror.NewSource(log.Log, s.metadata.encode, s.alarms)
	s.source.Upstream, s.monitor = s.upstream, s.newMonitor()
	keeper.Log, keeper.UUID, keeper.Readers, keeper.Alarms, keeper.Logger = log.Log, log.UUID, s.readers, s.alarms, logger
	if s.roles, err = newRoleRunner(s.core); err != nil {
		return err
	}
	listener, err := console.Listen("listen", cfg.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()

	g, ctx := errgroup.WithContext(ctx)
	var webAddress net.Addr
	if cfg.HTTP != "" {
		web, err := console.Listen("http", cfg.HTTP)
		if err != nil {
			return err
		}
		webAddress = web.Addr()
		logger.Info("the console is up", zap.Stringer("http", webAddress))
		g.Go(func() error { return s.newConsole().Serve(ctx, web) })
	}
	if member := s.roles.member; member != nil {
		defer member.Close()
		g.Go(func() error { member.Run(ctx); return nil })
	}
	end, _ := s.log.Tail()
	logger.Info("serving", zap.Stringer("listen", listener.Addr()), zap.String("data_dir", cfg.DataDir), zap.String("file", end.File), zap.Int64("position", end.Offset))
	g.Go(func() error { return s.roles.run(ctx, fault) })
	g.Go(func() (err error) {
		// The first start makes a key, for which merging need not wait.
		if s.front, err = binlogserver.New(s.serverOptions()); err != nil {
			return err
		}
		select {
		case <-s.roles.portOpen:
		case <-ctx.Done():
			return nil
		}
		g.Go(func() error { keeper.Run(ctx); return nil })
		g.Go(func() error { relayFolder{e}.watchUnmergedDir(ctx); return nil })
		s.monitor.Check()
		g.Go(func() error { s.monitor.Run(ctx); return nil })
		s.serving.Store(true)
		ready(listener.Addr(), webAddress)
		return s.front.Serve(ctx, listener)
	})
	err = g.Wait()
	logger.Info("stopped")
	return err
}

func (s *server) serverOptions() binlogserver.Options {
	cfg, report := s.cfg, reporter{s.core}
	return binlogserver.Options{
		Log: s.log.Log, ServerID: cfg.ServerID, ServerUUID: s.log.UUID, MayBeBehind: s.roles.mayBeBehind, Refetching: report.refetching, Version: cfg.ServerVersion,
		CertFile: cfg.TLS.Cert, KeyFile: cfg.TLS.Key, CertDir: filepath.Join(cfg.DataDir, tlsDir), RequireTLS: cfg.RequireTLS,
		MaxConnections: cfg.MaxConnections, MaxStatementSize: int(cfg.MaxStatementSize), HandshakeTimeout: cfg.HandshakeTimeout,
		Nodes: nodes{report}, Operator: operator{report}, Commander: newCommander(s), Owners: report.owners, CheckPurge: s.checkPurge,
		Users: cfg.Users, Throttle: &s.throttle, Logger: s.logger,
	}
}

// readers lists those for whom retention spares files.
func (s *server) readers() (all []retention.Reader) {
	for _, r := range (reporter{s.core}).readers() {
		all = append(all, retention.Reader{Name: fmt.Sprintf("%s, on connection %d (%s from %s)", r.Name, r.Connection, r.User, r.Address), File: r.File})
	}
	for _, m := range s.source.Mirrors() {
		all = append(all, retention.Reader{Name: "mirror " + m.Address, File: m.File})
	}
	return all
}
