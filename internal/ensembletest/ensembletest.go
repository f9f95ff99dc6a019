// Package ensembletest runs an etcd or a ZooKeeper of one member on loopback, for tests.
package ensembletest

import (
	_ "embed"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/mysqltest"
)

// Server lasts as long as its test.
type Server struct {
	Port int

	t       testing.TB
	dir     string
	command []string
	// A server that is ready answers the question with text that has the answer.
	question, answer string
	process          *mysqltest.Process
}

func newServer(t testing.TB) *Server {
	s := &Server{t: t, dir: t.TempDir()}
	s.Port = s.port()
	t.Cleanup(s.Kill)
	return s
}

// Etcd starts etcd, which it installs on first use.
func Etcd(t testing.TB) *Server {
	t.Helper()
	s := newServer(t)
	clients, peers := "http://"+address(s.Port), "http://"+address(s.port())
	s.question, s.answer = "GET /health HTTP/1.0\r\n\r\n", "200 OK"
	s.command = []string{
		mysqltest.RequireProgram(t, "etcd", "etcd"), "--data-dir", "data", "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
	}
	s.Start()
	return s
}

// ZooKeeper starts ZooKeeper, which Maven fetches on first use. It needs java and mvn on PATH.
func ZooKeeper(t testing.TB) *Server {
	t.Helper()
	s := newServer(t)
	settings := fmt.Sprintf("dataDir=./data\nclientPortAddress=%s\nclientPort=%d\ntickTime=500\nadmin.enableServer=false\n", mysqltest.Host, s.Port)
	s.must(os.WriteFile(filepath.Join(s.dir, "zoo.cfg"), []byte(settings), 0o600))
	s.question, s.answer = "srvr", "Mode: standalone"
	s.command = []string{"java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", filepath.Join(s.jars(), "*"), "org.apache.zookeeper.server.ZooKeeperServerMain", "./zoo.cfg"}
	s.Start()
	return s
}

//go:embed pom.xml
var pom []byte

func (s *Server) jars() string {
	cache, err := os.UserCacheDir()
	s.must(err)
	dir := filepath.Join(cache, "binweave", fmt.Sprintf("zookeeper-%x", crc32.ChecksumIEEE(pom)))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	s.must(os.MkdirAll(filepath.Dir(dir), 0o750))
	work, err := os.MkdirTemp(filepath.Dir(dir), "zookeeper-new-")
	s.must(err)
	defer os.RemoveAll(work)
	s.must(os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o600))
	maven := exec.Command("mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=lib")
	maven.Dir = work
	if out, err := maven.CombinedOutput(); err != nil {
		s.t.Fatalf("fetching ZooKeeper with Maven: %v\n%s", err, out)
	}
	_ = os.Rename(filepath.Join(work, "lib"), dir) // another test may have been first
	_, err = os.Stat(dir)
	s.must(err)
	return dir
}

// Start returns once a server that is not running answers again.
func (s *Server) Start() {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	s.must(err)
	defer log.Close()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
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

func (s *Server) ready() bool {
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
