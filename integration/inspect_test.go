package integration

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

type sequenceRow struct {
	Seq      int    `json:"seq"`
	Action   string `json:"action"`
	DB       string `json:"db"`
	Table    string `json:"table"`
	Channel  string `json:"channel"`
	File     string `json:"file"`
	Position int64  `json:"position"`
}

func sequence(w *weave) []sequenceRow {
	w.t.Helper()
	return decode[[]sequenceRow](w.t, w.command("inspect", "sequence", "--json"))
}

// wantSequence compares with lines of the form "SEQ ACTION DB[.TABLE] CHANNEL".
func wantSequence(t *testing.T, rows []sequenceRow, want ...string) {
	t.Helper()
	var got []string
	for _, row := range rows {
		got = append(got, fmt.Sprintf("%d %s %s %s", row.Seq, row.Action, strings.TrimSuffix(row.DB+"."+row.Table, "."), row.Channel))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("sequence events\ngot:  %q\nwant: %q", got, want)
	}
}

type location struct {
	GTID           string `json:"gtid"`
	File           string `json:"file"`
	Position       int64  `json:"position"`
	Channel        string `json:"channel"`
	SourceFile     string `json:"source_file"`
	SourcePosition int64  `json:"source_position"`
}

func (w *weave) locate(what string) location {
	w.t.Helper()
	return decode[location](w.t, w.command("inspect", "locate", what, "--json"))
}

// locations says where each merged transaction is, by mysqlbinlog and by the nodes' SHOW BINLOG EVENTS.
func locations(w *weave, nodes map[string]*server) (all []location) {
	origins := map[string]location{}
	for name, node := range nodes {
		for _, e := range events(w.t, node) {
			if match := gtidNext.FindStringSubmatch(e.info); match != nil && strings.HasPrefix(match[1], node.UUID) {
				origins[match[1]] = location{Channel: name, SourceFile: e.file, SourcePosition: e.start}
			}
		}
	}
	for _, txn := range transactions(w.t, w.files()) {
		at := origins[txn.gtid]
		at.GTID, at.File, at.Position = txn.gtid, txn.file, txn.position
		all = append(all, at)
	}
	return all
}

func TestInspectAgreesWithTheNodes(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	link := proxyTo(t, east.Port)
	w := configure(t, byGTID("east", link.Port), byPosition("west", west.Port))
	w.config["max_binlog_size"] = "4KiB"
	w.start()
	// East subscribes, so its dump skips copies of west's transactions, and positions jump.
	w.feed(east)
	createSequenceTable(t, east)
	east.MustExec(t, lock(1, "east", 0))
	locked := lastGTID(t, east)
	createTable(t, east, "east")
	exercise(t, west, "west", "SET binlog_transaction_compression = ON") // its transactions change size and shape
	for i, interrupt := range []func(){link.Cut, func() { w.kill(); w.start() }, func() { east.MustExec(t, "FLUSH BINARY LOGS") }} {
		west.MustExec(t, fmt.Sprintf("INSERT INTO west.t (id) VALUES (%d)", 100+i))
		must(t, east.WaitFor(executed(t, west)))
		w.waitFor(executed(t, east))
		interrupt()
		insert(t, east, "east", 2*i, 2*i+1)
	}
	w.waitFor(executed(t, east, west))
	beforeTheLast := time.Now()
	insert(t, east, "east", 100, 100)
	w.wantExactly(executed(t, east, west))

	want := locations(w, map[string]*server{"east": east, "west": west})
	for _, at := range want {
		for _, key := range []string{at.GTID, fmt.Sprintf("%s:%d", at.File, at.Position), fmt.Sprintf("%s:%s:%d", at.Channel, at.SourceFile, at.SourcePosition)} {
			if got := w.locate(key); got != at {
				t.Errorf("locate %s\ngot:  %+v\nwant: %+v", key, got, at)
			}
		}
	}
	if got := w.locate(beforeTheLast.Format(time.RFC3339Nano)); got != want[len(want)-1] {
		t.Errorf("locate by time\ngot:  %+v\nwant: %+v", got, want[len(want)-1])
	}
	wantWords(t, fail(t, "inspect", "locate", east.UUID+":9999", "--config", w.configFile()), east.UUID+":9999")

	if got := decode[[]location](t, w.command("inspect", "transactions", "--json")); !slices.Equal(got, want) {
		t.Errorf("inspect transactions\ngot:  %+v\nwant: %+v", got, want)
	}
	if got, at := sequence(w)[0], w.locate(locked); got.File != at.File || got.Position != at.Position {
		t.Errorf("inspect sequence puts the lock at %+v, and locate at %+v", got, at)
	}
}

func TestGlobalLogRotates(t *testing.T) {
	t.Parallel()
	const limit = 4096
	node := borrowServer(t)
	w := configure(t, byGTID("east", node.Port))
	w.config["max_binlog_size"] = "4KiB"
	w.start()
	replicas := []*server{w.feed(borrowServer(t)), w.feedByPosition(borrowServer(t))}
	createTable(t, node, "d")
	insert(t, node, "d", 1, 50)
	node.MustExec(t, "INSERT INTO d.t VALUES (0, REPEAT('x', 20000))")
	insert(t, node, "d", 51, 100)
	w.wantExactly(executed(t, node))
	for _, replica := range replicas {
		wantSameRows(t, replica, node, "d")
	}

	type fileRow struct {
		File string `json:"file"`
		Size int    `json:"size"`
	}
	var want []fileRow
	var earlier []transaction
	for _, file := range w.files() {
		own, size := transactions(t, []string{file}), len(readFile(t, file))
		if size > limit && len(own) > 1 {
			t.Errorf("%s has %d bytes and %d transactions", file, size, len(own))
		}
		_, previous, _ := strings.Cut(mysqlbinlog(t, "", file), "Previous-GTIDs\n# ")
		previous, _, _ = strings.Cut(previous, "\n")
		wantSameGTIDs(t, strings.TrimPrefix(previous, "[empty]"), gtidsOf(earlier))
		earlier, want = append(earlier, own...), append(want, fileRow{filepath.Base(file), size})
	}
	if got := decode[[]fileRow](t, w.command("inspect", "files", "--json")); !slices.Equal(got, want) {
		t.Errorf("inspect files\ngot:  %v\nwant: %v", got, want)
	}
	if end := w.status().Global; (fileRow{end.File, int(end.Position)}) != want[len(want)-1] {
		t.Errorf("status says that the log ends at %+v, and the files at %v", end, want[len(want)-1])
	}

	// With replicas attached and the channel streaming, SIGTERM still ends it cleanly.
	w.stop()
	wantWords(t, fail(t, "status", "--config", w.configFile()), fmt.Sprint(w.port))
}
