package integration

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// Each folder testdata/kept/RELEASE/moray/SCENE is what one release of Moray left in its
// stores and on its targets, which every later one must go on from. moray_kept_record_test.go makes one.
//
//	answers.json   the ports that the stored definitions name, and what `status` showed
//	NAME.json      a worker's data directory: its text files by their paths
//	NAME/          its books
//	other files    the content of one server each
//
// Before the recording, user 1 was deleted on each target. A flow that applies anything
// twice brings that user back.

const keptSourceUUID = "6b657074-0000-4000-8000-000000000001"

type keptMorayAnswers struct {
	// Ports is by the file of each server.
	Ports map[string]int `json:"ports"`
	// Positions is by flow.
	Positions map[string]string `json:"positions"`
	// Skipped is the source's next transaction, which each flow from MySQL has been told to skip.
	Skipped string `json:"skipped"`
}

// keptServer is a real server whose content is one file of a recording.
type keptServer struct {
	port int
	save func() []byte
	load func([]byte)
}

// keptFlow is a flow with the means to look at its target.
type keptFlow struct {
	object
	read func() users
	// removeFirst deletes user 1 on the target.
	removeFirst func()
}

func (f keptFlow) name() string   { return f.object["name"].(string) }
func (f keptFlow) source() string { return f.object["source"].(object)["type"].(string) }

// keptWorker is a worker with a store of its own.
type keptWorker struct {
	*worker
	defined []keptFlow
}

// keptScene is the servers and workers of one recording.
type keptScene struct {
	t       *testing.T
	name    string
	source  *server
	servers map[string]keptServer
	workers map[string]keptWorker
	// put sets a user's visits in each source, and drop deletes the user.
	put  []func(id, visits int)
	drop []func(id int)
	// relocate changes the ports in stored definitions from those recorded to the present ones.
	relocate *strings.Replacer
}

// keptPaused is the flow that is paused in a recording that has it.
const keptPaused = "plugin"

func newKeptScene(t *testing.T, name string) *keptScene {
	source := mysqltest.Start(t, mysqltest.Config{UUID: keptSourceUUID})
	s := &keptScene{t: t, name: name, source: source, servers: map[string]keptServer{}, workers: map[string]keptWorker{}}
	firstBinlog := filepath.Join(source.DataDir, "binlog.000001")
	s.servers["source.sql"] = keptServer{source.Port,
		func() []byte { return dumpMySQL(t, source, "--set-gtid-purged=OFF", "--databases", "shop") },
		func(dump []byte) { must(t, source.Script(bytes.NewReader(dump), "--init-command=SET sql_log_bin = 0")) },
	}
	s.servers["source.binlog"] = keptServer{source.Port,
		func() []byte {
			source.MustExec(t, "FLUSH BINARY LOGS")
			return readFile(t, firstBinlog)
		},
		func(binlog []byte) {
			must(t, source.Stop())
			must(t, os.WriteFile(firstBinlog, binlog, 0o600))
			must(t, source.Restart())
		},
	}
	s.put = append(s.put, func(id, visits int) {
		source.MustExec(t, fmt.Sprintf("INSERT INTO shop.users (id, name, visits) VALUES (%d, 'user%[1]d', %d) ON DUPLICATE KEY UPDATE visits = %[2]d", id, visits))
	})
	s.drop = append(s.drop, func(id int) { source.MustExec(t, fmt.Sprint("DELETE FROM shop.users WHERE id = ", id)) })
	return s
}

func (s *keptScene) putUser(id, visits int) {
	for _, put := range s.put {
		put(id, visits)
	}
}

func (s *keptScene) dropUser(id int) {
	for _, drop := range s.drop {
		drop(id)
	}
}

func (s *keptScene) addWorker(name string, store object, flows ...keptFlow) *worker {
	w := configureMoray(s.t)
	w.config["store"] = store
	delete(w.config, "flows")
	s.workers[name] = keptWorker{w, flows}
	return w
}

func (s *keptScene) fromMySQL(name string, sink object) object {
	return object{"name": name, "source": mysqlAt(s.source.Port), "snapshot": true, "include": "shop", "sink": sink}
}

func (s *keptScene) waitForUsers(want users) {
	s.t.Helper()
	for _, w := range s.workers {
		for _, f := range w.defined {
			var got users
			defer func() {
				if !maps.Equal(got, want) {
					s.t.Errorf("flow %s has left %v, want %v", f.name(), got, want)
				}
			}()
			w.waitUnhalted("the users of flow "+f.name(), func([]flowStatus) bool {
				got = f.read()
				return maps.Equal(got, want)
			})
		}
	}
}

func output(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Path, err, &stderr)
	}
	return out
}

func dumpMySQL(t *testing.T, s *server, args ...string) []byte {
	usual := []string{"--no-defaults", "--host=" + mysqltest.Host, fmt.Sprint("--port=", s.Port), "--user=root", "--compact", "--skip-extended-insert"}
	return output(t, exec.Command(s.Tool("mysqldump"), append(usual, args...)...))
}

// addRedis keeps a server's RDB file, which has its place in the replication stream too.
func (s *keptScene) addRedis(file string) *redisServer {
	r := servicetest.Redis(s.t, "", "repl-ping-replica-period 3600")
	path := filepath.Join(r.Dir(), "dump.rdb")
	s.servers[file] = keptServer{r.Port,
		func() []byte {
			r.Do("SAVE")
			return readFile(s.t, path)
		},
		func(rdb []byte) {
			r.Kill()
			must(s.t, os.WriteFile(path, rdb, 0o600))
			r.Start()
		},
	}
	return r
}

func (s *keptScene) addPostgres(file string) *servicetest.PostgresServer {
	pg := servicetest.Postgres(s.t)
	tool := func(name string, args ...string) *exec.Cmd {
		path := filepath.Join(filepath.Dir(mysqltest.RequireProgram(s.t, "postgres", "postgresql")), name)
		cmd := exec.Command(path, append(args, "-h", mysqltest.Host, "-p", fmt.Sprint(pg.Port), "-U", servicetest.PostgresUser, servicetest.PostgresDatabase)...)
		cmd.Env = append(os.Environ(), "PGPASSWORD="+servicetest.PostgresPassword)
		return cmd
	}
	s.servers[file] = keptServer{pg.Port,
		func() []byte { return output(s.t, tool("pg_dump", "--no-owner")) },
		func(dump []byte) {
			psql := tool("psql", "-v", "ON_ERROR_STOP=1")
			psql.Stdin = bytes.NewReader(dump)
			output(s.t, psql)
		},
	}
	return pg
}

func (s *keptScene) addEtcd(file string) object {
	server := servicetest.Etcd(s.t)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{server.Addr()}, Logger: zap.NewNop()})
	must(s.t, err)
	s.t.Cleanup(func() { _ = client.Close() })
	s.servers[file] = keptServer{server.Port,
		func() []byte {
			got, err := client.Get(s.t.Context(), "/", clientv3.WithPrefix())
			must(s.t, err)
			values := object{}
			for _, kv := range got.Kvs {
				values[string(kv.Key)] = string(kv.Value)
			}
			return values.json(s.t)
		},
		func(data []byte) {
			for key, value := range decode[map[string]string](s.t, string(data)) {
				_, err := client.Put(s.t.Context(), key, s.relocate.Replace(value))
				must(s.t, err)
			}
		},
	}
	return ensembleAt("etcd", server.Port)
}

// keptStores has each kind of store, and each sink that needs no Java.
func keptStores(t *testing.T) *keptScene {
	s := newKeptScene(t, "stores")
	target, pg := startServer(t, ""), s.addPostgres("postgres.sql")
	origin, replica, cache := s.addRedis("source.rdb"), s.addRedis("commands.rdb"), s.addRedis("rows.rdb")
	s.servers["target.sql"] = keptServer{target.Port,
		func() []byte { return dumpMySQL(t, target, "--databases", "moray", "shop", "by_sql") },
		func(dump []byte) { must(t, target.Script(strings.NewReader(s.relocate.Replace(string(dump))))) },
	}
	s.put = append(s.put, func(id, visits int) {
		key := fmt.Sprint("user:", id)
		had, _ := origin.Client.HGet(t.Context(), key, "visits").Int() // a new user has none
		origin.Do(fmt.Sprint("HSET ", key, " name user", id), fmt.Sprint("HINCRBY ", key, " visits ", visits-had))
		pg.Exec("CREATE SCHEMA IF NOT EXISTS shop", "CREATE TABLE IF NOT EXISTS shop.users (id int PRIMARY KEY, name text, visits int, updated_at timestamptz DEFAULT now())",
			fmt.Sprintf("INSERT INTO shop.users VALUES (%d, 'user%[1]d', %d) ON CONFLICT (id) DO UPDATE SET visits = %[2]d, updated_at = now()", id, visits))
	})
	s.drop = append(s.drop, func(id int) {
		origin.Do(fmt.Sprint("DEL user:", id))
		pg.Exec(fmt.Sprint("DELETE FROM shop.users WHERE id = ", id))
	})

	t.Setenv("PG_PASSWORD", servicetest.PostgresPassword)
	postgres := object{"type": "sql", "dialect": "postgres", "host": mysqltest.Host, "port": pg.Port,
		"database": servicetest.PostgresDatabase, "user": servicetest.PostgresUser, "password_env": "PG_PASSWORD"}
	renamed := func(flow object, db string) object { return flow.with("rename", []object{{"from": "shop", "to": db}}) }
	inMySQL := func(flow object, db string) keptFlow {
		return keptFlow{flow, func() users { return usersIn(target, db) }, func() { target.MustExec(t, "DELETE FROM "+db+".users WHERE id = 1") }}
	}
	inPostgres := func(flow object, db string) keptFlow {
		return keptFlow{renamed(flow, db), func() users { return usersInPostgres(pg, db) }, func() { pg.Exec("DELETE FROM " + db + ".users WHERE id = '1'") }}
	}
	inRedis := func(flow object, r *redisServer, prefix string) keptFlow {
		return keptFlow{flow, func() users { return usersInRedis(r, prefix) }, func() { r.Do("DEL " + prefix + "1") }}
	}
	keys := redisAt(origin.Port).with("tables", []object{{"keys": "user:{id}", "table": "shop.users", "fields": []string{"name", "visits"}}})
	poll := postgres.with("type", "poll").with("interval", "100ms").with("compare", "300ms").with("tables", []object{{"table": "shop.users", "timestamp": "updated_at"}})
	var w *worker
	sqlite := func(program string, input []byte) []byte {
		cmd := exec.Command("python3", "-c", "import sqlite3, sys\ndb = sqlite3.connect('rows.db')\n"+program)
		cmd.Dir, cmd.Stdin = w.dir, bytes.NewReader(input)
		return output(t, cmd)
	}
	script := func(sql []byte) { sqlite("db.executescript(sys.stdin.read())", sql) }
	s.servers["plugin.sql"] = keptServer{0, func() []byte { return sqlite(`print(*db.iterdump(), sep="\n")`, nil) }, script}

	w = s.addWorker("file", object{"type": "file"},
		inPostgres(s.fromMySQL("sql-postgres", postgres), "by_sql"),
		inMySQL(renamed(s.fromMySQL("sql-mysql", mysqlAt(target.Port).with("type", "sql").with("dialect", "mysql")), "by_sql"), "by_sql"),
		inRedis(object{"name": "redis-commands", "source": redisAt(origin.Port), "sink": redisAt(replica.Port)}, replica, "user:"),
		inPostgres(object{"name": "redis-book", "source": keys, "sink": postgres}, "from_redis"),
		inRedis(renamed(object{"name": "poll-book", "source": poll, "sink": redisAt(cache.Port)}, "polled"), cache, "polled:users:"),
		keptFlow{s.fromMySQL(keptPaused, object{"type": "plugin", "command": []string{"python3", "sqlite_sink.py", "rows.db"}}),
			func() users {
				all := users{}
				for _, row := range rowsOfPlugin(w, "shop.users") {
					addUser(t, all, []byte(row))
				}
				return all
			},
			func() { script([]byte("DELETE FROM rows WHERE key = '[1]'")) },
		},
	)
	w.writeFile("sqlite_sink.py", examplePlugin(t))
	s.addWorker("mysql", mysqlAt(target.Port), inMySQL(s.fromMySQL("mysql", mysqlAt(target.Port)), "shop"))
	s.addWorker("etcd", s.addEtcd("etcd-keys.json"), inRedis(s.fromMySQL("redis-rows", redisAt(cache.Port)), cache, "shop:users:"))
	return s
}

// load fills the servers and the data directories. The workers' files list no flows, so the stored definitions run.
func (s *keptScene) load(dir string) keptMorayAnswers {
	t := s.t
	answers := decode[keptMorayAnswers](t, string(readFile(t, filepath.Join(dir, "answers.json"))))
	var ports []string
	for file, recorded := range answers.Ports {
		for _, form := range []string{`port":%d`, `port\":%d`, mysqltest.Host + ":%d"} {
			ports = append(ports, fmt.Sprintf(form, recorded), fmt.Sprintf(form, s.servers[file].port))
		}
	}
	s.relocate = strings.NewReplacer(ports...)
	for _, file := range slices.Sorted(maps.Keys(s.servers)) {
		s.servers[file].load(readFile(t, filepath.Join(dir, file)))
	}
	for name, w := range s.workers {
		data := filepath.Join(w.dir, "data")
		for path, text := range decode[map[string]string](t, string(readFile(t, filepath.Join(dir, name+".json")))) {
			placeFile(t, filepath.Join(data, path), []byte(strings.ReplaceAll(s.relocate.Replace(text), keptRoot, w.dir)))
		}
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			must(t, os.CopyFS(data, os.DirFS(filepath.Join(dir, name))))
		}
		w.writeConfig()
	}
	return answers
}

// carryOn opens a recording with the program under test.
func (s *keptScene) carryOn(dir string) {
	t, answers := s.t, s.load(dir)
	s.source.MustExec(t, "INSERT INTO shop.users (id, name, visits) VALUES (9, 'skipped', 9)")
	if got := lastGTID(t, s.source); got != answers.Skipped {
		t.Fatalf("the source goes on with %s, want %s", got, answers.Skipped)
	}
	s.putUser(2, 30)
	s.dropUser(3)
	s.putUser(5, 5)
	for _, w := range s.workers {
		flows := w.flows()
		if len(flows) != len(w.defined) {
			t.Fatalf("the store has the flows %+v, want %d", flows, len(w.defined))
		}
		for _, f := range flows {
			if f.Position != answers.Positions[f.Name] || (f.State == "paused") != (f.Name == keptPaused) {
				t.Errorf("the stored status is %+v, want the position %s", f, answers.Positions[f.Name])
			}
			if f.State == "paused" {
				w.command("resume", f.Name)
			}
		}
		w.start()
	}
	s.waitForUsers(users{"2": "user2/30", "4": "user4/4", "5": "user5/5"})

	// The earlier checkpoints and the schema history serve a rewind, after which the target's progress holds all back.
	for _, w := range s.workers {
		for _, f := range w.defined {
			if f.source() == "mysql" {
				w.command("rewind", f.name(), "--to", "start")
			}
		}
	}
	s.putUser(4, 40)
	s.waitForUsers(users{"2": "user2/30", "4": "user4/40", "5": "user5/5"})
}

func testKeptScene(t *testing.T, name string, newScene func(*testing.T) *keptScene) {
	for _, dir := range glob(t, keptFolders, filepath.Join("*", "moray", name)) {
		t.Run(filepath.Base(filepath.Dir(filepath.Dir(dir))), func(t *testing.T) { newScene(t).carryOn(dir) })
	}
}

func TestMorayGoesOnFromKeptStoresAndTargets(t *testing.T) { testKeptScene(t, "stores", keptStores) }
