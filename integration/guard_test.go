package integration

import (
	"path/filepath"
	"strings"
	"testing"
)

// guarded starts two nodes that both have shop.t, of which east holds the database.
func guarded(t *testing.T, settings object) (w *weave, east, west *server) {
	east, west = borrowServer(t), borrowServer(t)
	w = configure(t, byGTID("east", east.Port), byGTID("west", west.Port))
	for key, value := range settings {
		w.config[key] = value
	}
	w.start()
	createSequenceTable(t, east, w.feed(west))
	east.MustExec(t, lock(1, "shop", 0))
	createTable(t, east, "shop")
	must(t, west.WaitFor(executed(t, east)))
	return w, east, west
}

func TestViolationIsSkippedOrAccepted(t *testing.T) {
	t.Parallel()
	w, east, west := guarded(t, nil)
	replica := w.feed(borrowServer(t))
	var strays []string
	for id := 1; id <= 4; id++ {
		insert(t, west, "shop", id, id)
		strays = append(strays, lastGTID(t, west))
	}
	createTable(t, west, "stats")
	wantHalt := func(gtid string) {
		t.Helper()
		wantWords(t, w.waitForState("west", "halted").Error, "west", gtid, "shop.t", "east", "resolve")
		w.wantUnmerged(gtid)
	}
	wantHalt(strays[0])
	insert(t, east, "shop", 10, 10)
	w.waitUntil("east going on", func(s status) bool { return contains(t, s.Global.GTIDSet, lastGTID(t, east)) })
	w.kill()
	w.start()
	wantHalt(strays[0])
	wantWords(t, fail(t, "resolve", "east", "--skip", "--config", w.configFile()), "east", "not halted")

	w.command("resolve", "west", "--skip")
	wantHalt(strays[1])
	aside := glob(t, filepath.Join(w.dir, "data", "skipped", "west"), "*")
	wantWords(t, readable(t, "", aside), strays[0], "INSERT INTO `shop`.`t`", "@1=1")
	w.command("resolve", "west", "--accept")
	wantHalt(strays[2])
	w.command("resolve", "west", "--skip", "--all")
	w.wantExactly(executed(t, east, west))
	wantSameRows(t, replica, west, "stats")
	wantIDs(t, replica, "shop", "2,10")
}

func TestViolationIsMergedWithAWarning(t *testing.T) {
	t.Parallel()
	w, east, west := guarded(t, object{"on_violation": "warn"})
	insert(t, west, "shop", 1, 1)
	w.wantExactly(executed(t, east, west))
	wantWords(t, w.stderr(), "violation", lastGTID(t, west), "shop.t")
	wantWords(t, w.command("status"), "west: violations merged")
}

func TestEveryKindOfViolationHalts(t *testing.T) {
	t.Parallel()
	w, east, west := guarded(t, nil)
	east.MustExec(t, "CREATE TABLE shop.`café` (id INT PRIMARY KEY)", unlock(2, "shop.café"), lock(3, "stats", 0))
	must(t, west.WaitFor(executed(t, east)))
	west.MustExec(t, "CREATE DATABASE free", "CREATE TABLE free.t (id INT PRIMARY KEY)",
		"CREATE DATABASE IF NOT EXISTS shop", "ANALYZE TABLE shop.t", "ALTER SCHEMA shop READ ONLY = 0")
	w.wantExactly(executed(t, east, west))

	for _, c := range []struct {
		node       *server
		statements []string
		words      string
	}{
		{west, []string{"TRUNCATE shop.t"}, "writes shop.t, but channel east holds shop"},
		{west, []string{"USE shop", "CREATE TABLE g (p POINT NOT NULL SRID 0, v INT INVISIBLE)"}, "writes shop.g"},
		{west, []string{"CREATE TRIGGER shop.x BEFORE INSERT ON shop.t FOR EACH ROW SET @x = 1"}, "writes shop.t"},
		{west, []string{"CREATE TABLE free.mine (id INT)", "RENAME TABLE free.mine TO shop.mine"}, "writes shop.mine"},
		{west, []string{"XA START 'x'", "INSERT INTO shop.t VALUES (1, '')", "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'"}, "writes shop.t"},
		{east, []string{"SET NAMES latin1", "TRUNCATE shop.`caf\xe9`"}, "shop.café has no owner"},
		{west, []string{"SET binlog_format = STATEMENT", "INSERT INTO free.t VALUES (1)"}, "statement format"},
		{west, []string{lock(10, "shop", 0)}, "a first claim"},
		{west, []string{unlock(11, "shop")}, "unlock 11 of shop, but channel east holds"},
		{west, []string{"BEGIN", lock(12, "free", 0), "INSERT INTO free.t VALUES (2)", "COMMIT"}, "mixes user data"},
		{east, []string{"XA START 'y'", "INSERT INTO shop.t VALUES (2, '')", "XA END 'y'", "XA PREPARE 'y'", unlock(13, "shop")}, "is prepared and not ended"},
	} {
		name := map[*server]string{east: "east", west: "west"}[c.node]
		c.node.MustExec(t, c.statements...)
		wantWords(t, w.waitForState(name, "halted").Error, lastGTID(t, c.node), c.words)
		w.wantUnmerged(lastGTID(t, c.node))
		w.command("resolve", name, "--skip")
	}
	east.MustExec(t, "XA ROLLBACK 'y'")
	w.wantExactly(executed(t, east, west))
	wantOwners(w, "free west", "shop east", "shop.café ", "stats east")
	if text := readable(t, "", w.files()); strings.Contains(text, "TRUNCATE") || strings.Contains(text, "### INSERT") {
		t.Errorf("the global log holds what was skipped:\n%s", text)
	}
}

func TestSkippingAMixedTransactionKeepsItsUnlock(t *testing.T) {
	t.Parallel()
	w, east, west := guarded(t, object{"on_violation": "warn"})
	replica := w.feed(borrowServer(t))

	west.MustExec(t, "BEGIN", "INSERT INTO shop.t VALUES (9, '')", unlock(9, "shop"), "COMMIT")
	wantWords(t, w.waitForState("west", "halted").Error, "do not count", "unlock 9 of shop, but channel east holds")
	w.command("resolve", "west", "--skip")
	wantOwners(w, "shop east")

	east.MustExec(t, "BEGIN", "INSERT INTO shop.t VALUES (1, '')", unlock(2, "shop"), "COMMIT")
	west.MustExec(t, lock(3, "shop", 2))
	insert(t, west, "shop", 2, 2)
	for _, message := range []string{
		w.waitForState("east", "halted").Error,
		fail(t, "resolve", "east", "--accept", "--config", w.configFile()),
		fail(t, "merge", "--out", t.TempDir(), "--on-violation", "warn", "east="+east.DataDir),
	} {
		wantWords(t, message, "mixes user data", "--skip")
		if strings.Contains(message, "--accept") || strings.Contains(message, "violation warn") {
			t.Errorf("a remedy that does not work is offered: %s", message)
		}
	}
	wantWords(t, w.waitForState("east", "halted").Error, "keeps", "unlock 2 of shop")
	w.command("resolve", "east", "--skip")
	must(t, replica.WaitFor(executed(t, east, west)))
	wantIDs(t, replica, "shop", "2")
	wantSequence(t, sequence(w), "1 lock shop east", "2 unlock shop east", "3 lock shop west")
}
