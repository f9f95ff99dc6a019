package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

const linkPassword = "0123456789abcdef"

// users is each user's name and visits, by id.
type users = map[string]string

// pairs runs the sources and sinks of the manual, each behind a link that can be cut.
type pairs struct {
	t       *testing.T
	page    string
	proxies []*mysqltest.Proxy
	// The flows of a remote source are in upstream too, and those of a remote sink in downstream.
	upstream, main, downstream *worker
}

// pairSink is a sink of the manual. Each flow has a database of its own there.
type pairSink struct {
	kind string
	// prepare may be nil.
	prepare func(db string)
	read    func(flow, db string) users
}

func newPairs(t *testing.T) *pairs {
	page, err := os.ReadFile("../docs/moray-stores.md")
	must(t, err)
	p := &pairs{t: t, page: strings.ReplaceAll(string(page), "0.0.0.0", mysqltest.Host), upstream: configureMoray(t), main: configureMoray(t), downstream: configureMoray(t)}
	t.Setenv("MYSQL_PASSWORD", linkPassword)
	t.Setenv("LINK_PASSWORD", linkPassword)
	t.Setenv("PG_PASSWORD", servicetest.PostgresPassword)
	return p
}

func (p *pairs) workers() []*worker { return []*worker{p.upstream, p.main, p.downstream} }

func (p *pairs) through(port int) int {
	p.proxies = append(p.proxies, proxyTo(p.t, port))
	return p.proxies[len(p.proxies)-1].Port
}

// place puts a port of this machine in the place of a host of the manual.
func (p *pairs) place(host string, port int) {
	p.page = regexp.MustCompile(host+`:\d+`).ReplaceAllString(p.page, loopback(port))
	p.page = regexp.MustCompile(host+`(,?\s+port: )\d+`).ReplaceAllString(p.page, fmt.Sprint(mysqltest.Host, "${1}", port))
}

// example returns the keys of the manual's source or sink of a type.
func (p *pairs) example(end, kind string) (found object) {
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(p.page, -1) {
		var keys map[string]any
		// Unlike the configuration's reader, the library needs quotes around an address in a list.
		must(p.t, yaml.Unmarshal([]byte(regexp.MustCompile(`\[([\d.:]+)\]`).ReplaceAllString(block[1], `["$1"]`)), &keys))
		if section, _ := keys[end].(map[string]any); section["type"] == kind {
			return object(keys).with(end, object(section))
		}
	}
	p.t.Fatalf("the manual has no %s of type %s", end, kind)
	return nil
}

func (p *pairs) mysql(host string) *server {
	s := startServer(p.t, "")
	s.MustExec(p.t, "SET sql_log_bin = 0", "CREATE USER moray IDENTIFIED BY '"+linkPassword+"'", "GRANT ALL ON *.* TO moray")
	p.place(host, p.through(s.Port))
	return s
}

func usersIn(s *server, db string) users {
	rows, _ := s.Query("SELECT id, CONCAT(name, '/', visits) FROM " + db + ".users") // the table may be still to come
	all := users{}
	for _, row := range rows {
		all[row[0]] = row[1]
	}
	return all
}

func usersInPostgres(s *servicetest.PostgresServer, db string) users {
	return s.Pairs("SELECT id, name || '/' || visits FROM " + db + ".users")
}

func usersInRedis(s *servicetest.RedisServer, prefix string) users {
	const program = `local all = {}
for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do all[key:sub(#ARGV[1] + 1)] = table.concat(redis.call('HMGET', key, 'name', 'visits'), '/') end
return cjson.encode(all)`
	var all users
	text, _ := s.Client.Eval(context.Background(), program, nil, prefix).Text() // nil is equal to no source
	_ = json.Unmarshal([]byte(text), &all)
	return all
}

// addUser takes a row in JSON, whose numbers are strings if they came from Redis.
func addUser(t *testing.T, all users, row []byte) {
	u := decode[struct {
		ID, Visits json.Number
		Name       string
	}](t, string(row))
	all[u.ID.String()] = u.Name + "/" + u.Visits.String()
}

// sources starts each kind with some users, and returns how to change one and read all.
func (p *pairs) sources() (write map[string]func(id int, gone bool) error, read map[string]func() users) {
	db, cache, pg := p.mysql("db1"), servicetest.Redis(p.t, ""), servicetest.Postgres(p.t)
	p.place("redis1", p.through(cache.Port))
	p.place("pg1", p.through(pg.Port))
	db.MustExec(p.t, "CREATE DATABASE shop", "CREATE TABLE shop.users (id INT PRIMARY KEY, name VARCHAR(40), visits INT) CHARSET utf8mb4")
	pg.Exec("CREATE SCHEMA shop", "CREATE TABLE shop.users (id int PRIMARY KEY, name text, visits int, updated_at timestamptz(0) DEFAULT now())")
	write = map[string]func(int, bool) error{
		"mysql": func(id int, gone bool) error {
			if gone {
				return db.Exec(fmt.Sprint("DELETE FROM shop.users WHERE id = ", id))
			}
			return db.Exec("SET NAMES utf8mb4", fmt.Sprintf(`INSERT INTO shop.users VALUES (%d, 'Zoë ''%[1]d"', 1) ON DUPLICATE KEY UPDATE visits = visits + 1`, id))
		},
		"redis": func(id int, gone bool) error {
			if gone {
				return cache.Client.Del(context.Background(), fmt.Sprint("user:", id)).Err()
			}
			return cache.Client.Eval(context.Background(), "redis.call('HSET', KEYS[1], 'name', ARGV[1]) return redis.call('HINCRBY', KEYS[1], 'visits', 1)",
				[]string{fmt.Sprint("user:", id)}, `Zoë '"`).Err()
		},
		"poll": func(id int, gone bool) (err error) {
			statement := `INSERT INTO shop.users AS u VALUES ($1, 'Zoë ''"', 1) ON CONFLICT (id) DO UPDATE SET visits = u.visits + 1, updated_at = now()`
			if gone {
				statement = "DELETE FROM shop.users WHERE id = $1"
			}
			_, err = pg.DB.Exec(statement, id)
			return err
		},
	}
	for id := range 30 {
		for _, write := range write {
			must(p.t, write(id, false))
		}
	}
	inMySQL := func() users { return usersIn(db, "shop") }
	return write, map[string]func() users{
		"mysql": inMySQL, "remote": inMySQL,
		"redis": func() users { return usersInRedis(cache, "user:") }, "poll": func() users { return usersInPostgres(pg, "shop") },
	}
}

// link returns the two ends of a new remote link.
func (p *pairs) link() (sink, source object) {
	port := freePort(p.t)
	return p.example("sink", "remote").withSink("address", loopback(p.through(port))), p.example("source", "remote").withSource("listen", loopback(port))
}

// join adds the flows for one pair, and returns their name and their database on the target.
func (p *pairs) join(source string, sink pairSink) (name, db string) {
	name, db = source+"-to-"+sink.kind, source+"_"+sink.kind
	add := func(w *worker, ends ...object) {
		flow := object{"name": name}
		for _, end := range ends {
			maps.Copy(flow, end)
		}
		w.config["flows"] = append(w.config["flows"].([]object), flow)
	}
	from, to := p.example("source", source), p.example("sink", sink.kind)
	if source == "remote" {
		var sender object
		sender, from = p.link()
		add(p.upstream, p.example("source", "mysql"), sender)
	}
	if sink.kind == "remote" {
		var receiver object
		to, receiver = p.link()
		add(p.downstream, receiver, p.example("sink", "sql"))
	}
	add(p.main, from, to, object{"rename": []object{{"from": "shop", "to": db}}})
	if sink.prepare != nil && (source == "redis" || source == "poll") {
		sink.prepare(db)
	}
	return name, db
}

// run joins every source to some sinks, and compares the rows after load, kills and cuts.
func (p *pairs) run(sinks ...pairSink) {
	t := p.t
	write, read := p.sources()
	var checks []func() error
	for _, source := range slices.Sorted(maps.Keys(read)) {
		for _, sink := range sinks {
			name, db := p.join(source, sink)
			checks = append(checks, func() error {
				if got, want := sink.read(name, db), read[source](); len(want) == 0 || !maps.Equal(got, want) {
					return fmt.Errorf("flow %s has left %v, want %v", name, got, want)
				}
				return nil
			})
		}
	}
	wantEqual := func() {
		t.Helper()
		for _, check := range checks {
			var err error
			if mysqltest.Poll(func() (bool, error) { time.Sleep(20 * time.Millisecond); err = check(); return err == nil, nil }) != nil {
				t.Fatalf("%v\nthe status is %+v", err, p.main.flows())
			}
		}
	}
	workers := slices.DeleteFunc(p.workers(), func(w *worker) bool { return len(w.config["flows"].([]object)) == 0 })
	for _, w := range slices.Backward(workers) {
		w.start()
	}
	wantEqual()
	p.main.command("check")

	load, dice := newBackground(t), random(t, 0)
	for _, write := range write {
		load.repeat(20*time.Millisecond, func(dice *rand.Rand, _ int) error { return write(dice.IntN(60), dice.IntN(6) == 0) })
	}
	for round := range 8 {
		time.Sleep(time.Second + upTo(dice, time.Second))
		if round%2 == 0 {
			w := workers[[]int{1, 0, len(workers) - 1, 1}[round/2]]
			w.kill()
			w.start()
			continue
		}
		for _, proxy := range p.proxies {
			proxy.Cut()
		}
	}
	load.finish()
	wantEqual()
	for _, w := range workers {
		if log := w.stderr(); strings.Contains(log, "the flow is halted") || strings.Contains(log, linkPassword) || strings.Contains(log, servicetest.PostgresPassword) {
			t.Errorf("a flow has halted, or shown a password:\n%s", log)
		}
	}
}

// rowsOfPlugin returns those of a table that the example plugin has stored.
func rowsOfPlugin(w *worker, table string) []string {
	const program = "import sqlite3, sys\nfor row, in sqlite3.connect(sys.argv[1]).execute('SELECT row FROM rows WHERE name = ?', [sys.argv[2]]): print(row)"
	out, _ := exec.Command("python3", "-c", program, filepath.Join(w.dir, "rows.db"), table).Output() // the table may be still to come
	return slices.Collect(strings.Lines(string(out)))
}

func examplePlugin(t *testing.T) string {
	text, err := os.ReadFile("../examples/sqlite_sink.py")
	must(t, err)
	return string(text)
}

func TestMorayJoinsEverySourceToEverySink(t *testing.T) {
	p := newPairs(t)
	db, pg, cache := p.mysql("db2"), servicetest.Postgres(t), servicetest.Redis(t, "")
	p.place("pg2", p.through(pg.Port))
	p.place("redis2", p.through(cache.Port))
	p.main.writeFile("sqlite_sink.py", examplePlugin(t))
	inPostgres := func(_, db string) users { return usersInPostgres(pg, db) }
	p.run(
		pairSink{"mysql", func(name string) {
			db.MustExec(t, "CREATE DATABASE "+name, "CREATE TABLE "+name+".users (id INT PRIMARY KEY, name TEXT, visits INT, updated_at DATETIME) CHARSET utf8mb4")
		}, func(_, name string) users { return usersIn(db, name) }},
		pairSink{"sql", nil, inPostgres},
		pairSink{"remote", nil, inPostgres},
		pairSink{"redis", nil, func(_, db string) users { return usersInRedis(cache, db+":user:") }},
		pairSink{"plugin", nil, func(_, db string) users {
			all := users{}
			for _, row := range rowsOfPlugin(p.main, db+".users") {
				addUser(t, all, []byte(row))
			}
			return all
		}},
	)
}
