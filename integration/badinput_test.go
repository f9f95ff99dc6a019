package integration

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func TestWrongConfigIsRefusedWithItsLine(t *testing.T) {
	t.Parallel()
	port, err := mysqltest.ReservePort()
	must(t, err)
	good := fmt.Sprintf(`data_dir: ./data
listen: 127.0.0.1:%d
server_id: 9000
users:
  - {name: admin, password: hunter2, role: admin}
channels:
  - {name: east, binlog_dir: ./east}
`, port)
	for name, c := range map[string]struct {
		line8 string
		words []string
	}{
		"unknown key":       {"max_binlog_sise: 1MiB", []string{"max_binlog_sise", "8"}},
		"size with no unit": {"max_binlog_size: 512", []string{"max_binlog_size", "8", "MiB"}},
		"channel twice":     {"  - {name: east, binlog_dir: ./west}", []string{"east", "8"}},
		"broken YAML":       {"  - {name: west, password: hunter2", []string{"8"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			file := filepath.Join(dir, "binweave.yaml")
			placeFile(t, file, []byte(good+c.line8))
			message := strings.ReplaceAll(fail(t, "serve", "--config", file), dir, "") // its digits are no line number
			wantWords(t, message, append(c.words, "binweave.yaml")...)
			if strings.Contains(message, "hunter2") {
				t.Errorf("the message shows a password: %s", message)
			}
		})
	}
	wantWords(t, fail(t, "serve", "--config", filepath.Join(t.TempDir(), "absent.yaml")), "absent.yaml")
}

func TestWrongUsageExitsWithTwo(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		{"frobnicate"}, {"status", "--frobnicate"}, {"inspect", "locate"},
		{"merge", "east=" + demoLogs}, {"merge", "--out", t.TempDir()}, {"merge", "--out", t.TempDir(), "no-equals-sign"},
	} {
		if out := run(t, args...); out.exit != 2 || out.stderr == "" || out.stdout != "" {
			t.Errorf("binweave %v: %+v", args, out)
		}
	}
}

func TestChannelThatCannotLogInKeepsTrying(t *testing.T) {
	t.Parallel()
	const wrong = "not-the-s3cret"
	east, west := borrowServer(t), borrowServer(t)
	createTable(t, east, "east")
	createTable(t, west, "west")
	silent, err := mysqltest.ReservePort()
	must(t, err)
	w := serve(t, byGTID("east", east.Port).with("password", wrong), byGTID("west", west.Port), byGTID("north", silent))

	wantWords(t, w.waitForRetry("east"), "east", "denied", "password")
	wantWords(t, w.waitForRetry("north"), "north", fmt.Sprint(silent), "refused")
	w.wantExactly(executed(t, west))
	for _, text := range []string{w.stderr(), w.command("status"), w.command("status", "--json")} {
		wantWords(t, text, "denied")
		if strings.Contains(text, wrong) || strings.Contains(text, mysqltest.ReplPassword) {
			t.Errorf("a password is shown in: %s", text)
		}
	}

	w.stop()
	w.config["channels"] = []object{byGTID("east", east.Port), byGTID("west", west.Port), byGTID("north", silent)}
	w.start()
	w.wantExactly(executed(t, east, west))
}

func TestPurgedBinlogHaltsItsChannel(t *testing.T) {
	t.Parallel()
	forEachLink(t, func(t *testing.T, link func(*server) object) {
		east, west := borrowServer(t), borrowServer(t)
		w := serve(t, link(east), byGTID("west", west.Port))
		createTable(t, east, "east")
		merged := executed(t, east)
		w.waitFor(merged)
		w.stop()
		insert(t, east, "east", 1, 1)
		purge(t, east)
		insert(t, east, "east", 2, 2)

		w.start()
		wantWords(t, w.waitForState("east", "halted").Error, "east", "purged")
		createTable(t, west, "west")
		w.waitUntil("west going on", func(s status) bool { return contains(t, s.Global.GTIDSet, executed(t, west)) })
		w.wantExactly(merged + "," + executed(t, west))
	})
}

// badFile is a binlog spoiled in one way, and what binweave must say and keep of it.
type badFile struct {
	data   []byte
	words  []string
	usable []transaction
}

func badFiles(t *testing.T, path string) map[string]badFile {
	good, txns := readFile(t, path), transactions(t, []string{path})
	// spoil changes the event at a position, and gives it the checksum of its new bytes.
	spoil := func(position int64, change func(event []byte)) []byte {
		data := slices.Clone(good)
		event := data[position:][:binary.LittleEndian.Uint32(data[position+9:])]
		change(event)
		binary.LittleEndian.PutUint32(event[len(event)-4:], crc32.ChecksumIEEE(event[:len(event)-4]))
		return data
	}
	flipped := slices.Clone(good)
	flipped[txns[4].position+25] ^= 1
	afterGTID := txns[4].position + int64(binary.LittleEndian.Uint32(good[txns[4].position+9:]))
	return map[string]badFile{
		"checksum":  {flipped, []string{"checksum", fmt.Sprint("binlog.000001:", txns[4].position)}, txns[:4]},
		"unknown":   {spoil(afterGTID, func(e []byte) { e[4] = 99 }), []string{"99", fmt.Sprint("binlog.000001:", afterGTID)}, txns[:4]},
		"mariadb":   {spoil(4, func(e []byte) { copy(e[21:], "10.11.6-MariaDB-log") }), []string{"MariaDB", "binlog.000001"}, nil},
		"encrypted": {slices.Concat([]byte("\xfdbin\x01"), make([]byte, 507), good), []string{"encrypted", "binlog.000001"}, nil},
		"text":      {bytes.Repeat([]byte("SELECT 1;\n"), 50), []string{"not a", "binlog.000001"}, nil},
	}
}

func TestBadFileHaltsItsChannel(t *testing.T) {
	t.Parallel()
	original := filepath.Join(demoLogs, "east", "binlog.000001")
	other := filepath.Join(recorded, "8.4.2-partial-json")
	otherDir, err := filepath.Abs(other)
	must(t, err)
	otherGTIDs := gtidsOf(transactions(t, glob(t, other, "binlog.*")))
	for name, bad := range badFiles(t, original) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			file := filepath.Join(dir, "binlog.000001")
			placeFile(t, file, bad.data)
			// The folder is named after the test, which would lend the message its words.
			wantCause := func(message string) {
				t.Helper()
				wantWords(t, strings.ReplaceAll(message, dir, ""), append(bad.words, "east")...)
			}
			wantCause(fail(t, "merge", "--out", t.TempDir(), "east="+dir))

			w := serve(t, byFiles("east", dir), byFiles("west", otherDir))
			wantCause(w.waitForState("east", "halted").Error)
			kept := otherGTIDs + "," + gtidsOf(bad.usable)
			w.waitUntil("merging all that is sound", func(s status) bool { return contains(t, s.Global.GTIDSet, kept) })
			w.wantExactly(kept)

			// With the file fixed, the channel goes on to its wait for the other demo node.
			w.stop()
			placeFile(t, file, readFile(t, original))
			w.start()
			w.waitForState("east", "waiting")
			whole := transactions(t, []string{original})
			w.wantExactly(otherGTIDs + "," + gtidsOf(whole[:len(whole)-2]))
		})
	}
}

func TestOfflineLockWithoutItsUnlock(t *testing.T) {
	t.Parallel()
	message := fail(t, "merge", "--out", t.TempDir(), "west="+filepath.Join(demoLogs, "west"))
	wantWords(t, message, "west", "unlock 2", "shop")
}

func TestSecondServerIsRefused(t *testing.T) {
	t.Parallel()
	first := serve(t, demoChannels(t)...)
	second := configure(t, demoChannels(t)...)
	second.config["data_dir"] = filepath.Join(first.dir, "data")
	second.writeConfig()
	wantWords(t, fail(t, "serve", "--config", second.configFile()), filepath.Join(first.dir, "data"), "another")
	first.wantExactly(demoGTIDs(t))
}
