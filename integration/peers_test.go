package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func loopback(port int) string { return fmt.Sprint(mysqltest.Host, ":", port) }

// mirrorOf prepares a server that copies the one at a port.
func mirrorOf(t *testing.T, port int) *weave {
	w := configure(t)
	w.config["mirror"] = object{"host": mysqltest.Host, "port": port, "user": "admin", "password": "admin-s3cret"}
	return w
}

// standing is what the status says of a server among its peers.
type standing struct {
	status
	Role, Source string
	Mirrors      []struct {
		Address string
		InSync  bool `json:"in_sync"`
	}
	Alarms  []struct{ Name, Message string }
	Process struct{ Goroutines int }
}

// standing asks without starting a command. It is zero if the server does not answer.
func (w *weave) standing() (s standing) {
	conn, err := client.ConnectWithTimeout(loopback(w.port), "admin", "admin-s3cret", "", time.Second, func(c *client.Conn) error {
		c.ReadTimeout = time.Second
		return nil
	})
	if err != nil {
		return s
	}
	defer conn.Close()
	if result, err := conn.Execute("BINWEAVE 'status' '{}'"); err == nil {
		must(w.t, json.Unmarshal(result.Values[0][0].AsString(), &s))
	}
	return s
}

func (s standing) inSync() (n int) {
	for _, m := range s.Mirrors {
		if m.InSync {
			n++
		}
	}
	return n
}

func (s standing) alarm(name string) string {
	for _, a := range s.Alarms {
		if a.Name == name {
			return a.Message
		}
	}
	return ""
}

func (w *weave) awaitStanding(what string, done func(standing) bool) (last standing) {
	w.t.Helper()
	if err := mysqltest.Poll(func() (bool, error) { last = w.standing(); return done(last), nil }); err != nil {
		w.t.Fatalf("%s: %v; the status of %d is %+v", what, err, w.port, last)
	}
	return last
}

func (w *weave) awaitAlarmNamed(name string) string {
	w.t.Helper()
	return w.awaitStanding("alarm "+name, func(s standing) bool { return s.alarm(name) != "" }).alarm(name)
}

func (w *weave) awaitCalm() {
	w.t.Helper()
	w.awaitStanding("no alarm", func(s standing) bool { return s.Role != "" && len(s.Alarms) == 0 })
}

// wantCopyOf waits for a mirror to reach its idle source, and compares their files.
func (w *weave) wantCopyOf(source *weave) {
	w.t.Helper()
	w.awaitStanding("copying", func(s standing) bool { return s.Role != "" && s.Global == source.standing().Global })
	for _, path := range source.logFiles() {
		if !bytes.Equal(readFile(w.t, filepath.Join(w.dataDir(), "binlog", filepath.Base(path))), readFile(w.t, path)) {
			w.t.Fatalf("the mirror's %s differs", filepath.Base(path))
		}
	}
}

func (w *weave) dataDir() string {
	if dir := w.config["data_dir"].(string); filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(w.dir, "data")
}

func (w *weave) logFiles() []string {
	return glob(w.t, filepath.Join(w.dataDir(), "binlog"), "global-bin.[0-9]*")
}

func (w *weave) deleteLog() {
	for _, dir := range []string{"binlog", "index"} {
		must(w.t, os.RemoveAll(filepath.Join(w.dataDir(), dir)))
	}
}

func (w *weave) signal(sig syscall.Signal) { must(w.t, syscall.Kill(w.process.Pid(), sig)) }

// etcd is a cluster of one member.
type etcd struct {
	t              *testing.T
	dir            string
	port, peerPort int
	process        *mysqltest.Process
	flags          []string
}

func startEtcd(t *testing.T) *etcd {
	e := &etcd{t: t, dir: t.TempDir()}
	for _, port := range []*int{&e.port, &e.peerPort} {
		var err error
		*port, err = mysqltest.ReservePort()
		must(t, err)
	}
	e.start()
	t.Cleanup(func() { e.process.Kill() })
	return e
}

func (e *etcd) start() {
	clients, peers := "http://"+loopback(e.port), "http://"+loopback(e.peerPort)
	var err error
	e.process, err = mysqltest.Spawn(exec.Command(mysqltest.RequireProgram(e.t, "etcd", "etcd"), append([]string{
		"--data-dir", filepath.Join(e.dir, "data"), "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
	}, e.flags...)...))
	must(e.t, err)
	eventually(e.t, "etcd starting", func() bool {
		answer, err := http.Get(clients + "/health")
		return err == nil && answer.Body.Close() == nil && answer.StatusCode == http.StatusOK
	})
}

// electorate is the servers of one log with etcd. Each reaches etcd, and is
// reached by its peers, through a proxy of its own. Clients come through door.
type electorate struct {
	t               *testing.T
	etcd            *etcd
	servers         []*weave
	toEtcd, toPeers []*mysqltest.Proxy
	proxy           *mysqltest.Proxy
}

func configureElectorate(t *testing.T, size int, channels ...object) *electorate {
	e := &electorate{t: t, etcd: startEtcd(t)}
	var ports []int
	for i := range size {
		w := configure(t, channels...)
		e.servers, ports = append(e.servers, w), append(ports, w.port)
		e.toEtcd, e.toPeers = append(e.toEtcd, proxyTo(t, e.etcd.port)), append(e.toPeers, proxyTo(t, w.port))
		w.config["etcd"] = object{"endpoints": []string{loopback(e.toEtcd[i].Port)}, "peer_address": loopback(e.toPeers[i].Port)}
	}
	var err error
	e.proxy, err = mysqltest.NewProxy(ports...)
	must(t, err)
	t.Cleanup(e.proxy.Close)
	for _, w := range e.servers {
		w.config["advertise"] = loopback(e.proxy.Port)
	}
	return e
}

func (e *electorate) start() (leader *weave) {
	for _, w := range e.servers {
		w.start()
	}
	return e.settled()
}

// leader waits for an active server other than those named.
func (e *electorate) leader(not ...*weave) *weave {
	e.t.Helper()
	var i int
	eventually(e.t, "an election", func() bool {
		i = slices.IndexFunc(e.servers, func(w *weave) bool { return !slices.Contains(not, w) && w.standing().Role == "active" })
		return i >= 0
	})
	return e.servers[i]
}

// settled waits until one server is active, and all others are in sync with it.
func (e *electorate) settled() (leader *weave) {
	e.t.Helper()
	var said []string
	err := mysqltest.Poll(func() (bool, error) {
		leader, said = nil, nil
		mirrors := 0
		for _, w := range e.servers {
			s := w.standing()
			said = append(said, fmt.Sprintf("%d: %+v", w.port, s))
			if s.Role == "mirror" {
				mirrors++
			} else if s.Role == "active" && s.inSync() == len(e.servers)-1 {
				leader = w
			}
		}
		return leader != nil && mirrors == len(e.servers)-1, nil
	})
	if err != nil {
		e.t.Fatalf("the servers do not settle:\n%s", strings.Join(said, "\n"))
	}
	return leader
}

func (e *electorate) other(than *weave) *weave {
	return e.servers[(slices.Index(e.servers, than)+1)%len(e.servers)]
}

// followBothWays makes one server follow by GTID and one by position, through a port.
func followBothWays(t *testing.T, port int, byGTID, byPosition *server) []*server {
	must(t, byGTID.Follow(mysqltest.Source{Port: port, Options: "SOURCE_HEARTBEAT_PERIOD=1"}))
	must(t, byPosition.Follow(mysqltest.Source{Port: port, File: "global-bin.000001", Position: 4, Options: "SOURCE_HEARTBEAT_PERIOD=1"}))
	return []*server{byGTID, byPosition}
}
