package export

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
)

func wantWords(t *testing.T, message any, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(message), word) {
			t.Errorf("%q is missing from: %v", word, message)
		}
	}
}

func byGTID(x *txn) *inspect.Target                { return &inspect.Target{GTID: x.gtid} }
func byPosition(p binlog.Position) *inspect.Target { return &inspect.Target{Position: p} }

// sample is three files. The fifth and sixth transactions are an XA pair, and the third is large.
func sample(t *testing.T) (*testLog, []*txn) {
	log := newLog(t, 1<<30)
	var all []*txn
	for i := range 9 {
		x := &txn{channel: []string{"a", "b"}[i/2%2], time: int64(i), rows: "shop", commitXA: i == 5}
		switch i {
		case 2:
			x.size = keepLimit
		case 4:
			x.rows = ""
		}
		log.add(t, x)
		if i%3 == 2 {
			log.Rotate()
		}
		all = append(all, x)
	}
	must(t, log.Commit())
	return log, all
}

func TestStartsAndStops(t *testing.T) {
	log, all := sample(t)
	end, _ := log.Tail()
	inside := binlog.Position{File: all[3].start.File, Offset: all[3].start.Offset + 30}
	for name, c := range map[string]struct {
		req      Request
		from, to int
	}{
		"all":                      {Request{}, 0, 9},
		"before a GTID":            {Request{Stop: byGTID(all[7])}, 0, 7},
		"after a GTID":             {Request{Stop: byGTID(all[2]), Inclusive: true}, 0, 3},
		"before the first":         {Request{Stop: byGTID(all[0])}, 0, 0},
		"before a position inside": {Request{Stop: byPosition(inside)}, 0, 3},
		"before the end":           {Request{Stop: byPosition(end)}, 0, 9},
		"before an XA commit":      {Request{Stop: byGTID(all[5])}, 0, 4},
		"after an XA prepare":      {Request{Stop: byGTID(all[4]), Inclusive: true}, 0, 4},
		"after an XA commit":       {Request{Stop: byGTID(all[5]), Inclusive: true}, 0, 6},
		"from a position":          {Request{From: byPosition(all[4].start), Stop: at(8)}, 4, 8},
		"from the end":             {Request{From: byPosition(end)}, 9, 9},
		"after a set":              {Request{After: setOf(all[:7]...)}, 7, 9},
	} {
		t.Run(name, func(t *testing.T) {
			files, _, err := log.export(t, c.req)
			must(t, err)
			wantFiles(t, files, setOf(all[:c.from]...), all[c.from:c.to])
		})
	}
}

func TestAHoleOrAStartPastTheStopIsRefused(t *testing.T) {
	log, all := sample(t)
	must(t, log.Purge(all[3].start.File))
	baseline := &binlog.GTIDSet{}
	baseline.AddRange(binlog.Series{UUID: binlog.UUID{'z'}}, 1, 5)
	log.AddBaseline(baseline)
	last := &txn{channel: "z", uuid: 'y', time: 9, rows: "crm"}
	log.add(t, last)
	backup := setOf(all[:5]...)
	for req, words := range map[*Request][]string{
		{}:                               {"purged", setOf(all[:3]...).String(), "--start-at global-bin.000002:4"},
		{After: setOf(all[:2]...)}:       {"hole", all[2].gtid.String()},
		{From: byPosition(all[1].start)}: {"global-bin.000001 was purged"},
		{From: byGTID(all[1])}:           {"purged"},
		{After: backup}:                  {"hole", baseline.String()},

		{After: backup, Stop: byGTID(all[3])}:        {"past the stop", all[3].gtid.String()},
		{After: backup, Stop: at(3)}:                 {"past the stop"},
		{From: byGTID(all[3]), Stop: at(1)}:          {"past the stop"},
		{From: byGTID(all[7]), Stop: byGTID(all[6])}: {"past the stop"},
	} {
		_, _, err := log.export(t, *req)
		wantWords(t, err, words...)
	}

	files, _, err := log.export(t, Request{After: backup, Stop: byGTID(last)})
	must(t, err)
	wantFiles(t, files, backup, all[5:])
	_, report, err := log.export(t, Request{From: byGTID(all[5])})
	must(t, err)
	backup.AddSet(baseline)
	if report.Needs.String() != backup.String() {
		t.Fatalf("it needs %s, want %s", report.Needs, backup)
	}
}

func TestAChannelThatMayLagIsRefused(t *testing.T) {
	log, _ := sample(t) // the last of a is stamped 8, and of b 7
	lag := errors.New("it is down")
	for _, c := range []struct {
		stop    int64
		bLag    error
		refused bool
		want    []string
	}{
		{7, lag, false, nil},
		{8, lag, true, []string{"channel b may not"}},
		{8, nil, false, nil},
		{9, nil, true, []string{"past the end", "channel a may not"}},
	} {
		channels := []Channel{{"a", lag}, {"b", c.bLag}}
		if _, _, err := log.export(t, Request{Stop: at(c.stop)}, channels...); c.refused {
			wantWords(t, err, "hole", "it is down", "--allow-incomplete")
		} else {
			must(t, err)
		}
		_, report, err := log.export(t, Request{Stop: at(c.stop), AllowIncomplete: true}, channels...)
		must(t, err)
		wantWords(t, report.Warnings, c.want...)
		if len(report.Warnings) != len(c.want) {
			t.Errorf("%+v: %q", c, report.Warnings)
		}
	}
}

func TestDamageLeavesNothingAndCanBeStoppedBefore(t *testing.T) {
	log, all := sample(t)
	bad := all[7].start
	b, err := log.disk.ReadFile("binlog/" + bad.File)
	must(t, err)
	b[bad.Offset+30] ^= 1
	must(t, log.disk.WriteFile("binlog/"+bad.File, b))
	parent := t.TempDir()
	save := func(req Request, dir string) error {
		_, err := Save(t.Context(), log.commands(), req, dir, func(int64, int64) {})
		return err
	}
	for _, dir := range []string{parent, filepath.Join(parent, "new")} {
		wantWords(t, save(Request{}, dir), "damaged at "+bad.String(), "checksum")
		if left, _ := os.ReadDir(parent); len(left) > 0 {
			t.Fatalf("it left %v", left)
		}
	}
	for _, dir := range []string{parent, filepath.Join(parent, "new", "deeper") + "/"} {
		must(t, save(Request{Stop: byPosition(bad)}, dir))
		names, err := os.ReadDir(dir)
		must(t, err)
		var files [][]byte
		for _, name := range names {
			b, err := os.ReadFile(filepath.Join(dir, name.Name()))
			must(t, err)
			files = append(files, b)
		}
		wantFiles(t, files, setOf(), all[:7])
		wantWords(t, save(Request{}, dir), "already holds export-bin.000001")
	}
}

func TestALargeTransactionIsNotHeldInMemory(t *testing.T) {
	log := newLog(t, 1<<30)
	g := binlog.GTIDEvent{GTID: binlog.GTID{Number: 1}}
	event, xid := binlog.AppendEvent(nil, g.Header, binlog.TypeRowsQuery, 0, 0, make([]byte, 8<<10)), binlog.AppendXID(nil, g.Header, 9)
	const events = 4 << 10
	log.Begin(&g, int64(events*len(event)+len(xid)), storage.Origin{Channel: "a"})
	for range events {
		log.Append(event)
	}
	log.Append(xid)
	must(t, log.Commit())

	var before, after runtime.MemStats
	sent := 0
	runtime.ReadMemStats(&before)
	must(t, log.commands().Call(t.Context(), command, []byte("{}"), func(row []byte) error { sent += len(row); return nil }))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; sent < events*len(event) || allocated > 4<<20 {
		t.Fatalf("sending %d bytes allocated %d", sent, allocated)
	}
}

func TestStopAfterAPositionBetweenTransactionsTakesNoMore(t *testing.T) {
	log, all := sample(t)
	first := log.Files()[0]
	for _, at := range []binlog.Position{{File: first.Name, Offset: first.Size}, {File: all[3].start.File, Offset: binlog.FirstEvent}} {
		files, _, err := log.export(t, Request{Stop: byPosition(at), Inclusive: true})
		must(t, err)
		wantFiles(t, files, setOf(), all[:3])
	}
}

func TestAPurgeDuringTheSetUpLeavesNoHole(t *testing.T) {
	log, all := sample(t)
	j := newJob(Source{Log: log.Log}, Request{From: byGTID(all[1])}, func([]byte) error { return nil })
	end, _ := log.Tail()
	must(t, j.findBounds(t.Context(), end))
	must(t, log.Purge(all[3].start.File))
	j.seen, j.out.previous = j.start.Executed.Clone(), setOf()
	wantWords(t, j.scan(t.Context()), "no such file")
}

func TestDamagedMarksSpoilNoOtherFile(t *testing.T) {
	log, all := sample(t)
	const name = "index/global-bin.000003.marks"
	b, err := log.disk.ReadFile(name)
	must(t, err)
	b[len(b)/4] ^= 1
	must(t, log.disk.WriteFile(name, b))
	files, _, err := log.export(t, Request{Stop: byGTID(all[1])})
	must(t, err)
	wantFiles(t, files, setOf(), all[:1])
	end, head := log.Head()
	if at, err := log.Landmark(storage.NearLacking(head)); err != nil || at.Position.File != end.File {
		t.Fatalf("a reader at the end starts at %s: %v", at.Position, err)
	}
}

func TestALockThatLiesBeforeItsUnlockIsNotTakenAlone(t *testing.T) {
	shop := seqevent.Unit{DB: "shop"}
	for unlocked, words := range map[int64]string{20: "follows unlock 2, which is left out", 12: "taken without its unlock"} {
		log := newLog(t, 1<<20)
		log.add(t,
			&txn{channel: "b", time: 10, event: &seqevent.Event{Seq: 3, Action: seqevent.Lock, Unit: shop, After: 2}},
			&txn{channel: "a", time: 18, rows: "blog"},
			&txn{channel: "a", time: unlocked, event: &seqevent.Event{Seq: 2, Action: seqevent.Unlock, Unit: shop}})
		_, report, err := log.export(t, Request{Stop: at(15), AllowIncomplete: true})
		must(t, err)
		wantWords(t, fmt.Sprint(report.HeldBack, report.Warnings), words)
	}
}
