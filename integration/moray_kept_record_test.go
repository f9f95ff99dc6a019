//go:build record && interop

package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestRecordKeptMoray records what a release of Moray stores, in place of any recording of that name:
//
//	BINWEAVE_PROGRAM=PATH go test -tags record,interop ./integration -run TestRecordKeptMoray -kept v1
func TestRecordKeptMoray(t *testing.T) {
	if *keptName == "" {
		t.Fatal("give -kept NAME")
	}
	t.Run("stores", func(t *testing.T) { keptStores(t).record() })
	t.Run("java", func(t *testing.T) { keptJava(t).record() })
}

// play runs the flows up to the moment of the recording, and stops the workers.
func (s *keptScene) play() keptMorayAnswers {
	t := s.t
	s.source.MustExec(t, "CREATE DATABASE shop", "CREATE TABLE shop.users (id INT PRIMARY KEY, visits INT, name VARCHAR(40))")
	s.putUser(2, 2)
	for _, w := range s.workers {
		var flows []object
		for _, f := range w.defined {
			flows = append(flows, f.object)
		}
		w.config["flows"] = flows
		w.start()
	}
	s.waitForUsers(users{"2": "user2/2"})
	s.putUser(1, 1)
	s.source.MustExec(t, "ALTER TABLE shop.users MODIFY visits INT AFTER name") // only the schema history tells the columns apart
	s.putUser(2, 20)
	s.putUser(3, 3)
	s.putUser(4, 4)
	s.waitForUsers(users{"1": "user1/1", "2": "user2/20", "3": "user3/3", "4": "user4/4"})

	last := strings.TrimPrefix(lastGTID(t, s.source), keptSourceUUID+":")
	answers := keptMorayAnswers{Ports: map[string]int{}, Positions: map[string]string{}, Skipped: fmt.Sprint(keptSourceUUID, ":", number(t, last)+1)}
	for _, w := range s.workers {
		for _, f := range w.defined {
			if f.source() == "mysql" {
				w.waitFor(f.name(), executed(t, s.source))
				w.command("skip", f.name(), answers.Skipped)
				w.waitFor(f.name(), executed(t, s.source))
			}
			if f.name() == keptPaused {
				w.command("pause", keptPaused)
			}
		}
	}
	for _, w := range s.workers {
		w.stop()
		for _, f := range w.flows() {
			answers.Positions[f.Name] = f.Position
		}
		for _, f := range w.defined {
			f.removeFirst()
		}
	}
	return answers
}

func (s *keptScene) record() {
	t, answers, files := s.t, s.play(), map[string][]byte{}
	indented := func(value any) []byte {
		text, err := json.MarshalIndent(value, "", " ")
		must(t, err)
		return append(text, '\n')
	}
	for file, server := range s.servers {
		files[file] = server.save()
		if server.port != 0 {
			answers.Ports[file] = server.port
		}
	}
	files["answers.json"] = indented(answers)
	for name, w := range s.workers {
		// The store's file names have colons, which a Go module's files must not.
		texts := map[string]string{}
		for path, data := range readTree(t, filepath.Join(w.dir, "data")) {
			switch {
			case filepath.Base(path) == "LOCK", strings.Contains(path, "/spool/"), strings.HasSuffix(path, ".lock"):
			case strings.Contains(path, "/book/"):
				files[name+"/"+path] = data
			default:
				texts[path] = strings.ReplaceAll(string(data), w.dir, keptRoot)
			}
		}
		files[name+".json"] = indented(texts)
	}

	host, err := os.Hostname()
	must(t, err)
	dir := filepath.Join(keptFolders, *keptName, "moray", s.name)
	must(t, os.RemoveAll(dir))
	for path, data := range files {
		for _, word := range []string{host, os.TempDir() + "/"} {
			if len(word) > 3 && bytes.Contains(data, []byte(word)) {
				t.Errorf("%s holds %q", path, word)
			}
		}
		placeFile(t, filepath.Join(dir, path), data)
	}
}
