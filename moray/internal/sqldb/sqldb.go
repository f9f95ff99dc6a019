// Package sqldb reaches a database by SQL alone, and knows how the dialects differ.
//
//   - A session is one connection, in UTC, and is never opened again behind its owner's back.
//   - Values travel as text, but for binary strings, so no driver rounds a number or moves a time.
package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	oracle "github.com/sijms/go-ora/v2"
	"github.com/sijms/go-ora/v2/network"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

const loginTimeout = 10 * time.Second

// Session is a connection, which serves one goroutine.
type Session struct {
	// querier is conn, or its transaction while one is open.
	querier
	*Dialect
	// Server tells the database from others. For MySQL it is the server_uuid.
	Server binlog.UUID
	// Replica is set if the role's own session_replication_role keeps triggers and foreign keys off.
	Replica bool
	// foldsCase is set if the names of tables ignore letter case, and noPad if the server has noPadCollation.
	foldsCase, noPad bool
	pool             *sql.DB
	conn             *sql.Conn
	// numbered is what comes before the number of a parameter, or empty for question marks.
	numbered string
}

type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// Opener opens a session.
type Opener func(context.Context) (*Session, error)

// Name is a database's, for messages.
func Name(link config.Link, db config.Database) string {
	if db.ODBC != "" {
		return "the ODBC data source"
	}
	return strings.TrimSuffix(link.Addresses[0]+"/"+db.Name, "/")
}

// To returns the opener for a database of a configuration.
func To(link config.Link, db config.Database) Opener {
	return func(ctx context.Context) (*Session, error) {
		connector, numbered, err := newConnector(link, db)
		if err != nil {
			return nil, &change.HaltError{Err: err}
		}
		s, err := Open(ctx, connector, db.Dialect)
		if err != nil && link.Password != "" { // some drivers repeat what they were given
			err = errors.New(strings.ReplaceAll(err.Error(), string(link.Password), link.Password.String()))
		}
		if err != nil {
			return nil, fmt.Errorf("connecting to %s: %w", Name(link, db), err)
		}
		s.numbered = numbered
		if s.identity == "" {
			s.Server = serverOf(Name(link, db) + string(db.ODBC))
		}
		return s, nil
	}
}

// Open opens a session through a driver that takes question marks.
func Open(ctx context.Context, connector driver.Connector, dialect string) (s *Session, err error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	if dialects[dialect] == nil {
		return nil, change.Haltf(binlog.GTID{}, "", "this binweave does not know the dialect %s; upgrade it", dialect)
	}
	s = &Session{Dialect: dialects[dialect], pool: sql.OpenDB(connector)}
	s.conn, err = s.pool.Conn(ctx)
	s.querier = s.conn
	for i := 0; i < len(s.settings) && err == nil; i++ {
		_, err = s.ExecContext(ctx, s.settings[i])
	}
	if err == nil && s.identity != "" {
		var text string
		err = s.QueryRowContext(ctx, s.identity).Scan(&text, &s.foldsCase, &s.noPad, &s.Replica)
		s.Server = serverOf(text)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func serverOf(identity string) binlog.UUID {
	if id, err := binlog.ParseUUID(identity); err == nil {
		return id
	}
	return uuid.NewSHA1(uuid.NameSpaceOID, []byte(identity))
}

// Begin sends the session's statements through a new transaction, until End. They must not go past it:
// a sql.Conn that finds its link broken waits for its open transaction, which would be for ever.
func (s *Session) Begin(ctx context.Context) (*sql.Tx, error) {
	tx, err := s.conn.BeginTx(ctx, nil)
	if err == nil {
		s.querier = tx
	}
	return tx, err
}

// End rolls back what is not committed.
func (s *Session) End() {
	if tx, open := s.querier.(*sql.Tx); open {
		_ = tx.Rollback() // the transaction has ended, or the session is of no more use
	}
	s.querier = s.conn
}

// Close may be called on nil.
func (s *Session) Close() {
	if s == nil {
		return
	} else if s.conn != nil {
		_ = s.conn.Close() // it may be broken
	}
	_ = s.pool.Close()
}

func newConnector(link config.Link, db config.Database) (_ driver.Connector, numbered string, _ error) {
	if db.ODBC != "" {
		connector, err := odbcConnector(link, db)
		return connector, "", err
	}
	host, digits, _ := net.SplitHostPort(link.Addresses[0]) // the configuration has checked it
	port, _ := strconv.Atoi(digits)
	secure, err := link.TLS.Client(host)
	if err != nil {
		return nil, "", fmt.Errorf("%w; correct the tls settings", err)
	}
	optional := link.TLS.Mode == common.TLSPreferred
	switch db.Dialect {
	case config.DialectPostgres:
		cfg, err := pgx.ParseConfig("sslmode=disable")
		if err != nil {
			return nil, "", err
		}
		cfg.Host, cfg.Port, cfg.User, cfg.Password, cfg.Database, cfg.TLSConfig = host, uint16(port), link.User, string(link.Password), db.Name, secure
		cfg.Fallbacks, cfg.RuntimeParams = nil, map[string]string{"application_name": "moray", "client_encoding": "UTF8"}
		if optional {
			cfg.Fallbacks = []*pgconn.FallbackConfig{{Host: host, Port: cfg.Port}}
		}
		return stdlib.GetConnector(*cfg), "$", nil
	case config.DialectMySQL:
		cfg := mysql.NewConfig()
		cfg.Net, cfg.Addr, cfg.User, cfg.Passwd, cfg.DBName = "tcp", link.Addresses[0], link.User, string(link.Password), db.Name
		cfg.TLS, cfg.AllowFallbackToPlaintext, cfg.InterpolateParams, cfg.MaxAllowedPacket, cfg.Logger = secure, optional, true, 0, &mysql.NopLogger{}
		connector, err := mysql.NewConnector(cfg)
		return connector, "", err
	default: // an Oracle listener speaks TLS or does not, by its port
		options := map[string]string{"SSL": strconv.FormatBool(secure != nil && !optional), "SSL VERIFY": strconv.FormatBool(link.TLS.Mode == common.TLSVerifyIdentity)}
		connector := oracle.NewConnector(oracle.BuildUrl(host, port, db.Name, link.User, string(link.Password), options))
		connector.(*oracle.OracleConnector).WithTLSConfig(secure)
		return connector, ":", nil
	}
}

// Mark returns the marker of a statement's parameter, counted from 1.
func (s *Session) Mark(n int) string {
	if s.numbered == "" {
		return "?"
	}
	return s.numbered + strconv.Itoa(n)
}

// Bind gives a statement of Moray's own, with no name in it, the driver's markers for its question marks.
func (s *Session) Bind(statement string) string {
	parts := strings.Split(statement, "?")
	for i := range len(parts) - 1 {
		parts[i] += s.Mark(i + 1)
	}
	return strings.Join(parts, "")
}

// Rows runs a small query of Moray's own, with question marks, and returns its rows as text. NULL reads as empty.
func (s *Session) Rows(ctx context.Context, query string, args ...any) (all [][]string, _ error) {
	rows, err := s.QueryContext(ctx, s.Bind(query), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	cells := make([]any, len(names))
	for i := range cells {
		cells[i] = new(sql.NullString)
	}
	for rows.Next() {
		if err := rows.Scan(cells...); err != nil {
			return nil, err
		}
		row := make([]string, len(cells))
		for i, cell := range cells {
			row[i] = cell.(*sql.NullString).String
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// Refused reports an error with which the server has turned a statement down, and would again.
func Refused(err error) bool {
	state := odbcState(err)
	if e, ok := errors.AsType[sqlStateError](err); ok {
		state = e.SQLState()
	} else if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		// Lock waits, deadlocks, a read-only or stopping server, and a killed statement or session.
		return !slices.Contains([]uint16{1205, 1213, 1290, 1836, 1053, 1317, 1927, 4031}, e.Number)
	} else if e, ok := errors.AsType[*network.OracleError](err); ok {
		// A killed session, a busy resource, a deadlock, a stopping server, and lost links.
		return !slices.Contains([]int{28, 54, 60, 1012, 1033, 1034, 1089, 3113, 3114, 3135}, e.ErrCode) && e.ErrCode/1000 != 12 || e.ErrCode == 12899
	}
	// Connections, read-only transactions, rollbacks, resources, locks, operators, systems, and ODBC's own.
	return len(state) == 5 && !slices.Contains([]string{"08", "25", "40", "53", "55", "57", "58", "HY"}, state[:2])
}

// Denied reports a statement that the account lacks a privilege for.
func Denied(err error) bool {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number == 1142 || e.Number == 1143 // on a table, on a column
	}
	e, ok := errors.AsType[sqlStateError](err)
	return ok && e.SQLState() == "42501" || odbcState(err) == "42501"
}

type sqlStateError interface {
	error
	SQLState() string
}
