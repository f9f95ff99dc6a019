// Package binlogserver serves the global log over the MySQL protocol. To
// replicas and CDC tools it is one ordinary source, and to an operator a
// multi-source replica.
//
//   - A reader gets every transaction that it lacks, verified and in order, or
//     an error that says why not.
//   - No client slows the merge or another client, and bad input ends at most
//     the connection that sent it.
//   - Nothing that a client sends writes to a node or locks rows there. A query
//     holds its metadata locks while it runs, and a client that stops reading
//     extends that by three seconds at most.
//   - All clients together hold a bounded amount of memory; see limits.go.
//   - No password reaches a log, an error or SHOW PROCESSLIST.
//
// docs/sql.md lists the statements and limits.
package binlogserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver/internal/forward"
	"github.com/binweave/binweave/binlogserver/internal/login"
	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
)

// adminReserve is how many connections beyond the limit admins may open, so
// that a full server can still be operated.
const adminReserve = 4

// Server is the MySQL protocol server.
type Server struct {
	opts       Options
	version    int
	users      map[string]config.User // without their passwords
	auth       login.Authenticator
	variables  map[string]variable
	globals    forward.Globals
	budget     *memory.Budget
	forwarding *forward.Limits
	started    time.Time

	mu       sync.Mutex
	sessions map[uint32]*session
	// loggingIn holds the sessions that have not logged in, oldest first, and loggedIn the others.
	loggingIn []*session
	loggedIn  map[*session]bool
	lastID    uint32
}

// New checks the options, and generates the certificate if that is needed.
func New(opts Options) (*Server, error) {
	err := opts.complete()
	if err != nil {
		return nil, err
	}
	budget := newBudget(opts.MaxStatementSize)
	s := &Server{
		budget:     budget,
		forwarding: forward.NewLimits(budget),
		version:    binlog.VersionNumber(opts.Version),
		users:      map[string]config.User{},
		auth:       login.Authenticator{Version: opts.Version, Accounts: map[string]*login.Account{}, RequireTLS: opts.RequireTLS, Throttle: opts.Throttle},
		globals:    forward.Globals{Nodes: opts.Nodes, Defaults: nodeVariables},
		started:    time.Now(),
		sessions:   map[uint32]*session{},
		loggedIn:   map[*session]bool{},
		// Clients KILL their former id when they reconnect, so ids must differ after a restart.
		lastID: uint32(time.Now().Unix()%1e6) * 1000,
	}
	for _, u := range opts.Users {
		if _, twice := s.users[u.Name]; twice || u.Name == "" {
			return nil, fmt.Errorf("user %q: each user needs a name of its own", u.Name)
		}
		if s.auth.Accounts[u.Name], err = login.NewAccount(string(u.Password), string(u.PasswordHash), u.Plugin); err != nil {
			return nil, fmt.Errorf("user %q: %w", u.Name, err)
		}
		s.users[u.Name] = config.User{Name: u.Name, Role: u.Role, ReadData: u.ReadData || u.Role == config.RoleAdmin}
	}
	if opts.CertFile == "" {
		if opts.CertFile, opts.KeyFile, err = login.EnsureCertificate(opts.CertDir); err != nil {
			return nil, err
		}
	}
	if s.auth.TLS, err = login.LoadTLS(opts.CertFile, opts.KeyFile, !opts.RequireTLS); err != nil {
		return nil, err
	}
	opts.Users = nil
	s.opts = opts
	s.variables = s.defineVariables()
	return s, nil
}

// Serve answers the listener's connections until ctx ends, and then returns
// nil. By the time it returns, the listener and every connection are closed.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() {
		<-ctx.Done()
		listener.Close()
	})
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			running.Go(func() { s.serveConn(ctx, conn) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept on %s: %w", listener.Addr(), err)
		default: // such as a lack of file descriptors, which passes
			s.opts.Logger.Warn("cannot accept a connection", zap.Error(err))
			pause.For(ctx, 100*time.Millisecond)
		}
	}
}

func (s *Server) serveConn(ctx context.Context, conn net.Conn) {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	c := newSession(s, conn, kill)
	defer c.conn.Close()
	defer context.AfterFunc(ctx, c.conn.Close)()

	s.add(c)
	defer s.remove(c)
	defer func() {
		if fault := recover(); fault != nil {
			c.log.Error("a connection ended in a fault of binweave; please report it", zap.Any("panic", fault), zap.Stack("stack"))
		}
	}()
	c.run(ctx)
}

// add gives the session its id. If too many are logging in, the one that has
// taken longest makes room, so that silent sockets keep nobody out.
func (s *Server) add(c *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c.id == 0 || s.sessions[c.id] != nil {
		s.lastID++
		c.id = s.lastID
	}
	c.log = s.opts.Logger.With(zap.Uint32("connection", c.id), zap.String("client", c.address))
	s.sessions[c.id] = c
	if s.loggingIn = append(s.loggingIn, c); len(s.loggingIn) > s.opts.MaxConnections+adminReserve {
		s.loggingIn[0].kill()
		s.loggingIn = slices.Delete(s.loggingIn, 0, 1)
	}
}

// admit counts a session that has logged in against the limit.
func (s *Server) admit(c *session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit := s.opts.MaxConnections
	if c.isAdmin() {
		limit += adminReserve
	}
	if len(s.loggedIn) >= limit {
		return wire.Errorf(mysql.ER_CON_COUNT_ERROR, "Too many connections: the limit is %d", s.opts.MaxConnections)
	}
	s.loggingIn = slices.DeleteFunc(s.loggingIn, func(other *session) bool { return other == c })
	s.loggedIn[c] = true
	return nil
}

func (s *Server) remove(c *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, c.id)
	delete(s.loggedIn, c)
	s.loggingIn = slices.DeleteFunc(s.loggingIn, func(other *session) bool { return other == c })
}

// list returns the open sessions by id.
func (s *Server) list() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.sessions), func(a, b *session) int { return cmp.Compare(a.id, b.id) })
}
