package integration

import "testing"

// Without log_replica_updates a node's binlog does not show which of two statements it ran first.
func TestANodeThatLogsNoCopiesHaltsAtRacingDDL(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), startServer(t, "", "--log-replica-updates=OFF")
	m := manage(t, a, b)
	createTable(t, a, "a")
	createTable(t, b, "b")
	m.converge([]string{"a", "b"})
	m.command("channel", "stop", "rw2")
	again := stopApplier(t, b)
	a.MustExec(t, "ALTER TABLE a.t ADD discount INT AFTER id")
	alter := lastGTID(t, a)
	b.MustExec(t, "CREATE TABLE b.archive LIKE a.t")
	like := lastGTID(t, b)
	again()
	must(t, b.WaitFor(alter))
	m.command("channel", "start", "rw2")
	wantWords(t, m.waitForState("rw2", "halted").Error, like, alter, "b.archive")
	m.wantUnmerged(like)
}
