package seqevent_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/seqevent"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMarkerRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[seqevent.Event]().Draw(t, "event")
		marker := binlog.Event(want.AppendMarker([]byte("x"), binlog.Header{ServerID: 7})[1:])
		if !marker.Intact() || marker.Type() != 28 || marker.Flags() != 0x80 {
			t.Fatalf("a replica would not skip %x", marker)
		}
		if got, ok := seqevent.ParseMarker(marker); !ok || got != want {
			t.Fatalf("got %#v, %v", got, ok)
		}
	})
}

func TestParseMarkerTakesOnlyItsOwn(t *testing.T) {
	const stored = `binweave/1 {"seq":3,"action":"lock","db":"shop","table":"t","after_seq":2}`
	parse := func(kind binlog.Type, body string) (seqevent.Event, bool) {
		return seqevent.ParseMarker(binlog.AppendEvent(nil, binlog.Header{}, kind, 0, 0, []byte(body)))
	}
	if got, ok := parse(binlog.TypeIgnorable, stored); !ok || got != event(3, seqevent.Lock, "shop", "t", 2, "") {
		t.Errorf("got %#v, %v", got, ok)
	}
	for _, body := range []string{"", "binweave/1 ", stored[:len(stored)-1], strings.Replace(stored, "/1", "/2", 1)} {
		if _, ok := parse(binlog.TypeIgnorable, body); ok {
			t.Errorf("took %q", body)
		}
	}
	if _, ok := parse(binlog.TypeRowsQuery, stored); ok {
		t.Error("took a user's statement")
	}
}

func event(seq uint64, action seqevent.Action, db, table string, after uint64, note string) seqevent.Event {
	return seqevent.Event{Seq: seq, Action: action, Unit: seqevent.Unit{DB: db, Table: table}, After: after, Note: note}
}

// rowsOfTheTable returns each rows event of the sequence table, after its table map.
func rowsOfTheTable(t testing.TB, path string, offset int64) (pairs [][2]binlog.Event) {
	b, err := os.ReadFile(path)
	check(t, err)
	var tableMap binlog.Event
	for b = b[offset:]; len(b) > 0; b = b[binlog.Event(b).Size():] {
		if e := binlog.FirstOf(b); e.Type() == binlog.TypeTableMap {
			tableMap = nil
			if m, _ := binlog.ParseTableMap(e); string(m.Table) == seqevent.Table {
				tableMap = e
			}
		} else if e.Type().HoldsRows() && tableMap != nil {
			pairs = append(pairs, [2]binlog.Event{tableMap, e})
		}
	}
	return pairs
}

func decodeFile(t *testing.T, path string, offset int64) (all []seqevent.Event, err error) {
	for _, pair := range rowsOfTheTable(t, path, offset) {
		events, err := seqevent.Decode(pair[0], pair[1])
		if err != nil {
			return nil, err
		}
		all = append(all, events...)
	}
	return all, nil
}

const demoLog = "../server/demo/binlogs/west/binlog.000001"

func TestDecodeRecorded(t *testing.T) {
	got, err := decodeFile(t, demoLog, binlog.FirstEvent)
	want := []seqevent.Event{event(3, seqevent.Lock, "shop", "", 2, ""), event(4, seqevent.Unlock, "shop", "stock", 0, "")}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %#v, %v", got, err)
	}
}

func TestDecodeSurvivesAnyChangedByte(t *testing.T) {
	pair := rowsOfTheTable(t, demoLog, binlog.FirstEvent)[0]
	for _, e := range pair {
		for i := binlog.HeaderSize; i < len(e)-binlog.ChecksumSize; i++ {
			was := e[i]
			for _, e[i] = range []byte{0, 1, 0x7f, 0xfc, 0xff} {
				events, _ := seqevent.Decode(pair[0], pair[1])
				for _, got := range events {
					if got.DB == "" || got.Action == "" {
						t.Fatalf("byte %d as %#x gives %#v", i, e[i], got)
					}
				}
			}
			e[i] = was
		}
	}
}

func TestDecodeWhatServersLog(t *testing.T) {
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			testServer(t, mysqltest.Start(t, mysqltest.Config{Version: version}))
		})
	}
}

func testServer(t *testing.T, node *mysqltest.Server) {
	logged := func(table string, statements ...string) ([]seqevent.Event, error) {
		node.MustExec(t, "DROP DATABASE IF EXISTS binweave", "CREATE DATABASE binweave", table)
		file, offset, err := node.Position()
		check(t, err)
		node.MustExec(t, append([]string{"SET NAMES utf8mb4", "USE binweave"}, statements...)...)
		return decodeFile(t, filepath.Join(node.DataDir, file), offset)
	}
	long := strings.Repeat("庫", 64)
	want := []seqevent.Event{
		event(1, seqevent.Lock, "shop", "", 0, ""),
		event(1<<63, seqevent.Unlock, "Bücher", long, 0, "moved 😀"),
		event(math.MaxUint64, seqevent.Lock, "Bücher", long, 1<<63, ""),
	}
	changed := func(from, to string) string { return strings.Replace(mysqltest.SequenceTable, from, to, 1) }
	const insert = "INSERT INTO sequence_events (seq, action, db) VALUES (1, 'lock', 'shop')"
	refusals := [][3]string{
		{changed("ENUM('lock','unlock')", "VARCHAR(6)"), insert, "columns"},
		{changed("BIGINT", "INT"), insert, "columns"},
		{"CREATE TABLE binweave.sequence_events (seq BIGINT PRIMARY KEY, action ENUM('lock'), db TEXT)", insert, "columns"},
		{changed("'unlock'", "'unlock','steal'"), strings.Replace(insert, "lock", "steal", 1), "neither a lock nor an unlock"},
		{mysqltest.SequenceTable, strings.Replace(insert, "shop", "", 1), "names no database"},
		{changed("utf8mb4 COLLATE=utf8mb4_bin", "latin1"), strings.Replace(insert, "shop", "Bücher", 1), "not UTF-8"},
	}
	settings := []string{"binlog_row_image=FULL", "binlog_row_image=MINIMAL"}
	if node.Is57() {
		settings = append(settings, "GLOBAL log_bin_use_v1_row_events=ON")
	} else {
		settings = append(settings, "GLOBAL binlog_row_metadata=FULL")
		refusals = append(refusals,
			[3]string{changed("'lock','unlock'", "'unlock','lock'"), insert, "columns"},
			[3]string{changed("tbl ", "kind "), insert, "columns"})
	}
	for _, setting := range settings {
		got, err := logged(mysqltest.SequenceTable, "SET "+setting, insert,
			fmt.Sprintf("INSERT INTO sequence_events VALUES (1<<63, 'unlock', 'Bücher', '%s', 0, 'moved 😀'), (~0, 'lock', 'Bücher', '%[1]s', 1<<63, '')", long),
			"UPDATE sequence_events SET note = 'tidied'", "DELETE FROM sequence_events WHERE seq = 1")
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %#v, %v", setting, got, err)
		}
	}

	conn, err := node.Connect()
	check(t, err)
	defer conn.Close()
	result, err := conn.Execute(seqevent.SelectAll)
	check(t, err)
	var selected []seqevent.Event
	for _, values := range result.Values {
		var cells [][]byte
		for _, v := range values {
			cell := v.AsString()
			if _, isText := v.Value().([]byte); !isText && v.Value() != nil {
				cell = fmt.Append(nil, v.Value())
			}
			cells = append(cells, cell)
		}
		e, err := seqevent.FromSelected(cells)
		check(t, err)
		selected = append(selected, e)
	}
	want[1].Note = ""
	if !slices.Equal(selected, want[1:]) {
		t.Errorf("SelectAll gives %#v", selected)
	}

	for _, c := range refusals {
		if got, err := logged(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s\n%s\ngot %v, %v; want %q", c[0], c[1], got, err, c[2])
		}
	}
}
