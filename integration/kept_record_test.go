//go:build record

package integration

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var keptName = flag.String("kept", "", "the `NAME` of the folder to record in "+keptFolders)

// TestRecordKept records a data directory, in place of any of that name:
//
//	go test -tags record ./integration -run 'TestRecordKept$' -kept v1
func TestRecordKept(t *testing.T) {
	if *keptName == "" {
		t.Fatal("give -kept NAME")
	}
	east, west, north := startServer(t, ""), startServer(t, ""), startServer(t, "")
	nodes := map[string]*server{"east": east, "west": west, "north": north}
	w := serve(t, asRoot("east", east.Port), asRoot("west", west.Port))
	w.command("setup")
	converge := func() {
		all := executed(t, east, west)
		w.waitFor(all)
		must(t, east.WaitFor(all))
		must(t, west.WaitFor(all))
	}
	converge()
	answers := keptAnswers{Purged: w.status().Global.GTIDSet}
	w.command("flush")
	firstKept := w.status().Global.File

	for _, db := range []string{"shop", "crm", "pay"} {
		createTable(t, east, db)
	}
	converge()
	w.command("handoff", "shop", "--to", "east")
	insert(t, east, "shop", 1, 3)
	w.command("flush")
	w.command("handoff", "shop", "--to", "west")
	west.MustExec(t, "UPDATE shop.t SET v = 'west' WHERE id < 3")
	east.MustExec(t, lock(101, "crm", 0), "INSERT INTO crm.t VALUES (1, 'east')")
	converge()
	w.command("flush")
	w.command("purge", firstKept)
	for _, node := range []*server{east, west} {
		node.MustExec(t, "STOP REPLICA")
	}
	w.stop()

	// From here on the channels read copies of the nodes' files, which lag as the recording wants.
	copyFiles := func() {
		for name, node := range nodes {
			for _, path := range append(glob(t, node.DataDir, "binlog.[0-9]*"), filepath.Join(node.DataDir, "auto.cnf")) {
				placeFile(t, filepath.Join(w.dir, "nodes", name, filepath.Base(path)), readFile(t, path))
			}
		}
	}
	createTable(t, north, "logs")
	insert(t, north, "logs", 1, 2)
	state := func(crm *server) keptState {
		rows := checksums(t, west, "shop")
		for node, db := range map[*server]string{east: "pay", north: "logs"} {
			maps.Copy(rows, checksums(t, node, db))
		}
		maps.Copy(rows, checksums(t, crm, "crm"))
		return keptState{executed(t, east, west, north), rows}
	}
	answers.Then = state(east)
	east.MustExec(t, "XA START 'kept'", "INSERT INTO pay.t VALUES (1, 'prepared')", "XA END 'kept'", "XA PREPARE 'kept'")
	west.MustExec(t, lock(103, "crm", 102), "UPDATE crm.t SET v = 'west'", "INSERT INTO crm.t VALUES (2, REPEAT('w', 5000))", "INSERT INTO shop.t VALUES (4, 'waited')")
	for _, node := range nodes {
		node.MustExec(t, "FLUSH BINARY LOGS")
	}
	copyFiles()
	w.config["channels"] = keptChannels()
	w.start()
	w.command("channel", "add", "north", "--binlog-dir", filepath.Join(w.dir, "nodes", "north"))
	w.waitFor(answers.Then.GTIDSet)
	newest := map[string]string{}
	for name, node := range nodes {
		file, _, err := node.Position()
		must(t, err)
		newest[name] = file
	}
	eventually(t, "the channels reading all", func() bool {
		type channel struct {
			Name string
			Read struct{ File string }
		}
		for _, c := range decode[struct{ Channels []channel }](t, w.command("status", "--json")).Channels {
			if c.Read.File != newest[c.Name] {
				return false
			}
		}
		return true
	})
	w.command("channel", "stop", "north")
	answers.Commands = keptCommands(w)
	w.stop()

	files := map[string][]byte{}
	addDataDir(t, files, "data", w.dataDir())
	files["data/channels.json"] = bytes.ReplaceAll(files["data/channels.json"], []byte(w.dir), []byte(keptRoot))
	east.MustExec(t, "XA COMMIT 'kept'", unlock(102, "crm"))
	insert(t, north, "logs", 3, 3)
	answers.Later = state(west)
	for name, node := range nodes {
		for _, file := range []string{newest[name], "auto.cnf"} {
			files["nodes/"+name+"/"+file] = readFile(t, filepath.Join(w.dir, "nodes", name, file))
		}
		files["later/"+name+"/"+newest[name]] = readFile(t, filepath.Join(node.DataDir, newest[name]))
	}
	text, err := json.MarshalIndent(answers, "", " ")
	must(t, err)
	files["answers.json"] = append(text, '\n')
	saveRecording(t, filepath.Join(keptFolders, *keptName), files)
}

// addDataDir adds the files of a data directory that are worth keeping, below the folder name.
func addDataDir(t *testing.T, files map[string][]byte, name, dir string) {
	for path, data := range readTree(t, dir) {
		if base := filepath.Base(path); base != "LOCK" && base != "reserve" && filepath.Ext(base) != ".log" && !strings.HasPrefix(path, "tls/") {
			files[name+"/"+path] = data
		}
	}
}

// saveRecording replaces dir with the files, which must be small and say nothing of this machine.
func saveRecording(t *testing.T, dir string, files map[string][]byte) {
	host, err := os.Hostname()
	must(t, err)
	size := 0
	for path, data := range files {
		for _, word := range []string{host, os.TempDir() + "/", "PRIVATE KEY"} {
			if len(word) > 3 && bytes.Contains(data, []byte(word)) {
				t.Fatalf("%s holds %q", path, word)
			}
		}
		size += len(data)
	}
	if size > 200_000 {
		t.Fatalf("the recording has %d bytes", size)
	}
	must(t, os.RemoveAll(dir))
	for path, data := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, path), data, 0o644))
	}
}
