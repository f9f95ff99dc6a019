package integration

import (
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func wantPreparedXA(t *testing.T, s *server, want ...string) {
	t.Helper()
	var got []string
	for _, row := range s.MustQuery(t, "XA RECOVER") {
		got = append(got, row[3])
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Fatalf("the prepared XA transactions are %q, want %q", got, want)
	}
}

// standbyBehindOnXA promotes a standby that has five prepared XA transactions, of which
// its dead primary has ended three. early-live and early-undone lie before the channel's start.
func standbyBehindOnXA(t *testing.T) (w *weave, standby *server) {
	primary := startServer(t, "")
	standby = standbyOf(t, primary, "")
	createTable(t, primary, "d")
	primary.MustExec(t, preparing("'early-live'", 1)...)
	primary.MustExec(t, preparing("'early-undone'", 2)...)
	must(t, standby.WaitFor(executed(t, primary)))
	purge(t, primary)
	w = serve(t, withStandbys(asRoot("east", primary.Port), standby))
	primary.MustExec(t, preparing("'committed'", 3)...)
	primary.MustExec(t, preparing("'undone'", 4)...)
	primary.MustExec(t, preparing("'open'", 5)...)
	must(t, standby.WaitFor(executed(t, primary)))
	must(t, standby.StopReplica())
	primary.MustExec(t, "XA COMMIT 'committed'", "XA ROLLBACK 'undone'", "XA ROLLBACK 'early-undone'", "INSERT INTO d.t VALUES (2, ''), (4, '')")
	w.waitFor(lastGTID(t, primary))
	primary.Kill()
	must(t, standby.Promote())
	return w, standby
}

func TestSetupRollsBackOnlyXAThatHasEnded(t *testing.T) {
	t.Parallel()
	w, standby := standbyBehindOnXA(t)
	w.command("setup")
	wantPreparedXA(t, standby, "early-live", "open")
	w.awaitHost(standby.Addr())
	standby.MustExec(t, "XA COMMIT 'open'", "XA COMMIT 'early-live'")
	wantIDs(t, standby, "d", "1,2,3,4,5")
}

func TestSetupDoesNotGuessWhichXAHasEnded(t *testing.T) {
	t.Parallel()
	w, standby := standbyBehindOnXA(t)
	purge(t, standby)
	wantWords(t, w.refused("setup"), "cannot tell", "coordinator")
	wantPreparedXA(t, standby, "committed", "early-live", "early-undone", "open", "undone")

	// As docs/failover.md says.
	standby.MustExec(t, "SET sql_log_bin = 0", "XA ROLLBACK 'committed'", "XA ROLLBACK 'undone'", "XA ROLLBACK 'early-undone'")
	must(t, standby.Follow(mysqltest.Source{Port: w.port, Channel: "binweave"}))
	w.command("setup")
	wantPreparedXA(t, standby, "early-live", "open")
	wantIDs(t, standby, "d", "2,3,4")
}
