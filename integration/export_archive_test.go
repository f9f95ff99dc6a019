package integration

import (
	"testing"

	"github.com/binweave/binweave/internal/testkit/s3test"
)

func TestExportFromAMirrorReadsTheArchive(t *testing.T) {
	t.Parallel()
	a := configureArchived(t, s3test.Start(t))
	a.start()
	a.node.MustExec(t, "INSERT INTO shop.t VALUES (-1, REPEAT(RANDOM_BYTES(1000), 3000))")
	a.closeFiles(2)
	a.awaitClosedFilesIn("archive")
	want := checksums(t, a.node, "shop")
	a.node.MustExec(t, "DROP TABLE shop.t")
	bad := lastGTID(t, a.node)
	a.waitFor(bad)
	mirror := mirrorOf(t, a.port)
	mirror.config["archive"] = a.config["archive"]
	mirror.start()
	mirror.wantCopyOf(a.weave)
	a.stop()

	files, _ := exportWith(t, "--config", mirror.configFile(), "--stop-before", bad)
	must(t, a.node.Reset())
	replayOn(t, a.node, files...)
	wantChecksums(t, a.node, want, "shop")

	mirror.stop()
	for _, w := range []*weave{a.weave, mirror} {
		wantWords(t, w.refused("export", "--out", t.TempDir()), "global-bin.000001 lies only in the archive")
		report := w.fsck()
		if report.Damaged || len(report.Findings) != 2 {
			t.Fatalf("%+v", report)
		}
		wantWords(t, report.Findings[1].Problem, "only in the archive")
	}
}
