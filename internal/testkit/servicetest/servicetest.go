// Package servicetest runs the servers other than MySQL that tests need, on loopback, and installs each on first use.
package servicetest

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// Server lasts as long as its test.
type Server struct {
	Port int

	t       testing.TB
	dir     string
	command []string
	env     []string
	// A server that is ready answers the question with text that has the answer.
	question, answer string
	// ready is answers, unless the server has another way.
	ready   func() bool
	process *mysqltest.Process
}

func newServer(t testing.TB) *Server {
	mysqltest.SkipIfShort(t)
	s := &Server{t: t, dir: t.TempDir()}
	s.Port, s.ready = s.port(), s.answers
	t.Cleanup(s.Kill)
	return s
}

// Start returns once a server that is not running answers again.
func (s *Server) Start() {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	s.must(err)
	defer log.Close()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, append(os.Environ(), s.env...), log, log
	s.process, err = mysqltest.Spawn(cmd)
	s.must(err)
	s.must(mysqltest.Poll(func() (bool, error) {
		if s.process.Exited() {
			text, _ := os.ReadFile(log.Name())
			return false, fmt.Errorf("%s has ended:\n%s", s.command[0], text)
		}
		return s.ready(), nil
	}))
}

func (s *Server) answers() bool {
	conn, err := net.DialTimeout("tcp", address(s.Port), time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, s.question)
	text, _ := io.ReadAll(conn)
	return strings.Contains(string(text), s.answer)
}

// Kill ends the server as kill -9 does, and keeps its data.
func (s *Server) Kill() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Addr is host:port.
func (s *Server) Addr() string { return address(s.Port) }

// Dir is the folder that the server runs in.
func (s *Server) Dir() string { return s.dir }

func (s *Server) write(name, text string) {
	s.must(os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

// run runs a program that prepares the server's folder.
func (s *Server) run(command ...string) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = s.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", command, err, out)
	}
}

// unprivileged gives a program that refuses to run as root another user id, with the same rights.
func unprivileged(command ...string) []string {
	if os.Geteuid() == 0 {
		return append([]string{"unshare", "--user", "--map-user=65534", "--map-group=65534"}, command...)
	}
	return command
}

func address(port int) string { return fmt.Sprint(mysqltest.Host, ":", port) }

func (s *Server) port() int {
	port, err := mysqltest.ReservePort()
	s.must(err)
	return port
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
