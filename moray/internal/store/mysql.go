package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/conn"
)

const (
	createState = `CREATE TABLE IF NOT EXISTS moray.state (
  name  VARBINARY(700) NOT NULL PRIMARY KEY,
  value MEDIUMBLOB NOT NULL
) ENGINE=InnoDB`
	// A row counts while its connection has its lock. Neither the table nor its rows are logged.
	createHolds = `CREATE TABLE IF NOT EXISTS moray.holds (
  name       VARBINARY(700) NOT NULL PRIMARY KEY,
  lock_name  VARCHAR(64) CHARACTER SET ascii NOT NULL,
  connection BIGINT UNSIGNED NOT NULL,
  note       MEDIUMBLOB NOT NULL
) ENGINE=InnoDB`
	isHeld = "IS_USED_LOCK(lock_name) <=> connection"
)

// mySQL is one connection, which its callers take turns at.
type mySQL struct {
	cfg        config.Endpoint
	turn       chan struct{}
	session    *conn.Session
	disconnect context.CancelFunc
	// pinned is set if locks depend on this very connection.
	pinned bool
}

func newMySQL(cfg config.Endpoint) *mySQL {
	cfg.Name = ""
	return &mySQL{cfg: cfg, turn: make(chan struct{}, 1)}
}

// shared has the connections that shareMySQL has handed out, by login.
var shared = struct {
	sync.Mutex
	connections map[string]*mySQL
	users       map[string]int
}{connections: map[string]*mySQL{}, users: map[string]int{}}

// sharedMySQL is one user's hold on a connection.
type sharedMySQL struct {
	*mySQL
	login string
}

func shareMySQL(cfg config.Endpoint) sharedMySQL {
	shared.Lock()
	defer shared.Unlock()
	login := cfg.Login()
	if shared.users[login] == 0 {
		shared.connections[login] = newMySQL(cfg)
	}
	shared.users[login]++
	return sharedMySQL{shared.connections[login], login}
}

// Close closes the connection if this is its last user.
func (s sharedMySQL) Close() {
	shared.Lock()
	shared.users[s.login]--
	last := shared.users[s.login] == 0
	if last {
		delete(shared.users, s.login)
		delete(shared.connections, s.login)
	}
	shared.Unlock()
	if last {
		s.mySQL.Close()
	}
}

// do may repeat its work, since a server closes connections that are idle.
func (m *mySQL) do(ctx context.Context, work func(*conn.Session) error) error {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return fmt.Errorf("the server at %s is slow to answer: %w", m.cfg.Address(), ctx.Err())
	}
	for {
		old := m.session != nil
		if !old && m.pinned {
			return errLeaseExpired
		}
		err := m.attempt(ctx, work)
		switch {
		case err != nil && m.session == nil && m.pinned:
			return fmt.Errorf("%w: %w", errLeaseExpired, err)
		case err == nil, ctx.Err() != nil, !conn.Busy(err) && (!old || m.session != nil):
			return err
		}
	}
}

func (m *mySQL) attempt(ctx context.Context, work func(*conn.Session) error) (err error) {
	var life context.Context
	if m.session == nil {
		life, m.disconnect = context.WithCancel(context.Background())
	}
	stop := context.AfterFunc(ctx, m.disconnect)
	if m.session == nil {
		m.session, err = conn.Connect(life, m.cfg)
	}
	if err == nil {
		err = work(m.session)
	}
	const idleTooLong = 4031 // the last words of a server from 8.0.24 on
	if !stop() || m.session == nil || m.session.Broken || conn.Failed(err, idleTooLong, mysql.ER_SERVER_SHUTDOWN) {
		m.disconnect()
		m.session = nil
	}
	return err
}

func (m *mySQL) Close() {
	m.turn <- struct{}{}
	defer func() { <-m.turn }()
	if m.session != nil {
		m.session.Close()
		m.disconnect()
		m.session = nil
	}
}

// pairs reads names and values from a table that may not exist.
func (m *mySQL) pairs(ctx context.Context, query string) (all map[string][]byte, err error) {
	err = m.do(ctx, func(s *conn.Session) error {
		all = map[string][]byte{}
		return unlessGone(s.Stream(query, func(cells [][]byte) error {
			all[string(cells[0])] = slices.Clone(cells[1])
			return nil
		}))
	})
	return all, err
}

func unlessGone(err error) error {
	if conn.Gone(err) {
		return nil
	}
	return err
}

func (m *mySQL) Get(ctx context.Context, key string) ([]byte, error) {
	all, err := m.pairs(ctx, fmt.Sprintf("SELECT name, value FROM moray.state WHERE name = x'%x'", key))
	return all[key], err
}

func (m *mySQL) List(ctx context.Context, folder string) (map[string][]byte, error) {
	return m.pairs(ctx, fmt.Sprintf("SELECT SUBSTRING(name, %d), value FROM moray.state WHERE name > x'%x' AND name < x'%x' AND LOCATE(x'2f', name, %[1]d) = 0",
		len(folder)+2, folder+"/", folder+"0"))
}

// withState runs a statement, and makes what it finds missing. Even IF NOT EXISTS is logged.
func withState(s *conn.Session, statement string) error {
	err := s.Exec(statement)
	if !conn.Gone(err) {
		return err
	}
	if err = s.Exec(createState, statement); conn.Gone(err) {
		err = s.Exec("CREATE DATABASE IF NOT EXISTS moray", createState, statement)
	}
	return err
}

func (m *mySQL) Put(ctx context.Context, key string, value []byte) error {
	return m.do(ctx, func(s *conn.Session) error {
		return withState(s, fmt.Sprintf("INSERT INTO moray.state VALUES (x'%x', x'%x') ON DUPLICATE KEY UPDATE value = VALUES(value)", key, value))
	})
}

func (m *mySQL) Delete(ctx context.Context, key string) error {
	return m.do(ctx, func(s *conn.Session) error {
		return unlessGone(s.Exec(fmt.Sprintf("DELETE FROM moray.state WHERE name = x'%x'", key)))
	})
}

func (m *mySQL) holders(ctx context.Context) (map[string][]byte, error) {
	return m.pairs(ctx, "SELECT name, note FROM moray.holds WHERE "+isHeld)
}

// join has the server itself drop a connection that falls silent, and so its locks.
func (m *mySQL) join(ctx context.Context, length time.Duration) (lease, time.Duration, error) {
	own := newMySQL(m.cfg)
	err := own.do(ctx, func(s *conn.Session) error {
		if err := withState(s, "SELECT 1 FROM moray.state LIMIT 1"); err != nil {
			return err
		}
		err := s.Exec("SET sql_log_bin = 0")
		if conn.Failed(err, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR) {
			return fmt.Errorf("%s does not let %s keep the flows' status out of its binlog; grant it SESSION_VARIABLES_ADMIN, or on 5.7 SUPER", s, s.Account)
		}
		return errors.Join(err, s.Exec(fmt.Sprintf("SET wait_timeout = %d", length/time.Second), createHolds, "DELETE FROM moray.holds WHERE NOT ("+isHeld+")"))
	})
	if err != nil {
		own.Close()
		return nil, 0, err
	}
	own.pinned = true
	return mySQLLease{own}, length, nil
}

type mySQLLease struct{ *mySQL }

// lockName fits GET_LOCK, which takes 64 characters and ignores their case.
func lockName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("'moray.hold.%x'", sum[:20])
}

func (l mySQLLease) renew(ctx context.Context) error {
	return l.do(ctx, func(s *conn.Session) error { return s.Exec("DO 0") })
}

func (l mySQLLease) hold(ctx context.Context, name string, note []byte) (held bool, err error) {
	err = l.do(ctx, func(s *conn.Session) error {
		lock := lockName(name)
		// A lock that is taken twice would need releasing twice.
		before, err := s.Value("SELECT IF(IS_USED_LOCK(" + lock + ") = CONNECTION_ID(), 2, GET_LOCK(" + lock + ", 0))")
		if held = before == "1" || before == "2"; !held {
			return err
		}
		err = s.Exec(fmt.Sprintf("REPLACE INTO moray.holds VALUES (x'%x', %s, CONNECTION_ID(), x'%x')", name, lock, note))
		if err != nil && before == "1" {
			_ = s.Exec("DO RELEASE_LOCK(" + lock + ")") // or the connection is gone, and the lock with it
		}
		return err
	})
	return held, err
}

func (l mySQLLease) release(ctx context.Context, name string) error {
	return l.do(ctx, func(s *conn.Session) error {
		return s.Exec(fmt.Sprintf("DELETE FROM moray.holds WHERE name = x'%x' AND connection = CONNECTION_ID()", name), "DO RELEASE_LOCK("+lockName(name)+")")
	})
}
