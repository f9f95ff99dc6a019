// Package conn is the MySQL client of binweave and Moray.
//
//   - Dial logs in, with the TLS that the endpoint asks for.
//   - A Session runs SQL on such a connection, with known settings, on MySQL 5.7 and later,
//     or asks for a binlog dump. It hides that older servers say master and slave.
//
// A connection closes when its context ends. It serves one goroutine at a time.
package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// silence is the usual Timeout.
const silence = 30 * time.Second

// Session is a connection to a MySQL server. Only Connect fills in UUID, Account and FoldsCase.
type Session struct {
	// Name is that of the node's channel, and empty for any other server.
	Name    string
	Version int
	UUID    binlog.UUID
	// Account is the user and host, quoted for SQL.
	Account string
	// FoldsCase is set if the names of databases and tables ignore letter case.
	FoldsCase bool
	// Broken is set once the connection is lost.
	Broken bool
	// Timeout is how long the server may say nothing before it counts as gone. 0 is for ever.
	Timeout time.Duration

	address string
	conn    *client.Conn
	socket  net.Conn
	end     context.CancelFunc
}

// Adopt takes over a connection that has logged in. The session has no Timeout.
func Adopt(c *client.Conn) *Session {
	socket := c.Conn.Conn
	return &Session{
		Version: binlog.VersionNumber(c.GetServerVersion()),
		address: socket.RemoteAddr().String(), conn: c, socket: socket, end: func() { _ = socket.Close() },
	}
}

// Login logs in and sends nothing more, so the caller must apply its Settings. The session ends with ctx.
func Login(ctx context.Context, cfg config.Endpoint) (*Session, error) {
	ctx, end := context.WithCancel(ctx)
	c, err := Dial(ctx, cfg)
	if err != nil {
		end()
		return nil, err
	}
	s := Adopt(c)
	s.Name, s.Timeout, s.address, s.end = cfg.Name, silence, cfg.Address(), end
	return s, nil
}

// Connect logs in, and applies Settings that wait a second at most for a lock. The session ends with ctx.
func Connect(ctx context.Context, cfg config.Endpoint) (*Session, error) {
	if cfg.Host == "" {
		return nil, fmt.Errorf("channel %s reads files, and has no connection to its node", cfg.Name)
	}
	s, err := Login(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", &Session{Name: cfg.Name, address: cfg.Address()}, err)
	}
	var row Row
	if err = s.Exec(Settings{LockWait: time.Second}.SQL()...); err == nil {
		row, err = s.Row("SELECT VERSION() AS version, @@server_uuid AS uuid, CURRENT_USER() AS account, @@lower_case_table_names AS folds")
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	at := max(strings.LastIndex(row["account"], "@"), 0)
	s.Account = sqltext.QuoteName(row["account"][:at]) + "@" + sqltext.QuoteName(strings.TrimPrefix(row["account"][at:], "@"))
	s.Version, s.FoldsCase = binlog.VersionNumber(row["version"]), row["folds"] != "0"
	s.UUID, _ = binlog.ParseUUID(row["uuid"]) // a server has one
	return s, nil
}

// Close ends the session, and so its transaction and locks.
func (s *Session) Close() {
	if !s.Broken {
		_ = s.conn.Quit() // or else the server logs an aborted connection
	}
	s.Broken = true
	s.end()
}

// Abort closes the socket, so that a running statement fails. Any goroutine may call it.
func (s *Session) Abort() { s.end() }

// ConnectionID is the session's number on its server, as KILL takes it.
func (s *Session) ConnectionID() uint32 { return s.conn.GetConnectionID() }

// ServerVersion is the version that the server announced at the login.
func (s *Session) ServerVersion() string { return s.conn.GetServerVersion() }

func (s *Session) String() string {
	if s.Name == "" {
		return "the server at " + s.address
	}
	return "node " + s.Name
}

// Exec runs statements, and stops at the first error.
func (s *Session) Exec(statements ...string) error {
	for _, statement := range statements {
		if err := s.Stream(statement, nil); err != nil {
			return err
		}
	}
	return nil
}

// Affected runs a statement, and returns the number of rows that it has changed.
func (s *Session) Affected(statement string) (uint64, error) {
	var result mysql.Result
	err := s.stream(statement, &result, nil)
	return result.AffectedRows, err
}

// Stream passes on a query's rows as text, with nil for NULL. They are valid during the call.
func (s *Session) Stream(query string, each func(cells [][]byte) error) error {
	return s.stream(query, &mysql.Result{}, each)
}

func (s *Session) stream(query string, result *mysql.Result, each func(cells [][]byte) error) error {
	var refused error
	var cells [][]byte
	s.extendDeadline()
	err := s.conn.ExecuteSelectStreaming(query, result, func(row []mysql.FieldValue) error {
		cells = cells[:0]
		for i := range row {
			cells = append(cells, text(&row[i]))
		}
		if each != nil {
			refused = each(cells)
		}
		s.extendDeadline()
		return refused
	}, nil)
	if refused != nil {
		s.Broken = true
		return refused
	}
	return s.explain(err)
}

func (s *Session) extendDeadline() {
	if s.Timeout > 0 {
		_ = s.socket.SetDeadline(time.Now().Add(s.Timeout)) // a closed socket fails the query too
	}
}

// explain names the server in an error of go-mysql, which never quotes the statement.
// Any error but the server's own answer leaves the connection out of step, and so breaks the session.
func (s *Session) explain(err error) error {
	switch answer, answered := errors.AsType[*mysql.MyError](err); {
	case err == nil:
		return nil
	case answered && slices.Contains(denials, answer.Code):
		return fmt.Errorf("%s: %w; `binweave check` shows the privileges to grant", s, answer)
	case answered:
		return fmt.Errorf("%s: %w", s, answer)
	}
	s.Broken = true
	return fmt.Errorf("lost the connection to %s (%w); check that it is up", s, err)
}

var denials = []uint16{
	mysql.ER_DBACCESS_DENIED_ERROR, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_BINLOG_CREATE_ROUTINE_NEED_SUPER,
}

// text undoes go-mysql's parsing of numbers, which is exact.
func text(v *mysql.FieldValue) []byte {
	switch v.Type {
	case mysql.FieldValueTypeNull:
		return nil
	case mysql.FieldValueTypeString:
		if b := v.AsString(); b != nil {
			return b
		}
		return []byte{}
	default:
		return fmt.Append(nil, v.Value())
	}
}

// Row is a query's row by column name. It lacks the columns that are NULL, which so read as empty.
type Row map[string]string

// Rows returns a query's rows.
func (s *Session) Rows(query string) (rows []Row, err error) {
	var result mysql.Result
	err = s.stream(query, &result, func(cells [][]byte) error {
		row := Row{}
		for i, cell := range cells {
			if cell != nil {
				row[string(result.Fields[i].Name)] = string(cell)
			}
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

// Row returns a query's first row, or nil.
func (s *Session) Row(query string) (Row, error) {
	rows, err := s.Rows(query)
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], err
}

// Column returns the first column of a query's rows.
func (s *Session) Column(query string) (values []string, err error) {
	err = s.Stream(query, func(cells [][]byte) error {
		values = append(values, string(cells[0]))
		return nil
	})
	return values, err
}

// Value returns the first column of a query's first row, or "".
func (s *Session) Value(query string) (string, error) {
	values, err := s.Column(query)
	return append(values, "")[0], err
}

// Executed returns the server's GTID set.
func (s *Session) Executed() (*binlog.GTIDSet, error) {
	set, err := s.Value("SELECT @@GLOBAL.gtid_executed")
	if err != nil {
		return nil, err
	}
	return binlog.ParseGTIDSet(set)
}

// Failed reports whether a server answered with one of the error codes.
func Failed(err error, codes ...uint16) bool { return slices.Contains(codes, ErrorCode(err)) }

// Gone reports a table that does not exist, or whose database does not.
func Gone(err error) bool { return Failed(err, mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR) }

// Busy reports a statement that gave way to another session's locks.
func Busy(err error) bool { return Failed(err, mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_LOCK_DEADLOCK) }
