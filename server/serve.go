package server

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/console"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/password"
	"github.com/binweave/binweave/server/ha/election"
	"github.com/binweave/binweave/server/ha/mirror"
	"github.com/binweave/binweave/storage"
)

// server is a global log that clients can reach. What writes the log comes and
// goes: an intake while the server is the active one, and else a copier.
type server struct {
	cfg     *config.Config
	logger  *zap.Logger
	alarms  *alarm.Board
	log     *storage.Log
	archive storage.Archive // nil for none
	front   *binlogserver.Server
	// serving is set once front takes clients.
	serving atomic.Bool
	source  *mirror.Source
	member  *election.Member // nil without etcd
	uuid    atomic.Pointer[binlog.UUID]
	papers  cache[[]byte]
	copied  cache[*roster]
	// throttle counts the wrong passwords of both ports.
	throttle password.Throttle
	roles

	mu     sync.Mutex
	seat   seat
	intake *intake // nil unless it is running
	// following is the server that this one copies, or else empty.
	following string
}

// Serve runs a server until ctx ends, and then returns nil. It calls ready
// with the addresses of its ports, once they are open.
func Serve(ctx context.Context, cfg *config.Config, logger *zap.Logger, ready func(mysql, http net.Addr)) (err error) {
	lock, err := lockDataDir(cfg.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	s := &server{cfg: cfg, logger: logger, alarms: alarm.NewBoard(logger), roles: newRoles()}
	if s.archive, err = openArchive(cfg); err != nil {
		return err
	}
	if err := s.openLog(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.log.Close()) }()
	if s.seat, err = loadSeat(cfg, s.log.Commits() > 0); err != nil {
		return err
	}
	s.source = mirror.NewSource(s.log, s.currentPapers, s.alarms)
	listener, err := console.Listen("listen", cfg.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()

	g, ctx := errgroup.WithContext(ctx)
	var web net.Listener
	if cfg.HTTP != "" {
		if web, err = console.Listen("http", cfg.HTTP); err != nil {
			return err
		}
	}
	if cfg.Etcd != nil {
		s.member = election.New(*cfg.Etcd, s.name(), cfg.PeerAddress(), s.alarms)
		defer s.member.Close()
		g.Go(func() error { s.member.Run(ctx); return nil })
	}
	var webAddress net.Addr
	if web != nil {
		webAddress = web.Addr()
		logger.Info("the console is up", zap.Stringer("http", webAddress))
		g.Go(func() error { return s.newConsole().Serve(ctx, web) })
	}
	end, _ := s.log.Tail()
	logger.Info("serving", zap.Stringer("listen", listener.Addr()), zap.String("data_dir", cfg.DataDir), zap.String("file", end.File), zap.Int64("position", end.Offset))
	g.Go(func() error { return s.runRoles(ctx) })
	g.Go(func() (err error) {
		// The first start makes a key, for which merging need not wait.
		if s.front, err = binlogserver.New(s.serverOptions()); err != nil {
			return err
		}
		select {
		case <-s.started:
		case <-ctx.Done():
			return nil
		}
		g.Go(func() error { s.retain(ctx); return nil })
		g.Go(func() error { s.watchUnmergedDir(ctx); return nil })
		s.serving.Store(true)
		ready(listener.Addr(), webAddress)
		return s.front.Serve(ctx, listener)
	})
	err = g.Wait()
	logger.Info("stopped")
	return err
}

// openLog opens the log, for reading only if the disk takes no writes.
func (s *server) openLog() (err error) {
	opts := logOptions(s.cfg)
	opts.Now, opts.Archive = time.Now, s.archive
	if s.log, err = storage.Open(opts); isDiskFault(err) {
		if s.log, _ = storage.OpenUnwritable(opts); s.log != nil {
			s.fault, err = err, nil
		}
	}
	return err
}

func (s *server) serverOptions() binlogserver.Options {
	cfg := s.cfg
	opts := binlogserver.Options{
		Log: s.log, ServerID: cfg.ServerID, ServerUUID: s.logUUID, Trails: s.trails, Refetching: s.refetching, Version: cfg.ServerVersion,
		CertFile: cfg.TLS.Cert, KeyFile: cfg.TLS.Key, CertDir: filepath.Join(cfg.DataDir, tlsDir), RequireTLS: cfg.RequireTLS,
		MaxConnections: cfg.MaxConnections, MaxStatementSize: int(cfg.MaxStatementSize), HandshakeTimeout: cfg.HandshakeTimeout,
		Nodes: nodes{s}, Operator: operator{s}, Commander: newCommander(s), Owners: s.ownerRows, Throttle: &s.throttle, Logger: s.logger,
	}
	for _, u := range cfg.Users {
		opts.Users = append(opts.Users, binlogserver.User{
			Name: u.Name, Password: string(u.Password), PasswordHash: string(u.PasswordHash), Plugin: u.Plugin,
			Admin: u.Role == config.RoleAdmin, ReadData: u.ReadData,
		})
	}
	return opts
}

// logUUID returns the UUID that the log was born with, or zero while there is none.
func (s *server) logUUID() binlog.UUID {
	if known := s.uuid.Load(); known != nil {
		return *known
	}
	saved, _ := storage.Saved[binlog.UUID](s.log, keyUUID) // a damaged one stops the intake
	uuid, ok := saved[""]
	if end, _ := s.log.Tail(); ok && end.File != "" { // or else its commit may yet be undone
		s.uuid.Store(&uuid)
	}
	return uuid
}

// trails reports whether another server may have served more of the log.
func (s *server) trails() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.intake != nil {
		return s.intake.leads() != nil
	}
	return s.member != nil || s.seat.Follows != ""
}

// refetching reports whether a channel may still bring what the log lost in a restore.
func (s *server) refetching() bool {
	in := s.running()
	if in == nil {
		return true
	}
	_, executed := s.log.Head()
	return slices.ContainsFunc(in.channels.list(), func(m member) bool {
		served := m.channel.Status().Served
		return m.cfg.Host != "" && (served == nil || !executed.ContainsSet(served))
	})
}
