package config

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"pgregory.net/rapid"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/testkit/configtest"
)

const script = "function transform(change) return change end\n"

func morayFolder(t *testing.T) string {
	dir := configtest.Folder(t)
	configtest.Write(t, dir, "mask.lua", "\uFEFF"+script)
	configtest.Write(t, dir, "shop.sql", "CREATE DATABASE shop;")
	configtest.Write(t, dir, "latin1.lua", "-- caf\xe9")
	return dir
}

func mustLoadMoray(t *testing.T, dir, content string) *Moray {
	t.Helper()
	m, err := LoadMoray(configtest.Write(t, dir, "moray.yaml", content))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func link(name, host string, port int, user string, password common.Secret) common.Channel {
	return common.Channel{Name: name, Host: host, Port: port, User: user, Password: password, AutoPosition: true, TLS: common.ChannelTLS{Mode: "preferred"}, Heartbeat: time.Second}
}

func TestMorayDefaults(t *testing.T) {
	dir := morayFolder(t)
	got := mustLoadMoray(t, dir, `data_dir: ./moray-data
flows:
  - name: to-beijing
    source: {type: mysql, host: 127.0.0.1, port: 3307, user: repl, password: s3cret}  # binweave or any MySQL
    snapshot: true
    include: ["shop.*"]
    lua: mask.lua
    sink: {type: mysql, host: dr, port: 3306, user: moray, password: s3cret, workers: 8}
`)
	host, _ := os.Hostname()
	configtest.Equal(t, got, &Moray{
		DataDir: dir + "/moray-data", LogLevel: "info", Worker: fmt.Sprint(host, "-", os.Getpid()), Store: Store{Type: "file", Lease: 5 * time.Second},
		Flows: []Flow{{
			Name: "to-beijing", Source: Source{Type: "mysql", MySQL: link("to-beijing", "127.0.0.1", 3307, "repl", "s3cret")},
			Snapshot: true, SnapshotWorkers: 4, Include: []pattern.Pattern{{DB: "shop", Table: "*"}}, Lua: Document{dir + "/mask.lua", script}, LuaTimeout: time.Second,
			DDL: "apply", Echo: "detect", Progress: "target", Sinks: []Sink{{Type: "mysql", MySQL: link("", "dr", 3306, "moray", "s3cret"), Workers: 8}},
		}},
	})
	configtest.Equal(t, []bool{mustLoadMoray(t, dir, "worker: w").Standby, mustLoadMoray(t, dir, "flows: []").Standby}, []bool{true, false})
}

const everyMorayKey = `data_dir: state
log_level: debug
worker: w1
store: {type: etcd, endpoints: ["e1:2379"], prefix: /moray/east, lease: 10s, user: moray, password: 007}
flows:
  - name: orders
    source:
      type: mysql
      host: db1
      port: 3316
      user: repl
      password: 007
      schema: shop.sql
    snapshot: true
    snapshot_workers: 12
    include: [shop.*, crm]
    exclude: shop.tmp_?, ` + "`a.b`.`c*`" + `
    filters:
      - {tables: shop.users, skip_columns: [card], skip_ops: [delete]}
      - {columns: [id, total]}
    lua: mask.lua
    lua_timeout: 250ms
    rename: [{from: crm, to: crm2}, {from: shop.t_*, to: shop.t}]
    ddl: shared
    echo: all
    progress: store
    sinks:
      - {name: s0, type: mysql, host: db2, user: moray, password_env: NODE_PASSWORD, workers: 12}
      - name: s1
        type: mysql
        host: db3
        user: moray
        password_file: admin.password
        on_conflict: newest
        newest_column: at
        conflicts: [{tables: crm, policy: ignore}]
    routes:
      - {tables: shop.orders, to: [s0, s1], key: user_id, by: crc32}
      - {to: s0}
`

func TestEveryMorayKeyHoweverSaved(t *testing.T) {
	dir := morayFolder(t)
	s0, s1, all := link("", "db2", 3306, "moray", "from env"), link("", "db3", 3306, "moray", "from file"), []pattern.Pattern{{DB: "*", Table: "*"}}
	s0.PasswordFrom.Env, s1.PasswordFrom.File = "NODE_PASSWORD", dir+"/admin.password"
	want := &Moray{
		DataDir: dir + "/state", LogLevel: "debug", Worker: "w1",
		Store: Store{Type: "etcd", Lease: 10 * time.Second, Ensemble: common.Etcd{Endpoints: []string{"e1:2379"}, Prefix: "/moray/east", User: "moray", Password: "007"}},
		Flows: []Flow{{
			Name: "orders", Source: Source{Type: "mysql", MySQL: link("orders", "db1", 3316, "repl", "007"), Schema: Document{dir + "/shop.sql", "CREATE DATABASE shop;"}},
			Snapshot: true, SnapshotWorkers: 12, Include: []pattern.Pattern{{DB: "shop", Table: "*"}, {DB: "crm", Table: "*"}}, Exclude: []pattern.Pattern{{DB: "shop", Table: "tmp_?"}, {DB: "a.b", Table: `c\*`}},
			Filters: []Filter{
				{Tables: []pattern.Pattern{{DB: "shop", Table: "users"}}, SkipColumns: []string{"card"}, SkipOps: []string{"delete"}}, {Tables: all, Columns: []string{"id", "total"}},
			},
			Lua: Document{dir + "/mask.lua", script}, LuaTimeout: 250 * time.Millisecond,
			Renames: []Rename{{pattern.Pattern{DB: "crm", Table: "*"}, "crm2", ""}, {pattern.Pattern{DB: "shop", Table: "t_*"}, "shop", "t"}}, DDL: "shared", Echo: "all", Progress: "store",
			Sinks: []Sink{
				{Name: "s0", Type: "mysql", MySQL: s0, Workers: 12},
				{Name: "s1", Type: "mysql", MySQL: s1, Workers: 8, Conflicts: []Conflict{{[]pattern.Pattern{{DB: "crm", Table: "*"}}, "ignore", ""}, {all, "newest", "at"}}},
			},
			Routes: []Route{{[]pattern.Pattern{{DB: "shop", Table: "orders"}}, []string{"s0", "s1"}, "user_id", "crc32"}, {all, []string{"s0"}, "", "modulo"}},
		}},
	}
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(everyMorayKey) }
	for name, content := range map[string]string{
		"clean":          everyMorayKey,
		"crlf and bom":   "\uFEFF" + replace("\n", "\r\n"),
		"comments":       replace("\n", " # note\n"),
		"stray spaces":   replace(": ", " :   ", "\n", " \t\n", "250ms", "250 ms"),
		"quoted numbers": replace("3316", `"3316"`, "12", "'12'", "007", `"007"`, "true", `"true"`),
		"letter case":    replace("mysql", "MySQL", "etcd", "ETCD", "delete", "DELETE", "shared", "Shared", "crc32", "CRC32", ": newest", ": Newest", "true", "Yes"),
	} {
		t.Run(name, func(t *testing.T) { configtest.Equal(t, mustLoadMoray(t, dir, content), want) })
	}

	t.Run("stored", func(t *testing.T) {
		stored, err := json.Marshal(want.Flows[0].Unresolved())
		var back Flow
		if err != nil || json.Unmarshal(stored, &back) != nil || strings.Contains(string(stored), "from ") {
			t.Fatal(err, string(stored))
		}
		resolved, err := back.Resolve()
		configtest.Equal(t, []any{resolved, err}, []any{want.Flows[0], nil})
		t.Setenv("NODE_PASSWORD", "")
		if _, err := back.Resolve(); err == nil || !strings.Contains(err.Error(), "db2:3306: the environment variable NODE_PASSWORD") {
			t.Errorf("got %v", err)
		}
	})
}

func TestMorayErrors(t *testing.T) {
	dir := morayFolder(t)
	datadriven.RunTest(t, "testdata/moray_errors", func(t *testing.T, d *datadriven.TestData) string {
		content := strings.NewReplacer(
			"<FLOW>", "flows:\n  - name: f", "<SOURCE>", "source: {type: mysql, host: db1, user: u, password: s3cret}", "<DB2>", "type: mysql, host: db2, user: u, password: s3cret",
		).Replace(d.Input)
		_, err := LoadMoray(configtest.Write(t, dir, "moray.yaml", content))
		_, savedErr := LoadMoray(configtest.Write(t, dir, "moray.yaml", "\uFEFF"+strings.ReplaceAll(content, "\n", "\r\n")))
		if err == nil || savedErr == nil || err.Error() != savedErr.Error() || strings.Contains(err.Error(), "s3cret") {
			t.Fatalf("%s: got %v, and with CRLF %v", d.Pos, err, savedErr)
		}
		return strings.ReplaceAll(err.Error(), dir+"/", "")
	})
}

func TestMorayErrorsShowNoPassword(t *testing.T) {
	dir := morayFolder(t)
	forms := []string{
		"flows:\n  - {name: f, source: {type: mysql, host: h, password: %s, user: u}}", "flows:\n  - sink: {password: %s, type: mysql}",
		"flows:\n  - sinks:\n    - type: mysql\n      password: %s\n      name: a", "flows:\n  - sink: {type: mysql, password:%s}",
		"flows:\n  - source: mysql://u:%s@h", "flows:\n  - source: {type: 'mysql://u:%s@h'}", "flows:\n  - sink: {type: mysql password:%s}",
		"store: {type: zookeeper, endpoints: ['u:%s@h:2181']}", "store: {type: etcd, password: %s}", "store: {type: mysql, host: 'u:%s@h'}",
	}
	piece := rapid.SampledFrom(append(strings.Split(`!&*|>%@"#{}[],:?-\`+"`", ""), "zq", "zq", "zq", "zq", "zq", "zq", ": "))
	rapid.Check(t, func(t *rapid.T) {
		password := strings.Join(rapid.SliceOfN(piece, 1, 6).Draw(t, "password"), "")
		for _, form := range forms {
			content := fmt.Sprintf(form, password)
			_, err := LoadMoray(configtest.Write(t, dir, "moray.yaml", content))
			if err != nil && strings.Contains(strings.ReplaceAll(err.Error(), dir, ""), "zq") {
				t.Fatalf("%s\n%v", content, err)
			}
		}
	})
}

func TestMorayClientsNeedLess(t *testing.T) {
	dir := t.TempDir()
	path := configtest.Write(t, dir, "moray.yaml", everyMorayKey)
	if m, err := LoadMorayClient(path); err != nil || m.Flows[0].Name != "orders" {
		t.Errorf("without the files that it names: %v", err)
	}
	configtest.Write(t, dir, "moray.yaml", everyMorayKey+"    typo: 1\n")
	if m, err := LoadMorayStore(path); err != nil || m.Store.Type != "etcd" {
		t.Errorf("with a typo in a flow: %v", err)
	}

	usual := dir + "/binweave.yaml"
	found := []string{FindMoray(usual), FindMoray(configtest.Write(t, dir, "binweave.yaml", "channels: []")), FindMoray(configtest.Write(t, dir, "binweave.yaml", "flows: []"))}
	configtest.Equal(t, found, []string{path, path, usual})
	if _, err := common.Load(usual); err == nil || !strings.Contains(err.Error(), "binweave moray") {
		t.Errorf("a server takes Moray's file with %v", err)
	}
}

func TestMorayManual(t *testing.T) {
	page, err := os.ReadFile("../../../docs/moray-configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	dir := morayFolder(t)
	t.Setenv("MORAY_PASSWORD", "0123456789abcdef")
	var flows []string
	for _, name := range []string{"configuration", "redis", "remote"} {
		text, err := os.ReadFile("../../../docs/moray-" + name + ".md")
		if err != nil {
			t.Fatal(err)
		}
		for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(text, -1) {
			for _, f := range mustLoadMoray(t, dir, string(example[1])).Flows {
				flows = append(flows, f.Name)
			}
		}
	}
	configtest.Equal(t, flows, []string{"to-beijing", "reshard", "cache", "failover", "dr", "dr"})

	probes := []string{"x: 1", "store: {type: mysql, x: 1}", "store: {type: etcd, x: 1}", "store: {type: zookeeper, x: 1}"}
	for _, inFlow := range []string{
		"x: 1", "source: {type: mysql, x: 1}", "sinks: [{type: mysql, x: 1}]", "sink: {type: mysql, conflicts: [{x: 1}]}", "filters: [{x: 1}]", "rename: [{x: 1}]", "routes: [{x: 1}]",
		"source: {type: redis, x: 1}", "source: {type: redis, sentinel: {x: 1}}", "source: {type: redis, tables: [{x: 1}]}", "source: {type: remote, x: 1}",
		"source: {type: poll, x: 1}", "source: {type: poll, tables: [{x: 1}]}", "sink: {type: redis, x: 1}", "sink: {type: redis, keys: [{x: 1}]}",
		"sink: {type: sql, x: 1}", "sink: {type: opensearch, x: 1}", "sink: {type: kafka, x: 1}", "sink: {type: plugin, x: 1}", "sink: {type: remote, x: 1}",
	} {
		probes = append(probes, "flows: [{"+inFlow+"}]")
	}
	for _, probe := range probes {
		_, err := LoadMoray(configtest.Write(t, dir, "moray.yaml", probe))
		_, keys, _ := strings.Cut(fmt.Sprint(err), "the keys here are ")
		for key := range strings.SplitSeq(keys, ", ") {
			if key == "" || !strings.Contains(string(page), "`"+key+"`") {
				t.Errorf("%s: the manual lacks the key %q", probe, key)
			}
		}
	}
}
