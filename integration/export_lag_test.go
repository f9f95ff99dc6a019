package integration

import (
	"os"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func stopBefore(at time.Time) string { return "--stop-before=" + at.Format(time.RFC3339Nano) }

// wantExportRefused checks that an export fails for a channel, and leaves no file.
func (w *weave) wantExportRefused(channel, stop string) {
	w.t.Helper()
	out := w.t.TempDir()
	wantWords(w.t, w.refused("export", "--out", out, stop), "hole", "channel "+channel)
	if files, _ := os.ReadDir(out); len(files) > 0 {
		w.t.Fatalf("it has written %v", files)
	}
}

func TestExportByTimeAsksEachNode(t *testing.T) {
	t.Parallel()
	forEachLink(t, func(t *testing.T, east func(*server) object) {
		node := borrowServer(t)
		w := serve(t, east(node))
		mirror := mirrorOf(t, w.port)
		mirror.start()
		createTable(t, node, "d")
		w.waitFor(executed(t, node))
		w.command("channel", "stop", "east")
		insert(t, node, "d", 1, 2)
		want, stop := executed(t, node), stopBefore(time.Now())
		w.wantExportRefused("east", stop)

		// The node is idle, so nothing in the log shows that the channel has passed the stop.
		w.command("channel", "start", "east")
		for _, through := range []*weave{w, mirror} {
			_, report := exportWith(t, "--config="+through.configFile(), stop)
			wantSameGTIDs(t, report.GTIDSet, want)
		}
		w.stop()
		w.wantExportRefused("east", stop)
	})
}

func TestExportByTimeIsNotMisledByAStandby(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V84, mysqltest.V57} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			primary := startServer(t, version)
			standby, link := standbyOf(t, primary, version), proxyTo(t, primary.Port)
			w := serve(t, withStandbys(byGTID("east", link.Port), standby))
			config := "--config=" + w.configFile()
			createTable(t, primary, "d")
			must(t, standby.WaitFor(executed(t, primary)))
			w.waitFor(executed(t, primary))
			must(t, standby.StopReplica())
			link.Close()
			w.awaitHost(standby.Addr())

			insert(t, primary, "d", 1, 3)
			want := executed(t, primary)
			at := time.Now().Truncate(time.Second).Add(time.Second) // MySQL 5.7 stamps whole seconds
			time.Sleep(time.Until(at) + 500*time.Millisecond)       // and the standby sends a heartbeat
			primary.MustExec(t, "DELETE FROM d.t")
			w.wantExportRefused("east", stopBefore(at))

			// The standby applies it all after the stop.
			must(t, standby.StartReplica())
			w.waitFor(executed(t, primary))
			_, report := exportWith(t, config, stopBefore(at))
			wantSameGTIDs(t, report.GTIDSet, want)
			bad := decode[struct{ Time time.Time }](t, w.command("inspect", "locate", "--json", lastGTID(t, primary)))
			_, report = exportWith(t, config, stopBefore(bad.Time))
			wantSameGTIDs(t, report.GTIDSet, want)
		})
	}
}
