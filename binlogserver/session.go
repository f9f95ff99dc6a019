package binlogserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver/internal/forward"
	"github.com/binweave/binweave/binlogserver/internal/login"
	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/config"
)

// session is one client's connection. Other sessions may use its constant
// fields, kill and currentActivity; the rest belongs to its own goroutine.
type session struct {
	server        *Server
	id            uint32
	address, host string
	port          int64 // the server's own
	conn          *wire.Conn
	log           *zap.Logger
	kill          context.CancelFunc

	user            config.User
	attributes      map[string]string
	multiStatements bool
	db              string
	nodes           forward.Session
	sessionState
	// statementLease covers the running statement, and stateLease the variables and prepared statements.
	statementLease, stateLease memory.Lease

	mu       sync.Mutex
	activity activity
}

// sessionState is what COM_RESET_CONNECTION forgets.
type sessionState struct {
	settings      map[string]any // system variables that the client has set
	userVariables map[string]any
	warnings      []wire.Row
	inTransaction bool
	// snapshot says what has shown the client to be taking a snapshot, if anything has.
	snapshot string
	// rowsRead names a table whose rows the client has asked for, if there is one.
	rowsRead     string
	prepared     map[uint32]*prepared
	lastPrepared uint32
}

// activity is what other sessions see of one.
type activity struct {
	user, db             string
	command, state, info string
	since                time.Time
	// interrupt ends the running command with an error.
	interrupt context.CancelCauseFunc

	replica     *wire.Registration
	replicaUUID string
	dumpID      uint32 // the server id of the dump
	dumpFile    string
	// dumpFlow names the Moray flow that dumps, and dumpBehind is since when the dump has not had all of the log.
	dumpFlow   string
	dumpBehind time.Time
}

func newSession(s *Server, conn net.Conn, kill context.CancelFunc) *session {
	c := &session{
		server:         s,
		address:        conn.RemoteAddr().String(),
		conn:           wire.NewConn(conn, s.opts.WriteTimeout),
		kill:           kill,
		nodes:          forward.Session{Nodes: s.opts.Nodes, Limits: s.forwarding},
		statementLease: s.budget.Lease(statementAllowance),
		stateLease:     s.budget.Lease(stateAllowance),
		activity:       activity{user: "unauthenticated user", command: "Connect", state: "login", since: time.Now()},
	}
	c.host, _, _ = net.SplitHostPort(c.address)
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok {
		c.port = int64(local.Port)
	}
	c.reset()
	return c
}

func (c *session) reset() {
	c.sessionState = sessionState{settings: map[string]any{}, userVariables: map[string]any{}, prepared: map[uint32]*prepared{}}
	c.stateLease.ShrinkTo(0)
	c.applySettings()
}

func (c *session) currentActivity() activity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.activity
}

func (c *session) updateActivity(change func(*activity)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.activity)
}

func (c *session) run(ctx context.Context) {
	defer c.releaseMemory()
	defer c.nodes.Close()
	err := c.login(ctx)
	if err != nil && (wire.Code(err) != 0 || errors.Is(err, login.ErrTLS)) {
		c.log.Warn("login refused", zap.Error(err))
	}
	for err == nil {
		err = c.next(ctx)
	}
	if wire.Code(err) != 0 {
		c.conn.WriteError(err)
	}
	c.conn.Flush()
}

func (c *session) login(ctx context.Context) error {
	s := c.server
	ctx, cancel := context.WithTimeout(ctx, s.opts.HandshakeTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	c.conn.SetReadDeadline(deadline)
	hello, err := s.auth.Login(ctx, c.conn, c.id, c.address)
	if err != nil {
		return err
	}
	c.user, c.attributes = s.users[hello.User], hello.Attributes
	c.multiStatements = hello.Capabilities&mysql.CLIENT_MULTI_STATEMENTS != 0
	c.updateActivity(func(a *activity) { a.user = c.user.Name })
	if err := s.admit(c); err != nil {
		return err
	}
	if hello.DB != "" {
		if err := c.use(ctx, hello.DB); err != nil {
			return err
		}
	}
	c.conn.WriteOK(c.status(), 0)
	err = c.conn.Flush()
	c.conn.LeaseFrom(s.budget)
	c.conn.Compress(hello.Capabilities)
	return err
}

// errClose ends a connection with no word to the client.
var errClose = errors.New("the connection is over")

// next serves one command. An error ends the connection.
func (c *session) next(ctx context.Context) error {
	c.updateActivity(func(a *activity) {
		a.db, a.command, a.state, a.info, a.since, a.interrupt = c.db, "Sleep", "", "", time.Now(), nil
	})
	c.conn.SetReadDeadline(time.Now().Add(c.seconds("wait_timeout")))
	packet, err := c.conn.ReadCommand(c.server.opts.MaxStatementSize)
	if err != nil {
		return err
	}
	if len(packet) == 0 {
		packet = []byte{mysql.COM_SLEEP} // as in MySQL, where it is an unknown command
	}
	command, body := packet[0], packet[1:]
	isDump := command == mysql.COM_BINLOG_DUMP || command == mysql.COM_BINLOG_DUMP_GTID

	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	c.updateActivity(func(a *activity) {
		a.command, a.state, a.since, a.interrupt = "Query", "executing", time.Now(), interrupt
	})
	defer c.conn.Watch(isDump, c.kill)()
	if isDump {
		return c.dump(ctx, command, body)
	}
	if err := c.dispatch(ctx, command, body); errors.Is(err, errClose) || errors.Is(err, wire.ErrMalformed) {
		return err
	} else if err != nil {
		if errors.Is(err, context.Canceled) {
			err = errInterrupted
		}
		c.warnings = nil
		c.warn("Error", err)
		c.conn.WriteError(err)
	}
	return c.conn.Flush()
}

// dispatch answers a command other than a dump, unless it returns an error.
func (c *session) dispatch(ctx context.Context, command byte, body []byte) (err error) {
	switch command {
	case mysql.COM_QUIT:
		return errClose
	case mysql.COM_QUERY:
		return c.query(ctx, string(body))
	case mysql.COM_STMT_PREPARE:
		return c.prepare(ctx, string(body))
	case mysql.COM_STMT_EXECUTE, mysql.COM_STMT_SEND_LONG_DATA, mysql.COM_STMT_RESET, mysql.COM_STMT_CLOSE:
		return c.onPrepared(ctx, command, body)
	case mysql.COM_STATISTICS:
		c.conn.Write(fmt.Appendf(nil, "Uptime: %d  Threads: %d", c.server.uptime(), len(c.server.list())))
		return nil
	case mysql.COM_SET_OPTION:
		if len(body) != 2 {
			return wire.ErrMalformed
		}
		option := mysql.FixedLengthInt(body)
		if option > mysql.MYSQL_OPTION_MULTI_STATEMENTS_OFF {
			return mysql.NewDefaultError(mysql.ER_UNKNOWN_COM_ERROR)
		}
		c.multiStatements = option == mysql.MYSQL_OPTION_MULTI_STATEMENTS_ON
		c.conn.WriteEOF(c.status())
		return nil
	case mysql.COM_PING:
	case mysql.COM_INIT_DB:
		err = c.use(ctx, string(body))
	case mysql.COM_REGISTER_SLAVE:
		err = c.register(body)
	case mysql.COM_PROCESS_KILL:
		if len(body) != 4 {
			return wire.ErrMalformed
		}
		err = c.killSession(float64(mysql.FixedLengthInt(body)), false)
	case mysql.COM_RESET_CONNECTION:
		c.reset()
	default:
		return wire.Errorf(mysql.ER_UNKNOWN_COM_ERROR, "Unknown command: binweave does not support command %d of the protocol", command)
	}
	if err == nil {
		c.conn.WriteOK(c.status(), 0)
	}
	return err
}

// status returns the flags of OK and EOF packets.
func (c *session) status() (flags uint16) {
	if on, _ := c.setting("autocommit").(bool); on {
		flags |= mysql.SERVER_STATUS_AUTOCOMMIT
	}
	if c.inTransaction {
		flags |= mysql.SERVER_STATUS_IN_TRANS
	}
	return flags
}

// warn keeps a message for SHOW WARNINGS.
func (c *session) warn(level string, err error) {
	e := wire.AsError(err)
	c.warnings = append(c.warnings, wire.RowOf(level, e.Code, fmt.Sprintf("%.2048s", e.Message)))
}

func (c *session) isAdmin() bool { return c.user.Role == config.RoleAdmin }

func (c *session) needAdmin() error {
	if c.isAdmin() {
		return nil
	}
	return wire.Errorf(mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR,
		"Access denied; you need the admin role for this operation, and user '%s' has the replica role", c.user.Name)
}
