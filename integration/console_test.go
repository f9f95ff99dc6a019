package integration

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/demo/binlogwriter"
)

// Both users of a console have this password.
const consolePassword = "pass wörd"

var consoleUsers = []object{{"name": "admin", "password": consolePassword, "role": "admin"}, {"name": "guest", "password": consolePassword}}

// site is a process's HTTP port.
type site struct {
	t   *testing.T
	url string
}

func awaitSite(t *testing.T, port int) site {
	s := site{t, "http://" + loopback(port)}
	eventually(t, "the process being ready", func() bool {
		response, err := http.Get(s.url + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return s
}

// want sends a request such as "GET /metrics" as a user or as nobody, with headers and their values in turn, and returns the body.
func (s site) want(status int, user, request, body string, headers ...string) string {
	s.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	must(s.t, err)
	r.Header.Set("Content-Type", "application/json")
	if user != "" {
		r.SetBasicAuth(user, consolePassword)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(r)
	must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(s.t, err)
	if response.StatusCode != status {
		s.t.Fatalf("%s as %q gives %s, want %d: %s", request, user, response.Status, status, answer)
	}
	return string(answer)
}

func (s site) waitFor(request string, words ...string) {
	s.t.Helper()
	var answer string
	defer func() { wantWords(s.t, answer, words...) }()
	eventually(s.t, request, func() bool {
		answer = s.want(http.StatusOK, "admin", request, "")
		for _, word := range words {
			if !strings.Contains(answer, word) {
				return false
			}
		}
		return true
	})
}

// stage is a server whose nodes are files that the test writes.
type stage struct {
	site
	printed func() string
	config  string
	port    int
	nodes   []*binlogwriter.Node
}

func newStage(t *testing.T, names ...string) *stage {
	dir, web := t.TempDir(), freePort(t)
	s := &stage{config: filepath.Join(dir, "binweave.yaml"), port: freePort(t)}
	var channels []object
	for i, name := range names {
		node, err := binlogwriter.Begin(filepath.Join(dir, name), 1, uint32(101+i), binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{0xaa, 15: byte(i + 1)}}})
		must(t, err)
		t.Cleanup(func() { must(t, node.Close()) })
		s.nodes, channels = append(s.nodes, node), append(channels, object{"name": name, "binlog_dir": name})
	}
	must(t, os.WriteFile(s.config, object{"listen": s.port, "http": web, "users": consoleUsers, "channels": channels}.json(t), 0o600))
	_, s.printed = spawn(t, exec.Command(program, "serve", "--config", s.config))
	s.site = awaitSite(t, web)
	return s
}

// spawn starts a program for as long as the test, and returns all that it has printed whenever asked.
func spawn(t *testing.T, cmd *exec.Cmd) (process *mysqltest.Process, printed func() string) {
	out, err := os.Create(filepath.Join(t.TempDir(), "printed"))
	must(t, err)
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	process, err = mysqltest.Spawn(cmd)
	must(t, err)
	printed = func() string { return string(readFile(t, out.Name())) }
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("%s has printed:\n%.3000s", cmd.Args, printed())
		}
	})
	return process, printed
}

// announce has a node commit a lock, or an unlock if after is -1.
func (s *stage) announce(node int, seq uint64, unit seqevent.Unit, after int) {
	e := seqevent.Event{Seq: seq, Action: seqevent.Unlock, Unit: unit}
	if after >= 0 {
		e.Action, e.After = seqevent.Lock, uint64(after)
	}
	s.nodes[node].Announce(e)
	must(s.t, s.nodes[node].Flush())
}

func (s *stage) insert(node int, table seqevent.Unit) string {
	id := s.nodes[node].Insert(table, "row")
	must(s.t, s.nodes[node].Flush())
	return id.String()
}

var shopUnit, ordersUnit = seqevent.Unit{DB: "shop"}, seqevent.Unit{DB: "shop", Table: "orders"}

func TestAPIOfAServer(t *testing.T) {
	t.Parallel()
	s := newStage(t, "east", "west")
	s.announce(0, 1, shopUnit, 0)
	first := s.insert(0, ordersUnit)
	s.announce(1, 3, shopUnit, 2)
	s.waitFor("GET /metrics", `binweave_channel_state{channel="west",state="waiting"} 1`, `binweave_channel_transactions_total{channel="east"} 2`, "binweave_ready 1")
	wantWords(t, s.want(http.StatusOK, "guest", "GET /api/overview", ""), "unlock 2")
	s.announce(0, 2, shopUnit, -1)
	s.waitFor("GET /api/sequence?limit=1", `[{"seq":3,"action":"lock"`)
	wantWords(t, s.want(http.StatusOK, "guest", "GET /api/transactions?limit=1&from="+first, ""), `"channel":"east"`, "shop.orders")
	s.want(http.StatusBadRequest, "guest", "GET /api/transactions?from=soon", "")
	s.want(http.StatusNotFound, "guest", "GET /api/transactions?from="+first+"999", "")
	s.want(http.StatusNotFound, "admin", "POST /api/flows", "")

	const stop = "POST /api/channels/east/stop"
	s.want(http.StatusUnauthorized, "", "GET /api/overview", "")
	s.want(http.StatusUnauthorized, "nobody", stop, "")
	s.want(http.StatusUnauthorized, "", "POST /api/session", `{"user": "admin", "password": "wrong"}`)
	s.want(http.StatusForbidden, "guest", stop, "")
	wantWords(t, s.printed(), `refused a login over HTTP	{"user": "admin"`, `who is no admin	{"user": "guest", "request": "`+stop)
	if strings.Contains(s.printed(), "nobody") {
		t.Error("the log has an unknown user's name, which may be a password")
	}
	s.want(http.StatusForbidden, "admin", stop, "", "Sec-Fetch-Site", "same-site")
	s.want(http.StatusForbidden, "admin", stop, "", "Origin", "http://other.example")
	s.want(http.StatusUnsupportedMediaType, "admin", stop, "", "Content-Type", "text/plain")
	s.waitFor("GET /metrics", `{channel="east",state="streaming"} 1`)
	s.want(http.StatusOK, "admin", stop, "")
	s.waitFor("GET /api/status", `"name":"east","state":"stopped"`)
	other := seqevent.Unit{DB: "other"}
	s.announce(0, 10, other, 0)
	s.announce(0, 11, other, -1)
	s.announce(1, 12, other, 11)
	s.waitFor("GET /api/overview", "waits for unlock 11; channel east, which is stopped, may have it")
	s.want(http.StatusOK, "admin", "POST /api/channels/east/start", "")
	wantWords(t, s.want(http.StatusNotFound, "admin", "POST /api/channels/north/start", ""), "no channel", "east")
	s.want(http.StatusNotFound, "admin", "POST /api/channels/north/resolve", `{"action": "skip"}`)
	s.want(http.StatusBadRequest, "admin", "POST /api/handoffs", `{"unit": "shop", "to": "east", "dryrun": true}`)

	stray := s.insert(0, ordersUnit)
	s.waitFor("GET /api/overview", `"halted_at":"`+stray)
	wantWords(t, s.want(http.StatusConflict, "admin", "POST /api/channels/east/resolve", `{"action": "skip", "gtid": "`+first+`"}`), "halted at "+stray)
	wantWords(t, s.want(http.StatusOK, "admin", "POST /api/channels/east/resolve", `{"action": "accept", "gtid": "`+stray+`"}`), stray)
	s.waitFor("GET /metrics", `binweave_channel_violations_total{channel="east"} 1`)

	wantWords(t, run(t, "status", "--watch", "5s", "--config", s.config).stderr, "--watch=5s")
	watch, printed := spawn(t, exec.Command(program, "status", "--watch=100ms", "--config", s.config))
	eventually(t, "the status coming twice", func() bool { return strings.Count(printed(), "Global log:") >= 2 })
	must(t, watch.Stop(syscall.SIGTERM))
}

func TestAPIOfAMirror(t *testing.T) {
	t.Parallel()
	s, web := newStage(t, "east"), freePort(t)
	s.insert(0, ordersUnit)
	link, file := proxyTo(t, s.port), filepath.Join(t.TempDir(), "mirror.yaml")
	source := object{"host": mysqltest.Host, "port": link.Port, "user": "admin", "password": consolePassword}
	must(t, os.WriteFile(file, object{"listen": freePort(t), "http": web, "users": consoleUsers, "mirror": source}.json(t), 0o600))
	spawn(t, exec.Command(program, "serve", "--config", file))
	mirror := awaitSite(t, web)
	s.waitFor("GET /api/overview", `"kind":"mirror"`)

	link.Close()
	s.insert(0, ordersUnit)
	mirror.waitFor("GET /metrics", `alarm="source"`, "binweave_ready 0")
	mirror.want(http.StatusServiceUnavailable, "", "GET /readyz", "")
	s.waitFor("GET /api/overview", "has been silent")
	eventually(t, "the mirror's lag showing", func() bool {
		return regexp.MustCompile(`binweave_reader_behind_seconds [1-9]`).MatchString(s.want(http.StatusOK, "", "GET /metrics", ""))
	})
}

func TestAPIHandsOff(t *testing.T) {
	t.Parallel()
	east, west, web := startServer(t, ""), startServer(t, ""), freePort(t)
	asRoot := func(name string, node *server) object {
		return byGTID(name, node.Port).with("user", "root").with("password", "")
	}
	file := filepath.Join(t.TempDir(), "binweave.yaml")
	users := append([]object{{"name": "repl", "password": "s3cret"}}, consoleUsers...)
	must(t, os.WriteFile(file, object{"listen": freePort(t), "http": web, "users": users, "channels": []object{asRoot("east", east), asRoot("west", west)}}.json(t), 0o600))
	_, printed := spawn(t, exec.Command(program, "serve", "--config", file))
	s := awaitSite(t, web)
	succeed(t, "setup", "--config", file)
	createTable(t, east, "shop")
	s.want(http.StatusOK, "admin", "POST /api/handoffs", `{"unit": "shop", "to": "east"}`)
	insert(t, east, "shop", 1, 2)
	s.want(http.StatusOK, "admin", "POST /api/handoffs", `{"unit": "shop", "to": "west", "dry_run": true}`)
	wantWords(t, s.want(http.StatusOK, "guest", "GET /api/owners/shop", ""), `"channel":"east"`)
	wantWords(t, s.want(http.StatusOK, "admin", "POST /api/handoffs", `{"unit": " shop ", "to": "west"}`), `"from":"east","to":"west"`)
	insert(t, west, "shop", 3, 3)
	wantIDs(t, west, "shop", "1,2,3")
	wantWords(t, printed(), `"user": "admin", "request": "POST /api/handoffs", "asked": {"unit":"shop","to":"west"`)
}

func TestAPIOfMoray(t *testing.T) {
	t.Parallel()
	source, target, port := servicetest.Redis(t, ""), servicetest.Redis(t, ""), freePort(t)
	source.Do("SET a 1")
	w := configureMoray(t, redisFlow(source.Port, servicetest.Redis(t, "").Port).with("name", "listed"))
	w.config["http"], w.config["users"] = port, consoleUsers
	w.start()
	s, flow := awaitSite(t, port), redisFlow(source.Port, target.Port)
	post := func(status int, flow object) string {
		return s.want(status, "admin", "POST /api/flows", string(flow.json(t)))
	}
	s.want(http.StatusForbidden, "guest", "POST /api/flows", string(flow.json(t)))
	s.want(http.StatusForbidden, "guest", "GET /api/conflicts", "")
	wantWords(t, post(http.StatusBadRequest, flow.with("sink", object{"type": "plugin", "command": "true"})), "runs code")
	wantWords(t, post(http.StatusBadRequest, flow.with("lua", "../moray.yaml")), "only in the folder shared")
	wantWords(t, post(http.StatusBadRequest, flow.withSource("password_file", w.configFile())), "only in the folder shared")
	wantWords(t, post(http.StatusBadRequest, flow.withSource("password_env", "HOME")), "MORAY_")
	s.waitFor("GET /api/overview", `"name":"listed"`)
	wantWords(t, post(http.StatusConflict, flow.with("name", "LISTED")), "already")
	post(http.StatusOK, flow)
	w.waitForEqualKeys(source, target)

	w.stop()
	w.start()
	s = awaitSite(t, port)
	source.Do("INCR a")
	s.waitFor("GET /metrics", `binweave_flow_rows_total{flow="cache"} 1`, `binweave_flow_state{flow="cache",state="streaming"} 1`)
	wantWords(t, s.want(http.StatusOK, "admin", "POST /api/flows/cache/pause", ""), `"state":"paused"`)
	source.Do("INCR a")
	wantReply(t, target, "2", "GET a")
	s.want(http.StatusOK, "admin", "POST /api/flows/cache/resume", "")
	w.waitForEqualKeys(source, target)
	target.Do("SET card:4111 1")
	source.Do("RPUSH card:4111 1")
	s.waitFor("GET /api/overview", "card:4111")
	for _, request := range []string{"GET /api/overview", "GET /api/status"} {
		if answer := s.want(http.StatusOK, "guest", request, ""); strings.Contains(answer, "card:4111") || !strings.Contains(answer, "halted") {
			t.Errorf("%s shows a guest %s", request, answer)
		}
	}
	wantWords(t, s.want(http.StatusConflict, "admin", "DELETE /api/flows/listed", ""), "take it out of the file")
	s.want(http.StatusOK, "admin", "DELETE /api/flows/cache", "")
	for _, request := range []string{"DELETE /api/flows/cache", "POST /api/flows/cache/pause"} {
		wantWords(t, s.want(http.StatusNotFound, "admin", request, ""), "no flow", "listed")
	}
	if flows := w.flows(); len(flows) != 1 {
		t.Errorf("the flows are %+v", flows)
	}

	// The manual and the example rules name the metrics that there are.
	server := newStage(t, "east")
	scraped := s.want(http.StatusOK, "", "GET /metrics", "") + server.want(http.StatusOK, "", "GET /metrics", "") +
		"binweave_alarm binweave_subscription_state binweave_subscription_lag_seconds binweave_reader_lag_seconds" // health_test.go brings these about
	names, manual := regexp.MustCompile(`binweave_\w+`), string(readFile(t, "../docs/console.md"))
	wantWords(t, scraped, names.FindAllString(manual+string(readFile(t, "../examples/alerts.yaml")), -1)...)
	wantWords(t, manual, names.FindAllString(scraped, -1)...)
	w.writeFile("moray.yaml", "data_dir: data\nflows: 1")
	wantWords(t, run(t, w.args("status")...).stderr, "moray.yaml:2", "expected a list")
	s.waitFor("GET /metrics", `binweave_alarm{alarm="configuration",subject=`)
}
