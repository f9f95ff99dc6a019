package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/testkit/configtest"
)

const uuid = "3e11fa47-71ca-11e1-9e33-c80aa9429562"

func mustLoad(t configtest.Fataler, dir, content string) *Config {
	c, err := Load(configtest.Write(t, dir, "binweave.yaml", content))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestDefaults(t *testing.T) {
	dir := configtest.Folder(t)
	for _, content := range []string{"{}", "users:\nchannels: []\nhttp: ''\ntls:\n"} {
		configtest.Equal(t, mustLoad(t, dir, content), &Config{
			DataDir: dir + "/data", Listen: "127.0.0.1:3307", Advertise: "127.0.0.1:3307", ServerID: 9000,
			MaxBinlogSize: 512 << 20, OnViolation: "halt", RelayQuota: 4 << 30, LogLevel: "info",
			MaxConnections: 1024, HandshakeTimeout: 10 * time.Second, MaxStatementSize: 1 << 20,
		})
	}
}

const everyKey = `# A comment.
data_dir: state
listen: 0.0.0.0:3310
http: 8307
advertise: weave1:3310
server_id: 4294967295
max_binlog_size: 4KiB
on_violation: warn
unlocks_before_start: [7, 18446744073709551615]
relay_quota: 1.5GiB
log_level: debug
server_version: 8.0.36-binweave
tls: {cert: cert.pem, key: key.pem}
require_tls: true
max_connections: 20
handshake_timeout: 1m30s
max_statement_size: 2MB

users:
  - {name: repl, password: 007, plugin: mysql_native_password, read_data: true}
  - {name: admin, password_file: admin.password, role: admin}
  - {name: cdc, password_hash: '*AB12'}
channels:
  - name: rw1
    host: ::1
    port: 3316
    user: repl
    password_env: NODE_PASSWORD
    standbys: ["db1b:3306"]
    heartbeat: 10ms
    tls: {ca: ca.pem, cert: cert.pem, key: key.pem}
    start:
      gtid_set: ` + uuid + `:1-5
  - {name: rw2, host: db2, user: repl, auto_position: false, start: {file: b.000002, position: 5000000000}, tls: {mode: required}}
  - {name: rw3, binlog_dir: /mnt/rw3/, start: {file: b.000003}}
`

func TestEveryKeyHoweverSaved(t *testing.T) {
	dir := configtest.Folder(t)
	want := &Config{
		DataDir: dir + "/state", Listen: "0.0.0.0:3310", HTTP: "127.0.0.1:8307", Advertise: "weave1:3310", ServerID: 1<<32 - 1,
		MaxBinlogSize: 4096, OnViolation: "warn", UnlocksBeforeStart: []uint64{7, 1<<64 - 1}, RelayQuota: 3 << 29,
		LogLevel: "debug", ServerVersion: "8.0.36-binweave", TLS: TLS{dir + "/cert.pem", dir + "/key.pem"}, RequireTLS: true,
		MaxConnections: 20, HandshakeTimeout: 90 * time.Second, MaxStatementSize: 2_000_000,
		Users: []User{
			{Name: "repl", Password: "007", Plugin: "mysql_native_password", Role: "replica", ReadData: true},
			{Name: "admin", Password: "from file", Role: "admin"},
			{Name: "cdc", PasswordHash: "*AB12", Role: "replica"},
		},
		Channels: []Channel{
			{
				Name: "rw1", Host: "::1", Port: 3316, User: "repl", Password: "from env", Standbys: []string{"db1b:3306"},
				AutoPosition: true, Start: Start{GTIDSet: uuid + ":1-5"}, Heartbeat: 10 * time.Millisecond,
				TLS: ChannelTLS{"verify_identity", dir + "/ca.pem", dir + "/cert.pem", dir + "/key.pem"},
			},
			{Name: "rw2", Host: "db2", Port: 3306, User: "repl", Start: Start{File: "b.000002", Position: 5e9}, TLS: ChannelTLS{Mode: "required"}, Heartbeat: time.Second},
			{Name: "rw3", Port: 3306, BinlogDir: "/mnt/rw3", AutoPosition: true, Start: Start{File: "b.000003", Position: 4}, TLS: ChannelTLS{Mode: "preferred"}, Heartbeat: time.Second},
		},
	}
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(everyKey) }
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(replace("\n", "\r\n"))
	for name, content := range map[string]string{
		"clean":            everyKey,
		"crlf":             replace("\n", "\r\n"),
		"cr":               replace("\n", "\r"),
		"bom":              "\uFEFF" + everyKey,
		"utf-16":           utf16,
		"no final newline": strings.TrimSpace(everyKey),
		"document markers": "%YAML 1.2\n---\n" + everyKey + "...\n",
		"trailing blanks":  replace("\n", " \t\n"),
		"comments":         replace("\n", " # note\n"),
		"indented":         "  " + replace("\n", "\n  "),
		"stray spaces":     replace(": state", `: " state "`, ": ", " :   ", "4KiB", "4 KiB", "1m30s", "1m 30 s"),
		"tab after colon":  replace(": ", ":\t"),
		"quoted numbers":   replace("3316", `"3316"`, "8307", "'8307'", "007", `"007"`, "[7", `["7"`, "true", `"true"`),
		"letter case":      replace("warn", "WARN", "debug", "Debug", "role: admin", "role: Admin", "required", "REQUIRED", "KiB", "kib", "10ms", "10MS", "true", "True", uuid, strings.ToUpper(uuid)),
		"other spellings":  replace("true", "yes", "false", "off", "8307", ":8307", "4KiB", "4K", "007", "!!str 007"),
		"pasted gtid set":  replace(uuid+":1-5", "|\n        "+uuid+":1-2,\n        "+uuid+":3-5"),
	} {
		t.Run(name, func(t *testing.T) { configtest.Equal(t, mustLoad(t, dir, content), want) })
	}
}

func TestJSON(t *testing.T) {
	dir := configtest.Folder(t)
	want := mustLoad(t, dir, "server_id: 7\nchannels: [{name: a, host: db1, user: u, password: 'é<\"\\/😀'}]")
	compact := `{"server_id":7,"http":null,"channels":[{"name":"a","port":3306,"auto_position":true,"host":"db1","user":"u","password":"\u00e9\u003c\"\\\/\ud83d\ude00"}]}`
	configtest.Equal(t, mustLoad(t, dir, compact), want)
	for _, indent := range []string{"  ", "\t"} {
		indented, _ := json.MarshalIndent(json.RawMessage(compact), "", indent)
		configtest.Equal(t, mustLoad(t, dir, string(indented)), want)
	}
}

func TestPasswordsStayAsTyped(t *testing.T) {
	dir := configtest.Folder(t)
	for _, p := range []string{"007", "1e3", "0x10", "0o17", "true", "No", "1_000", "1.50", "+1", "-0", ".inf", ".NaN", "2024-01-02", "12:30", "a#b", "a b", "$X", "99999999999999999999999", "pässwörd"} {
		c := mustLoad(t, dir, fmt.Sprintf("users:\n  - {name: a, password: %s}\n  - name: b\n    password: %[1]s\n", p))
		configtest.Equal(t, []Secret{c.Users[0].Password, c.Users[1].Password}, []Secret{Secret(p), Secret(p)})
	}
	rapid.Check(t, func(t *rapid.T) {
		p := rapid.StringMatching(`[ -~é\t]{0,12}`).Draw(t, "password")
		c := mustLoad(t, dir, "users: [{name: a, password: '"+strings.ReplaceAll(p, "'", "''")+"'}]")
		if got := string(c.Users[0].Password); got != p {
			t.Fatalf("got %q", got)
		}
	})
	// Without quotes a password may be refused, but is never changed.
	rapid.Check(t, func(t *rapid.T) {
		p := rapid.StringMatching(`[-a1!$%()*+./:;<=>?@\\^_|~&]([-a1!"#$%&'()*+./:;<=>?@\\^_|~{}\[\]]{0,4})`).Draw(t, "password")
		for _, form := range []string{"users:\n  - {password: %s, name: a}\n", "users:\n  - password: %s\n    name: a\n"} {
			c, err := Load(configtest.Write(t, dir, "binweave.yaml", fmt.Sprintf(form, p)))
			if err == nil && string(c.Users[0].Password) != p {
				t.Fatalf("%q: got %q", form, string(c.Users[0].Password))
			}
		}
	})
	for content, want := range map[string]Secret{"a": "a", "  a  \r\n": "  a  ", "a\n\n": "a\n", "\uFEFFa\n": "a"} {
		configtest.Write(t, dir, "p", content)
		configtest.Equal(t, mustLoad(t, dir, "users: [{name: a, password_file: p}]").Users[0].Password, want)
	}
}

// However an unquoted password breaks the syntax, no part of it is repeated.
func TestErrorsShowNoPassword(t *testing.T) {
	dir := configtest.Folder(t)
	forms := []string{
		"users:\n  - {name: a, password: %s, role: x}", "users:\n  - name: a\n    password: %s\n    role: x",
		"users:\n  - {name: a, password:%s}", "users:\n  - name: a\n    password:%s",
		"channels:\n  - {name: a, host: h password:%s}", "channels:\n  - {name: a, host: 'u:%s@h'}",
	}
	piece := rapid.SampledFrom(append(strings.Split(`!&*|>%@"#{}[],:?-\`+"`", ""), "zq", "zq", "zq", "zq", "zq", "zq", ": "))
	rapid.Check(t, func(t *rapid.T) {
		password := strings.Join(rapid.SliceOfN(piece, 1, 6).Draw(t, "password"), "")
		for _, form := range forms {
			content := fmt.Sprintf(form, password)
			_, err := Load(configtest.Write(t, dir, "binweave.yaml", content))
			if err != nil && strings.Contains(strings.ReplaceAll(err.Error(), dir, ""), "zq") {
				t.Fatalf("%s\n%v", content, err)
			}
		}
	})
}

func TestErrors(t *testing.T) {
	dir := configtest.Folder(t)
	if err := os.Symlink(dir, filepath.Join(dir, "link")); err != nil {
		t.Fatal(err)
	}
	datadriven.RunTest(t, "testdata/errors", func(t *testing.T, d *datadriven.TestData) string {
		content := strings.NewReplacer("<TAB>", "\t", "<E9>", "\xe9", "<NBSP>", "\u00a0").Replace(d.Input)
		_, err := Load(configtest.Write(t, dir, "binweave.yaml", content))
		_, crlfErr := Load(configtest.Write(t, dir, "binweave.yaml", strings.ReplaceAll(content, "\n", "\r\n")))
		if err == nil || crlfErr == nil || err.Error() != crlfErr.Error() || strings.Contains(err.Error(), "s3cret") {
			t.Fatalf("%s: got %v, and with CRLF %v", d.Pos, err, crlfErr)
		}
		resolved, _ := filepath.EvalSymlinks(dir)
		return strings.NewReplacer(dir+"/", "", resolved, ".").Replace(err.Error())
	})
}

func TestUnreadableFiles(t *testing.T) {
	dir := configtest.Folder(t)
	for path, want := range map[string]string{
		dir + "/none.yaml": "none.yaml: cannot read the configuration: no such file or directory; name",
		dir:                "is a directory",
		configtest.Write(t, dir, "large", strings.Repeat("#", 256<<10+1)):   "larger than 256KiB",
		configtest.Write(t, dir, "brackets", strings.Repeat("[", 10000)):    "brackets:1: values are nested too deeply",
		configtest.Write(t, dir, "dashes", strings.Repeat("- ", 10000)+"a"): "dashes:1: values are nested too deeply",
	} {
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLoadClient(t *testing.T) {
	dir := configtest.Folder(t)
	c, err := LoadClient(configtest.Write(t, dir, "binweave.yaml", `
tls: {cert: none.pem, key: none.pem}
users: [{name: a, password_file: none}, {name: b, password_file: admin.password}]
channels: [{name: a, host: h, user: u, password_env: BINWEAVE_TEST_UNSET}]`))
	if err != nil {
		t.Fatal(err)
	}
	configtest.Equal(t, []Secret{c.Users[0].Password, c.Users[1].Password, c.Channels[0].Password}, []Secret{"", "from file", ""})
	if _, err := LoadClient(configtest.Write(t, dir, "binweave.yaml", "lisen: 1")); err == nil {
		t.Error("LoadClient took an unknown key")
	}
}

func TestSecretsPrintMaskedAndSurviveJSON(t *testing.T) {
	c := mustLoad(t, configtest.Folder(t), everyKey)
	if out := fmt.Sprintf("%v %+[1]v %#[1]v %q", c, c.Users[1].Password); strings.Contains(out, "from ") || strings.Contains(out, "AB12") {
		t.Error(out)
	}
	stored, err := json.Marshal(c.Channels)
	var back []Channel
	if err != nil || json.Unmarshal(stored, &back) != nil {
		t.Fatal(err, string(stored))
	}
	configtest.Equal(t, back, c.Channels)
}

func TestValidate(t *testing.T) {
	for want, change := range map[string]func(*Channel){
		"<nil>":                             func(*Channel) {},
		"channel name: the value is not":    func(c *Channel) { c.Name = "a\nb" },
		"channel a: host: missing":          func(c *Channel) { c.Host = "" },
		"channel a: port: 70000 is not":     func(c *Channel) { c.Port = 70000 },
		`channel a: standbys: "db2" is not`: func(c *Channel) { c.Standbys = []string{"db2"} },
		"channel a: start.gtid_set: bad":    func(c *Channel) { c.Start.GTIDSet = "x:1" },
		"channel a: start.position: 3 is":   func(c *Channel) { c.Start = Start{File: "b.000001", Position: 3} },
		`channel a: tls.mode: "on" is not`:  func(c *Channel) { c.TLS.Mode = "on" },
		"channel a: heartbeat: 0s is out":   func(c *Channel) { c.Heartbeat = 0 },
	} {
		c := DefaultChannel("a")
		c.Host, c.User = "db1", "repl"
		change(&c)
		if got := fmt.Sprint(c.Validate()); !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestManual(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	dir := configtest.Folder(t)
	var hosts []string
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1) {
		for _, c := range mustLoad(t, dir, string(example[1])).Channels {
			hosts = append(hosts, c.User+"@"+c.Source())
		}
	}
	configtest.Equal(t, hosts, []string{"repl@db1:3306", "repl@db2:3316", "@/mnt/shared/rw3", "repl@db1:3306", "repl@db2:3306"})

	// The error for an unknown key lists the keys that its section really has.
	for _, probe := range []string{"x: 1", "tls: {x: 1}", "users: [{x: 1}]", "channels: [{x: 1}]", "channels: [{tls: {x: 1}}]", "channels: [{start: {x: 1}}]"} {
		_, err := Load(configtest.Write(t, dir, "binweave.yaml", probe))
		_, keys, _ := strings.Cut(fmt.Sprint(err), "the keys here are ")
		for key := range strings.SplitSeq(keys, ", ") {
			if key == "" || !strings.Contains(string(page), "`"+key+"`") {
				t.Errorf("%s: the manual lacks the key %q", probe, key)
			}
		}
	}
}

func FuzzDocument(f *testing.F) {
	f.Add(everyKey)
	f.Add("channels:\n- &a {name: a, host: h, user: u}\n- {<<: *a, name: b, ? host : !!str g}\n")
	f.Fuzz(func(t *testing.T, content string) {
		content = strings.ReplaceAll(content, "password_file", "password") // open no file
		root, fault := ParseDocument([]byte(content))
		if fault == nil {
			_, fault = Loader{Dir: "/", Client: true}.config(root)
		}
		if fault != nil && (fault.Line < 1 || !strings.Contains(fault.Message, "; ")) {
			t.Fatalf("no line or no remedy: %d: %s", fault.Line, fault)
		}
	})
}
