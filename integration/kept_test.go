package integration

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/cockroachdb/pebble/v2"
)

// Each folder of testdata/kept is a data directory as one release wrote it, which
// every later one must open. kept_record_test.go makes one.
//
//	data/          the data directory
//	nodes/         what was left of the nodes' binlogs then, for direct read
//	later/         those files once the nodes had gone on
//	answers.json   what the release answered, and the nodes' rows
const keptFolders = "testdata/kept"

// keptRoot stands, in channels.json, for the folder in which the copy lies.
const keptRoot = "/KEPT"

type keptAnswers struct {
	// Commands is by command line.
	Commands map[string]any `json:"commands"`
	// Purged is what a replica must be told that it has. It holds no user's data.
	Purged string    `json:"purged"`
	Then   keptState `json:"then"`
	Later  keptState `json:"later"`
}

type keptState struct {
	GTIDSet string            `json:"gtid_set"`
	Rows    map[string]string `json:"rows"`
}

var keptDatabases = []string{"shop", "crm", "pay", "logs"}

func keptChannels() []object {
	return []object{byFiles("east", "nodes/east"), byFiles("west", "nodes/west")}
}

// keptCommands returns the answers that do not depend on the moment or the machine.
func keptCommands(w *weave) map[string]any {
	w.t.Helper()
	w.waitForState("east", "streaming")
	w.waitForState("west", "waiting")
	answers := map[string]any{
		"owners":               decode[any](w.t, w.command("owners", "--json")),
		"inspect files":        decode[any](w.t, w.command("inspect", "files", "--json")),
		"inspect sequence":     decode[any](w.t, w.command("inspect", "sequence", "--json")),
		"inspect transactions": decode[any](w.t, w.command("inspect", "transactions", "--json")),
	}
	text, err := json.Marshal(w.status())
	must(w.t, err)
	answers["status"] = decode[any](w.t, string(text))
	return answers
}

// keptHolds reports whether got says all that want does. A later release may add fields.
func keptHolds(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for key, value := range want {
			if !keptHolds(fields[key], value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := got.([]any)
		for i := range min(len(list), len(want)) {
			if !keptHolds(list[i], want[i]) {
				return false
			}
		}
		return len(list) == len(want)
	}
	return reflect.DeepEqual(got, want)
}

// readTree reads all files below dir, by their path from there.
func readTree(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	files := map[string][]byte{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = readFile(t, filepath.Join(dir, path))
		}
		return err
	}))
	return files
}

// openKept prepares a server on a copy of a kept folder.
func openKept(t *testing.T, dir string) *weave {
	t.Helper()
	w := configure(t, keptChannels()...)
	must(t, os.CopyFS(w.dir, os.DirFS(dir)))
	w.rewrite("channels.json", func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(keptRoot), []byte(w.dir)) })
	w.writeConfig()
	return w
}

// rewrite changes a file of the data directory.
func (w *weave) rewrite(name string, change func([]byte) []byte) {
	w.t.Helper()
	path := filepath.Join(w.dir, "data", name)
	must(w.t, os.WriteFile(path, change(readFile(w.t, path)), 0o600))
}

type fsckReport struct {
	Damaged  bool
	Findings []struct {
		Level, File, Problem, Remedy string
		Offset                       int64
	}
}

// fsck checks the data directory, which must stay as it is.
func (w *weave) fsck() fsckReport {
	w.t.Helper()
	before := readTree(w.t, filepath.Join(w.dir, "data"))
	out := run(w.t, "fsck", "--json", "--config", w.configFile())
	report := decode[fsckReport](w.t, out.stdout)
	if report.Damaged != (out.exit == 1) || !maps.EqualFunc(before, readTree(w.t, filepath.Join(w.dir, "data")), bytes.Equal) {
		w.t.Fatalf("fsck has changed a file, or has the wrong exit status: %+v", out)
	}
	return report
}

func TestKeptDataDirectoriesOpenWhole(t *testing.T) {
	t.Parallel()
	for _, dir := range glob(t, keptFolders, "*") {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			want := decode[keptAnswers](t, string(readFile(t, filepath.Join(dir, "answers.json"))))
			w := openKept(t, dir)
			if report := w.fsck(); len(report.Findings) > 0 {
				t.Fatalf("%+v", report)
			}
			w.start()
			for command, got := range keptCommands(w) {
				if !keptHolds(got, want.Commands[command]) {
					t.Errorf("%s\ngot:  %v\nwant: %v", command, got, want.Commands[command])
				}
			}
			wantWords(t, w.refused("fsck"), "server is using")
			replica := borrowServer(t)
			replica.MustExec(t, "SET GLOBAL gtid_purged = '"+want.Purged+"'")
			must(t, w.feed(replica).WaitFor(want.Then.GTIDSet))
			wantChecksums(t, replica, want.Then.Rows, keptDatabases...)

			// No file of the nodes has the waiting transactions or the prepared rows: only the relay does.
			for path, data := range readTree(t, filepath.Join(dir, "later")) {
				path = filepath.Join(w.dir, "nodes", path)
				file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
				must(t, err)
				_, err = file.Write(data[len(readFile(t, path)):])
				must(t, err)
				must(t, file.Close())
			}
			w.command("channel", "start", "north")
			w.waitFor(want.Later.GTIDSet)
			must(t, replica.WaitFor(want.Later.GTIDSet))
			wantChecksums(t, replica, want.Later.Rows, keptDatabases...)
			w.kill()
			if report := w.fsck(); report.Damaged {
				t.Fatalf("after a kill: %+v", report)
			}
		})
	}
}

func newestKept(t *testing.T) string {
	all := glob(t, keptFolders, "*")
	return all[len(all)-1]
}

// quietPebble keeps Pebble's routine messages out of the test's output.
type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	newerJSON := func(name string) func(*weave) {
		return func(w *weave) {
			w.rewrite(name, func(b []byte) []byte {
				text, err := json.Marshal(decode[object](w.t, string(b)).with("version", 99))
				must(w.t, err)
				return text
			})
		}
	}
	for name, stamp := range map[string]func(*weave){
		"channels.json": newerJSON("channels.json"), "handoffs.json": newerJSON("handoffs.json"), "server.json": newerJSON("server.json"),
		"journal": func(w *weave) {
			w.rewrite("index/journal", func(b []byte) []byte { b[len("binweave")] = 99; return b })
		},
		"relay": func(w *weave) {
			db, err := pebble.Open(filepath.Join(w.dir, "data", "relay"), &pebble.Options{Logger: quietPebble{pebble.DefaultLogger}})
			must(w.t, err)
			must(w.t, db.Set([]byte("version"), []byte("99"), pebble.Sync))
			must(w.t, db.Flush())
			must(w.t, db.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := openKept(t, newestKept(t))
			stamp(w)
			for _, command := range []string{"fsck", "serve"} {
				wantWords(t, w.refused(command), name, "format version 99", "use the newer binweave")
			}
		})
	}
}

func TestFsckReportsEachDamageWithItsPlace(t *testing.T) {
	t.Parallel()
	w := openKept(t, newestKept(t))
	flip := func(b []byte) []byte { b[len(b)/2] ^= 1; return b }
	pages, err := filepath.Glob(filepath.Join(w.dir, "data", "relay", "*.sst"))
	must(t, err)
	for _, path := range pages {
		w.rewrite("relay/"+filepath.Base(path), func(b []byte) []byte { b[20] ^= 1; return b })
	}
	if report := w.fsck(); !report.Damaged || len(report.Findings) != 1 || report.Findings[0].File != "relay" {
		t.Fatalf("a damaged relay: %+v", report)
	}
	first := "binlog/" + filepath.Base(w.files()[0])
	w.rewrite(first, flip)
	w.rewrite("index/history", flip)
	w.rewrite("channels.json", func(b []byte) []byte { return b[:len(b)/2] })
	var got []string
	for _, f := range w.fsck().Findings {
		got = append(got, f.Level+" "+f.File)
		if f.Remedy == "" || f.File == first && f.Offset == 0 {
			t.Errorf("%+v", f)
		}
	}
	if want := []string{"damage " + first, "damage index/history", "damage channels.json", "damage relay"}; !reflect.DeepEqual(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	wantWords(t, fail(t, "fsck", "--dir", t.TempDir()), "holds no global log")
}
