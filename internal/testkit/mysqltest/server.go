// Package mysqltest runs real mysqld processes on loopback, for tests, the
// benchmark and the demo's recorder.
//
//   - A new server has GTIDs on, row format, a server id and UUID of its own,
//     and an empty binlog. Its two accounts were made without logging.
//   - On Linux no server outlives the process that started it.
//   - Ports are reserved across processes, so test packages may run side by side.
//
// Functions that take a [testing.TB] fail the test; the others return errors.
// SQL may be sent from any goroutine. Stop, Kill, Restart and Close may not
// overlap each other.
package mysqltest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Every server has root with no password, and this account, which may read the
// binlog and the binweave schema and nothing else.
const (
	Host         = "127.0.0.1"
	ReplUser     = "repl"
	ReplPassword = "repl-s3cret"
)

// WaitLimit bounds every wait. It is long because it only matters when something is broken.
const WaitLimit = 2 * time.Minute

// Config describes a server. The zero value is a server of [DefaultVersion].
type Config struct {
	Version  string   // one of Versions
	Flags    []string // further mysqld flags, which override the defaults
	ServerID uint32   // default: the port, which no other running server has
	UUID     string   // default: a random one
}

// Server is one mysqld and its data directory.
type Server struct {
	*Installation
	Port     int
	ServerID uint32
	UUID     string
	DataDir  string // holds binlog.000001 and onwards, and ca.pem from 8.0 on

	root    string
	flags   []string
	process *Process
}

// Launch starts a server and returns once it answers. The caller must Close it.
func Launch(cfg Config) (_ *Server, err error) {
	inst, err := Find(cfg.Version)
	if err != nil {
		return nil, err
	}
	template, err := inst.template()
	if err != nil {
		return nil, err
	}
	s := &Server{Installation: inst, ServerID: cfg.ServerID, flags: cfg.Flags}
	if s.Port, err = ReservePort(); err != nil {
		return nil, err
	}
	if s.ServerID == 0 {
		s.ServerID = uint32(s.Port)
	}
	if s.root, err = os.MkdirTemp("", "binweave-mysqld-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	s.DataDir = filepath.Join(s.root, "data")
	if err := os.CopyFS(s.DataDir, os.DirFS(template)); err != nil {
		return nil, err
	}
	if cfg.UUID != "" {
		text := "[auto]\nserver-uuid=" + cfg.UUID + "\n"
		if err := os.WriteFile(filepath.Join(s.DataDir, "auto.cnf"), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	if err := s.start(); err != nil {
		return nil, err
	}
	if s.UUID, err = s.Value("SELECT @@GLOBAL.server_uuid"); err != nil {
		return nil, err
	}
	return s, nil
}

// Addr is the server's HOST:PORT.
func (s *Server) Addr() string { return net.JoinHostPort(Host, strconv.Itoa(s.Port)) }

// Pid is the id of the running mysqld.
func (s *Server) Pid() int { return s.process.Pid() }

// Stop shuts the server down cleanly and keeps its data.
func (s *Server) Stop() error { return s.process.Stop(syscall.SIGTERM) }

// Kill ends the server as kill -9 does and keeps its data.
func (s *Server) Kill() { s.process.Kill() }

// Restart starts the server again on the same port and data, stopping it first
// if it runs. The flags are added to those it had.
func (s *Server) Restart(flags ...string) error {
	if !s.process.Exited() {
		if err := s.Stop(); err != nil {
			return err
		}
	}
	s.flags = append(s.flags[:len(s.flags):len(s.flags)], flags...)
	return s.start()
}

// Close kills the server and deletes its data.
func (s *Server) Close() {
	if s.process != nil {
		s.Kill()
	}
	_ = os.RemoveAll(s.root) // a leftover temporary folder harms nothing
}

// ErrorLog returns the last lines of the server's error log.
func (s *Server) ErrorLog() string {
	text, err := os.ReadFile(filepath.Join(s.root, "error.log"))
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-15):], "\n")
}

// frugalFlags spare the cores that the tests' many servers share. The benchmark goes without them.
var frugalFlags = []string{
	"--loose-innodb-log-writer-threads=OFF",
	"--loose-innodb-log-spin-cpu-pct-hwm=0",
	"--innodb-sync-spin-loops=0",
	"--innodb-read-io-threads=1",
	"--innodb-write-io-threads=1",
	"--innodb-purge-threads=1",
	"--innodb-buffer-pool-load-at-startup=OFF",
}

func (s *Server) start() (err error) {
	args := append(s.baseFlags(s.DataDir),
		"--log-error="+filepath.Join(s.root, "error.log"),
		"--tmpdir="+s.root,
		"--socket=mysql.sock", // relative, because a socket's path may not be long
		"--pid-file=mysql.pid",
		"--bind-address="+Host,
		"--port="+strconv.Itoa(s.Port),
		"--loose-mysqlx=OFF",
		"--skip-name-resolve",
		"--max-connect-errors=1000000", // proxies cut handshakes
		"--performance-schema=OFF",
		"--character-set-server=utf8mb4",
		"--default-time-zone=+00:00",
		"--max-allowed-packet=1G",
		"--secure-file-priv=NULL",
		"--server-id="+strconv.FormatUint(uint64(s.ServerID), 10),
		"--log-bin=binlog",
		"--relay-log=relay",
		"--binlog-format=ROW",
		"--log-bin-trust-function-creators=ON",
		"--gtid-mode=ON",
		"--enforce-gtid-consistency=ON",
		// Enough to survive kill -9, which is all that a test can do to a server.
		"--sync-binlog=0",
		"--innodb-flush-log-at-trx-commit=2",
		"--innodb-flush-method=nosync",
	)
	if testing.Testing() {
		args = append(args, frugalFlags...)
	}
	if s.Is57() {
		args = append(args, "--log-slave-updates=ON")
	}
	if s.process, err = Spawn(exec.Command(s.Tool("mysqld"), append(args, s.flags...)...)); err != nil {
		return err
	}
	err = Poll(func() (bool, error) {
		if s.process.Exited() {
			return false, errors.New("it exited")
		}
		return s.Exec() == nil, nil
	})
	if err != nil {
		return fmt.Errorf("starting mysqld %s: %w; its log ends:\n%s", s.Version, err, s.ErrorLog())
	}
	return nil
}

// ErrWaitLimit is returned by a wait that lasted longer than [WaitLimit].
var ErrWaitLimit = errors.New("gave up waiting after " + WaitLimit.String())

// Poll calls done until it returns true or an error, for at most [WaitLimit].
func Poll(done func() (bool, error)) error {
	deadline := time.Now().Add(WaitLimit)
	for pause := 2 * time.Millisecond; time.Now().Before(deadline); pause = min(2*pause, 100*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		time.Sleep(pause)
	}
	return ErrWaitLimit
}
