package binlogserver_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/binlogserver/internal/login"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/password"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/storage"
)

const (
	serverID   = 9000
	serverUUID = "99999999-9999-9999-9999-999999999999"
	// east and west are the nodes of made-up transactions.
	east = "eeeeeeee-eeee-eeee-eeee-eeeeeeeeeeee"
	west = "ffffffff-ffff-ffff-ffff-ffffffffffff"
	// eastID is the server id in made-up transactions.
	eastID = 101

	secret = mysqltest.ReplPassword
	first  = "global-bin.000001"
	second = "global-bin.000002"
	third  = "global-bin.000003"
)

// certDir is shared, since making a key takes longer than most tests.
var certDir string

func TestMain(m *testing.M) {
	certDir = must(os.MkdirTemp("", "binweave-cert-"))
	if _, _, err := login.EnsureCertificate(certDir); err != nil {
		panic(err)
	}
	code := m.Run()
	for _, servers := range idle.servers {
		for _, s := range servers {
			s.Close()
		}
	}
	os.RemoveAll(certDir)
	if err := goleak.Find(goleak.IgnoreAnyFunction("os/signal.loop")); err != nil && code == 0 {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t testing.TB, what string, got, want any) {
	t.Helper()
	if g, w := fmt.Sprint(got), fmt.Sprint(want); g != w {
		t.Errorf("%s:\n got %.3000s\nwant %.3000s", what, g, w)
	}
}

// refused checks the code of an error, and that its message has the words.
func refused(t testing.TB, what string, err error, code uint16, words string) {
	t.Helper()
	if e, ok := errors.AsType[*mysql.MyError](err); !ok || e.Code != code || !strings.Contains(e.Message, words) {
		t.Errorf("%.200s:\n got %v\nwant error %d with %q", what, err, code, words)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if err := mysqltest.Poll(func() (bool, error) { return done(), nil }); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

var idle = struct {
	sync.Mutex
	servers map[string][]*mysqltest.Server
}{servers: map[string][]*mysqltest.Server{}}

// borrow lends an empty mysqld until the test ends.
func borrow(t *testing.T, version string) (s *mysqltest.Server) {
	t.Helper()
	config := mysqltest.Config{Version: version}
	if inst := mysqltest.Require(t, version); inst.Is57() { // which finds neither its messages nor its plugins by itself
		base := filepath.Dir(filepath.Dir(inst.Tool("mysqld")))
		config.Flags = []string{"--lc-messages-dir=" + base + "/share/mysql", "--plugin-dir=" + base + "/lib/plugin"}
	}
	idle.Lock()
	if servers := idle.servers[version]; len(servers) > 0 {
		s, idle.servers[version] = servers[0], servers[1:]
	}
	idle.Unlock()
	if s == nil {
		var err error
		s, err = mysqltest.Launch(config)
		check(t, err)
	}
	t.Cleanup(func() {
		if err := errors.Join(s.Reset(), s.Exec(fmt.Sprint("SET GLOBAL server_id = ", s.ServerID))); err != nil {
			s.Close()
			t.Fatal(err)
		}
		idle.Lock()
		defer idle.Unlock()
		idle.servers[version] = append(idle.servers[version], s)
	})
	return s
}

// source is a server on a log of its own. Its users are repl, reader (who has
// read_data) and admin.
type source struct {
	testing.TB
	server *binlogserver.Server
	log    *storage.Log
	dir    string
	port   int
	logged *observer.ObservedLogs
	stop   func()
}

// serve starts a source whose files are dated by their transactions.
func serve(t testing.TB, adjust ...func(*binlogserver.Options)) *source {
	t.Helper()
	return serveWithClock(t, nil, adjust...)
}

func serveWithClock(t testing.TB, now func() time.Time, adjust ...func(*binlogserver.Options)) *source {
	t.Helper()
	s := &source{TB: t, dir: t.TempDir()}
	var err error
	s.log, err = storage.Open(storage.Options{Dir: s.dir, IndexDir: t.TempDir(), ServerID: serverID, MaxFileSize: 1 << 30, Now: now})
	check(t, err)
	t.Cleanup(func() { check(t, s.log.Close()) })
	check(t, s.log.Commit())

	core, logged := observer.New(zap.InfoLevel)
	opts := binlogserver.Options{
		Log: s.log, ServerID: serverID, ServerUUID: ownUUID, CertDir: certDir, Logger: zap.New(core), Throttle: &password.Throttle{},
		MaxConnections: 1024, MaxStatementSize: 16 << 20, HandshakeTimeout: 10 * time.Second,
		Nodes: newCluster(), Operator: states(), Commander: control.Mux{},
		Owners: func() []binlogserver.Owner { return nil }, CheckPurge: func(string) error { return nil },
		Users: []config.User{
			{Name: "repl", Password: secret},
			{Name: "reader", Password: secret, ReadData: true},
			{Name: "admin", Password: secret, Role: config.RoleAdmin},
		},
	}
	for _, f := range adjust {
		f(&opts)
	}
	server, err := binlogserver.New(opts)
	check(t, err)
	s.server, s.port, s.logged = server, must(mysqltest.ReservePort()), logged
	listener, err := net.Listen("tcp", s.addr())
	check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, listener) }()
	s.stop = sync.OnceFunc(func() {
		cancel()
		check(t, <-done)
	})
	t.Cleanup(func() {
		s.stop()
		for _, entry := range logged.All() {
			if line := fmt.Sprint(entry.Message, entry.ContextMap()); entry.Level >= zap.ErrorLevel || strings.Contains(line, secret) {
				t.Errorf("the server logged: %s", line)
			}
		}
	})
	return s
}

func (s *source) addr() string { return net.JoinHostPort(mysqltest.Host, strconv.Itoa(s.port)) }

func (s *source) executed() string {
	_, set := s.log.Head()
	return set.String()
}

func (s *source) head() binlog.Position {
	at, _ := s.log.Tail()
	return at
}

func (s *source) rotate() {
	s.log.Rotate()
	check(s, s.log.Commit())
}

func (s *source) append(g *binlog.GTIDEvent, body []byte) {
	g.LastCommitted = s.log.Count()
	s.log.Begin(g, int64(len(body)), storage.Origin{Channel: "east"})
	for len(body) > 0 {
		e := binlog.FirstOf(body)
		s.log.Append(e)
		body = body[len(e):]
	}
}

// write commits an empty transaction for each GTID.
func (s *source) write(gtids ...string) {
	for _, gtid := range gtids {
		s.add(gtid)
	}
	check(s, s.log.Commit())
}

// add appends a transaction with an ignorable event of each size.
func (s *source) add(gtid string, sizes ...int) {
	h := binlog.Header{Timestamp: 1700000000, ServerID: eastID}
	body := binlog.AppendQuery(nil, h, "BEGIN")
	for _, size := range sizes {
		filler := []byte(strings.Repeat("0123456789abcdefg", size/17+1))[:size-binlog.HeaderSize-binlog.ChecksumSize]
		body = binlog.AppendEvent(body, h, binlog.TypeIgnorable, binlog.FlagIgnorable, 0, filler)
	}
	g := binlog.GTIDEvent{Header: h, GTID: must(binlog.ParseGTID(gtid))}
	g.Stamp(int64(h.Timestamp) * 1e6)
	s.append(&g, binlog.AppendQuery(body, h, "COMMIT"))
}

// run executes statements on a node and commits what it has logged since the last time.
func (s *source) run(node *mysqltest.Server, statements ...string) {
	s.Helper()
	node.MustExec(s, statements...)
	for _, name := range must(filepath.Glob(filepath.Join(node.DataDir, "binlog.0*"))) {
		var g *binlog.GTIDEvent
		var body []byte
		finish := func() {
			if g != nil && !s.log.Appended().Contains(g.GTID) {
				s.append(g, body)
			}
			g, body = nil, body[:0]
		}
		for _, e := range eventsOf(must(os.ReadFile(name))) {
			switch {
			case e.Type().OpensTransaction():
				finish()
				g = new(binlog.GTIDEvent)
				check(s, g.Parse(e))
			case e.Type() != binlog.TypeRotate:
				body = append(body, e...)
			}
		}
		finish()
	}
	check(s, s.log.Commit())
}

func eventsOf(file []byte) (events []binlog.Event) {
	for rest := file[binlog.FirstEvent:]; len(rest) > 0; rest = rest[len(events[len(events)-1]):] {
		events = append(events, binlog.FirstOf(rest))
	}
	return events
}

func (s *source) file(name string) []byte { return must(os.ReadFile(filepath.Join(s.dir, name))) }

// tool runs a program of MySQL against the server, and returns its standard output.
func (s *source) tool(version, name string, stdin io.Reader, args ...string) (string, error) {
	cmd := exec.CommandContext(s.Context(), mysqltest.Require(s, version).Tool(name), append([]string{
		"--no-defaults", "--host=" + mysqltest.Host, "--port=" + strconv.Itoa(s.port), "--user=repl", "--password=" + secret,
	}, args...)...)
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s %v: %w: %s", name, version, args, err, &stderr)
	}
	return string(out), err
}

// session is a client's connection.
type session struct {
	*client.Conn
	t testing.TB
}

func (s *source) connect(user string, options ...client.Option) session {
	s.Helper()
	conn, err := client.Connect(s.addr(), user, secret, "", append(options, func(c *client.Conn) error {
		c.ReadTimeout = mysqltest.WaitLimit
		return nil
	})...)
	check(s, err)
	s.Cleanup(func() { conn.Close() })
	return session{conn, s}
}

// rows prints a result with | between values and ; between rows.
func rows(result *mysql.Result) string {
	var lines []string
	if result.Resultset == nil {
		return ""
	}
	for r, values := range result.Values {
		var cells []string
		for c := range values {
			if values[c].Type == mysql.FieldValueTypeNull {
				cells = append(cells, "NULL")
			} else {
				cells = append(cells, must(result.GetString(r, c)))
			}
		}
		lines = append(lines, strings.Join(cells, "|"))
	}
	return strings.Join(lines, ";")
}

func columns(result *mysql.Result) (names []string) {
	for _, field := range result.Fields {
		names = append(names, string(field.Name))
	}
	return names
}

// do runs a statement, as a prepared one if it has arguments.
func (c session) do(sql string, args ...any) *mysql.Result {
	c.t.Helper()
	result, err := c.Execute(sql, args...)
	if err != nil {
		c.t.Fatalf("%.200s: %v", sql, err)
	}
	return result
}

func (c session) gives(sql, want string, args ...any) {
	c.t.Helper()
	if result, err := c.Execute(sql, args...); err != nil {
		c.t.Errorf("%.200s: %v", sql, err)
	} else {
		equal(c.t, sql, rows(result), want)
	}
}

// fails checks a statement's error, and that the connection outlives it.
func (c session) fails(sql string, code uint16, words string, args ...any) {
	c.t.Helper()
	_, err := c.Execute(sql, args...)
	refused(c.t, sql, err, code, words)
	if err != nil && strings.Contains(err.Error(), secret) {
		c.t.Errorf("the error shows a password: %v", err)
	}
	check(c.t, c.Ping())
}

// cluster is a binlogserver.Nodes of real servers.
type cluster struct {
	sync.Mutex
	names   []string
	servers map[string]*mysqltest.Server
	owners  map[string]string // by "db." or "db.table"
	down    string
}

func (c *cluster) change(f func()) {
	c.Lock()
	defer c.Unlock()
	f()
}

func (c *cluster) add(name string, s *mysqltest.Server) {
	c.change(func() { c.names, c.servers[name] = append(c.names, name), s })
}

func newCluster() *cluster {
	return &cluster{servers: map[string]*mysqltest.Server{}, owners: map[string]string{}}
}

func (c *cluster) plug(o *binlogserver.Options) { o.Nodes = c }

func (c *cluster) NodeWithServerID(id uint32) (string, []binlog.UUID, bool) {
	c.Lock()
	defer c.Unlock()
	for name, s := range c.servers {
		if s.ServerID == id {
			return name, []binlog.UUID{must(binlog.ParseUUID(s.UUID))}, true
		}
	}
	return "", nil, false
}

func (c *cluster) Address(channel string) string {
	c.Lock()
	defer c.Unlock()
	return strconv.Itoa(c.servers[channel].Port)
}

func (c *cluster) Members() []string {
	c.Lock()
	defer c.Unlock()
	return c.names
}

func (c *cluster) Owner(db, table string) (string, bool) {
	c.Lock()
	defer c.Unlock()
	if channel, ok := c.owners[db+"."+table]; ok {
		return channel, true
	}
	channel, ok := c.owners[db+"."]
	return channel, ok
}

// Dial logs in as root, so that only binweave stands between a client and a write.
func (c *cluster) Dial(_ context.Context, channel string) (*client.Conn, error) {
	c.Lock()
	s, down := c.servers[channel], c.down == channel
	c.Unlock()
	if down {
		return nil, errors.New("connection refused")
	}
	return s.Connect()
}

func ownUUID() binlog.UUID { return must(binlog.ParseUUID(serverUUID)) }
