package integration

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

type exportReport struct {
	GTIDSet  string `json:"gtid_set"`
	HeldBack []struct {
		Channel, Reason string
		GTIDSet         string `json:"gtid_set"`
	} `json:"held_back"`
	Warnings []string
}

// exportWith runs an export, and returns its files.
func exportWith(t *testing.T, args ...string) ([]string, exportReport) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "pitr")
	report := decode[exportReport](t, succeed(t, append([]string{"export", "--json", "--out", dir}, args...)...))
	return glob(t, dir, "*"), report
}

// replayOn is `mysqlbinlog ARGS | mysql`.
func replayOn(t *testing.T, s *server, args ...string) {
	t.Helper()
	must(t, s.Script(strings.NewReader(mysqlbinlog(t, "", args...))))
}

func wantChecksums(t *testing.T, s *server, want map[string]string, databases ...string) {
	t.Helper()
	if got := checksums(t, s, databases...); !maps.Equal(got, want) {
		t.Fatalf("the rows differ\ngot:  %v\nwant: %v", got, want)
	}
}

func TestExportRecoversToBeforeABadDeleteDespiteALaggingChannel(t *testing.T) {
	t.Parallel()
	east, west, spare := borrowServer(t), borrowServer(t), borrowServer(t)
	createSequenceTable(t, east, west)
	w := serve(t, byGTID("east", east.Port), byGTID("west", west.Port))
	config := "--config=" + w.configFile()
	createTable(t, east, "shop")
	createTable(t, east, "pay")
	createTable(t, west, "crm")
	west.MustExec(t, "SET sql_log_bin=0", "CREATE DATABASE shop", "CREATE TABLE shop.t (id INT PRIMARY KEY, v LONGBLOB)")
	east.MustExec(t, lock(1, "shop", 0), insertMany("pay", 20_000))
	w.waitFor(executed(t, east, west))
	backup := executed(t, east, west)

	w.command("channel", "stop", "west")
	insert(t, east, "shop", 1, 3)
	east.MustExec(t, unlock(2, "shop"))
	west.MustExec(t, "SET sql_log_bin=0", "INSERT INTO shop.t VALUES (1, SHA2(1, 256)), (2, SHA2(2, 256)), (3, SHA2(3, 256))")
	west.MustExec(t, lock(3, "shop", 2), "UPDATE shop.t SET v = 'west'", "XA START 'a'", "INSERT INTO crm.t VALUES (1, 'xa')", "XA END 'a'", "XA PREPARE 'a'", "XA COMMIT 'a'")
	databases, want, wantGTIDs := []string{"shop", "crm", "pay"}, checksums(t, west, "shop", "crm"), executed(t, east, west)
	maps.Copy(want, checksums(t, east, "pay"))
	west.MustExec(t, "XA START 'b'", "INSERT INTO crm.t VALUES (2, 'too late')", "XA END 'b'", "XA PREPARE 'b'")
	prepare := lastGTID(t, west)

	// mysqlbinlog goes by whole seconds, so the stop is at the start of one.
	stop := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(stop))
	east.MustExec(t, "DELETE FROM pay.t")
	bad := lastGTID(t, east)
	west.MustExec(t, "XA COMMIT 'b'")
	w.waitFor(bad)
	w.command("flush")
	before := "--stop-before=" + stop.Format(time.DateTime)
	wantWords(t, w.refused("export", "--out", t.TempDir(), before), "channel west may not have merged", "--allow-incomplete")
	_, report := exportWith(t, config, before, "--allow-incomplete")
	wantWords(t, fmt.Sprint(report.Warnings), "channel west may not have merged")
	if len(report.Warnings) != 1 {
		t.Fatalf("warnings: %q", report.Warnings)
	}
	w.command("channel", "start", "west")
	w.waitFor(executed(t, west))

	files, report := exportWith(t, config, before)
	if len(report.Warnings) > 0 || len(report.HeldBack) != 1 || report.HeldBack[0].GTIDSet != prepare {
		t.Fatalf("want only %s held back: %+v", prepare, report)
	}
	replayOn(t, spare, files...)
	wantChecksums(t, spare, want, databases...)
	wantSameGTIDs(t, executed(t, spare), wantGTIDs)

	// The recovered server goes on from the global log.
	wantSameRows(t, w.feed(spare), west, "shop", "crm")

	// mysqlbinlog alone stops at the DELETE, and never reaches what west did before it.
	must(t, spare.Reset())
	replayOn(t, spare, append([]string{"--stop-datetime=" + stop.Format(time.DateTime)}, w.files()...)...)
	wantIDs(t, spare, "crm", "")
	wantValue(t, spare, "SELECT COUNT(*) FROM shop.t WHERE v = 'west'", "0")

	// A stop by GTID is a prefix of the log, and says what it stopped at.
	dir := t.TempDir()
	wantWords(t, w.command("export", "--out", dir, "--stop-before", strings.ToUpper(bad)), "Stopped before "+bad, "delete pay.t")
	wantSameGTIDs(t, gtidsOf(transactions(t, glob(t, dir, "*"))), executed(t, spare))
	wantWords(t, w.refused("export", "--out", dir), "already holds")

	// From a backup, with no server running.
	w.stop()
	files, _ = exportWith(t, config, before, "--start-after", backup)
	wantEachOnce(t, transactions(t, files), spare.MustValue(t, "SELECT GTID_SUBTRACT('"+wantGTIDs+"', '"+backup+"')"))
	replayOn(t, spare, files...)
	wantChecksums(t, spare, want, databases...)

	for args, word := range map[string]string{
		"--stop-before=": "is not a GTID", "--start-at=2026-01-31": "no time", "--start-after=x": "--start-after", "14:00:00": "quotes",
	} {
		if out := run(t, "export", config, "--out", t.TempDir(), args); out.exit != 2 || !strings.Contains(out.stderr, word) {
			t.Errorf("%s: %+v", args, out)
		}
	}
}

// restamp copies a node's first binlog file, with the commit times that at gives to its transactions in turn.
func restamp(t *testing.T, node *server, at ...time.Time) string {
	t.Helper()
	node.MustExec(t, "FLUSH BINARY LOGS")
	b := readFile(t, filepath.Join(node.DataDir, "binlog.000001"))
	for rest := b[binlog.FirstEvent:]; len(rest) > 0; rest = rest[len(binlog.FirstOf(rest)):] {
		if e := binlog.FirstOf(rest); e.Type() == binlog.TypeGTID {
			for i := range 7 { // immediate_commit_timestamp
				e.Body()[42+i] = byte(at[0].UnixMicro() >> (8 * i))
			}
			e.Seal(int64(e.LogPos()))
			at = at[1:]
		}
	}
	if len(at) > 0 {
		t.Fatalf("%d times are left over", len(at))
	}
	path := filepath.Join(t.TempDir(), "binlog.000001")
	must(t, os.WriteFile(path, b, 0o600))
	return path
}

func TestExportTakesNoLockWithoutItsUnlockWhenAClockIsSlow(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	for _, node := range []*server{east, west} {
		node.MustExec(t, "SET sql_log_bin=0", "CREATE DATABASE binweave", mysqltest.SequenceTable)
	}
	createTable(t, east, "shop")
	east.MustExec(t, lock(1, "shop", 0), "INSERT INTO shop.t VALUES (1, 'east')", "INSERT INTO shop.t VALUES (2, 'east')", unlock(2, "shop"))
	west.MustExec(t, "SET sql_log_bin=0", "CREATE DATABASE shop", "CREATE TABLE shop.t (id INT PRIMARY KEY, v LONGBLOB)", "INSERT INTO shop.t VALUES (1, 'east'), (2, 'east')")
	west.MustExec(t, "CREATE DATABASE crm", lock(3, "shop", 2), "UPDATE shop.t SET v = 'west'")
	want := checksums(t, west, "shop")
	second := func(n int) time.Time { return time.Date(2026, 1, 31, 14, 0, n, 0, time.UTC) }
	merged := filepath.Join(t.TempDir(), "merged")
	succeed(t, "merge", "--out", merged,
		"east="+restamp(t, east, second(1), second(2), second(3), second(4), second(20), second(21)),
		"west="+restamp(t, west, second(5), second(12), second(13)))
	wantWords(t, succeed(t, "fsck", "--dir", merged), "9 transactions", "No damage")

	files, report := exportWith(t, "--dir", merged, "--stop-after", "2026-01-31T14:00:15Z")
	if len(report.HeldBack) != 1 || report.HeldBack[0].GTIDSet != west.UUID+":2-3" {
		t.Fatalf("%+v", report)
	}
	wantWords(t, report.HeldBack[0].Reason, "lock 3", "unlock 2")
	must(t, east.Reset())
	replayOn(t, east, files...)
	wantValue(t, east, "SELECT GROUP_CONCAT(id, v) FROM shop.t", "1east")
	wantValue(t, east, "SHOW DATABASES LIKE 'crm'", "crm")

	files, report = exportWith(t, "--dir", merged, "--start-after", executed(t, east), "--stop-after", "2026-01-31T14:00:21Z")
	wantWords(t, fmt.Sprint(report.Warnings), "past the end of the log")
	replayOn(t, east, files...)
	wantChecksums(t, east, want, "shop")
}
